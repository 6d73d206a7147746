/* hwprobe absent|v|draft: prints the instruction set under a RISC-V kernel that answers so. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "weebill.h"

enum { SYSCALL_HWPROBE = 258, KEY_IMA_EXT_0 = 4, IMA_FD_AND_C = 3, IMA_V = 4 };

static const char *kernel;

/* In place of the C library's. */
long syscall(long number, ...) {
  if (number != SYSCALL_HWPROBE || !strcmp(kernel, "absent")) return errno = ENOSYS, -1;
  va_list arguments;
  va_start(arguments, number);
  int64_t *pair = va_arg(arguments, int64_t *);
  va_end(arguments);
  pair[1] = pair[0] == KEY_IMA_EXT_0 ? IMA_FD_AND_C | (strcmp(kernel, "v") ? 0 : IMA_V) : 0;
  return 0;
}

int main(int count, char **words) {
  if (count != 2) return 2;
  kernel = words[1];
  puts(wb_instruction_set());
  return 0;
}
