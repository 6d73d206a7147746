/* A session's insides. */
#pragma once

#include "core/device.h"
#include "core/fused_runs.h"
#include "core/model.h"

typedef struct {
  int64_t value;
  int64_t count;      /* what the data last made a COUNT or a GROWING_COUNT */
  int32_t last_count; /* 1 + the index of the last of those that it depends on, or 0 */
  uint32_t roots;     /* what it depends on: WB_COUNT_ROOT, and a bit for each other given size, which many may share */
  /* A GROWING_COUNT is like an input's size once the layout has its value. Until then it is 0, and like a COUNT. */
  bool is_laid_out;
  /* Of a KEPT: its value in this layout, in the one before, and for the next run. */
  int64_t kept, previous, next;
} wb_dim_state;

#define WB_COUNT_ROOT (UINT32_C(1) << 31)
#define WB_HAS_GROWING_COUNTS WB_MAY_SET(set_count, limit)
#define WB_KEEPS_SIZES WB_MAY_REACH(kept_size, is_length, 0)

typedef struct {
  char *data;
  ptrdiff_t offset, bytes;
  char *held; /* a state's memory */
  ptrdiff_t held_bytes;
  int64_t held_origin;
} wb_buffer;

typedef struct {
  wb_step_info info;
  const wb_stored_step *stored;
  void *state;
  wb_plan plan;
  wb_fused_run *fused_run; /* that starts with it */
  uint32_t needed_by, roots;
  bool reads_frame;
  bool uses_counts;       /* so it is prepared again when a count has changed */
  uint64_t count_changes; /* the session's, when it last was */
} wb_prepared_step;

typedef struct {
  int64_t sizes[WB_MAX_RANK];
} wb_shape;

/* All count samples, but for `warmup`. support/sound_notes.py describes the notes that they come from. */
typedef struct {
  int64_t size, filled; /* of the block */
  int64_t heard, end;   /* since the start: now, and once the block is full */
  int32_t step, warmup, slack;
  bool has_answered;
  int16_t earlier; /* the sample before the block, which a mirrored end may need */
  int16_t block[];
} wb_sample_stream;

struct wb_session {
  const wb_model *model;
  const wb_network *network;
  wb_machine machine;
  wb_machine one_thread; /* as a strip of a fused run sees it */
  wb_placement placement;
  wb_thread_pool *pool;
  wb_device *device; /* NULL for the cpu backend */
  wb_step_hook hook;
  void *hook_user;
  wb_span *trace;
  double last_step_end; /* while profiling */
  int (*stop_check)(void *user);
  void *stop_user;
  double next_stop_check; /* in wb_seconds */

  wb_dim_state *dims;
  wb_buffer *buffers;
  wb_tensor *tensors;
  uint32_t *tensor_roots;
  wb_prepared_step *steps;
  wb_tensor_info *inputs, *outputs;
  const wb_memory *offers; /* for each output, during wb_run_into */
  wb_shape *input_shapes, *previous_shapes;
  wb_frame frame;
  bool takes_planes;        /* it has been proved that only FitImage reads the frame */
  wb_sample_stream *stream; /* from the first samples until a reset */

  char *arena;
  size_t arena_capacity;
  size_t refused_bytes; /* what the last run needed, if the caller's arena was too small for it */
  bool owns_arena;
  ptrdiff_t tensor_bytes, scratch_bytes; /* the arena holds the tensors, then each thread's scratch */
  ptrdiff_t unmoved_bytes;               /* where the buffers end that the last layout left in their places */

  bool sized, addresses_stale, profiling;
  bool has_outgrown_layout; /* a kept size has changed, or a run has failed in a layout */
  bool has_had_layout;
  bool is_planning; /* each COUNT stands at its capacity */
  uint64_t count_changes;
  uint32_t changed_roots; /* since the last layout that succeeded */
  uint32_t computed;      /* a bit for each output that holds its value for the current inputs */
};

static inline int64_t wb_dim_value(const wb_session *session, wb_dim dim) {
  return dim & 1 ? session->dims[dim / 2].value : dim / 2;
}

static inline int32_t wb_last_count(const wb_session *session, wb_dim dim) {
  return dim & 1 ? session->dims[dim / 2].last_count : 0;
}

static inline uint32_t wb_roots(const wb_session *session, wb_dim dim) {
  return dim & 1 ? session->dims[dim / 2].roots : 0;
}

static inline bool wb_is_free(const wb_session *session, wb_dim dim) { return wb_roots(session, dim) != 0; }

static inline bool wb_tensor_uses_counts(const wb_session *session, int32_t index) {
  return session->tensor_roots[index] & WB_COUNT_ROOT;
}

/* backend.c */
wb_status wb_open_backend(wb_session *session, const wb_options *options);

/* hook.c */
void wb_call_hook(const wb_session *session, int32_t step);

/* session.c */
wb_status wb_renew_layout(wb_session *session, const int64_t *const *shapes, size_t *arena_bytes);
wb_status wb_fit_arena(wb_session *session, ptrdiff_t kept_bytes);

/* counts.c */
wb_status wb_set_count(wb_session *session, const wb_set_count_record *record);
wb_status wb_grow_scratch(wb_session *session, ptrdiff_t bytes);
void wb_forget_growing_counts(wb_session *session, int32_t first_dim);

/* state.c */
wb_status wb_fit_state(wb_session *session, bool is_running);
void wb_release_state(wb_buffer *buffer);
void wb_advance_kept_sizes(wb_session *session);           /* after a run */
void wb_take_kept_sizes(wb_session *session, bool undoes); /* before a layout */

/* sizes.c */
void wb_trace_dims(wb_session *session);
wb_status wb_evaluate_dims(wb_session *session, int32_t first);
wb_status wb_check_sizes(const wb_session *session, int32_t last_count);
wb_status wb_resolve_tensor(wb_session *session, int32_t index);

/* layout.c */
wb_status wb_lay_out(wb_session *session);
wb_status wb_prepare_step(wb_session *session, wb_prepared_step *step);
wb_status wb_blame_step(wb_status status, const wb_prepared_step *step);
void wb_update_addresses(wb_session *session);
wb_status wb_describe_outputs(wb_session *session);
