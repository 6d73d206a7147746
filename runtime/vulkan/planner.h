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

/* ---- convolutions.c ---- */
void wb_vk_plan_conv(wb_vk_planner *planner, const wb_conv_record *record);
void wb_vk_plan_winograd(wb_vk_planner *planner, const wb_winograd_record *record);
void wb_vk_plan_depthwise(wb_vk_planner *planner, const wb_depthwise_record *record);

/* ---- operations.c ---- */
void wb_vk_plan_elementwise(wb_vk_planner *planner, const wb_elementwise_record *record);
void wb_vk_plan_copy(wb_vk_planner *planner, const wb_copy_record *record);
void wb_vk_plan_pool(wb_vk_planner *planner, const wb_pool_record *record);
void wb_vk_plan_resize(wb_vk_planner *planner, const wb_resize_record *record);
void wb_vk_plan_reduce(wb_vk_planner *planner, const wb_reduce_record *record);
void wb_vk_plan_softmax(wb_vk_planner *planner, const wb_softmax_record *record);
