/* Included after the primitives of an instruction set: compiles the kernels of simd/depthwise_words.h for it.
 *
 * `vw` is one panel of words, each of PIXELS pixels, and `vsum` is one panel of sums. interleave_panel() makes the
 * words of PANEL channels, and interleave_block() those of BLOCK. dot() adds the products of two panels of words to
 * the sums. scale_group() and then store_group() make bytes of a group's sums, by what load_scaling() has prepared for
 * their channels and prepare_narrowing() for the layer. With HAS_SUM, the instruction set has its own sum(). */

enum { MAX_HELD_WEIGHTS = 10, BLOCK_PANELS = BLOCK / PANEL };

WB_INLINE void interleave_all(const wb_interleaving *given, ptrdiff_t channel, char *words, bool is_block,
                              wb_word_source source) {
  const wb_interleaving in = *given; /* a copy, which no store can alias */
  for (ptrdiff_t line = 0; line < in.lines; line++) {
    const char *const *grid = in.grid + line * in.line_step;
    for (const char *end = words + in.columns * sizeof(vw); words != end; words += sizeof(vw)) {
      const char *pixels[PIXELS];
      FOR_UNROLLED(i, PIXELS) pixels[i] = grid[i ? in.places[i] : 0] + channel;
      grid += in.column_step;
      if (is_block) {
        interleave_block(words, in.panel_bytes, pixels, source);
      } else {
        interleave_panel(words, pixels, source);
      }
    }
  }
}

WB_INLINE void interleave_source(const wb_interleaving *in, ptrdiff_t channel, char *words, bool is_block) {
  if (in->source == WB_FLIPPED_BYTES) {
    interleave_all(in, channel, words, is_block, WB_FLIPPED_BYTES);
  } else if (in->source == WB_WEIGHT_BYTES && READS_UNSIGNED && PIXELS < 4) { /* they widen unlike inputs */
    interleave_all(in, channel, words, is_block, WB_WEIGHT_BYTES);
  } else {
    interleave_all(in, channel, words, is_block, WB_INPUT_BYTES);
  }
}

WB_KERNEL void interleave(const wb_interleaving *in, ptrdiff_t channel, ptrdiff_t panels) {
  for (ptrdiff_t panel = 0; panel < panels;) {
    const bool is_block = panels - panel >= BLOCK_PANELS;
    char *words = in->words + panel * in->panel_bytes;
    if (is_block) {
      interleave_source(in, channel + panel * PANEL, words, true);
    } else {
      interleave_source(in, channel + panel * PANEL, words, false);
    }
    panel += is_block ? BLOCK_PANELS : 1;
  }
}

#ifndef HAS_SUM
/* One tap of each window of a group. Each word is loaded while the one before is multiplied. */
WB_INLINE void add_tap(vsum *sums, const char *const *windows, ptrdiff_t at, int column, vw weight) {
  vw x = load_words(windows[0] + at, column);
  FOR_UNROLLED(i, WB_OUTPUT_GROUP) {
    const vw next = i + 1 < WB_OUTPUT_GROUP ? load_words(windows[i + 1] + at, column) : x;
    sums[i] = dot(sums[i], x, weight);
    x = next;
  }
}

WB_INLINE void sum_any_window(vsum *sums, const wb_word_sums *s, const char *const *windows, const vw *weights,
                              int passes) {
  const ptrdiff_t row_bytes = s->columns * (ptrdiff_t)sizeof(vw);
  do {
    ptrdiff_t line = 0, lines = s->lines;
    do {
      ptrdiff_t at = line;
      do {
        add_tap(sums, windows, at, 0, *weights++);
        at += (ptrdiff_t)sizeof(vw);
      } while (at != line + row_bytes);
      line += s->line_bytes;
    } while (--lines);
    weights += (s->phases - 1) * s->lines * s->columns;
  } while (--passes);
}

typedef struct {
  ptrdiff_t channel, first_panel, end_panel;
  int passes;
} part;

