#include "simd/staging.h"

#include "platform/platform.h"
#include "simd/intrinsics.h"

#if WB_X86 || WB_ARM64 || WB_ARM32 || WB_WASM
typedef uint8_t bytes16 __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint8_t bytes32 __attribute__((vector_size(32), aligned(1), may_alias));

#if WB_X86
#define TARGET WB_TARGET_AVX2
#define ISA WB_ISA_AVX2

/* Three is prime to the count of lanes, so each plane's elements all land in different lanes of the three results.
 * One shuffle of a plane puts them there, and the results are blends. */
TARGET WB_ALWAYS_INLINE void store_three(char *output, const bytes16 *planes, int size) {
  const int lanes = 16 / size;
  __m128i placed[3];
  FOR_UNROLLED(plane, 3) {
    bytes16 order = {0};
    FOR_UNROLLED(i, 16) order[(3 * (i / size) + plane) % lanes * size + i % size] = (uint8_t)i;
    placed[plane] = _mm_shuffle_epi8((__m128i)planes[plane], (__m128i)order);
  }
  FOR_UNROLLED(result, 3) {
    __m128i blended = placed[0];
    FOR_UNROLLED(other, 2) {
      bytes16 mask = {0};
      FOR_UNROLLED(i, 16) mask[i] = (result * lanes + i / size) % 3 == other + 1 ? 0xFF : 0;
      blended = _mm_blendv_epi8(blended, placed[other + 1], (__m128i)mask);
    }
    _mm_storeu_si128((__m128i *)output + result, blended);
  }
}

WB_TARGET_AVX512 static void interleave_words(char *output, const char *input, ptrdiff_t plane_bytes, ptrdiff_t bytes) {
  enum { LANES = 16 };
  int32_t of_two[3][LANES], with_third[3][LANES];
  FOR_UNROLLED(result, 3) FOR_UNROLLED(lane, LANES) {
    const int pixel = (result * LANES + lane) / 3, plane = (result * LANES + lane) % 3;
    of_two[result][lane] = plane * LANES + pixel, with_third[result][lane] = plane == 2 ? LANES + pixel : lane;
  }
  FOR_VECTORS(i, bytes, 4 * LANES) {
    __m512i planes[3];
    FOR_UNROLLED(plane, 3) planes[plane] = _mm512_loadu_si512(input + plane * plane_bytes + i);
    FOR_UNROLLED(result, 3) {
      const __m512i two = _mm512_permutex2var_epi32(planes[0], _mm512_loadu_si512(of_two[result]), planes[1]);
      const __m512i three = _mm512_permutex2var_epi32(two, _mm512_loadu_si512(with_third[result]), planes[2]);
      _mm512_storeu_si512(output + 3 * i + result * 4 * LANES, three);
    }
  }
}
#elif WB_WASM
#define TARGET
#define ISA WB_ISA_SIMD128

/* An index of 128 takes no byte. */
WB_ALWAYS_INLINE void store_three(char *output, const bytes16 *planes, int size) {
  FOR_UNROLLED(result, 3) {
    v128_t blended = {0};
    FOR_UNROLLED(plane, 3) {
      bytes16 order = {0};
      FOR_UNROLLED(i, 16) {
        const int element = (16 * result + i) / size;
        order[i] = (uint8_t)(element % 3 == plane ? element / 3 * size + i % size : 128);
      }
      blended |= wasm_i8x16_swizzle((v128_t)planes[plane], (v128_t)order);
    }
    wasm_v128_store(output + 16 * result, blended);
  }
}
#else
#define TARGET
#define ISA (WB_ISA_NEON | WB_ISA_NEON32)

WB_ALWAYS_INLINE void store_three(char *output, const bytes16 *planes, int size) {
#define STORE(bits, lanes)                                                                                    \
  vst3q_u##bits((uint##bits##_t *)output, ((uint##bits##x##lanes##x3_t){{(uint##bits##x##lanes##_t)planes[0], \
                                                                         (uint##bits##x##lanes##_t)planes[1], \
                                                                         (uint##bits##x##lanes##_t)planes[2]}}))
  if (size == 1) STORE(8, 16);
  if (size == 2) STORE(16, 8);
  if (size == 4) STORE(32, 4);
#undef STORE
}
#endif

TARGET WB_ALWAYS_INLINE void interleave_by(char *output, const char *input, ptrdiff_t plane_bytes, ptrdiff_t bytes,
                                           int size, uint8_t flip) {
  FOR_VECTORS(i, bytes, 16) {
    bytes16 planes[3];
    FOR_UNROLLED(plane, 3) planes[plane] = *(const bytes16 *)(input + plane * plane_bytes + i) ^ flip;
    store_three(output + 3 * i, planes, size);
  }
}

TARGET static void interleave(char *output, const char *input, ptrdiff_t plane_bytes, ptrdiff_t bytes, ptrdiff_t size,
                              uint8_t flip) {
  if (size == 1) interleave_by(output, input, plane_bytes, bytes, 1, flip);
  if (size == 2) interleave_by(output, input, plane_bytes, bytes, 2, 0);
  if (size == 4) interleave_by(output, input, plane_bytes, bytes, 4, 0);
}

TARGET static void flip_rows(char *output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns, uint8_t flip) {
  for (; rows--; output += columns, input.data += input.stride) {
    ptrdiff_t done = 0;
    for (; done + 128 <= columns; done += 128) {
      FOR_UNROLLED(i, 4)((bytes32 *)(output + done))[i] = ((const bytes32 *)(input.data + done))[i] ^ flip;
    }
    for (; done < columns; done += 16) {
      const ptrdiff_t i = wb_min(done, columns - 16);
      *(bytes16 *)(output + i) = *(const bytes16 *)(input.data + i) ^ flip;
    }
  }
}
#else
#define ISA 0
#define interleave(...) ((void)output, (void)input, (void)plane_bytes, (void)flip)
#define flip_rows(...) ((void)output, (void)input, (void)rows, (void)flip)
#endif

bool wb_interleave_three(unsigned isa, char *output, const char *input, ptrdiff_t plane_bytes, ptrdiff_t pixels,
                         ptrdiff_t size, uint8_t flip) {
  if (!(isa & ISA) || pixels * size < 16) return false;
#if WB_X86
  if (isa & WB_ISA_AVX512 && size == 4 && pixels >= 16) {
    interleave_words(output, input, plane_bytes, pixels * size);
    return true;
  }
#endif
  interleave(output, input, plane_bytes, pixels * size, size, flip);
  return true;
}

bool wb_flip_rows(unsigned isa, char *output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns, uint8_t flip) {
  if (!(isa & ISA) || columns < 16) return false;
  flip_rows(output, input, rows, columns, flip);
  return true;
}
