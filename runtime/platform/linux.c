/* What Linux tells of the processors: their speeds, their makes and their instructions. */
#include "platform/extensions.h"

#include "platform/platform.h"

#if WB_LINUX
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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

static int read_measure(const char *folder, int processor, const char *name) {
  const short_text contents = read_text(folder, processor, name);
  const char *text = contents.letters;
  return wb_take_number(&text);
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
    if ((speeds[i] = read_measure(folder, i, measure)) <= 0) return false;
    slowest = (int)wb_min(slowest, speeds[i]);
    fastest = (int)wb_max(fastest, speeds[i]);
  }
  /* Cores of one kind differ by some percent. Of three kinds, only the slowest is little. */
  if (slowest > fastest - fastest / 7) return false;
  *big = (wb_processors){{0}};
  for (int i = 0; i < WB_MAX_PROCESSORS; i++) {
    if (speeds[i] > slowest + slowest / 10) wb_add_processor(big, i);
  }
  return true;
}

bool wb_find_big_processors(const char *folder, const wb_processors *allowed, wb_processors *big) {
  return find_big(folder, "cpu_capacity", allowed, big) || find_big(folder, "cpufreq/cpuinfo_max_freq", allowed, big);
}

#ifdef __aarch64__
#include <sys/auxv.h>

unsigned wb_arm_extensions(void) {
  const unsigned long features = getauxval(AT_HWCAP);
  return (features >> 10 & 1 ? WB_ISA_NEONHALF : 0) | (features >> 20 & 1 ? WB_ISA_NEONDOT : 0) |
         (getauxval(AT_HWCAP2) >> 13 & 1 ? WB_ISA_NEONI8MM : 0);
}
#endif
#endif