/* `lines` and `columns` are constants, or both 0. */
WB_INLINE void sum_windows(const wb_word_sums *given, part part, wb_word_result kind, int lines, int columns) {
  const wb_word_sums s = *given; /* a copy, which no store can alias */
  narrowing limits;
  prepare_narrowing(&limits, kind, &given->requantizer);
  const ptrdiff_t window_words = lines ? lines * columns : s.lines * s.columns;
  for (ptrdiff_t panel = part.first_panel; panel < part.end_panel; panel++) {
    const ptrdiff_t channel = part.channel + panel * PANEL;
    const char *words = s.words + panel * s.words_panel_bytes;
    int32_t spare[PANEL]; /* for scales that are better not in registers */
    const scaling scales = load_scaling(kind, &s, channel, &limits, spare);
    char *results = s.results + (kind == WB_SUMS ? panel * (ptrdiff_t)sizeof(vsum) : channel);
    for (ptrdiff_t phase = 0; phase < s.phases; phase++) {
      const vw *weights = (const vw *)(s.weights + panel * s.weights_panel_bytes) + phase * window_words;
      vw held[MAX_HELD_WEIGHTS];
      FOR_UNROLLED(tap, lines * columns) held[tap] = weights[tap];
      const wb_word_output *outputs = given->outputs[phase], *end = given->outputs[phase + 1];
      /* Where stores are deferred, the first group is stored twice, which saves a copy of the loop. */
      const wb_word_output *waiting_outputs = outputs;
      group_results waiting = {0};
      for (; outputs != end; outputs += WB_OUTPUT_GROUP) {
        const char *windows[WB_OUTPUT_GROUP];
        vsum sums[WB_OUTPUT_GROUP];
        FOR_UNROLLED(i, WB_OUTPUT_GROUP) windows[i] = words + outputs[i].window, sums[i] = load_bias(&scales);
        FOR_UNROLLED(line, lines) FOR_UNROLLED(column, columns) {
          add_tap(sums, windows, line * s.line_bytes, column, held[line * columns + column]);
        }
        if (!lines) sum_any_window(sums, &s, windows, weights, part.passes);
        if (kind == WB_SUMS) {
          FOR_UNROLLED(i, WB_OUTPUT_GROUP) * (vsum *)(results + outputs[i].result) = sums[i];
          continue;
        }
        if (DEFERS_STORES) store_group(kind, results, waiting_outputs, waiting, &limits);
        waiting = scale_group(kind, sums, &scales, &limits), waiting_outputs = outputs;
        if (!DEFERS_STORES) store_group(kind, results, outputs, waiting, &limits);
      }
      if (DEFERS_STORES && kind != WB_SUMS && waiting_outputs != end)
        store_group(kind, results, waiting_outputs, waiting, &limits);
    }
  }
}

/* The words of the commonest windows have code of their own: 3x3 and 5x5, in columns or in squares. */
WB_INLINE void sum_by_kind(const wb_word_sums *s, part part, wb_word_result kind) {
#define UNROLL_IF(condition, line_count, column_count)                                         \
  if (condition && part.passes == 1 && s->lines == line_count && s->columns == column_count) { \
    sum_windows(s, part, kind, line_count, column_count);                                      \
    return;                                                                                    \
  }
  UNROLL_IF(PIXELS == 4, 1, 3)
  UNROLL_IF(PIXELS == 4, 2, 2)
  UNROLL_IF(PIXELS == 2, 2, 3)
  UNROLL_IF(PIXELS == 4 && UNROLLS_5X5, 2, 5)
  UNROLL_IF(PIXELS == 4 && UNROLLS_5X5, 3, 3)
#undef UNROLL_IF
  sum_windows(s, part, kind, 0, 0);
}

WB_KERNEL void sum(const wb_word_sums *s, ptrdiff_t channel, ptrdiff_t first_panel, ptrdiff_t end_panel, int passes) {
  const part part = {channel, first_panel, end_panel, passes};
  if (!s->requantizer.rounding) {
    sum_windows(s, part, WB_SUMS, 0, 0);
  } else if (WB_IS_FLOAT_RULE(s->requantizer.rounding)) {
    sum_by_kind(s, part, WB_BY_FLOAT);
  } else if (s->requantizer.traits & UNCOMMON_TRAITS) {
    sum_by_kind(s, part, WB_BY_INTEGER);
  } else {
    sum_by_kind(s, part, WB_BY_COMMON_INTEGER);
  }
}
#endif

const wb_word_kernels KERNELS = {.name = KERNELS_NAME,
                                 .pixels = PIXELS,
                                 .word_bytes = sizeof(vw) / PANEL,
                                 .panel = PANEL,
                                 .block = BLOCK,
                                 .reads_unsigned = READS_UNSIGNED,
                                 .declined_traits = DECLINED_TRAITS,
                                 .interleave = interleave,
                                 .offset_weights = offset_weights,
                                 .sum = sum};
