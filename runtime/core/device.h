/* What a session asks of the Vulkan back end, in vulkan/. A build without WB_VULKAN calls none of it. */
#pragma once

#include "core/types.h"

#ifndef WB_VULKAN
#define WB_VULKAN 0
#endif

typedef struct wb_device wb_device;

/* Calls one of the functions below if the session has a device, and is otherwise a success. */
#define WB_ON_DEVICE(session, call) (WB_VULKAN && (session)->device ? (call) : WB_OK)

/* `choice` is empty, an index or a part of a name. */
wb_status wb_device_open(wb_session *session, const char *choice, const char *pipeline_cache);
void wb_device_close(wb_device *device);
wb_status wb_device_list(wb_device_function function, void *user);
const wb_device_info *wb_device_describe(const wb_device *device);

/* After the steps are prepared for new sizes: decides which go to the device, and makes all that they need. */
wb_status wb_device_plan(wb_device *device);

/* Between these, steps for the device are queued. They run when the CPU needs a tensor, and at the end. */
wb_status wb_device_begin_run(wb_device *device, uint32_t wanted);
wb_status wb_device_queue(wb_device *device, int32_t step);
wb_status wb_device_hand_over(wb_device *device, int32_t step); /* makes the step's tensors the CPU's */
wb_status wb_device_end_run(wb_device *device);

/* Around a new layout in the middle of a run: everything becomes the CPU's, and stays so until a step needs it. */
wb_status wb_device_pause(wb_device *device);
void wb_device_resume(wb_device *device);
