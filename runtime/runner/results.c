/* Prints what a run found. */
#include "runner.h"

enum { DETECTION_COLUMNS = 6, CLASS_COLUMNS = 2 };

/* `*text` is at the u of \uXXXX, and afterwards at its last digit. */
static unsigned take_code_unit(const char **text) {
  char digits[5] = {0};
  for (int i = 0; i < 4 && (*text)[1]; i++) digits[i] = *++*text;
  return (unsigned)strtoll(digits, NULL, 16);
}

static void print_utf8(unsigned code) {
  const int tails = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  const unsigned length_bits = tails ? 0xFF80u >> tails & 0xFF : 0;
  putchar(code < ' ' ? ' ' : (int)(length_bits | code >> 6 * tails));
  for (int i = tails; i-- > 0;) putchar((int)(0x80 | (code >> 6 * i & 0x3F)));
}

/* `text` is past the opening quote of a JSON string. Returns what follows the closing one. */
static const char *pass_string(const char *text, bool prints) {
  for (; *text && *text != '"'; text++) {
    if (*text != '\\' || !text[1]) {
      if (prints) print_text(text, 1);
    } else if (*++text != 'u') {
      if (prints) print_text(strchr("bfnrt", *text) ? " " : text, 1);
    } else {
      unsigned code = take_code_unit(&text);
      if (code >> 10 == 0xD800 >> 10 && !strncmp(text + 1, "\\u", 2)) {
        text += 2;
        code = 0x10000 + ((code & 0x3FF) << 10 | (take_code_unit(&text) & 0x3FF));
      }
      if (prints) print_utf8(code);
    }
  }
  return *text ? text + 1 : text;
}

/* `names` is a JSON list, or NULL. */
static void print_class(const char *names, float score, float class) {
  printf("%.3f  class %.0f ", score, class);
  for (int index = 0; names && (names = strchr(names, '"')); index++) {
    names = pass_string(names + 1, (float)index == class);
  }
  putchar('\n');
}

static void print_rows(const wb_tensor_info *output, const char *names) {
  const int64_t columns = output->shape[1];
  for (int64_t i = 0; i < output->shape[0]; i++) {
    const float *row = (const float *)output->data + i * columns;
    if (columns == DETECTION_COLUMNS) printf("%7.1f %7.1f %7.1f %7.1f  ", row[0], row[1], row[2], row[3]);
    print_class(names, row[columns - 2], row[columns - 1]);
  }
}

void print_results(const wb_session *session) {
  const char *postprocessed = wb_metadata(session, "postprocess");
  const wb_tensor_info *output;
  for (int i = 0; (output = wb_output(session, i)); i++) {
    printf("output %d, ", i);
    print_text(output->name, strlen(output->name));
    printf(": %s [", type_name(output->type));
    for (int axis = 0; axis < output->rank; axis++) printf(axis ? ", %d" : "%d", (int)output->shape[axis]);
    puts("]");
    const bool has_rows = output->type == WB_FLOAT32 && output->rank == 2 &&
                          (output->shape[1] == DETECTION_COLUMNS || output->shape[1] == CLASS_COLUMNS);
    if (has_rows && postprocessed && !strcmp(postprocessed, output->name)) {
      print_rows(output, wb_metadata(session, "classes"));
    }
  }
}
