#include "ops/depthwise_tiles.h"

enum {
  TILE_BYTES = 16384, /* of words, which should stay in the first-level cache */
  MAX_TILE_WORDS = 384,
  USUAL_COLUMNS = 32,
  MAX_TAPS = 1024,
  MIN_PIXELS = 4, /* fewer do not repay the interleaving of the weights */
};

#define PADDING PTRDIFF_MIN

typedef struct {
  ptrdiff_t index, slot; /* the slot is the first of its window */
} tile_output;

/* One axis of a tile, and where the next one starts. */
typedef struct {
  ptrdiff_t begin, end, run, next; /* a run is the outputs that are `interval` apart, and is named by its first */
  ptrdiff_t *slots;                /* each has an input's offset in bytes, or PADDING */
  tile_output *outputs;
  ptrdiff_t slot_count, output_count, words;
} cut;

/* A span, a step and a count of phases are 1, 2 or 4, and a division is slow. */
static ptrdiff_t over(ptrdiff_t count, ptrdiff_t power_of_two) { return count >> (power_of_two >> 1); }

static ptrdiff_t words_for(const wb_tile_axis *a, ptrdiff_t starts) {
  return starts + (a->words - 1) * over(a->span, a->step);
}

static ptrdiff_t slots_for(const wb_tile_axis *a, ptrdiff_t starts) {
  return (starts - 1) * a->step + a->words * a->span;
}

static void lay_out_words(wb_tile_axis *a, ptrdiff_t span) {
  a->span = span, a->step = wb_min(span, 2);
  a->advance = wb_min(a->layer.advance, wb_round_up(a->layer.taps, a->step));
  a->phases = a->advance % a->step ? 2 : 1;
  a->words = over(a->phases - 1 + a->layer.taps + span - 1, span);
}

/* Cuts the axis into equal tiles of at most about `most` starts. */
static void size_tiles(wb_tile_axis *a, ptrdiff_t most, wb_plan *plan) {
  const ptrdiff_t between_runs = (wb_min(a->layer.interval, a->layer.outputs) - 1) * a->layer.taps;
  const ptrdiff_t starts = over((a->layer.outputs - 1) * a->advance + between_runs, a->step) + 1;
  a->starts = starts <= most ? starts : wb_ceil_divide(starts, wb_ceil_divide(starts, most));
  a->slots_at = wb_reserve(plan, slots_for(a, a->starts), sizeof(ptrdiff_t));
  a->outputs_at = wb_reserve(plan, a->starts * a->phases, sizeof(tile_output));
}

/* A weight is a whole number, whatever its type. A float's is in its low bits once this constant is added. */
static int32_t wide_weight(const wb_tensor *weights, ptrdiff_t index) {
  if (weights->type == WB_INT16) return ((const int16_t *)weights->data)[index];
  const float sum = ((const float *)weights->data)[index] + 0x1.8p23f;
  return (int32_t)((uint32_t)wb_load_word(&sum) - 0x4B400000);
}

/* Whether constant int16 or float32 weights are bytes plus some offset. */
static bool find_offset(const wb_tensor *weights, int *offset) {
  if (!weights->data || weights->strides[0]) return false;
  int32_t low = 0, high = 0;
  for (ptrdiff_t i = 0; i < weights->shape[1]; i++) {
    const int32_t weight = wide_weight(weights, i);
    low = weight < low ? weight : low, high = weight > high ? weight : high;
  }
  *offset = high > INT8_MAX ? high - INT8_MAX : low < INT8_MIN ? low - INT8_MIN : 0;
  return *offset >= -INT8_MAX && *offset <= INT8_MAX && low >= INT8_MIN + *offset;
}

