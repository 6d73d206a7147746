/* Times the runs, and prints the times. */
#include "runner.h"

/* Bounds the memory of the samples when a short model is given a long time. */
enum { MAX_EXTRA_SAMPLES = 1 << 20 };

/* Each run finds the cache as the first one did. */
static void cut_back(wb_session *session, int64_t length) {
  if (wb_cache_length(session) > length) check(wb_truncate_cache(session, length));
}

void measure(timing *times, wb_session *session, size_t repeat, double seconds, bool layers) {
  const int64_t length = wb_cache_length(session);
  for (int i = 0; i < times->warmup; i++) {
    cut_back(session, length);
    check(wb_run(session));
  }
  while (layers && wb_step(session, (int)times->steps)) times->steps++;
  wb_set_profiling(session, layers);
  const size_t columns = 1 + times->steps;
  const double end = milliseconds() + 1e3 * seconds;
  while (times->runs < repeat || (milliseconds() < end && times->runs * columns < MAX_EXTRA_SAMPLES)) {
    if (!(times->runs & (times->runs - 1))) {
      times->samples = reallocate(times->samples, 2 * times->runs + 1, columns * sizeof(double));
    }
    double *row = times->samples + times->runs++ * columns;
    cut_back(session, length);
    const double start = milliseconds();
    check(wb_run(session));
    row[0] = milliseconds() - start;
    for (size_t step = 0; step < times->steps; step++) row[1 + step] = 1e3 * wb_step(session, (int)step)->seconds;
  }
}

/* Shell's sort, because qsort would add 6 kB to the program. */
static void sort(double *values, size_t count) {
  for (size_t gap = count; gap > 1;) {
    gap = gap < 5 ? 1 : gap * 5 / 11;
    for (size_t i = gap; i < count; i++) {
      const double value = values[i];
      size_t place = i;
      for (; place >= gap && values[place - gap] > value; place -= gap) values[place] = values[place - gap];
      values[place] = value;
    }
  }
}

/* The value that this fraction of a column's samples lies below. */
static double quantile(const timing *times, size_t column, double fraction) {
  double *sorted = reallocate(NULL, times->runs, sizeof *sorted);
  for (size_t run = 0; run < times->runs; run++) sorted[run] = times->samples[run * (1 + times->steps) + column];
  sort(sorted, times->runs);
  const double position = fraction * (double)(times->runs - 1);
  const size_t below = (size_t)position, above = below + (below + 1 < times->runs);
  const double value = sorted[below] + (position - (double)below) * (sorted[above] - sorted[below]);
  free(sorted);
  return value;
}

static void print_placement(const wb_session *session) {
  const wb_device_info *device = wb_session_device(session);
  if (device) printf("on the Vulkan device %s (%s)\n", device->name, device->kind);
  const wb_step_info *step;
  for (int i = 0; device && (step = wb_step(session, i)); i++) {
    if (step->why_on_cpu) printf("step %d (%s) runs on the CPU: %s\n", i, step->operation, step->why_on_cpu);
  }
}

void print_timing(const timing *times, const wb_session *session) {
  if (times->steps) puts("step        ms  operation             kernel                    source nodes");
  for (size_t i = 0; i < times->steps; i++) {
    const wb_step_info *step = wb_step(session, (int)i);
    printf("%4zu %9.3f  %-20s  %-24s  ", i, quantile(times, 1 + i, 0.5), step->operation, step->kernel);
    print_text(step->source, strlen(step->source));
    putchar('\n');
  }
  if (WB_VULKAN) print_placement(session);
  printf("ready in %.3f ms, with %s and an arena of %zu bytes\n", times->ready_ms, wb_instruction_set(),
         wb_arena_bytes(session));
  if (!times->runs) return;
  printf("median %.3f ms, fastest %.3f ms, slowest %.3f ms, of %zu after %d to warm up\n", quantile(times, 0, 0.5),
         quantile(times, 0, 0), quantile(times, 0, 1), times->runs, times->warmup);
}

static void print_placement_as_json(const wb_session *session) {
  printf(", \"device\": ");
  print_json_text(wb_session_device(session)->name);
  printf(", \"on_cpu\": [");
  const wb_step_info *step;
  for (int i = 0, shown = 0; (step = wb_step(session, i)); i++) {
    if (!step->why_on_cpu) continue;
    printf("%s{\"step\": %d, \"operation\": \"%s\", \"reason\": \"%s\"}", shown++ ? ", " : "", i, step->operation,
           step->why_on_cpu);
  }
  putchar(']');
}

void print_timing_as_json(const timing *times, const wb_session *session) {
  printf("{\"instruction_set\": \"%s\", \"arena_bytes\": %zu, \"ready_ms\": %.6f, \"warmup\": %d, \"runs\": %zu",
         wb_instruction_set(), wb_arena_bytes(session), times->ready_ms, times->warmup, times->runs);
  if (times->runs) {
    printf(", \"median_ms\": %.6f, \"min_ms\": %.6f, \"p10_ms\": %.6f, \"p90_ms\": %.6f", quantile(times, 0, 0.5),
           quantile(times, 0, 0), quantile(times, 0, 0.1), quantile(times, 0, 0.9));
  }
  if (WB_VULKAN && wb_session_device(session)) print_placement_as_json(session);
  printf(", \"layers\": [");
  for (size_t i = 0; i < times->steps; i++) {
    const wb_step_info *step = wb_step(session, (int)i);
    printf("%s\n  {\"operation\": \"%s\", \"kernel\": \"%s\", \"multiply_adds\": %.0f, \"ms\": %.6f, \"source\": ",
           i ? "," : "", step->operation, step->kernel, step->multiply_adds, quantile(times, 1 + i, 0.5));
    print_json_text(step->source);
    putchar('}');
  }
  puts("]}");
}
