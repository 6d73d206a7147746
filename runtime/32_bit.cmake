# Compilers for 32-bit systems default to older processors than nearly all that are in use.
include(CheckCSourceRuns)
include(CheckSymbolExists)

check_symbol_exists(__i386__ stddef.h WEEBILL_IS_I386)
if(WEEBILL_IS_I386)
  add_compile_options(-msse2 -mfpmath=sse)
endif()

# NEON is turned on only if this machine has it, and the user has named no processor.
check_symbol_exists(__arm__ stddef.h WEEBILL_IS_ARM)
check_symbol_exists(__ARM_NEON stddef.h WEEBILL_NEON_IS_ON)
if(WEEBILL_IS_ARM AND NOT WEEBILL_NEON_IS_ON AND NOT CMAKE_C_FLAGS MATCHES "-m(arch|cpu|fpu)="
   AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
  set(CMAKE_REQUIRED_FLAGS "-march=armv7-a -mfpu=neon")
  check_c_source_runs("#include <arm_neon.h>
                       #include <sys/auxv.h>
                       int main(void) { return !(getauxval(AT_HWCAP) >> 12 & 1); }" WEEBILL_RUNS_NEON)
  if(WEEBILL_RUNS_NEON EQUAL 1) # a program that traps leaves FAILED_TO_RUN, which is true
    string(APPEND CMAKE_C_FLAGS " ${CMAKE_REQUIRED_FLAGS}")
  endif()
  unset(CMAKE_REQUIRED_FLAGS)
endif()
