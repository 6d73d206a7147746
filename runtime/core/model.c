/* Loads a model, and checks every record that does not depend on sizes. */
#include "core/model.h"

#include <stdlib.h>

#include "config.h"
#include "core/file.h"

#define IF_KEPT(code, pointer) (WB_KEEPS_OPERATION(code) ? pointer : NULL)
#define KIND(code, name) \
  [code - WB_FIRST_OPERATION] = {#name, IF_KEPT(code, wb_##name##_fields), IF_KEPT(code, &wb_##name##_operation)},
static const wb_operation_kind operation_kinds[] = {WB_OPERATIONS(KIND)};

/* A table's capacity is the power of two at or above its count. */
static void *grown(void *entries, int32_t count, size_t entry_bytes) {
  return count & (count - 1) ? entries : realloc(entries, (count ? 2 * (size_t)count : 1) * entry_bytes);
}

#define APPEND(table, entry)                                                           \
  do {                                                                                 \
    void *entries = grown((table).at, (table).count, sizeof *(table).at);              \
    if (!entries) return wb_fail(WB_ERROR_MEMORY, "no memory for the model's tables"); \
    (table).at = entries;                                                              \
    (table).at[(table).count++] = (entry);                                             \
  } while (0)

static wb_status read_step(wb_decoder *decoder, wb_network *network, uint32_t code, wb_words words) {
  const size_t index = code - WB_FIRST_OPERATION;
  if (index >= sizeof operation_kinds / sizeof *operation_kinds || !operation_kinds[index].operation) {
    return wb_fail(WB_ERROR_VERSION, "it has a record of code %u, which needs a newer runtime", (unsigned)code);
  }
  const wb_stored_step step = {&operation_kinds[index], words};
  wb_any_record checked;
  WB_TRY(wb_decode(decoder, step.kind->fields, words, &checked));
  APPEND(network->steps, step);
  return WB_OK;
}

static wb_status read_port(wb_decoder *decoder, wb_network *network, wb_words words) {
  wb_port_record port;
  WB_TRY(wb_decode(decoder, wb_port_fields, words, &port));
  WB_REQUIRE(port.tensor < network->tensors.count);
  if (port.is_output) {
    APPEND(network->outputs, port);
    return WB_OK;
  }
  const wb_buffer_record *buffer = &network->buffers.at[network->tensors.at[port.tensor].buffer];
  WB_REQUIRE(buffer->place == WB_PLACE_INPUT && buffer->offset == 2 * network->inputs.count);
  APPEND(network->inputs, port);
  return WB_OK;
}

static wb_status read_fused_layer(wb_decoder *decoder, wb_network *network, wb_words words) {
  wb_fused_layer_record checked;
  WB_TRY(wb_decode(decoder, wb_fused_layer_fields, words, &checked));
  WB_REQUIRE(checked.step < network->steps.count);
  APPEND(network->fused_layers, words);
  return WB_OK;
}

static wb_status check_last_tensor(const wb_network *network) {
  const wb_tensor_record *tensor = &network->tensors.at[network->tensors.count - 1];
  WB_REQUIRE(tensor->buffer < network->buffers.count);
  WB_REQUIRE(tensor->shape.count <= WB_MAX_RANK && tensor->strides.count == tensor->shape.count);
  return WB_OK;
}

static wb_status check_last_kept_size(const wb_network *network) {
  const wb_dim size = network->kept_sizes.at[network->kept_sizes.count - 1].size;
  WB_REQUIRE(size & 1 && network->dims.at[size / 2].formula == WB_FORMULA_KEPT);
  return WB_OK;
}

#define READ_INTO(table, name)                                       \
  do {                                                               \
    wb_##name##_record record;                                       \
    WB_TRY(wb_decode(&decoder, wb_##name##_fields, words, &record)); \
    APPEND(table, record);                                           \
  } while (0)

static wb_status read_record(wb_model *model, uint32_t code, wb_words words) {
  wb_network *network = model->networks.count ? &model->networks.at[model->networks.count - 1] : NULL;
  wb_decoder decoder = {.network = network};
  WB_REQUIRE(network || code == WB_RECORD_MODEL || code > WB_RECORD_FUSED_LAYER);
  if (code == WB_RECORD_PORT) return read_port(&decoder, network, words);
  if (code == WB_RECORD_MODEL) {
    wb_model_record start;
    WB_TRY(wb_decode(&decoder, wb_model_fields, words, &start));
    APPEND(model->networks, ((wb_network){.name = start.name, .takes_empty = start.takes_empty}));
    return WB_OK;
  }
  switch (code) {
    case WB_RECORD_DIM: READ_INTO(network->dims, dim); return WB_OK;
    case WB_RECORD_BUFFER: READ_INTO(network->buffers, buffer); return WB_OK;
    case WB_RECORD_TENSOR: READ_INTO(network->tensors, tensor); return check_last_tensor(network);
    case WB_RECORD_CHECK: READ_INTO(network->checks, check); return WB_OK;
    case WB_RECORD_KEPT_SIZE: READ_INTO(network->kept_sizes, kept_size); return check_last_kept_size(network);
    case WB_RECORD_NOTE: READ_INTO(network->notes, note); return WB_OK;
    case WB_RECORD_FUSED_LAYER: return read_fused_layer(&decoder, network, words);
    default: return code >= WB_FIRST_SKIPPABLE ? WB_OK : read_step(&decoder, network, code, words);
  }
}

/* Sizes and buffers name inputs by index, before the inputs' own records. */
static wb_status check_input_references(const wb_network *network) {
  for (int32_t index = 0; index < network->dims.count; index++) {
    const wb_dim_record *dim = &network->dims.at[index];
    if (dim->formula != WB_FORMULA_INPUT) continue;
    WB_REQUIRE(!((dim->a | dim->b) & 1) && dim->a >= 0 && dim->a / 2 < network->inputs.count);
    WB_REQUIRE(dim->b >= 0 && dim->b / 2 < network->tensors.at[network->inputs.at[dim->a / 2].tensor].shape.count);
  }
  for (int32_t index = 0; index < network->buffers.count; index++) {
    const wb_dim input = network->buffers.at[index].offset;
    if (network->buffers.at[index].place != WB_PLACE_INPUT) continue;
    WB_REQUIRE(!(input & 1) && input >= 0 && input / 2 < network->inputs.count);
    WB_REQUIRE(network->tensors.at[network->inputs.at[input / 2].tensor].buffer == index);
  }
  return WB_OK;
}

static wb_status read_file(wb_model *model, const char *data, size_t bytes) {
  wb_file_header header = {0};
  WB_TRY(wb_read_header(data, bytes, &header));
  model->start = data;
  model->weights = data + header.weights_offset;
  model->weight_bytes = (int64_t)header.weight_bytes;
  const int32_t *word = (const int32_t *)(data + sizeof header), *end = word + header.table_bytes / 4;
  while (word < end) {
    const wb_words words = {*word & 0xFFFFFF, word + 1};
    WB_REQUIRE(words.count < end - word);
    WB_TRY(read_record(model, (uint32_t)*word >> 24, words));
    word = words.at + words.count;
  }
  WB_REQUIRE(model->networks.count > 0);
  for (int32_t i = 0; i < model->networks.count; i++) WB_TRY(check_input_references(&model->networks.at[i]));
  return header.version == 1 ? wb_check_for_lost_weights(model) : WB_OK;
}

static wb_status load(const void *data, size_t bytes, wb_model **result) {
  wb_model *model = calloc(1, sizeof *model);
  if (!model) return wb_fail(WB_ERROR_MEMORY, "no memory for a model");
  const wb_status status = read_file(model, data, bytes);
  if (status == WB_OK) {
    *result = model;
  } else {
    wb_model_free(model);
  }
  return status;
}

wb_status wb_model_load_memory(const void *data, size_t bytes, wb_model **model) {
  if (model) *model = NULL;
  if (!model || !data || (uintptr_t)data % 8) {
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a model needs a place for the result, and memory aligned to 8 bytes"));
  }
  return wb_report(load(data, bytes, model));
}

/* A large file of another kind should not fill the memory before it is refused. */
static wb_status check_kind(const char *path) {
  wb_contents head;
  WB_TRY(wb_load_file(path, WB_HEADER_BYTES, false, &head));
  const wb_status status = wb_check_magic(head.data, head.bytes);
  wb_free_contents(&head);
  return status;
}

static wb_status load_path(const char *path, bool maps, wb_model **model) {
  if (model) *model = NULL;
  if (!model || !path) return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a model needs a path and a place for the result"));
  wb_contents contents = {0};
  wb_status status = check_kind(path);
  if (status == WB_OK) status = wb_load_file(path, WB_MAX_BYTES, maps, &contents);
  if (status == WB_OK) status = load(contents.data, contents.bytes, model);
  if (status != WB_OK) {
    wb_free_contents(&contents);
    return wb_report(wb_explain(status, "%s", path));
  }
  (*model)->owned = contents;
  wb_log(WB_LOG_INFO, "loaded %s, of %zu bytes", path, contents.bytes);
  return WB_OK;
}

wb_status wb_model_load(const char *path, wb_model **model) { return load_path(path, false, model); }
wb_status wb_model_map(const char *path, wb_model **model) { return load_path(path, true, model); }

void wb_model_free(wb_model *model) {
  if (!model) return;
  for (int32_t i = 0; i < model->networks.count; i++) {
    const wb_network *n = &model->networks.at[i];
    void *tables[] = {n->dims.at,   n->buffers.at, n->tensors.at, n->inputs.at,       n->outputs.at,
                      n->checks.at, n->notes.at,   n->steps.at,   n->fused_layers.at, n->kept_sizes.at};
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++) free(tables[table]);
  }
  free(model->networks.at);
  wb_free_contents(&model->owned);
  free(model);
}

const void *wb_model_contents(const wb_model *model, size_t *bytes) {
  *bytes = (size_t)(model->weights + model->weight_bytes - model->start);
  return model->start;
}

const char *wb_model_network(const wb_model *model, int index) {
  return index >= 0 && index < model->networks.count ? model->networks.at[index].name : NULL;
}
