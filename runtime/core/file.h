/* A .wb file's header, and the checks that it is whole. */
#pragma once

#include "core/model.h"

typedef struct {
  char magic[8];
  uint32_t version, checksum; /* CRC-32, from the next field to the end of the weights; in format 1, of the tables */
  uint64_t table_bytes, weights_offset, weight_bytes;
  char reserved[24];
} wb_file_header;

_Static_assert(sizeof(wb_file_header) == WB_HEADER_BYTES, "the header has no padding");

/* The bytes must be aligned to 8. */
uint32_t wb_crc32(const unsigned char *bytes, size_t count);

wb_status wb_check_magic(const char *data, size_t bytes);

/* Also verifies the checksum. */
wb_status wb_read_header(const char *data, size_t bytes, wb_file_header *header);

/* For format 1, whose checksum leaves the weights out. */
wb_status wb_check_for_lost_weights(const wb_model *model);