WB_SMALL void wb_prepare_depthwise_tiles(wb_depthwise_tiles *t, const wb_epilogue_plan *epilogue, int weight_offset,
                                         wb_plan *plan) {
  const wb_convolution_record *r = epilogue->record;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3];
  const bool suits = wb_is_byte(r->input->type) && w->height * w->width <= MAX_TAPS &&
                     r->output->shape[1] >= MIN_PIXELS && r->input->count &&
                     (r->weights->type == WB_INT8 || find_offset(r->weights, &weight_offset));
  const wb_word_kernels *k = t->kernels = suits ? wb_best_word_kernels(plan->machine->isa, channels) : NULL;
  if (!k) return;
  plan->kernel = k->name;
  t->epilogue = epilogue;
  t->weight_offset = weight_offset;
  t->requantizes = !WB_WASM && epilogue->requantizes_by_vectors && !(epilogue->traits & k->declined_traits);
  t->block = wb_min(k->block, channels & -k->panel);
  wb_tile_axis *down = &t->down, *across = &t->across;
  t->is_transposed = w->width > w->height;
  wb_describe_axes(r, &(t->is_transposed ? across : down)->layer, &(t->is_transposed ? down : across)->layer);
  if (r->weights->type != WB_INT8) {
    t->narrowed_at = wb_reserve(plan, r->weights->shape[1], 1);
    down->layer.weight_bytes /= wb_type_bytes(r->weights->type);
    across->layer.weight_bytes /= wb_type_bytes(r->weights->type);
  }

  /* Where windows are two pixels apart, square words hold each input only once. */
  const bool is_square = k->pixels == 4 && across->layer.taps > 1 && w->stride_y == 2 && w->stride_x == 2 &&
                         w->dilation_y == 1 && w->dilation_x == 1;
  lay_out_words(down, is_square ? 2 : k->pixels);
  lay_out_words(across, is_square ? 2 : 1);

  const ptrdiff_t most_words = wb_min(TILE_BYTES / (t->block * k->word_bytes), MAX_TILE_WORDS);
  const ptrdiff_t all_lines =
      words_for(down, over(wb_min(down->layer.outputs, most_words) * down->advance, down->step) + 1);
  size_tiles(across, wb_max(most_words / wb_min(all_lines, 4), USUAL_COLUMNS), plan);
  const ptrdiff_t columns = words_for(across, across->starts), shared_lines = words_for(down, 0);
  size_tiles(down, wb_max(most_words / columns - shared_lines, shared_lines + 1), plan);

  const ptrdiff_t window_words = down->phases * down->words * across->words;
  const ptrdiff_t outputs = down->starts * down->phases * across->starts;
  t->weights_panel_bytes = (weight_offset ? 2 : 1) * window_words * k->panel * k->word_bytes;
  t->words_at = wb_reserve(plan, words_for(down, down->starts) * columns, t->block * k->word_bytes);
  t->weights_at = wb_reserve(plan, t->block / k->panel, t->weights_panel_bytes);
  t->grid_at = wb_reserve(plan, slots_for(down, down->starts) * slots_for(across, across->starts), sizeof(char *));
  t->weights_grid_at = wb_reserve(plan, window_words * k->pixels, sizeof(char *));
  t->outputs_at = wb_reserve(plan, outputs + WB_MAX_PHASES * WB_OUTPUT_GROUP, sizeof(wb_word_output));
  t->padding_at = wb_reserve(plan, channels, 2);
  t->sums_at = wb_reserve(plan, t->requantizes ? 0 : outputs * t->block + WB_PANEL, sizeof(int32_t));
}

static cut first_cut(const wb_tile_axis *a, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  return (cut){.begin = begin,
               .end = end,
               .run = begin,
               .next = begin,
               .slots = (ptrdiff_t *)(scratch + a->slots_at),
               .outputs = (tile_output *)(scratch + a->outputs_at)};
}

static ptrdiff_t input_at(const wb_depthwise_axis *a, ptrdiff_t position) {
  return (size_t)position < (size_t)a->inputs ? position * a->input_bytes : PADDING;
}

/* Where a run's first window starts: it shares the padding that the run before it ends with. */
static ptrdiff_t start_of_run(const wb_tile_axis *a, const cut *c, ptrdiff_t position) {
  ptrdiff_t start = c->slot_count;
  for (ptrdiff_t shared = 0; start && shared < a->layer.taps - 1; shared++, start--) {
    if (c->slots[start - 1] != PADDING || input_at(&a->layer, position + shared * a->layer.dilation) != PADDING) break;
  }
  return a->phases == 1 ? start + (start & (a->step - 1)) : start;
}

/* Takes outputs of the current run while their windows start in the tile. */
static void take_run(const wb_tile_axis *a, cut *c, ptrdiff_t start) {
  const ptrdiff_t interval = a->layer.interval, advance = a->advance, end = c->end, limit = a->starts * a->step;
  ptrdiff_t next = c->next, slot_count = c->slot_count;
  tile_output *output = c->outputs + c->output_count;
  const bool leaves_gaps = advance != a->layer.advance;
  ptrdiff_t position = next * a->layer.stride - a->layer.before + (slot_count - start) * a->layer.dilation;
  do {
    *output++ = (tile_output){next, start};
    next += interval, start += advance;
  } while (next < end && start < limit && !leaves_gaps);
  const wb_depthwise_axis layer = a->layer; /* a copy, which no store can alias */
  for (ptrdiff_t *slots = c->slots, last = start - advance + layer.taps; slot_count < last; position += layer.dilation)
    slots[slot_count++] = input_at(&layer, position);
  c->next = next, c->slot_count = slot_count, c->output_count = output - c->outputs;
}

