/* Failures, memory and text. */
#include <stdarg.h>

#include "runner.h"

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(1);
}

void check(wb_status status) {
  if (status != WB_OK) fail("%s", wb_error_message());
}

void *reallocate(void *memory, size_t count, size_t element_bytes) {
  memory = count < PTRDIFF_MAX / element_bytes ? realloc(memory, (count ? count : 1) * element_bytes) : NULL;
  if (!memory) fail("there is not enough memory for %zu elements of %zu bytes", count, element_bytes);
  return memory;
}

char *formatted(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = reallocate(NULL, bytes, 1);
  va_start(arguments, format);
  vsnprintf(text, bytes, format, arguments);
  va_end(arguments);
  return text;
}

void print_text(const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) putchar((unsigned char)text[i] < ' ' ? ' ' : text[i]);
}

void print_json_text(const char *text) {
  putchar('"');
  for (; *text; text++) printf((unsigned char)*text < ' ' || *text == '"' || *text == '\\' ? "\\u%04x" : "%c", *text);
  putchar('"');
}
