/* A word holds an unsigned byte of each of two pixels, so one multiplication serves both. A product of bytes fits its
 * half of the word, and the first pixel's sum is what remains of the words' sum without the second's.
 */
#ifdef __riscv
enum { PAIRED_LANES = 4 }; /* channels, each with two sums in registers */
#else
enum { PAIRED_LANES = 2 };
#endif
typedef ALIASING uint32_t paired_word;

/* The inputs are bytes that `flip` makes unsigned. `pairs` has room for them, up to the next multiple of 4. The weights
 * are [channels / 4][depth, padded likewise][4], plus 128. The sums are [channels][2 pixels], and may wrap.
 */
LAYER void paired_sums(const uint8_t *first, const uint8_t *second, int depth, uint32_t flip, const uint8_t *weights,
                       int channels, paired_word *pairs, paired_word *sums) {
  uint32_t first_share = 0, second_share = 0;
  paired_word *end = pairs;
  for (int k = 0; k < depth; k++) {
    const uint32_t low = first[k] ^ flip, high = second[k] ^ flip;
    first_share += low, second_share += high;
    *end++ = low | high << 16;
  }
  for (; depth % 4; depth++) *end++ = 0;
  first_share *= 128, second_share *= 128;
  for (int c = 0; c < channels; c += PAIRED_LANES, sums += 2 * PAIRED_LANES) {
    const uint8_t *w = weights + (c & ~3) * depth + (c & 3);
    const paired_word *x = pairs;
    uint32_t both[PAIRED_LANES] = {0}, upper[PAIRED_LANES] = {0};
    do {
      UNROLLED for (int k = 0; k < 4; k++) {
        UNROLLED for (int lane = 0; lane < PAIRED_LANES; lane++) {
          const uint32_t product = w[4 * k + lane] * x[k];
          both[lane] += product;
          upper[lane] += product >> 16;
#if defined(__GNUC__) && !defined(__clang__)
          __asm__("" : "+r"(both[lane]), "+r"(upper[lane])); /* or GCC does all the products first, and spills them */
#endif
        }
      }
      x += 4, w += 16;
    } while (x != end);
    UNROLLED for (int lane = 0; lane < PAIRED_LANES; lane++) {
      sums[2 * lane] = both[lane] - (upper[lane] << 16) - first_share;
      sums[2 * lane + 1] = upper[lane] - second_share;
    }
  }
}