/* Takes as many outputs as a tile holds. False if none are left. */
static bool cut_next(const wb_tile_axis *a, cut *c) {
  c->slot_count = c->output_count = 0;
  for (ptrdiff_t start = 0;; start = c->outputs[c->output_count - 1].slot + a->advance) {
    if (c->next >= c->end) {
      if (c->run + 1 >= wb_min(c->begin + a->layer.interval, c->end)) break;
      c->next = ++c->run;
      start = start_of_run(a, c, c->next * a->layer.stride - a->layer.before);
    }
    if (start >= a->starts * a->step) break;
    take_run(a, c, start);
  }
  if (!c->output_count) return false;
  const ptrdiff_t starts = over(c->outputs[c->output_count - 1].slot, a->step) + 1;
  while (c->slot_count < slots_for(a, starts)) c->slots[c->slot_count++] = PADDING;
  c->words = words_for(a, starts);
  return true;
}

typedef struct {
  const wb_depthwise_tiles *plan;
  char *scratch;
  ptrdiff_t batch;
  cut rows, columns;
  wb_interleaving inputs, weights;
  wb_word_sums sums;
} tile;

/* For a grid that is `width` slots wide. */
static void place_words(const wb_depthwise_tiles *t, wb_interleaving *in, ptrdiff_t width) {
  const bool is_square = t->across.span == 2;
  for (int i = 0; i < WB_MAX_WORD_PIXELS; i++) in->places[i] = is_square ? i / 2 * width + i % 2 : i * width;
  in->column_step = t->across.step;
}

static const char *byte_weights(const tile *tile) {
  const wb_tensor weights = *tile->plan->epilogue->record->weights; /* a copy, which no store can alias */
  if (weights.type == WB_INT8) return wb_at(&weights, tile->batch, 0, 0);
  char *bytes = tile->scratch + tile->plan->narrowed_at;
  const uint32_t offset = (uint32_t)tile->plan->weight_offset;
  for (ptrdiff_t i = 0; i < weights.shape[1]; i++) bytes[i] = (char)((uint32_t)wide_weight(&weights, i) - offset);
  return bytes;
}

/* Each phase has the taps one slot further down. What lies around them must come to 0. */
static void point_at_weights(tile *tile) {
  const wb_depthwise_tiles *t = tile->plan;
  const wb_tile_axis *down = &t->down, *across = &t->across;
  const wb_convolution_record *r = t->epilogue->record;
  const ptrdiff_t channels = r->input->shape[3], width = slots_for(across, 1);
  const char *weights = byte_weights(tile);
  const char *zeros = memset(tile->scratch + t->padding_at + channels, -t->weight_offset, (size_t)channels);
  const char **grid = (const char **)(tile->scratch + t->weights_grid_at);
  tile->weights = (wb_interleaving){.grid = grid,
                                    .lines = down->phases * down->words,
                                    .line_step = down->span * width,
                                    .columns = across->words,
                                    .words = tile->scratch + t->weights_at,
                                    .panel_bytes = t->weights_panel_bytes,
                                    .source = WB_WEIGHT_BYTES};
  place_words(t, &tile->weights, width);
  for (ptrdiff_t phase = 0; phase < down->phases; phase++) {
    for (ptrdiff_t row = -phase; row < slots_for(down, 1) - phase; row++) {
      const ptrdiff_t taps = row >= 0 && row < down->layer.taps ? across->layer.taps : 0;
      for (ptrdiff_t column = 0; column < width; column++)
        *grid++ =
            column < taps ? weights + row * down->layer.weight_bytes + column * across->layer.weight_bytes : zeros;
    }
  }
}

