/* A strip of a step is that step, prepared again on some rows of its tensors. So no operation knows about strips, and
 * each proves for a strip what it proves for the whole. Each thread takes a band of strips through all of the layers,
 * with line buffers of its own, and computes again only the rows that its band shares with the one above. */
#include <stdlib.h>

#include "core/session.h"

/* At the start of a thread's scratch. */
typedef struct {
  ptrdiff_t next_unit, last_beats;
  bool failed;
} thread_progress;

/* One layer's strip. Its state serves again for the next that has the same rows and padding. */
typedef struct {
  ptrdiff_t rows, input_rows, top;
  wb_plan plan;
  double seconds;
  wb_tensor tensors[WB_MAX_LIST];
} strip;

typedef struct {
  ptrdiff_t first, count;
} row_range;

static wb_window *window_of(const wb_prepared_step *step, void *state) {
  const wb_field *field = step->stored->kind->fields;
  while (field->name && (field->kind != WB_KIND_GROUP || field->group != wb_window_fields)) field++;
  return field->name ? (wb_window *)((char *)state + field->offset) : NULL;
}

/* A dense layer has a window too, but all its pixels are one row. */
static const wb_window *sliding_window(const wb_prepared_step *step, const wb_fused_layer_record *record) {
  return record->axes.at[0] == 1 ? window_of(step, step->state) : NULL;
}

/* Images follow each other along `axis`, unless they have axis 0 to themselves. With no axis, all rows are taken. */
static bool take_rows(wb_tensor *tensor, int axis, ptrdiff_t image, ptrdiff_t images, ptrdiff_t height,
                      row_range rows) {
  ptrdiff_t offset = 0;
  if (!tensor->count || axis >= tensor->rank || !tensor->rank) return false;
  if (axis && tensor->shape[0] == images) {
    offset = image * tensor->strides[0];
    tensor->count /= images;
    tensor->shape[0] = images = 1;
    tensor->strides[0] = image = 0;
  }
  if (axis >= 0) {
    const ptrdiff_t row = tensor->shape[axis] / images / height;
    if (!row) return false;
    offset += rows.count ? (image * height + rows.first) * row * tensor->strides[axis] : 0;
    tensor->count = tensor->count / tensor->shape[axis] * rows.count * row;
    tensor->shape[axis] = rows.count * row;
    if (tensor->shape[axis] == 1) tensor->strides[axis] = 0;
  }
  if (tensor->data) tensor->data += offset * wb_type_bytes(tensor->type);
  return true;
}

/* The one proof that a strip lies in its line buffer. */
static bool move_to_line(wb_tensor *tensor, const wb_fused_layer *owner, ptrdiff_t beat, ptrdiff_t row, char *scratch) {
  const wb_fused_layer_record *r = &owner->record;
  const int64_t size = wb_type_bytes(tensor->type);
  const int64_t start = (int64_t)(row - (beat * r->pace + r->lead - r->kept)) * r->row_bytes + tensor->byte_offset;
  int64_t end = start + size;
  if (!tensor->count) return true;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->strides[axis] < 0) return false;
    end += size * tensor->strides[axis] * (tensor->shape[axis] - 1);
  }
  if (start < 0 || start & (size - 1) || end > owner->line_bytes) return false;
  tensor->data = scratch + owner->line_at + start;
  return true;
}

/* Makes `s` and `state` stand for some rows of a layer. Without scratch it only plans. */
static bool prepare_strip(wb_session *session, const wb_fused_run *run, const wb_fused_layer_record *record,
                          ptrdiff_t image, ptrdiff_t beat, row_range rows, strip *s, void *state, char *scratch) {
  const wb_prepared_step *step = &session->steps[record->step];
  const wb_window *whole = sliding_window(step, record);
  row_range input_rows = rows;
  ptrdiff_t input_height = record->height, top = 0;
  if (whole) {
    const ptrdiff_t first = rows.first * whole->stride_y - whole->top;
    const ptrdiff_t end = first + (rows.count - 1) * whole->stride_y + (whole->height - 1) * whole->dilation_y + 1;
    input_height = record->tensors.at[0]->shape[1];
    input_rows.first = wb_clamp(first, 0, input_height);
    input_rows.count = wb_clamp(end, 0, input_height) - input_rows.first;
    top = wb_max(-first, 0);
  }
  for (int i = 0; i < record->tensors.count; i++) {
    const row_range taken = i ? rows : input_rows;
    const int32_t line = record->lines.at[i];
    s->tensors[i] = *record->tensors.at[i];
    if (!take_rows(&s->tensors[i], record->axes.at[i], image, run->layers[0].record.run.images,
                   i ? record->height : input_height, taken))
      return false;
    if (line < 0 || !scratch) continue;
    if (line >= run->length || !move_to_line(&s->tensors[i], &run->layers[line], beat, taken.first, scratch))
      return false;
  }
  if (s->rows == rows.count && s->input_rows == input_rows.count && s->top == top) return true;
  s->rows = rows.count, s->input_rows = input_rows.count, s->top = top;

  const wb_operation_kind *kind = step->stored->kind;
  wb_decoder decoder = {session->network, session, .replaced = &record->tensors, .replacements = s->tensors};
  memset(state, 0, kind->operation->state_bytes);
  if (wb_decode(&decoder, kind->fields, step->stored->words, state) != WB_OK) return false;
  wb_window *window = window_of(step, state);
  if (whole) {
    window->output_height = (int32_t)rows.count;
    window->top = (int32_t)top;
  } else if (window) {
    window->output_width = (int32_t)s->tensors[0].shape[2];
  }
  s->plan = (wb_plan){.machine = &session->one_thread};
  return kind->operation->prepare(state, &s->plan) == WB_OK;
}

