/* Which processors a session runs on. A layer waits for its slowest thread, so little cores are left out. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/platform.h"

enum { WORD_BITS = 8 * sizeof(unsigned long) };

bool wb_has_processor(const wb_processors *set, int index) {
  return set->words[index / WORD_BITS] >> index % WORD_BITS & 1;
}

static void add(wb_processors *set, int index) { set->words[index / WORD_BITS] |= 1ul << index % WORD_BITS; }

static int count_of(const wb_processors *set) {
  int count = 0;
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) count += wb_has_processor(set, i);
  return count;
}

#ifdef __linux__
static const bool can_bind = true;
static bool get_affinity(wb_processors *set) { return !sched_getaffinity(0, sizeof *set, (cpu_set_t *)set); }
void wb_bind_thread(const wb_processors *set) { sched_setaffinity(0, sizeof *set, (const cpu_set_t *)set); }
#else
static const bool can_bind = false;
static bool get_affinity(wb_processors *set) { return (void)set, false; }
void wb_bind_thread(const wb_processors *set) { (void)set; }
#endif

wb_processors wb_allowed_processors(void) {
  wb_processors set = {{0}};
  if (get_affinity(&set)) return set;
  const ptrdiff_t count = wb_clamp(sysconf(_SC_NPROCESSORS_ONLN), 1, WB_MAX_PROCESSORS);
  for (int i = 0; i < count; i++) add(&set, i);
  return set;
}

int wb_processor_count(void) {
  const wb_processors allowed = wb_allowed_processors();
  return (int)wb_min(count_of(&allowed), wb_cpu_quota());
}

/* -1 if the text starts with no digit. It stops before the number can overflow. */
static int take_number(const char **text) {
  int number = -1;
  for (; **text >= '0' && **text <= '9' && number < 100000000; ++*text) {
    number = (number < 0 ? 0 : 10 * number) + **text - '0';
  }
  return number;
}

bool wb_parse_processors(const char *text, wb_processors *set) {
  *set = (wb_processors){{0}};
  do {
    const int first = take_number(&text);
    const bool is_range = *text == '-';
    text += is_range;
    const int last = is_range ? take_number(&text) : first;
    if (first < 0 || last < first || last >= WB_MAX_PROCESSORS) return false;
    for (int i = first; i <= last; i++) add(set, i);
  } while (*text++ == ',');
  return !text[-1];
}

typedef struct {
  char letters[24];
} short_text;

/* The start of a processor's file, or nothing. */
static short_text read_text(const char *folder, int processor, const char *name) {
  char path[512];
  short_text contents = {{0}};
  snprintf(path, sizeof path, "%s/cpu%d/%s", folder, processor, name);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return contents;
  if (read(file, contents.letters, sizeof contents.letters - 1) < 0) contents.letters[0] = 0;
  close(file);
  return contents;
}

static int read_number(const char *folder, int processor, const char *name) {
  const short_text contents = read_text(folder, processor, name);
  const char *text = contents.letters;
  return take_number(&text);
}

static unsigned schedules_of(const char *folder, int processor) {
  const unsigned long maker_and_part = 0xFF00FFF0;
  const short_text identity = read_text(folder, processor, "regs/identification/midr_el1");
  switch (strtoll(identity.letters, NULL, 16) & maker_and_part) {
    case 0x4100D030: /* Cortex-A53 */
    case 0x51008010: /* Kryo 2xx Silver */ return WB_ISA_NEONA53;
    case 0x4100D050: /* Cortex-A55, which takes the A53's kernels where its own cannot run */
    case 0x51008030: /* Kryo 3xx Silver */
    case 0x51008050: /* Kryo 4xx Silver */ return WB_ISA_NEONA53 | WB_ISA_NEONA55;
    default: return 0;
  }
}

unsigned wb_in_order_isa(const char *folder, const wb_processors *set) {
  unsigned isa = WB_ISA_NEONA53 | WB_ISA_NEONA55;
  for (int i = 0; isa && i < WB_MAX_PROCESSORS; i++) {
    if (wb_has_processor(set, i)) isa &= schedules_of(folder, i);
  }
  return isa;
}

/* Leaves `big` as it is, and returns false, unless this measure is known for each processor and tells them apart. */
static bool find_big(const char *folder, const char *measure, const wb_processors *allowed, wb_processors *big) {
  int speeds[WB_MAX_PROCESSORS] = {0}, slowest = INT32_MAX, fastest = 0;
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) {
    if (!wb_has_processor(allowed, i)) continue;
    if ((speeds[i] = read_number(folder, i, measure)) <= 0) return false;
    slowest = (int)wb_min(slowest, speeds[i]);
    fastest = (int)wb_max(fastest, speeds[i]);
  }
  /* Cores of one kind differ by some percent. Of three kinds, only the slowest is little. */
  if (slowest > fastest - fastest / 7) return false;
  *big = (wb_processors){{0}};
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) {
    if (speeds[i] > slowest + slowest / 10) add(big, i);
  }
  return true;
}

static wb_status place_as_listed(const char *list, const wb_processors *allowed, wb_placement *placement) {
  if (!wb_parse_processors(list, &placement->processors)) {
    return wb_fail(WB_ERROR_ARGUMENT, "affinity must be 'all' or a list of processors such as '0,4-7', not '%s'", list);
  }
  if (!can_bind) return wb_fail(WB_ERROR_ARGUMENT, "this system cannot keep threads to a list of processors");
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
    const bool found =
        find_big(folder, "cpu_capacity", allowed, &big) || find_big(folder, "cpufreq/cpuinfo_max_freq", allowed, &big);
    if (found && threads <= count_of(&big)) *placement = (wb_placement){.processors = big, .binds = true};
  } else if (strcmp(affinity, "all")) {
    WB_TRY(place_as_listed(affinity, allowed, placement));
  }
  placement->threads = threads ? threads : (int)wb_min(count_of(&placement->processors), WB_MAX_THREADS);
  return WB_OK;
}