static void point_at_inputs(tile *tile) {
  const wb_depthwise_tiles *t = tile->plan;
  const char *image = wb_at(t->epilogue->record->input, tile->batch, 0, 0), *padding = tile->scratch + t->padding_at;
  const ptrdiff_t *columns = tile->columns.slots, width = tile->columns.slot_count;
  const char **grid = (const char **)(tile->scratch + t->grid_at);
  /* Without dilation or gaps, the columns between the padding at each end are evenly spaced. */
  ptrdiff_t first = 0, end = width;
  while (first < end && columns[first] == PADDING) first++;
  while (first < end && columns[end - 1] == PADDING) end--;
  const bool is_even = t->across.layer.dilation == 1 && t->across.advance == t->across.layer.advance;
  const ptrdiff_t column_bytes = t->across.layer.input_bytes;
  for (const ptrdiff_t *slot = tile->rows.slots, *last = slot + tile->rows.slot_count; slot < last;
       slot++, grid += width) {
    if (*slot == PADDING || first == end) {
      wb_point_along(grid, padding, 0, width);
      continue;
    }
    const char *row = image + *slot;
    if (is_even) {
      for (ptrdiff_t i = 0; i < first; i++) grid[i] = padding;
      wb_point_along(grid + first, row + columns[first], column_bytes, end - first);
      for (ptrdiff_t i = end; i < width; i++) grid[i] = padding;
    } else {
      for (ptrdiff_t i = 0; i < width; i++) grid[i] = columns[i] == PADDING ? padding : row + columns[i];
    }
  }
  wb_interleaving *in = &tile->inputs;
  place_words(t, in, width);
  in->lines = tile->rows.words, in->line_step = t->down.step * width, in->columns = tile->columns.words;
  in->panel_bytes = tile->sums.words_panel_bytes = in->lines * in->columns * t->kernels->panel * t->kernels->word_bytes;
}

static ptrdiff_t pixel_of(const tile *tile, ptrdiff_t row, ptrdiff_t column) {
  return tile->rows.outputs[row].index * tile->plan->down.layer.output_pixels +
         tile->columns.outputs[column].index * tile->plan->across.layer.output_pixels;
}

/* Bytes go to their place from the tile's first pixel, and sums to scratch in the tile's order. */
static void list_outputs(tile *tile) {
  const wb_depthwise_tiles *t = tile->plan;
  const cut rows = tile->rows, columns = tile->columns;
  const ptrdiff_t word_bytes = t->kernels->panel * t->kernels->word_bytes, line_bytes = columns.words * word_bytes;
  const ptrdiff_t pixel_bytes = t->epilogue->record->output->strides[1];
  wb_word_output *first = (wb_word_output *)(tile->scratch + t->outputs_at), *next = first;
  const ptrdiff_t sums_bytes = t->block * (ptrdiff_t)sizeof(int32_t);
  for (ptrdiff_t i = 0; i < columns.output_count; i++) {
    const ptrdiff_t result =
        t->requantizes ? (pixel_of(tile, 0, i) - pixel_of(tile, 0, 0)) * pixel_bytes : i * sums_bytes;
    *next++ = (wb_word_output){over(columns.outputs[i].slot, t->across.step) * word_bytes, result};
  }
  tile->sums.outputs[0] = first;
  for (ptrdiff_t phase = 0; phase < t->down.phases; phase++) {
    for (ptrdiff_t row = 1; row < rows.output_count; row++) {
      if ((rows.outputs[row].slot & (t->down.step - 1)) != phase) continue;
      const ptrdiff_t window = over(rows.outputs[row].slot, t->down.step) * line_bytes;
      const ptrdiff_t result = t->requantizes ? (pixel_of(tile, row, 0) - pixel_of(tile, 0, 0)) * pixel_bytes
                                              : row * columns.output_count * sums_bytes;
      for (const wb_word_output *top = first; top < first + columns.output_count; top++)
        *next++ = (wb_word_output){top->window + window, top->result + result};
    }
    for (; (next - first) % WB_OUTPUT_GROUP; next++) *next = next[-1];
    tile->sums.outputs[phase + 1] = next;
  }
  tile->sums.line_bytes = over(t->down.span, t->down.step) * line_bytes;
}

