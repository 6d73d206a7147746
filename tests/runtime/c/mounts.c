/* mounts ROOT: prints the CPU quota, and whether device 8:1 is immutable. */
#include <stdio.h>

#include "platform/platform.h"

int main(int count, char **words) {
  if (count != 2) return 2;
  printf("%d %d\n", wb_cpu_quota(words[1]), wb_is_immutable(words[1], 8, 1));
  return 0;
}
