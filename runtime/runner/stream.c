/* Runs the model on each block of raw data from standard input: a camera's frame, sound, or an input's elements. */
#include "runner.h"

/* How the bytes for one run lie in the stream. A frame has planes, and another input has none. */
typedef struct {
  size_t bytes;
  int width, height, plane_count;
  wb_frame_plane planes[WB_MAX_PLANES];
} block;

static block frame_block(const stream_options *o, const wb_tensor_info *input, const char *format) {
  block b = {.plane_count = !strcmp(format, "i420") ? 3 : !strncmp(format, "nv", 2) ? 2 : 1};
  const int64_t rows = b.plane_count > 1 ? input->shape[0] / 3 * 2 : input->shape[0];
  if (o->size_count ? o->size_count != 2 : input->shape[0] < 0 || input->shape[1] < 0)
    fail("raw frames need their size, as in --size 1280x720");
  b.width = o->size_count ? o->sizes[0] : (int)input->shape[1];
  b.height = o->size_count ? o->sizes[1] : (int)rows;
  const uint64_t packed = (uint64_t)b.width * (uint64_t)input->shape[2], align = o->align ? (uint64_t)o->align : 1;
  if (o->stride && (uint64_t)o->stride < packed) fail("--stride must be at least a row's %zu bytes", (size_t)packed);
  for (int i = 0; i < b.plane_count; i++) {
    const uint64_t row = (o->stride ? (uint64_t)o->stride : packed) / (i && b.plane_count == 3 ? 2 : 1);
    const uint64_t stride = (row + align - 1) / align * align, bytes = stride * (uint64_t)(b.height >> (i > 0));
    if (stride > INT32_MAX || bytes + b.bytes > INT32_MAX) fail("a frame may have at most %d bytes", INT32_MAX);
    b.planes[i] = (wb_frame_plane){.bytes = (size_t)bytes, .row_stride = (size_t)stride};
    b.bytes += (size_t)bytes;
  }
  return b;
}

/* The sizes of --size go to the free axes in turn. */
static void shape_block(const stream_options *o, wb_tensor_info *array) {
  if (o->stride || o->align) fail("--stride and --align apply to frames, and input '%s' is none", array->name);
  int used = 0;
  for (int axis = 0; axis < array->rank; axis++) {
    if (array->free_axes >> axis & 1 && (o->size_count || array->shape[axis] < 0))
      array->shape[axis] = o->sizes[used++];
  }
  if (used != o->size_count) fail("--size must give the %d free sizes of input '%s', joined by x", used, array->name);
  count_bytes("the input's block", array);
}

static void set_frame(wb_session *session, block *b, const char *data) {
  for (int i = 0; i < b->plane_count; data += b->planes[i++].bytes) b->planes[i].data = data;
  check(wb_set_frame(session, b->width, b->height, b->planes, b->plane_count));
}

/* False if the reader has seen enough. */
static bool end_line(const wb_session *session) {
  print_answers(session);
  puts("}");
  if (!fflush(stdout) && !ferror(stdout)) return true;
  if (!reader_has_left()) fail("cannot print: %s", strerror(errno));
  return false;
}

static void print_heard(void *rate, const wb_session *session, int64_t samples) {
  printf("{\"time\": %.6f", (double)samples / *(double *)rate);
  if (!end_line(session)) exit(0);
}

/* A read gives what has come so far, so that an answer never waits for a buffer to fill. */
void run_sound(wb_session *session) {
  const char *note = wb_metadata(session, "sound_rate");
  double rate = parse_number("the model's sample rate", note ? note : "", true);
  int16_t samples[1024];
  size_t held = 0;
  outlive_reader();
  for (bool is_first = true;;) {
    const ptrdiff_t got = read_available((char *)samples + held, sizeof samples - held);
    if (got < 0) fail("cannot read standard input: %s", strerror(errno));
    held += (size_t)got;
    if (is_first && got && held < 4) continue;
    if (is_first && held >= 4 && (!memcmp(samples, "RIFF", 4) || !memcmp(samples, "fLaC", 4)))
      fail("standard input must be raw samples, as from arecord -t raw -f S16_LE -c 1 -r %.0f", rate);
    is_first = false;
    check(wb_push_samples(session, samples, held / 2, print_heard, &rate));
    if (held % 2) memmove(samples, samples + held / 2, 1);
    held %= 2;
    if (!got) break;
  }
  if (held) fail("standard input ended inside a sample: each must have 16 bits");
  check(wb_finish_samples(session, print_heard, &rate));
}

void run_stream(wb_session *session, wb_tensor_info *arrays, int count, int index, const stream_options *options) {
  wb_tensor_info *array = &arrays[index];
  const char *format = frame_format(session, index);
  block b = {0};
  if (format) {
    b = frame_block(options, array, format);
    array->shape[0] = b.plane_count > 1 ? b.height / 2 * 3 : b.height, array->shape[1] = b.width;
    count_bytes("a frame", array);
  } else {
    shape_block(options, array);
    b.bytes = array->bytes;
  }
  if (!b.bytes) fail("a block of input '%s' would be empty", array->name);
  array->data = reallocate(NULL, b.bytes, 1);
  set_inputs(session, arrays, count);
  if (b.bytes != array->bytes) set_frame(session, &b, array->data);

  outlive_reader();
  const char *unit = format ? "frame" : "block";
  for (long long number = 0;; number++) {
    const size_t got = fread(array->data, 1, b.bytes, stdin);
    if (ferror(stdin)) fail("cannot read standard input: %s", strerror(errno));
    if (!got) return;
    if (got < b.bytes) {
      fail("standard input ended in %s %lld, after %zu of its %zu bytes: check the size, the format and the padding",
           unit, number, got, b.bytes);
    }
    check(wb_run(session));
    printf("{\"%s\": %lld", unit, number);
    if (!end_line(session)) return;
  }
}
