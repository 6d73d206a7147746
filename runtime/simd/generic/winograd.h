/* Winograd's transforms of a row of tiles: the generated ones of one axis, along the rows and down the columns. */
#include "winograd_algorithms.h"
#include "winograd_transforms.h"

enum { SIDE = WB_WINOGRAD_MAX_POSITIONS, MAX_TILE = WB_WINOGRAD_MAX_TILE };
/* The input's channels go some whole cache lines at a time. */
enum { CHUNK_BYTES = 128 };

/* The loops around the transforms are short, and there is one for each algorithm. */
#if WB_GNU_C
#define NOT_UNROLLED _Pragma("GCC unroll 1")
#else
#define NOT_UNROLLED
#endif

/* Scalar transforms that run only when vectors are turned off share one loop among the algorithms. */
#if LANES == 1 && defined(__clang__) && (WB_ALWAYS_HAS_VECTORS || defined(HALVES))
#define WITH_ALGORITHM(index, function, ...) function(index, __VA_ARGS__);
#define FOR_POSITIONS(index, count) for (int index = 0; index < (count); index++)
#define SMALL_IF_SCALAR WB_SMALL
#else
#define SMALL_IF_SCALAR
#define WITH_ALGORITHM WB_WITH_ALGORITHM
#define FOR_POSITIONS FOR_UNROLLED
#endif

/* Times this, a NaN, an infinity or a value too large to be data leaves the probe not finite. */
#ifdef HALVES
#define PROBE_FACTOR 0
#else
#define PROBE_FACTOR 0x1p64f
#endif
WB_INLINE void vf_probe(vf *probe, const vf *y, unsigned probed) {
  vf sum = y[0];
  WB_UNROLL
  for (int i = 1; i < SIDE; i++) {
    if (probed >> i & 1) sum = vf_add(sum, y[i]);
  }
  *probe = vf_fma(sum, vf_splat(PROBE_FACTOR), *probe);
}

