/* The functions of shared/pairs_plain.h, on the two halves of a register. */
typedef uint32_t wb_pair;

#define PAIR_FUNCTION(name, instruction)                  \
  WB_ALWAYS_INLINE wb_pair name(wb_pair a, wb_pair b) {   \
    wb_pair result;                                       \
    __asm__(instruction : "=r"(result) : "r"(a), "r"(b)); \
    return result;                                        \
  }
#define PAIR_ACCUMULATION(name, instruction)                                        \
  WB_ALWAYS_INLINE wb_pair name(wb_pair a, wb_pair b, uint32_t c) {                 \
    wb_pair result;                                                                 \
    __asm__(instruction " %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(c)); \
    return result;                                                                  \
  }

PAIR_FUNCTION(wb_pair_add, "sadd16 %0, %1, %2")
PAIR_FUNCTION(wb_pair_sub, "ssub16 %0, %1, %2")
PAIR_FUNCTION(wb_pair_add_i, "sasx %0, %1, %2")
PAIR_FUNCTION(wb_pair_sub_i, "ssax %0, %1, %2")
PAIR_FUNCTION(wb_pair_half_sum, "shadd16 %0, %1, %2")
PAIR_FUNCTION(pair_half_difference, "shsub16 %0, %1, %2")
PAIR_FUNCTION(pair_low_product, "smulbb %0, %1, %2")
PAIR_FUNCTION(pair_high_product, "smultt %0, %1, %2")
PAIR_FUNCTION(pair_dot, "smuad %0, %1, %2")
PAIR_FUNCTION(pair_of_halves, "pkhbt %0, %1, %2")
PAIR_FUNCTION(pair_of_q16, "pkhtb %0, %2, %1, asr #16")
PAIR_FUNCTION(pair_of_q15_and_q16, "pkhtb %0, %2, %1, asr #15")
PAIR_FUNCTION(pair_of_q12_and_q16, "pkhtb %0, %2, %1, asr #12")
PAIR_ACCUMULATION(pair_low_scaled, "smlabb")
PAIR_ACCUMULATION(pair_high_scaled, "smlatb")
PAIR_ACCUMULATION(pair_real_product, "smlsd")
PAIR_ACCUMULATION(pair_imaginary_product, "smladx")

WB_ALWAYS_INLINE wb_pair wb_pair_of(int32_t re, int32_t im) { return (uint16_t)re | (uint32_t)im << 16; }

WB_ALWAYS_INLINE wb_pair wb_pair_load(const int16_t *at) {
  wb_pair pair;
  __builtin_memcpy(&pair, at, 4);
  return pair;
}

WB_ALWAYS_INLINE void wb_pair_store(int16_t *at, wb_pair a) { __builtin_memcpy(at, &a, 4); }
WB_ALWAYS_INLINE wb_pair wb_pair_conjugate(wb_pair a) { return pair_of_halves(a, wb_pair_sub(0, a)); }

WB_ALWAYS_INLINE wb_pair wb_pair_conjugate_half_difference(wb_pair a, wb_pair b) {
  return pair_of_halves(pair_half_difference(a, b), pair_half_difference(b, a));
}

WB_ALWAYS_INLINE wb_pair wb_pair_shifted(wb_pair a, int bits) { return a << bits & ~(((1u << bits) - 1) << 16); }

WB_ALWAYS_INLINE wb_pair wb_pair_weighted(wb_pair a, wb_pair weights) {
  return pair_of_q12_and_q16(pair_low_product(a, weights), pair_high_product(a, weights) << 4);
}

WB_ALWAYS_INLINE wb_pair wb_pair_scaled(wb_pair a, int32_t factor) {
  return pair_of_q16(pair_low_scaled(a, 2 * (uint32_t)factor, 1 << 15),
                     pair_high_scaled(a, 2 * (uint32_t)factor, 1 << 15));
}

WB_ALWAYS_INLINE wb_pair wb_pair_product(wb_pair a, wb_pair b) {
  return pair_of_q15_and_q16(pair_real_product(a, b, 1 << 14), pair_imaginary_product(a, b, 1 << 14) << 1);
}

WB_ALWAYS_INLINE uint32_t wb_pair_energy(wb_pair a) { return pair_dot(a, a); }

WB_ALWAYS_INLINE uint32_t wb_pair_magnitudes(wb_pair a) {
  uint32_t result;
  __asm__("ssub16 %0, %2, %1\n\tsel %0, %0, %1" : "=&r"(result) : "r"(a), "r"(0) : "cc");
  return result;
}
