/* A loaded file, and the decoder of its records. */
#pragma once

#include "core/operation.h"
#include "platform/platform.h"

#define WB_MAX_NESTING 32

typedef struct {
  const char *name;
  const wb_field *fields;
  const wb_operation *operation;
} wb_operation_kind;

typedef struct {
  const wb_operation_kind *kind;
  wb_words words;
} wb_stored_step;

#define WB_TABLE(type) \
  struct {             \
    int32_t count;     \
    type *at;          \
  }

typedef struct {
  const char *name;
  bool takes_empty; /* a free size may be 0 */
  WB_TABLE(wb_dim_record) dims;
  WB_TABLE(wb_buffer_record) buffers;
  WB_TABLE(wb_tensor_record) tensors;
  WB_TABLE(wb_port_record) inputs, outputs;
  WB_TABLE(wb_check_record) checks;
  WB_TABLE(wb_kept_size_record) kept_sizes;
  WB_TABLE(wb_note_record) notes;
  WB_TABLE(wb_stored_step) steps;
  WB_TABLE(wb_words) fused_layers;
} wb_network;

struct wb_model {
  WB_TABLE(wb_network) networks;
  const char *start, *weights;
  int64_t weight_bytes;
  wb_contents owned; /* empty if the memory is the caller's */
};

/* With a session, sizes and tensors are looked up and checked. Without, only their indices are. */
typedef struct {
  const wb_network *network;
  wb_session *session;
  uint32_t roots;             /* of the sizes that the record depends on */
  const wb_tensors *replaced; /* if any, the record gets `replacements` in their place */
  const wb_tensor *replacements;
  int32_t watched_buffer, watched_uses; /* it counts the record's tensors that lie in that buffer */
} wb_decoder;

#define WB_RECORD_MEMBER(code, name) wb_##name##_record name;
typedef union {
  WB_OPERATIONS(WB_RECORD_MEMBER)
} wb_any_record;

wb_status wb_decode(wb_decoder *decoder, const wb_field *fields, wb_words words, void *record);
