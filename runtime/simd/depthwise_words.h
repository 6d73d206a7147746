/* Depthwise convolution of bytes by dot products.
 *
 * A word holds one channel of up to four neighbouring pixels. Inputs and weights are interleaved into words alike, so
 * that one instruction multiplies that many taps. Words lie in panels, each of which has one vector of channels. */
#pragma once

#include "simd/kernels.h"

enum { WB_MAX_WORD_PIXELS = 4, WB_MAX_PHASES = 2, WB_OUTPUT_GROUP = 4 };

/* Flipping the top bit of an input gives it the sign that a kernel reads. Weights are signed. */
typedef enum { WB_INPUT_BYTES, WB_FLIPPED_BYTES, WB_WEIGHT_BYTES } wb_word_source;

/* Which pixels make each word, and where it goes: [panel][line][column]. */
typedef struct {
  const char *const *grid;
  ptrdiff_t places[WB_MAX_WORD_PIXELS]; /* of a word's pixels in the grid, from its first */
  ptrdiff_t lines, line_step, columns, column_step;
  char *words;
  ptrdiff_t panel_bytes;
  wb_word_source source;
} wb_interleaving;

/* In bytes: where an output pixel's window starts in a panel of words, and where its result goes. */
typedef struct {
  ptrdiff_t window, result;
} wb_word_output;

/* WB_BY_COMMON_INTEGER is the DOUBLE rule without the traits that an instruction set finds dear. */
typedef enum { WB_SUMS, WB_BY_FLOAT, WB_BY_INTEGER, WB_BY_COMMON_INTEGER } wb_word_result;

/* A window may start at either of a word's first two rows, and each such phase has its own weights. */
typedef struct {
  const char *words, *weights; /* weights are [panel][pass][phase][line][column] */
  ptrdiff_t words_panel_bytes, weights_panel_bytes;
  ptrdiff_t lines, line_bytes, columns; /* of one window */
  ptrdiff_t phases;
  const wb_word_output *outputs[WB_MAX_PHASES + 1]; /* the bounds of each phase's, which are whole groups */
  const int32_t *bias;
  wb_requantizer requantizer; /* with a rounding of 0, the results are the int32 sums of the block */
  char *results;
} wb_word_sums;

typedef struct {
  const char *name;
  int pixels, word_bytes; /* of a word */
  int panel, block;       /* channels: the fewest, and how many are best interleaved at once */
  bool reads_unsigned;
  unsigned declined_traits; /* of requantization */
  void (*interleave)(const wb_interleaving *, ptrdiff_t channel, ptrdiff_t panels);
  /* Adds to each weight of a panel. Returns whether any overflows its byte. The excess then follows the weights, for a
   * second pass. */
  bool (*offset_weights)(char *weights, ptrdiff_t words, int offset);
  /* Some of the panels of the block that starts at `channel`. */
  void (*sum)(const wb_word_sums *, ptrdiff_t channel, ptrdiff_t first_panel, ptrdiff_t end_panel, int passes);
} wb_word_kernels;

extern const wb_word_kernels wb_avx2_word_kernels, wb_avxvnni_word_kernels, wb_avx512vnni_word_kernels;
extern const wb_word_kernels wb_neon_word_kernels, wb_neondot_word_kernels, wb_simd128_word_kernels;

/* NULL if none runs here, or takes so few channels. */
const wb_word_kernels *wb_best_word_kernels(unsigned isa, ptrdiff_t channels);