/* The sums are those of a block that starts `skipped` channels before the region's. */
static void finish_sums(const tile *tile, wb_region region, ptrdiff_t skipped) {
  const wb_depthwise_tiles *t = tile->plan;
  int32_t *sums = (int32_t *)(tile->scratch + t->sums_at) + skipped;
  /* In WebAssembly all sums come this way, so a row of neighbours goes as one. */
  const bool goes_by_rows = WB_WASM && t->across.layer.interval == 1 && t->across.layer.output_pixels == 1;
  const ptrdiff_t run = goes_by_rows ? tile->columns.output_count : 1;
  for (ptrdiff_t row = 0; row < tile->rows.output_count; row++) {
    for (ptrdiff_t column = 0; column < tile->columns.output_count; column += run) {
      const ptrdiff_t pixel = pixel_of(tile, row, column);
      if (region.pixels && pixel != region.pixel + region.pixels) {
        wb_run_epilogue(t->epilogue, region, sums, t->block, tile->scratch);
        sums += region.pixels * t->block, region.pixels = 0;
      }
      if (!region.pixels) region.pixel = pixel;
      region.pixels += run;
    }
  }
  wb_run_epilogue(t->epilogue, region, sums, t->block, tile->scratch);
}

static void run_tile(tile *tile) {
  const wb_depthwise_tiles *t = tile->plan;
  const wb_word_kernels *k = t->kernels;
  const ptrdiff_t channels = t->epilogue->record->input->shape[3];
  const ptrdiff_t weight_words = tile->weights.lines * tile->weights.columns;
  for (ptrdiff_t done = 0; done < channels;) {
    /* The last panel overlaps the one before, so there is no tail. */
    const ptrdiff_t channel = wb_min(done, channels - k->panel);
    const ptrdiff_t count = wb_min(t->block, (channels - channel) & -k->panel), panels = over(count / 8, k->panel / 8);
    k->interleave(&tile->weights, channel, panels);
    k->interleave(&tile->inputs, channel, panels);
    ptrdiff_t summed = 0;
    for (ptrdiff_t panel = 0; t->weight_offset && panel < panels; panel++) {
      char *weights = tile->weights.words + panel * t->weights_panel_bytes;
      if (!k->offset_weights(weights, weight_words, t->weight_offset)) continue;
      if (summed < panel) k->sum(&tile->sums, channel, summed, panel, 1);
      k->sum(&tile->sums, channel, panel, panel + 1, 2);
      summed = panel + 1;
    }
    if (summed < panels) k->sum(&tile->sums, channel, summed, panels, 1);
    const wb_region region = {.batch = tile->batch, .channel = done, .channels = channel + count - done};
    if (!t->requantizes) finish_sums(tile, region, done - channel);
    done = channel + count;
  }
}

void wb_run_depthwise_tiles(const wb_depthwise_tiles *t, ptrdiff_t batch, ptrdiff_t begin, ptrdiff_t end,
                            char *scratch) {
  const wb_convolution_record *r = t->epilogue->record;
  const bool reads_unsigned = t->kernels->reads_unsigned;
  const ptrdiff_t width = r->window.output_width;
  tile tile;
  tile.plan = t, tile.scratch = scratch, tile.batch = batch;
  tile.inputs =
      (wb_interleaving){.grid = (const char **)(scratch + t->grid_at),
                        .words = scratch + t->words_at,
                        .source = reads_unsigned == (r->input->type == WB_UINT8) ? WB_INPUT_BYTES : WB_FLIPPED_BYTES};
  tile.sums = (wb_word_sums){.words = scratch + t->words_at,
                             .weights = scratch + t->weights_at,
                             .weights_panel_bytes = t->weights_panel_bytes,
                             .lines = t->down.words,
                             .columns = t->across.words,
                             .phases = t->down.phases,
                             .bias = (const int32_t *)wb_bias_of(t->epilogue, !reads_unsigned, 0),
                             .results = scratch + t->sums_at};
  if (t->requantizes) tile.sums.requantizer = wb_requantizer_at(t->epilogue, 0);
  wb_fill_padding(scratch + t->padding_at, r->input->shape[3], 1, r->input_zero);
  point_at_weights(&tile);
  tile.columns = first_cut(&t->across, t->is_transposed ? begin : 0, t->is_transposed ? end : width, scratch);
  while (cut_next(&t->across, &tile.columns)) {
    tile.rows = first_cut(&t->down, t->is_transposed ? 0 : begin, t->is_transposed ? width : end, scratch);
    for (ptrdiff_t listed_rows = 0; cut_next(&t->down, &tile.rows); listed_rows = tile.rows.output_count) {
      point_at_inputs(&tile);
      if (tile.rows.output_count != listed_rows || t->down.layer.interval > 1) list_outputs(&tile);
      if (t->requantizes) tile.sums.results = wb_at(r->output, batch, pixel_of(&tile, 0, 0), 0);
      run_tile(&tile);
    }
  }
}
