/* Reads .npy, PPM and PGM files, and writes .npy files. */
#include "runner.h"

enum { MAX_HEADER_BYTES = 4096, HEADER_ALIGNMENT = 64 };

static const char npy_magic[] = "\x93NUMPY";

static const struct {
  char name[8], code[3];
} types[] = {
    [WB_FLOAT32] = {"float32", "f4"}, [WB_FLOAT16] = {"float16", "f2"}, [WB_FLOAT64] = {"float64", "f8"},
    [WB_INT8] = {"int8", "i1"},       [WB_UINT8] = {"uint8", "u1"},     [WB_INT16] = {"int16", "i2"},
    [WB_UINT16] = {"uint16", "u2"},   [WB_INT32] = {"int32", "i4"},     [WB_UINT32] = {"uint32", "u4"},
    [WB_INT64] = {"int64", "i8"},     [WB_BOOL] = {"bool", "b1"},
};

const char *type_name(wb_type type) { return types[type].name; }

static size_t element_bytes(wb_type type) { return (size_t)(types[type].code[1] - '0'); }

/* The address of the element that is `index`th in row-major order. */
static char *element_at(const wb_tensor_info *tensor, const int64_t *strides, size_t index) {
  int64_t offset = 0;
  for (int axis = tensor->rank; axis-- > 0; index /= (size_t)tensor->shape[axis]) {
    offset += (int64_t)(index % (size_t)tensor->shape[axis]) * strides[axis];
  }
  return (char *)tensor->data + offset * (int64_t)element_bytes(tensor->type);
}

static void read_exactly(FILE *file, const char *path, void *data, size_t bytes) {
  if (fread(data, 1, bytes, file) != bytes) fail("%s: %s", path, ferror(file) ? strerror(errno) : "it is cut short");
}

/* `next` is the character at the file's position, before and after. */
static int64_t read_number(FILE *file, const char *path, int *next) {
  for (bool in_comment = false; *next != EOF && (in_comment || *next == '#' || *next <= ' '); *next = getc(file)) {
    in_comment = *next == '#' || (in_comment && *next != '\n' && *next != '\r');
  }
  int64_t number = 0;
  for (; *next >= '0' && *next <= '9' && number <= INT32_MAX; *next = getc(file)) number = 10 * number + *next - '0';
  if (number < 1 || number > INT32_MAX) fail("%s: the image's header is damaged", path);
  return number;
}

static void read_image_header(FILE *file, const char *path, int channels, wb_tensor_info *array) {
  int next = getc(file);
  const int64_t width = read_number(file, path, &next), height = read_number(file, path, &next);
  if (read_number(file, path, &next) != 255) fail("%s: only images with a largest value of 255 can be read", path);
  if (array->type != WB_UINT8 || array->rank < 3 || array->rank > 4) {
    fail("%s is an image, but input '%s' takes no pixels: compile the model with --preprocess, or give a .npy file",
         path, array->name);
  }
  const int64_t shape[] = {1, height, width, channels};
  memcpy(array->shape, shape + 4 - array->rank, (size_t)array->rank * sizeof *shape);
}

/* What follows the key and its colon. */
static const char *value_of(const char *header, const char *key, const char *path) {
  const char *found = strstr(header, key);
  if (!found) fail("%s: its header has no %s", path, key);
  found += strlen(key);
  return found + strspn(found, ": ");
}

static void parse_shape(const char *text, const char *path, wb_tensor_info *array) {
  array->rank = 0;
  for (char *end; *(text += strspn(text, "(, ")) != ')'; text = end) {
    const long long size = strtoll(text, &end, 10);
    if (end == text || size < 0 || size > INT32_MAX) fail("%s: its shape is damaged or too large", path);
    if (array->rank == WB_MAX_RANK) fail("%s has over %d axes", path, WB_MAX_RANK);
    array->shape[array->rank++] = size;
  }
}

/* Returns whether the elements are in column-major order. */
static bool read_npy_header(FILE *file, const char *path, wb_tensor_info *array) {
  unsigned char start[6];
  uint32_t length = 0;
  read_exactly(file, path, start, sizeof start);
  if (memcmp(start, npy_magic + 2, 4)) fail("%s is not a .npy file", path);
  read_exactly(file, path, &length, start[4] == 1 ? 2 : 4);
  if (length > MAX_HEADER_BYTES) fail("%s: its header is over the limit of %d bytes", path, MAX_HEADER_BYTES);
  char header[MAX_HEADER_BYTES + 8] = {0};
  read_exactly(file, path, header, length);

  const char *code = value_of(header, "'descr'", path) + 1;
  if (code[0] == '>' || strncmp(code + 1, types[array->type].code, 2) || code[3] != '\'') {
    const char *found = "another type";
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
      if (!strncmp(code + 1, types[i].code, 2)) found = code[0] == '>' ? "big-endian numbers" : types[i].name;
    }
    fail("%s holds %s, but input '%s' must be %s", path, found, array->name, type_name(array->type));
  }
  parse_shape(value_of(header, "'shape'", path), path, array);
  return *value_of(header, "'fortran_order'", path) == 'T';
}