/* Returns the most scratch that a strip of the layer needs, or -1 if it cannot run in strips. */
static ptrdiff_t plan_layer(wb_session *session, wb_fused_run *run, wb_fused_layer *layer) {
  const wb_fused_layer_record *r = &layer->record;
  const wb_prepared_step *step = &session->steps[r->step];
  const size_t state_bytes = step->stored->kind->operation->state_bytes;
  if (!step->plan.units || !step->plan.work || step->uses_counts) return -1;
  if (!r->tensors.count || r->axes.count != r->tensors.count || r->lines.count != r->tensors.count) return -1;
  const wb_window *window = sliding_window(step, r);
  if (window && (window->output_height != r->height || !r->tensors.at[0]->shape[1])) return -1;

  const ptrdiff_t most_rows = run->layers[0].record.run.strip_beats * r->pace;
  layer->strip_at = wb_reserve(&run->plan, 1, sizeof(strip));
  layer->state_at = wb_reserve(&run->plan, 1, (ptrdiff_t)state_bytes);
  layer->line_bytes = wb_product(most_rows + r->kept, r->row_bytes);
  layer->line_at = wb_reserve(&run->plan, layer->line_bytes, 1);
  run->plan.work += step->plan.work;
  run->warm_up_beats = wb_max(run->warm_up_beats, wb_ceil_divide(r->lead + r->halo, r->pace));
  run->beats = wb_ceil_divide(r->height, r->pace); /* the last layer's count */

  strip trial = {0};
  void *state = malloc(state_bytes);
  ptrdiff_t most = state ? 0 : -1;
  for (ptrdiff_t count = wb_min(most_rows, r->height); count && most >= 0; count--) {
    const row_range middle = {(r->height - count) / 2, count};
    const bool works = prepare_strip(session, run, r, 0, 0, middle, &trial, state, NULL);
    most = works ? wb_max(most, trial.plan.scratch_bytes) : -1;
  }
  free(state);
  return most;
}

static bool decode_layer(wb_session *session, int32_t index, wb_fused_layer_record *record) {
  const wb_network *network = session->network;
  wb_decoder decoder = {.network = network, .session = session};
  return index < network->fused_layers.count &&
         wb_decode(&decoder, wb_fused_layer_fields, network->fused_layers.at[index], record) == WB_OK &&
         !(decoder.roots & WB_COUNT_ROOT);
}

static bool plan_run(wb_session *session, int32_t first_record, wb_fused_run *run) {
  ptrdiff_t steps_scratch = 0;
  wb_reserve(&run->plan, 1, sizeof(thread_progress));
  for (int32_t i = 0; i < run->length; i++) {
    wb_fused_layer *layer = &run->layers[i];
    if (!decode_layer(session, first_record + i, &layer->record)) return false;
    if (layer->record.step != run->layers[0].record.step + i) return false;
    const ptrdiff_t scratch = plan_layer(session, run, layer);
    if (scratch < 0) return false;
    steps_scratch = wb_max(steps_scratch, scratch);
  }
  run->steps_scratch_at = wb_reserve(&run->plan, steps_scratch, 1);
  const wb_strips *r = &run->layers[0].record.run;
  const ptrdiff_t threads = session->machine.threads, all_beats = wb_product(r->images, run->beats);
  const ptrdiff_t strips = wb_ceil_divide(run->beats, r->strip_beats);
  run->strips = r->images % threads ? wb_min(wb_round_up(strips, threads), run->beats) : strips;
  run->plan.units = wb_product(r->images, run->strips);
  return all_beats > r->strip_beats && all_beats < INT32_MAX && all_beats / threads >= r->least_band_beats;
}

