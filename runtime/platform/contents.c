/* What loading a file comes to on every system. */
#include <errno.h>

#include "platform/platform.h"

wb_status wb_size_contents(bool is_regular, int64_t size, int64_t limit, wb_contents *contents) {
  if (!is_regular) return wb_fail(WB_ERROR_FILE, "it is not a regular file");
  if (size > WB_MAX_BYTES) return wb_fail(WB_ERROR_FILE, "it is too large for this processor");
  contents->bytes = (size_t)(size < limit ? size : limit);
  return WB_OK;
}

wb_status wb_allocate_contents(wb_contents *contents) {
  contents->data = wb_map_memory(contents->bytes, true);
  return contents->data ? WB_OK : wb_fail(WB_ERROR_MEMORY, "no memory for its %zu bytes", contents->bytes);
}

wb_status wb_fail_to_read(bool has_errno) {
  return wb_fail(WB_ERROR_FILE, "%s", has_errno ? strerror(errno) : "it was cut short while it was read");
}
