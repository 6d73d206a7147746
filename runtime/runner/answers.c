/* Prints a run's outputs as members of a JSON object. */
#include <math.h>

#include "runner.h"

static double from_half(unsigned bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? NAN
                      : exponent     ? (1024 + fraction) * 0x1p-25 * (1u << exponent)
                                     : fraction * 0x1p-24;
  return bits >> 15 ? -size : size;
}

static int64_t integer_at(const wb_tensor_info *tensor, size_t i) {
  switch (tensor->type) {
    case WB_INT8: return ((const int8_t *)tensor->data)[i];
    case WB_INT16: return ((const int16_t *)tensor->data)[i];
    case WB_FLOAT16:
    case WB_UINT16: return ((const uint16_t *)tensor->data)[i];
    case WB_INT32: return ((const int32_t *)tensor->data)[i];
    case WB_UINT32: return ((const uint32_t *)tensor->data)[i];
    case WB_INT64: return ((const int64_t *)tensor->data)[i];
    default: return ((const uint8_t *)tensor->data)[i];
  }
}

static void print_number(const wb_tensor_info *tensor, size_t i) {
  const wb_type type = tensor->type;
  if (type > WB_FLOAT64 && tensor->scale == 0) {
    printf("%lld", (long long)integer_at(tensor, i));
    return;
  }
  const double number = type == WB_FLOAT32   ? ((const float *)tensor->data)[i]
                        : type == WB_FLOAT64 ? ((const double *)tensor->data)[i]
                        : type == WB_FLOAT16 ? from_half((unsigned)integer_at(tensor, i))
                                             : ((double)integer_at(tensor, i) - tensor->zero_point) * tensor->scale;
  printf(isfinite(number) ? "%.*g" : "null", type == WB_FLOAT64 ? 17 : 9, number);
}

/* As nested lists, from the element `*next` on. */
static void print_lists(const wb_tensor_info *tensor, const int64_t *shape, int rank, size_t *next) {
  if (!rank) {
    print_number(tensor, (*next)++);
    return;
  }
  putchar('[');
  for (int64_t i = 0; i < *shape; i++) {
    if (i) fputs(", ", stdout);
    print_lists(tensor, shape + 1, rank - 1, next);
  }
  putchar(']');
}

/* A map has a number for each of the frame's pixels, so it is run-length encoded. */
static void print_runs(const wb_tensor_info *map) {
  size_t count = 1;
  for (int axis = 0; axis < map->rank; count *= (size_t)map->shape[axis++])
    printf(axis ? ", %d" : "{\"shape\": [%d", (int)map->shape[axis]);
  fputs("], \"runs\": [", stdout);
  for (size_t start = 0, end = 0; start < count; start = end) {
    const int64_t value = integer_at(map, start);
    while (end < count && integer_at(map, end) == value) end++;
    printf("%s%lld, %zu", start ? ", " : "", (long long)value, end - start);
  }
  fputs("]}", stdout);
}

/* `names` is a JSON list, or NULL. A `bare` label is a part of a longer string. */
static void print_label(const char *names, float class, bool bare) {
  for (int index = 0; names && (names = strchr(names, '"')); index++) {
    const char *start = names++;
    while (*names && *names != '"') names += 1 + (*names == '\\' && names[1]);
    if (!*names++) break;
    if ((float)index != class) continue;
    print_text(start + bare, (size_t)(names - start - 2 * bare));
    return;
  }
  if (!bare) fputs("null", stdout);
}

/* A recognizer's string, and the name under which its rows follow. */
static void print_string(const wb_tensor_info *rows, const char *names) {
  fputs(names ? "\"" : "null", stdout);
  for (int64_t row = 1; row <= rows->shape[0]; row++)
    print_label(names, ((const float *)rows->data)[row * rows->shape[1] - 1], true);
  printf("%s, \"characters\": ", names ? "\"" : "");
}

/* Each row has a box, or none, and then a score and a class. */
static void print_objects(const wb_tensor_info *rows, const char *names) {
  const int64_t box = rows->shape[1] - 2;
  putchar('[');
  for (size_t row = 0, next = 0; row < (size_t)rows->shape[0]; row++, next += 2) {
    fputs(row ? ", {\"class\": " : "{\"class\": ", stdout);
    const size_t score = next + (size_t)box;
    print_number(rows, score + 1);
    fputs(", \"label\": ", stdout);
    print_label(names, ((const float *)rows->data)[score + 1], false);
    fputs(", \"score\": ", stdout);
    print_number(rows, score);
    if (box) printf(", \"%sbox\": ", box == 5 ? "rotated_" : ""), print_lists(rows, &box, 1, &next);
    putchar('}');
  }
  putchar(']');
}

void print_answers(const wb_session *session) {
  const char *postprocessed = wb_metadata(session, "postprocess");
  const wb_tensor_info *output;
  if (!postprocessed) fputs(", \"outputs\": {", stdout);
  for (int i = 0; (output = wb_output(session, i)); i++) {
    if (i || postprocessed) fputs(", ", stdout);
    print_json_text(output->name);
    fputs(": ", stdout);
    const bool is_table = postprocessed && output->rank == 2;
    if (postprocessed && output->rank >= 2 && output->type > WB_FLOAT64) {
      print_runs(output);
    } else if (is_table && output->type == WB_FLOAT32 && output->shape[1] >= 2 && strcmp(output->name, "depth")) {
      if (!strcmp(output->name, "text")) print_string(output, wb_metadata(session, "classes"));
      print_objects(output, wb_metadata(session, "classes"));
    } else {
      print_lists(output, output->shape, output->rank, &(size_t){0});
    }
  }
  if (!postprocessed) putchar('}');
}
