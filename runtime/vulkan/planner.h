/* Turns a prepared step into dispatches. Its prepare() has proved that the shapes agree, so only the device's limits
 * are checked here. A refusal is remembered, and planning goes on: the dispatches are dropped at the end. */
#pragma once

#include "vulkan/backend.h"

typedef struct {
  wb_device *device;
  const char *kernel;
  const char *refusal; /* why the step must stay on the CPU */
  wb_status status;
} wb_vk_planner;

/* A tensor on the device. It need not be one of the session's. */
typedef struct {
  wb_tensor tensor;
  wb_vk_range first;
} wb_vk_view;

wb_vk_view wb_vk_view_of(const wb_vk_planner *planner, const wb_tensor *tensor);

/* The same first element, with other axes. */
wb_vk_view wb_vk_reshaped(wb_vk_view view, int rank, const ptrdiff_t *shape, const ptrdiff_t *strides);

/* `count` vectors of four floats, which the caller fills at once. NULL if there is no memory. */
float *wb_vk_new_table(wb_vk_planner *planner, ptrdiff_t count, wb_vk_view *view);

void wb_vk_refuse(wb_vk_planner *planner, const char *why);

/* `run` is the length of the runs in which the shader takes the last axis, or 1 if it takes no vectors along it. */
void wb_vk_bind(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int role, wb_vk_view view, ptrdiff_t run);

/* The program's first `skipped` operands are bound by the caller. */
void wb_vk_bind_program(wb_vk_planner *planner, wb_vk_dispatch *dispatch, const wb_elementwise_program *program,
                        int skipped, ptrdiff_t run);

void wb_vk_set_sizes(wb_vk_dispatch *dispatch, int rank, const ptrdiff_t *shape);
void wb_vk_set_window(wb_vk_dispatch *dispatch, const wb_tensor *input, const wb_window *window);

/* `trips` is about the most that the loops of one invocation make, unrolled ones included. */
void wb_vk_add(wb_vk_planner *planner, wb_vk_dispatch *dispatch, int64_t invocations, int64_t trips);

/* The operations that have shaders. Their planners are in convolutions.c and operations.c. */
#define WB_VK_OPERATIONS(X) \
  X(conv)                   \
  X(block_dense)            \
  X(winograd) X(depthwise) X(elementwise) X(copy) X(pool) X(resize) X(reduce) X(softmax) X(standardize) X(attention)
#define WB_VK_DECLARE_PLANNER(name) void wb_vk_plan_##name(wb_vk_planner *planner, const wb_##name##_record *record);
WB_VK_OPERATIONS(WB_VK_DECLARE_PLANNER)
