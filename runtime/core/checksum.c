/* CRC-32, as zlib computes it, at the speed of memory and with no special instruction.
 *
 * Its polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and so also that with x^128 in place of x. A word of 128
 * bits can therefore be dropped if it is added to the words 145, 183, 211 and 300 places later. That leaves 300 words
 * for the usual table. This is the method of Russell's "Chorba". */
#include "core/file.h"

typedef uint64_t word __attribute__((vector_size(16), aligned(8), may_alias));

enum { SPAN = 300, BLOCK = 2 * SPAN };

static uint32_t add_bytes(const uint32_t table[256], uint32_t crc, const unsigned char *bytes, size_t count) {
  while (count--) crc = crc >> 8 ^ table[(crc ^ *bytes++) & 255];
  return crc;
}

#define CARRIED(dropped, i) (dropped[i - 145] ^ dropped[i - 183] ^ dropped[i - 211] ^ dropped[i - SPAN])

/* `count` is SPAN or more. */
static uint32_t add_words(const uint32_t table[256], uint32_t crc, const word *words, ptrdiff_t count) {
  word history[SPAN + BLOCK] = {{crc}}, *const dropped = history + SPAN;
  while (count > SPAN) {
    const ptrdiff_t length = wb_min(count - SPAN, BLOCK);
    for (ptrdiff_t i = 0; i < length; i++) dropped[i] = words[i] ^ CARRIED(dropped, i);
    memmove(history, history + length, SPAN * sizeof(word));
    words += length;
    count -= length;
  }
  memset(dropped, 0, SPAN * sizeof(word));
  word *const left = dropped + SPAN;
  for (ptrdiff_t i = 0; i < SPAN; i++) left[i] = words[i] ^ CARRIED(dropped, i);
  return add_bytes(table, 0, (const unsigned char *)left, SPAN * sizeof(word));
}

uint32_t wb_crc32(const unsigned char *bytes, size_t count) {
  uint32_t table[256], crc = UINT32_MAX;
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
  }
  const size_t words = count / sizeof(word), folded = words > SPAN ? words * sizeof(word) : 0;
  if (folded) crc = add_words(table, crc, (const word *)bytes, (ptrdiff_t)words);
  return ~add_bytes(table, crc, bytes + folded, count - folded);
}
