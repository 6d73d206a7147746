/* Which processors a session runs on. A layer waits for its slowest thread, so little cores are left out. */
#include "platform/platform.h"

enum { WORD_BITS = 8 * sizeof(uintptr_t) };

bool wb_has_processor(const wb_processors *set, int index) {
  return set->words[index / WORD_BITS] >> index % WORD_BITS & 1;
}

void wb_add_processor(wb_processors *set, int index) {
  set->words[index / WORD_BITS] |= (uintptr_t)1 << index % WORD_BITS;
}

static int count_of(const wb_processors *set) {
  int count = 0;
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) count += wb_has_processor(set, i);
  return count;
}

wb_processors wb_first_processors(ptrdiff_t count) {
  wb_processors set = {{0}};
  for (int i = 0; i < wb_clamp(count, 1, WB_MAX_PROCESSORS); i++) wb_add_processor(&set, i);
  return set;
}

#if !WB_BINDS_THREADS
void wb_bind_thread(const wb_processors *set) { (void)set; }
#endif

#if !WB_LINUX && !WB_APPLE && !WB_WIN32
bool wb_find_big_processors(const char *folder, const wb_processors *allowed, wb_processors *big) {
  return (void)folder, (void)allowed, (void)big, false;
}
#endif

int wb_processor_count(void) {
  const wb_processors allowed = wb_allowed_processors();
  return (int)wb_min(count_of(&allowed), wb_cpu_quota());
}

int wb_take_number(const char **text) {
  int number = -1;
  for (; **text >= '0' && **text <= '9' && number < 100000000; ++*text) {
    number = (number < 0 ? 0 : 10 * number) + **text - '0';
  }
  return number;
}

bool wb_parse_processors(const char *text, wb_processors *set) {
  *set = (wb_processors){{0}};
  do {
    const int first = wb_take_number(&text);
    const bool is_range = *text == '-';
    text += is_range;
    const int last = is_range ? wb_take_number(&text) : first;
    if (first < 0 || last < first || last >= WB_MAX_PROCESSORS) return false;
    for (int i = first; i <= last; i++) wb_add_processor(set, i);
  } while (*text++ == ',');
  return !text[-1];
}

static wb_status place_as_listed(const char *list, const wb_processors *allowed, wb_placement *placement) {
  if (!wb_parse_processors(list, &placement->processors)) {
    return wb_fail(WB_ERROR_ARGUMENT, "affinity must be 'all' or a list of processors such as '0,4-7', not '%s'", list);
  }
  if (!WB_BINDS_THREADS) return wb_fail(WB_ERROR_ARGUMENT, "this system cannot keep threads to a list of processors");
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) {
    if (wb_has_processor(&placement->processors, i) && !wb_has_processor(allowed, i)) {
      return wb_fail(WB_ERROR_ARGUMENT, "affinity names processor %d, which this process cannot use", i);
    }
  }
  placement->binds = true;
  return WB_OK;
}

wb_status wb_place_threads(const char *folder, const wb_processors *allowed, const char *affinity, int threads,
                           wb_placement *placement) {
  *placement = (wb_placement){.processors = *allowed};
  if (!affinity) {
    wb_processors big;
    if (wb_find_big_processors(folder, allowed, &big) && threads <= count_of(&big)) {
      *placement = (wb_placement){.processors = big, .binds = WB_BINDS_THREADS};
    }
  } else if (strcmp(affinity, "all")) {
    WB_TRY(place_as_listed(affinity, allowed, placement));
  }
  placement->threads =
      threads && WB_HAS_THREADS ? threads : (int)wb_min(count_of(&placement->processors), WB_MAX_THREADS);
  return WB_OK;
}
