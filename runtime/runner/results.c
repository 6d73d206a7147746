/* Prints what a run found. */
#include "runner.h"

enum { CLASS_COLUMNS = 2, ANGLE_COLUMN = 4 };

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
static void print_name(const char *names, float class) {
  for (int index = 0; names && (names = strchr(names, '"')); index++) {
    names = pass_string(names + 1, (float)index == class);
  }
}

/* Each row ends with a score and a class. */
static void print_rows(const wb_tensor_info *output, const char *names, bool as_text) {
  const float *number = output->data;
  for (int64_t i = 0; i < output->shape[0]; i++, number += CLASS_COLUMNS) {
    for (int64_t column = 0; column < output->shape[1] - CLASS_COLUMNS; column++)
      printf("%7.*f ", column == ANGLE_COLUMN ? 3 : 1, *number++);
    if (!as_text) printf("%s%.3f  class %.0f ", output->shape[1] > CLASS_COLUMNS ? " " : "", number[0], number[1]);
    print_name(names, number[1]);
    if (!as_text || i + 1 == output->shape[0]) putchar('\n');
  }
}

static void print_keypoints(const wb_tensor_info *output) {
  const float *point = output->data;
  for (int64_t i = 1; i <= output->shape[0] * output->shape[1]; i++, point += 3)
    printf("  %.0f,%.0f (%.2f)%s", point[0], point[1], point[2], i % output->shape[1] ? "" : "\n");
}

/* How many pixels each class, or each detection, has. */
static void print_areas(const wb_tensor_info *output, const char *names, bool of_classes) {
  enum { VALUES = 1 << 16 };
  unsigned *counts = memset(reallocate(NULL, VALUES, sizeof *counts), 0, VALUES * sizeof *counts);
  const uint16_t *pixels = output->data;
  for (int64_t i = output->shape[0] * output->shape[1]; i--;) counts[pixels[i]]++;
  for (int value = !of_classes; value < VALUES; value++) {
    if (!counts[value]) continue;
    printf("%9u pixels  %s %d ", counts[value], of_classes ? "class" : "detection", value - !of_classes);
    if (of_classes) print_name(names, (float)value);
    putchar('\n');
  }
  free(counts);
}

/* A file can say anything in its metadata, so the type and the shape decide what is safe to read. */
static void print_findings(const wb_tensor_info *output, const char *names) {
  if (output->type == WB_UINT16 && output->rank == 2) print_areas(output, names, !strcmp(output->name, "class_map"));
  if (output->type != WB_FLOAT32 || !strcmp(output->name, "depth")) return;
  if (output->rank == 3 && output->shape[2] == 3) print_keypoints(output);
  if (output->rank == 2 && output->shape[1] >= CLASS_COLUMNS)
    print_rows(output, names, names && !strcmp(output->name, "text"));
}

void print_results(const wb_session *session) {
  const wb_tensor_info *output;
  for (int i = 0; (output = wb_output(session, i)); i++) {
    printf("output %d, ", i);
    print_text(output->name, strlen(output->name));
    printf(": %s [", type_name(output->type));
    for (int axis = 0; axis < output->rank; axis++) printf(axis ? ", %d" : "%d", (int)output->shape[axis]);
    puts("]");
    if (wb_metadata(session, "postprocess")) print_findings(output, wb_metadata(session, "classes"));
  }
}