/* The records are only advice, so a run that cannot be planned is left to run whole. */
void wb_prepare_fused_runs(wb_session *session) {
  session->one_thread = session->machine;
  session->one_thread.threads = 1;
  session->one_thread.frame = NULL;
  for (int32_t i = 0; i < session->network->steps.count; i++) {
    free(session->steps[i].fused_run);
    session->steps[i].fused_run = NULL;
  }
  for (int32_t i = 0; !session->device && i < session->network->fused_layers.count; i++) {
    wb_fused_layer_record first;
    if (!decode_layer(session, i, &first) || !first.run.length || session->steps[first.step].fused_run) continue;
    wb_fused_run *run = calloc(1, sizeof *run + (size_t)first.run.length * sizeof(wb_fused_layer));
    if (!run) return;
    run->length = first.run.length;
    if (plan_run(session, i, run)) {
      session->steps[first.step].fused_run = run;
      session->scratch_bytes = wb_max(session->scratch_bytes, run->plan.scratch_bytes);
      wb_log(WB_LOG_DEBUG, "steps %d to %d are fused", (int)first.step, (int)(first.step + run->length - 1));
    } else {
      free(run);
    }
    i += first.run.length - 1;
  }
}

/* Takes each layer from `beat` to `end_beat`, but for the rows that nothing needs from `band_beat` on. */
static bool run_strip(wb_session *session, const wb_fused_run *run, ptrdiff_t image, ptrdiff_t band_beat,
                      ptrdiff_t beat, ptrdiff_t end_beat, char *scratch) {
  thread_progress *progress = (thread_progress *)scratch;
  for (const wb_fused_layer *layer = run->layers; layer < run->layers + run->length; layer++) {
    const wb_fused_layer_record *r = &layer->record;
    strip *s = (strip *)(scratch + layer->strip_at);
    char *line = scratch + layer->line_at, *state = scratch + layer->state_at;
    const double start = session->profiling ? wb_seconds() : 0;
    if (progress->last_beats)
      memmove(line, line + progress->last_beats * r->pace * r->row_bytes, (size_t)r->kept * (size_t)r->row_bytes);
    const ptrdiff_t first = wb_max(wb_max(beat * r->pace + r->lead, band_beat * r->pace - r->halo), 0);
    const row_range rows = {first, wb_min(end_beat * r->pace + r->lead, r->height) - first};
    if (rows.count > 0) {
      const wb_operation *operation = session->steps[r->step].stored->kind->operation;
      if (!prepare_strip(session, run, r, image, beat, rows, s, state, scratch)) return false;
      if (s->plan.scratch_bytes > session->scratch_bytes - run->steps_scratch_at || !s->plan.units) return false;
      if (operation->run(state, 0, s->plan.units, scratch + run->steps_scratch_at) != WB_OK) return false;
    }
    if (session->profiling) s->seconds += wb_seconds() - start;
  }
  progress->last_beats = end_beat - beat;
  return true;
}

void wb_run_strips(wb_session *session, const wb_fused_run *run, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  thread_progress *progress = (thread_progress *)scratch;
  for (ptrdiff_t unit = begin; unit < end; progress->next_unit = ++unit) {
    const ptrdiff_t index = unit % run->strips, band_beat = run->beats * index / run->strips;
    ptrdiff_t beat = band_beat;
    if (!index || unit != progress->next_unit) {
      beat -= run->warm_up_beats;
      progress->last_beats = 0;
    }
    for (const ptrdiff_t end_beat = run->beats * (index + 1) / run->strips; beat < end_beat && !progress->failed;) {
      const ptrdiff_t next =
          beat < band_beat ? wb_min(beat + run->layers[0].record.run.strip_beats, band_beat) : end_beat;
      progress->failed = !run_strip(session, run, unit / run->strips, band_beat, beat, next, scratch);
      beat = next;
    }
  }
}

void wb_start_strips(const wb_fused_run *run, char *scratch) {
  *(thread_progress *)scratch = (thread_progress){0};
  for (int32_t i = 0; i < run->length; i++) memset(scratch + run->layers[i].strip_at, 0, offsetof(strip, tensors));
}

bool wb_strips_failed(const char *scratch) { return ((const thread_progress *)scratch)->failed; }

double wb_strip_seconds(const wb_fused_layer *layer, const char *scratch) {
  return ((const strip *)(scratch + layer->strip_at))->seconds;
}