/* `halfway` is [column][row][CHUNK_BYTES], and positions are stored column by column. */
#define DEFINE_INPUT_TRANSFORM(vector, element, lanes, load)                                                        \
  typedef vector vector##_chunk[CHUNK_BYTES / sizeof(element) / lanes];                                             \
                                                                                                                    \
  WB_INLINE void vector##_input_rows(int across, const wb_winograd_input *w, const char *const *pixels,             \
                                     ptrdiff_t first, ptrdiff_t count, vector##_chunk(*halfway)[SIDE]) {            \
    const int columns = wb_winograd_algorithms[across].positions, rows = wb_winograd_algorithms[w->down].positions; \
    NOT_UNROLLED                                                                                                    \
    for (int row = 0; row < rows; row++, pixels += w->grid_stride) {                                                \
      const char *pixel[SIDE];                                                                                      \
      FOR_POSITIONS(column, columns) pixel[column] = pixels[column];                                                \
      NOT_UNROLLED                                                                                                  \
      for (ptrdiff_t i = 0, channel = first; i < count; i++, channel += lanes) {                                    \
        vector x[SIDE], y[SIDE];                                                                                    \
        FOR_POSITIONS(column, columns) x[column] = load;                                                            \
        vector##_winograd_input(across, x, y);                                                                      \
        FOR_POSITIONS(column, columns) halfway[column][row][i] = y[column];                                         \
      }                                                                                                             \
    }                                                                                                               \
  }                                                                                                                 \
                                                                                                                    \
  WB_INLINE void vector##_input_columns(int down, const wb_winograd_input *w, char *output, ptrdiff_t count,        \
                                        vector##_chunk(*halfway)[SIDE], vf *probe) {                                \
    const int rows = wb_winograd_algorithms[down].positions, columns = wb_winograd_algorithms[w->across].positions; \
    NOT_UNROLLED                                                                                                    \
    for (int column = 0; column < columns; column++, output += rows * w->position_bytes) {                          \
      NOT_UNROLLED                                                                                                  \
      for (ptrdiff_t i = 0; i < count; i++) {                                                                       \
        vector x[SIDE], y[SIDE];                                                                                    \
        FOR_POSITIONS(row, rows) x[row] = halfway[column][row][i];                                                  \
        vector##_winograd_input(down, x, y);                                                                        \
        FOR_POSITIONS(row, rows) vector##_store((element *)(output + row * w->position_bytes) + i * lanes, y[row]); \
        vector##_probe(probe, y, wb_winograd_algorithms[down].probed);                                              \
      }                                                                                                             \
    }                                                                                                               \
  }                                                                                                                 \
                                                                                                                    \
  WB_INLINE void vector##_input_tiles(const wb_winograd_input *given, vf *probe) {                                  \
    const wb_winograd_input w = *given;                                                                             \
    const ptrdiff_t step = wb_winograd_algorithms[w.across].tile * wb_winograd_algorithms[w.across].stride;         \
    vector##_chunk halfway[SIDE][SIDE];                                                                             \
    for (ptrdiff_t tile = 0; tile < w.tiles; tile++) {                                                              \
      for (ptrdiff_t next = 0, count; next < w.channels; next += count * lanes) {                                   \
        /* A last, partial vector overlaps the one before. */                                                       \
        count = wb_clamp((w.channels - next) / lanes, 1, sizeof(vector##_chunk) / sizeof(vector));                  \
        const ptrdiff_t first = wb_min(next, w.channels - lanes);                                                   \
        char *output = w.output + (tile * w.channels + first) * (ptrdiff_t)sizeof(element);                         \
        WITH_ALGORITHM(w.across, vector##_input_rows, &w, w.grid + tile * step, first, count, halfway)              \
        WITH_ALGORITHM(w.down, vector##_input_columns, &w, output, count, halfway, probe)                           \
      }                                                                                                             \
    }                                                                                                               \
  }

DEFINE_INPUT_TRANSFORM(vf, real, LANES, vf_load((const real *)pixel[column] + channel))

WB_INLINE void vf_finish_pixel(const wb_winograd_output *w, vf sum, ptrdiff_t row, ptrdiff_t column,
                               ptrdiff_t channel) {
  if (w->residual) {
    sum = vf_add(sum, vf_load((const real *)w->residual + row * w->residual_row_stride +
                              column * w->residual_pixel_stride + channel));
  }
  sum = vf_clamp(sum, vf_splat(w->low), vf_splat(w->high));
  vf_store((real *)w->output + row * w->row_stride + column * w->pixel_stride + channel, sum);
}

/* `halfway` is [row][column][16 channels]. */
#define DEFINE_OUTPUT_TRANSFORM(vector, element)                                                          \
  typedef vector vector##_panel[WB_PANEL / LANES];                                                        \
                                                                                                          \
  WB_INLINE void vector##_output_columns(int down, const wb_winograd_output *w, const char *input,        \
                                         vector##_panel(*halfway)[SIDE]) {                                \
    const wb_winograd_algorithm *algorithm = &wb_winograd_algorithms[down];                               \
    const int columns = wb_winograd_algorithms[w->across].positions;                                      \
    NOT_UNROLLED                                                                                          \
    for (int column = 0; column < columns; column++, input += algorithm->positions * w->position_bytes) { \
      NOT_UNROLLED                                                                                        \
      for (ptrdiff_t i = 0; i < WB_PANEL / LANES; i++) {                                                  \
        vector x[SIDE], y[MAX_TILE];                                                                      \
        FOR_POSITIONS(row, algorithm->positions) {                                                        \
          x[row] = vector##_load((const element *)(input + row * w->position_bytes) + i * LANES);         \
        }                                                                                                 \
        vector##_winograd_output(down, x, y);                                                             \
        FOR_POSITIONS(row, algorithm->tile) halfway[row][column][i] = y[row];                             \
      }                                                                                                   \
    }                                                                                                     \
  }                                                                                                       \
                                                                                                          \
  WB_INLINE void vector##_output_rows(int across, const wb_winograd_output *w, ptrdiff_t first,           \
                                      vector##_panel(*halfway)[SIDE]) {                                   \
    const wb_winograd_algorithm *algorithm = &wb_winograd_algorithms[across];                             \
    NOT_UNROLLED                                                                                          \
    for (ptrdiff_t row = 0; row < w->rows; row++) {                                                       \
      NOT_UNROLLED                                                                                        \
      for (ptrdiff_t i = 0; i < WB_PANEL / LANES; i++) {                                                  \
        vector x[SIDE], y[MAX_TILE];                                                                      \
        FOR_POSITIONS(column, algorithm->positions) x[column] = halfway[row][column][i];                  \
        vector##_winograd_output(across, x, y);                                                           \
        FOR_POSITIONS(column, algorithm->tile) {                                                          \
          if (!column || first + column < w->columns)                                                     \
            vector##_finish_pixel(w, y[column], row, first + column, i * LANES);                          \
        }                                                                                                 \
      }                                                                                                   \
    }                                                                                                     \
  }                                                                                                       \
                                                                                                          \
  WB_INLINE void vector##_output_tiles(const wb_winograd_output *given) {                                 \
    const wb_winograd_output w = *given;                                                                  \
    vector##_panel halfway[MAX_TILE][SIDE];                                                               \
    const char *input = w.input;                                                                          \
    for (ptrdiff_t first = 0; first < w.columns;                                                          \
         first += wb_winograd_algorithms[w.across].tile, input += w.tile_bytes) {                         \
      WITH_ALGORITHM(w.down, vector##_output_columns, &w, input, halfway)                                 \
      WITH_ALGORITHM(w.across, vector##_output_rows, &w, first, halfway)                                  \
    }                                                                                                     \
  }

DEFINE_OUTPUT_TRANSFORM(vf, real)

#ifndef HALVES
WB_INLINE void vi_finish_pixel(const wb_winograd_output *w, vi sum, ptrdiff_t row, ptrdiff_t column,
                               ptrdiff_t channel) {
  sum = vi_shift_right_by(vi_mul(sum, vi_splat(w->inverse)), vi_splat(w->shift));
  sum = vi_add(sum, vi_load(w->bias + channel));
  vi_store((int32_t *)w->output + row * w->row_stride + column * w->pixel_stride + channel, sum);
}

WB_INLINE void vs_probe(vf *probe, const vs *y, unsigned probed) { (void)probe, (void)y, (void)probed; }

DEFINE_OUTPUT_TRANSFORM(vi, int32_t)

/* The scalar input transform of bytes serves every layer of under 16 channels. */
#undef WITH_ALGORITHM
#undef FOR_POSITIONS
#define WITH_ALGORITHM WB_WITH_ALGORITHM
#define FOR_POSITIONS FOR_UNROLLED
DEFINE_INPUT_TRANSFORM(vs, int16_t, SHORT_LANES, vs_load_bytes(pixel[column] + channel, w->flip))
#endif

SMALL_IF_SCALAR WB_KERNEL bool winograd_input(const wb_winograd_input *w, bool bytes) {
  vf probe = vf_splat(0);
  if (WB_MAY_BE_FLOATS(winograd, input) && !bytes) vf_input_tiles(w, &probe);
#ifndef HALVES
  if (WB_MAY_BE_BYTES(winograd, input) && bytes) vs_input_tiles(w, &probe);
#endif
  return !bytes && vf_has_nan(vf_sub(probe, probe));
}

WB_KERNEL void winograd_output(const wb_winograd_output *w, bool integers) {
  WB_ASSERT(w->rows <= wb_winograd_algorithms[w->down].tile);
  if (WB_MAY_BE_FLOATS(winograd, input) && !integers) vf_output_tiles(w);
#ifndef HALVES
  if (WB_MAY_BE_BYTES(winograd, input) && integers) vi_output_tiles(w);
#endif
}
