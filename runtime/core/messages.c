/* Error messages and the log. */
#include <stdarg.h>
#include <stdio.h>

#include "core/types.h"
#include "platform/system.h"

static WB_THREAD_LOCAL char last_error[WB_MESSAGE_BYTES];

static struct {
  wb_log_function function;
  void *user;
  wb_log_level level;
} logger;

const char *wb_error_message(void) { return last_error; }

void wb_set_log(wb_log_function function, void *user, wb_log_level level) {
  logger.function = function;
  logger.user = user;
  logger.level = level;
}

wb_status wb_fail(wb_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return status;
}

wb_status wb_explain(wb_status status, const char *format, ...) {
  char context[WB_MESSAGE_BYTES / 2], cause[WB_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  memcpy(cause, last_error, sizeof cause);
  return wb_fail(status, "%s: %s", context, cause);
}

wb_status wb_report(wb_status status) {
  if (status != WB_OK) wb_log(WB_LOG_ERROR, "%s", last_error);
  return status;
}

void wb_log(wb_log_level level, const char *format, ...) {
  if (!logger.function || level > logger.level) return;
  char message[WB_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  logger.function(logger.user, level, message);
}
