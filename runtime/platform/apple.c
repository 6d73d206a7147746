/* What macOS and iOS tell of the processors. They place threads themselves, so only the big cores' number matters. */
#include "platform/extensions.h"

#include "platform/platform.h"

#if WB_APPLE
#include <sys/sysctl.h>

/* 0 if this release has no such name. */
static int system_number(const char *name) {
  int number = 0;
  size_t bytes = sizeof number;
  return sysctlbyname(name, &number, &bytes, NULL, 0) ? 0 : number;
}

/* Level 0 is the fastest. */
bool wb_find_big_processors(const char *folder, const wb_processors *allowed, wb_processors *big) {
  (void)folder, (void)allowed;
  const int count = system_number("hw.perflevel0.logicalcpu");
  *big = wb_first_processors(count);
  return count > 0;
}

#ifdef __aarch64__
unsigned wb_arm_extensions(void) {
  return (system_number("hw.optional.arm.FEAT_FP16") ? WB_ISA_NEONHALF : 0) |
         (system_number("hw.optional.arm.FEAT_DotProd") ? WB_ISA_NEONDOT : 0) |
         (system_number("hw.optional.arm.FEAT_I8MM") ? WB_ISA_NEONI8MM : 0);
}
#endif
#endif