static void make_row_major(wb_tensor_info *array) {
  int64_t strides[WB_MAX_RANK] = {1};
  for (int axis = 1; axis < array->rank; axis++) strides[axis] = strides[axis - 1] * array->shape[axis - 1];
  const size_t size = element_bytes(array->type);
  char *ordered = reallocate(NULL, array->bytes, 1);
  for (size_t i = 0; i < array->bytes / size; i++) memcpy(ordered + i * size, element_at(array, strides, i), size);
  free(array->data);
  array->data = ordered;
}

const char *frame_format(const wb_session *session, int index) {
  const char *name = wb_metadata(session, "preprocess");
  return name && !strcmp(name, wb_input(session, index)->name) ? wb_metadata(session, "frame_format") : NULL;
}

void count_bytes(const char *path, wb_tensor_info *array) {
  array->bytes = element_bytes(array->type);
  for (int axis = 0; axis < array->rank; axis++) {
    if (__builtin_mul_overflow(array->bytes, (size_t)array->shape[axis], &array->bytes)) fail("%s is too large", path);
  }
}

static void swap_red_and_blue(wb_tensor_info *image) {
  for (char *pixel = image->data, *end = pixel + image->bytes; pixel < end; pixel += 3) {
    const char red = pixel[0];
    pixel[0] = pixel[2], pixel[2] = red;
  }
}

wb_tensor_info read_array_from(FILE *file, const char *path, const wb_tensor_info *input, const char *format) {
  wb_tensor_info array = {.name = input->name, .type = input->type, .rank = input->rank};
  bool column_major = false, is_bgr = false;
  char magic[2];
  read_exactly(file, path, magic, sizeof magic);
  if (!memcmp(magic, npy_magic, sizeof magic)) {
    column_major = read_npy_header(file, path, &array);
    if (format && array.rank == 2 && input->shape[2] == 1) array.shape[array.rank++] = 1; /* as OpenCV shapes it */
  } else if (magic[0] == 'P' && (magic[1] == '5' || magic[1] == '6')) {
    read_image_header(file, path, magic[1] == '6' ? 3 : 1, &array);
    is_bgr = format && magic[1] == '6' && !strcmp(format, "bgr");
    if (format && !is_bgr && strcmp(format, magic[1] == '6' ? "rgb" : "grey"))
      fail("%s is no frame in %s: give a .npy file, or - for raw frames on standard input", path, format);
  } else {
    fail("%s is neither a .npy file nor a binary PPM or PGM image", path);
  }
  count_bytes(path, &array);
  array.data = reallocate(NULL, array.bytes, 1);
  read_exactly(file, path, array.data, array.bytes);
  if (column_major && array.bytes) make_row_major(&array);
  if (is_bgr) swap_red_and_blue(&array);
  return array;
}

wb_tensor_info read_array(const char *path, const wb_tensor_info *input, const char *format) {
  FILE *file = open_file(path, "rb");
  if (!file) fail("%s: %s", path, strerror(errno));
  const wb_tensor_info array = read_array_from(file, path, input, format);
  fclose(file);
  return array;
}

void check_rank(const char *path, const wb_tensor_info *array, const wb_tensor_info *input) {
  if (array->rank != input->rank)
    fail("%s has %d axes, but input '%s' has %d", path, array->rank, input->name, input->rank);
}

void set_inputs(wb_session *session, const wb_tensor_info *arrays, int count) {
  const int64_t **shapes = reallocate(NULL, (size_t)count, sizeof *shapes);
  bool differs = false;
  for (int i = 0; i < count; i++) {
    shapes[i] = arrays[i].shape;
    differs |= memcmp(shapes[i], wb_input(session, i)->shape, (size_t)arrays[i].rank * sizeof **shapes) != 0;
  }
  if (differs) check(wb_resize(session, shapes, NULL));
  free(shapes);
  for (int i = 0; i < count; i++) check(wb_set_input(session, i, arrays[i].data, arrays[i].bytes));
}

static void write_npy_header(FILE *file, const wb_tensor_info *tensor) {
  enum { PREFIX_BYTES = 10 };
  char text[256];
  int length = sprintf(text, "{'descr': '<%s', 'fortran_order': False, 'shape': (", types[tensor->type].code);
  for (int axis = 0; axis < tensor->rank; axis++) length += sprintf(text + length, "%d,", (int)tensor->shape[axis]);
  length += sprintf(text + length, ")}");
  const int padded = ((PREFIX_BYTES + length) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - PREFIX_BYTES;
  fprintf(file, "%s%c%c%c%c%-*s\n", npy_magic, 1, 0, padded, 0, padded - 1, text);
}

void write_array_to(FILE *file, const wb_tensor_info *tensor, const int64_t *strides) {
  write_npy_header(file, tensor);
  const size_t size = element_bytes(tensor->type);
  if (!strides && tensor->bytes) fwrite(tensor->data, 1, tensor->bytes, file);
  for (size_t i = 0; strides && i < tensor->bytes / size; i++) fwrite(element_at(tensor, strides, i), size, 1, file);
}

bool write_array(const char *path, const wb_tensor_info *tensor, const int64_t *strides) {
  FILE *file = open_file(path, "wb");
  if (!file) return false;
  write_array_to(file, tensor, strides);
  const bool failed = ferror(file);
  return !fclose(file) && !failed;
}
