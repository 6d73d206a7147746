/* Loads a file: checks its header, and every record that does not depend on sizes. */
#include "core/model.h"

#include <stdlib.h>

#include "config.h"
#include "platform/platform.h"

typedef struct {
  char magic[8];
  uint32_t version, checksum; /* CRC-32, from the next field to the end of the tables */
  uint64_t table_bytes, weights_offset, weight_bytes;
  char reserved[24];
} file_header;

_Static_assert(sizeof(file_header) == WB_HEADER_BYTES, "the header has no padding");

#define IF_KEPT(code, pointer) (WB_KEEPS_OPERATION(code) ? pointer : NULL)
#define KIND(code, name) \
  [code - WB_FIRST_OPERATION] = {#name, IF_KEPT(code, wb_##name##_fields), IF_KEPT(code, &wb_##name##_operation)},
static const wb_operation_kind operation_kinds[] = {WB_OPERATIONS(KIND)};

#define MEMBER(code, name) wb_##name##_record name;
typedef union {
  WB_OPERATIONS(MEMBER)
} any_operation;

uint32_t wb_crc32(const unsigned char *bytes, size_t count) {
  uint32_t table[256], crc = UINT32_MAX;
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
  }
  while (count--) crc = crc >> 8 ^ table[(crc ^ *bytes++) & 255];
  return ~crc;
}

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
  any_operation checked;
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

static wb_status read_record(wb_model *model, uint32_t code, wb_words words) {
  wb_network *network = model->networks.count ? &model->networks.at[model->networks.count - 1] : NULL;
  wb_decoder decoder = {.network = network};
  WB_REQUIRE(network || code == WB_RECORD_MODEL || code > WB_FIRST_SKIPPABLE);
  switch (code) {
    case WB_RECORD_MODEL: {
      wb_model_record start;
      WB_TRY(wb_decode(&decoder, wb_model_fields, words, &start));
      APPEND(model->networks, (wb_network){.name = start.name});
      return WB_OK;
    }
    case WB_RECORD_DIM: {
      wb_dim_record dim;
      WB_TRY(wb_decode(&decoder, wb_dim_fields, words, &dim));
      APPEND(network->dims, dim);
      return WB_OK;
    }
    case WB_RECORD_BUFFER: {
      wb_buffer_record buffer;
      WB_TRY(wb_decode(&decoder, wb_buffer_fields, words, &buffer));
      APPEND(network->buffers, buffer);
      return WB_OK;
    }
    case WB_RECORD_TENSOR: {
      wb_tensor_record tensor;
      WB_TRY(wb_decode(&decoder, wb_tensor_fields, words, &tensor));
      WB_REQUIRE(tensor.buffer < network->buffers.count);
      WB_REQUIRE(tensor.shape.count <= WB_MAX_RANK && tensor.strides.count == tensor.shape.count);
      APPEND(network->tensors, tensor);
      return WB_OK;
    }
    case WB_RECORD_PORT: return read_port(&decoder, network, words);
    case WB_RECORD_CHECK: {
      wb_check_record check;
      WB_TRY(wb_decode(&decoder, wb_check_fields, words, &check));
      APPEND(network->checks, check);
      return WB_OK;
    }
    case WB_RECORD_NOTE: {
      wb_note_record note;
      WB_TRY(wb_decode(&decoder, wb_note_fields, words, &note));
      APPEND(network->notes, note);
      return WB_OK;
    }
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

static wb_status read_header(const char *data, size_t bytes, file_header *header) {
  static const char magic[8] = "WEEBILL";
  if (!bytes || memcmp(data, magic, bytes < sizeof magic ? bytes : sizeof magic)) {
    return wb_fail(WB_ERROR_FORMAT, "it is not a .wb file: it does not start with WEEBILL");
  }
  if (bytes < sizeof *header) return wb_fail(WB_ERROR_FORMAT, "it is cut short: %zu bytes hold no header", bytes);
  memcpy(header, data, sizeof *header);
  if (header->version != WB_FORMAT_VERSION) {
    return wb_fail(WB_ERROR_VERSION, "it has format version %u, but this runtime reads version %d",
                   (unsigned)header->version, WB_FORMAT_VERSION);
  }
  WB_REQUIRE(header->table_bytes <= INT32_MAX && header->weight_bytes <= (uint64_t)WB_MAX_BYTES);
  WB_REQUIRE(header->weights_offset >= sizeof *header + header->table_bytes && header->weights_offset <= UINT32_MAX);
  WB_REQUIRE(header->table_bytes % 4 == 0 && header->weights_offset % WB_ALIGNMENT == 0);
  const uint64_t expected = header->weights_offset + header->weight_bytes;
  if (bytes < expected) {
    return wb_fail(WB_ERROR_FORMAT, "it is cut short: it has %zu bytes of %llu", bytes, (unsigned long long)expected);
  }
  const size_t first = offsetof(file_header, table_bytes);
  if (wb_crc32((const unsigned char *)data + first, sizeof *header - first + (size_t)header->table_bytes) !=
      header->checksum) {
    return wb_fail(WB_ERROR_FORMAT, "the file is damaged: the checksum of its tables is wrong");
  }
  if (!WB_KEEPS_FILE(header->checksum)) {
    return wb_fail(WB_ERROR_VERSION, "this runtime has only the kernels of another model: build it for this one");
  }
  return WB_OK;
}

static wb_status read_file(wb_model *model, const char *data, size_t bytes) {
  file_header header = {0};
  WB_TRY(read_header(data, bytes, &header));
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
  return WB_OK;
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

wb_status wb_model_load(const char *path, wb_model **model) {
  if (model) *model = NULL;
  if (!model || !path) return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a model needs a path and a place for the result"));
  void *mapping = NULL;
  size_t bytes = 0;
  wb_status status = wb_map_file(path, &mapping, &bytes);
  if (status == WB_OK) status = load(mapping, bytes, model);
  if (status != WB_OK) {
    wb_unmap(mapping, bytes);
    return wb_report(wb_explain(status, "%s", path));
  }
  (*model)->mapping = mapping;
  (*model)->mapping_bytes = bytes;
  wb_log(WB_LOG_INFO, "loaded %s, of %zu bytes", path, bytes);
  return WB_OK;
}

void wb_model_free(wb_model *model) {
  if (!model) return;
  for (int32_t i = 0; i < model->networks.count; i++) {
    const wb_network *n = &model->networks.at[i];
    void *tables[] = {n->dims.at,    n->buffers.at, n->tensors.at, n->inputs.at,
                      n->outputs.at, n->checks.at,  n->notes.at,   n->steps.at};
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++) free(tables[table]);
  }
  free(model->networks.at);
  wb_unmap(model->mapping, model->mapping_bytes);
  free(model);
}

const char *wb_model_network(const wb_model *model, int index) {
  return index >= 0 && index < model->networks.count ? model->networks.at[index].name : NULL;
}
