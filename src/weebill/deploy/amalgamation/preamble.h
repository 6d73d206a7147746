/* weebill's runtime in one file, written by `weebill build`. weebill.h is its interface. Apache License 2.0.
 *
 * Compile it as C, and link the C library's mathematics and threads: cc -O2 weebill.c main.c -lm -pthread
 * It picks its kernels for the processor while it runs, so it needs no -march.
 * Without -O2, GCC optimizes it all the same, but Clang leaves it about 50 times slower. */

#ifdef __cplusplus
#error "weebill.c is C: compile it with a C compiler. C++ can include weebill.h."
#endif

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "weebill.c gives wrong results with -ffast-math, -Ofast or /fp:fast: add -fno-fast-math or /fp:precise for it."
#endif

/* A fused multiply-add that nobody asked for would change how an integer rounds.
 * The warnings are for the functions and tables that only another processor or another model uses. */
#if defined(__clang__)
#pragma clang fp contract(off)
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Wunused-variable"
#pragma clang diagnostic ignored "-Wunneeded-internal-declaration"
/* Xcode turns these on. */
#pragma clang diagnostic ignored "-Wshorten-64-to-32"
#pragma clang diagnostic ignored "-Wcomma"
#pragma clang diagnostic ignored "-Wunreachable-code"
#pragma clang diagnostic ignored "-Wconditional-uninitialized"
#elif defined(__GNUC__)
#ifndef __OPTIMIZE__ /* clang has no pragma that does this */
#pragma GCC optimize("O2", "inline", "omit-frame-pointer")
#endif
#pragma GCC optimize("fp-contract=off")
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif
