#include "core/file.h"

#include "kept_file.h"

wb_status wb_check_magic(const char *data, size_t bytes) {
  static const char magic[8] = "WEEBILL";
  if (bytes && !memcmp(data, magic, bytes < sizeof magic ? bytes : sizeof magic)) return WB_OK;
  return wb_fail(WB_ERROR_FORMAT, "it is not a .wb file: it does not start with WEEBILL");
}

static wb_status damaged(const char *sign) {
  return wb_fail(WB_ERROR_FORMAT, "the file is damaged: %s. Copy it or compile it again", sign);
}

wb_status wb_read_header(const char *data, size_t bytes, wb_file_header *header) {
  WB_TRY(wb_check_magic(data, bytes));
  if (bytes < sizeof *header) return wb_fail(WB_ERROR_FORMAT, "it is cut short: %zu bytes hold no header", bytes);
  memcpy(header, data, sizeof *header);
  if (!header->version) return damaged("its format version is 0");
  if (header->version > WB_FORMAT_VERSION) {
    return wb_fail(WB_ERROR_VERSION, "it has format version %u, but this runtime reads up to version %d",
                   (unsigned)header->version, WB_FORMAT_VERSION);
  }
  if (sizeof(size_t) == 4 && header->weight_bytes > (uint64_t)WB_MAX_BYTES) {
    return wb_fail(WB_ERROR_MEMORY, "its weights have %llu bytes, but a 32-bit runtime takes less than 512 MB",
                   (unsigned long long)header->weight_bytes);
  }
  WB_REQUIRE(header->table_bytes <= INT32_MAX && header->weight_bytes <= (uint64_t)WB_MAX_BYTES);
  const uint64_t tables_end = sizeof *header + header->table_bytes;
  WB_REQUIRE(header->weights_offset >= tables_end && header->weights_offset <= UINT32_MAX);
  WB_REQUIRE(header->table_bytes % 4 == 0 && header->weights_offset % WB_ALIGNMENT == 0);
  const uint64_t end = header->weights_offset + header->weight_bytes;
  if (bytes < end) {
    return wb_fail(WB_ERROR_FORMAT, "it is cut short: it has %zu bytes of %llu", bytes, (unsigned long long)end);
  }
  const size_t first = offsetof(wb_file_header, table_bytes), last = (size_t)(header->version == 1 ? tables_end : end);
  if (wb_crc32((const unsigned char *)data + first, last - first) != header->checksum) {
    return damaged("its checksum is wrong");
  }
  if (!WB_KEEPS_FILE(header->checksum)) {
    return wb_fail(WB_ERROR_VERSION,
                   "this runtime has only the kernels of another model: build it for this one, or with --no-minimal");
  }
  return WB_OK;
}

enum { MAX_COMPARED_ARRAYS = 256 };

/* Equal arrays are stored once, so the zeros at the end of a sound file never hold two arrays of one size. */
wb_status wb_check_for_lost_weights(const wb_model *model) {
  int64_t zeros_from = model->weight_bytes;
  while (zeros_from && !model->weights[zeros_from - 1]) zeros_from--;
  const wb_network *network = model->networks.at;
  const wb_buffer_record *blank[MAX_COMPARED_ARRAYS];
  int count = 0;
  for (; network < model->networks.at + model->networks.count; network++) {
    for (int32_t index = 0; index < network->buffers.count && count < MAX_COMPARED_ARRAYS; index++) {
      const wb_buffer_record *array = &network->buffers.at[index];
      const bool is_fixed = !((array->offset | array->bytes) & 1);
      if (array->place != WB_PLACE_WEIGHTS || !is_fixed || array->offset / 2 < zeros_from) continue;
      for (int i = 0; i < count; i++) {
        if (blank[i]->bytes == array->bytes && blank[i]->offset != array->offset) return damaged("its end is zeros");
      }
      blank[count++] = array;
    }
  }
  return WB_OK;
}
