/* The contract between a session and an operation. */
#pragma once

#include "schema.h"
#include "simd/kernels.h"
#include "simd/targets.h"

/* What makes random numbers differ from those that were drawn before. */
typedef struct {
  uint64_t seed;
  uint32_t run;   /* how many have succeeded since the seed was set */
  uint32_t trips; /* of all loops in this run, so that nesting cannot multiply their limit */
} wb_draw;

/* The planes that wb_set_frame was given. */
typedef struct {
  wb_frame_plane planes[WB_MAX_PLANES];
  int count;
} wb_frame;

/* What a session offers to its operations. */
typedef struct {
  unsigned isa; /* WB_ISA_ flags */
  int threads;
  const wb_kernels *kernels;
  const wb_custom_operator *custom_operators;
  size_t custom_operator_count;
  wb_draw draw;
  const wb_frame *frame; /* an input with this address lies in its planes. NULL for a strip of a fused run */
} wb_machine;

/* The kernels that compute on elements of this type. */
static inline const wb_kernels *wb_kernels_for(const wb_machine *machine, wb_type type) {
  if (type != WB_FLOAT16) return machine->kernels;
  const wb_kernels *halves = machine->kernels->halves;
  return halves->isa & ~machine->isa ? &wb_plain_half_kernels : halves;
}

/* Fills in the rank, the shape and the bytes, as the public API shows them. */
void wb_describe_shape(const wb_tensor *tensor, wb_tensor_info *info);

typedef struct {
  const char *data;
  ptrdiff_t bytes;
} wb_range;

/* What prepare() decides. */
typedef struct {
  const wb_machine *machine;
  ptrdiff_t units; /* parts of the work that can run in any order; 0 if there is nothing to do */
  double work;     /* about the time that it takes, in multiply-adds; 0 keeps it on the calling thread */
  double multiply_adds;
  ptrdiff_t scratch_bytes; /* for each thread */
  const char *kernel;
  wb_range awaited;  /* constants that take it longer to read from memory than to compute with */
  wb_range *fetched; /* in its state: how many bytes it can prefetch at no cost. The session may say where */
} wb_plan;

/* An operation's state starts with its decoded record, whose fields have passed the schema's checks.
 * prepare() proves that shapes, weights and scratch agree, and picks the kernels. It sees only constants.
 * run() does the units from `begin` to `end`, and allocates nothing. It may fail only if `work` is 0. */
typedef struct {
  size_t state_bytes;
  wb_status (*prepare)(void *state, wb_plan *plan);
  wb_status (*run)(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch);
} wb_operation;

#define WB_DECLARE_OPERATION(code, name) extern const wb_operation wb_##name##_operation;
WB_OPERATIONS(WB_DECLARE_OPERATION)

/* Moving or computing one element outside a multiply-accumulate kernel takes about this much work. */
#define WB_ELEMENT_WORK 8.0

/* Adds an aligned array to the scratch, and returns its offset. */
static inline ptrdiff_t wb_reserve(wb_plan *plan, ptrdiff_t count, ptrdiff_t element_bytes) {
  ptrdiff_t offset = plan->scratch_bytes;
  ptrdiff_t end = offset + wb_round_up(wb_product(count, element_bytes), WB_ALIGNMENT);
  plan->scratch_bytes = wb_min(end, (ptrdiff_t)WB_MAX_BYTES + 1);
  return offset;
}
