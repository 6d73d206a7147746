/* The part of the vector header that AVX2 and AVX-512 share. */
#define vf_load WIDE(loadu_ps)
#define vf_store WIDE(storeu_ps)
#define vf_splat WIDE(set1_ps)
#define vf_add WIDE(add_ps)
#define vf_sub WIDE(sub_ps)
#define vf_mul WIDE(mul_ps)
#define vf_div WIDE(div_ps)
#define vf_fma WIDE(fmadd_ps)
#define vf_min WIDE(min_ps)
#define vf_max WIDE(max_ps)
#define vf_sqrt WIDE(sqrt_ps)
#define vf_truncate WIDE(cvttps_epi32)
#define vf_to_nearest WIDE(cvtps_epi32)
#define vi_to_float WIDE(cvtepi32_ps)
#define vi_splat WIDE(set1_epi32)
#define vi_add WIDE(add_epi32)
#define vi_sub WIDE(sub_epi32)
#define vi_min WIDE(min_epi32)
#define vi_max WIDE(max_epi32)
#define vi_mul WIDE(mullo_epi32)
#define vi_shift_left WIDE(slli_epi32)
#define vi_shift_right WIDE(srai_epi32)
#define vi_shift_left_by WIDE(sllv_epi32)
#define vi_shift_right_by WIDE(srav_epi32)

/* int16, bytes and transposition take 256 bits in both. */
#define SHORT_LANES 16
#define BYTE_LANES 16
#define TRANSPOSED 8

typedef __m256i vs;
typedef __m256i vb;

WB_INLINE __m128i load_16_bytes(const void *p) { return _mm_loadu_si128((const __m128i *)p); }

WB_INLINE vs vs_load_bytes(const void *p, uint8_t flip) {
  return _mm256_cvtepu8_epi16(_mm_xor_si128(load_16_bytes(p), _mm_set1_epi8((char)flip)));
}
WB_INLINE void vs_store(int16_t *p, vs v) { _mm256_storeu_si256((__m256i *)p, v); }
#define vs_splat _mm256_set1_epi16
#define vs_add _mm256_add_epi16
#define vs_sub _mm256_sub_epi16
#define vs_shift_left _mm256_slli_epi16
#define vs_shift_right _mm256_srai_epi16
#define vs_and _mm256_and_si256
#define vs_multiply_high _mm256_mulhi_epi16

WB_INLINE vs vs_load(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }
WB_INLINE void vs_store_bytes(uint8_t *p, vs v) {
  _mm_storeu_si128((__m128i *)p, _mm_packus_epi16(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1)));
}

WB_INLINE vb vb_load(const uint8_t *first, const uint8_t *second) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load_16_bytes(first)), load_16_bytes(second), 1);
}
WB_INLINE void vb_store(uint8_t *first, uint8_t *second, vb v) {
  _mm_storeu_si128((__m128i *)second, _mm256_extracti128_si256(v, 1));
  _mm_storeu_si128((__m128i *)first, _mm256_castsi256_si128(v));
}
WB_INLINE vb vb_splat(uint8_t x) { return _mm256_set1_epi8((char)x); }
#define vb_xor _mm256_xor_si256
#define vb_min _mm256_min_epu8
#define vb_max _mm256_max_epu8
#define vb_sub _mm256_sub_epi8
#define vb_shuffle _mm256_shuffle_epi8

WB_INLINE vb vb_if_equal(vb a, vb b, vb yes, vb no) { return _mm256_blendv_epi8(no, yes, _mm256_cmpeq_epi8(a, b)); }
WB_INLINE vb vb_swap_inner_halves(vb a) { return _mm256_permute4x64_epi64(a, 0xD8); }
WB_INLINE void vb_zip(vb a, vb b, vb *zipped) {
  zipped[0] = _mm256_unpacklo_epi8(a, b);
  zipped[1] = _mm256_unpackhi_epi8(a, b);
}

WB_INLINE vb narrow_eights(__m256i a, __m256i b, __m256i c, __m256i d, vs zero) {
  const vs first = _mm256_adds_epi16(_mm256_packs_epi32(a, b), zero);
  const vs second = _mm256_adds_epi16(_mm256_packs_epi32(c, d), zero);
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* vpshufb reads 16 entries, and gives 0 for a negative index. So for each half of the table, the index less 16, 32
 * and so on reads every row up to its own. With each row stored as its XOR with the one before, their XOR is the entry.
 */
typedef struct {
  __m256i rows[16];
} vb_table;

WB_INLINE void vb_prepare_table(vb_table *table, const uint8_t *entries) {
  for (int row = 0; row < 16; row++) {
    const __m128i before = row % 8 ? load_16_bytes(entries + 16 * (row - 1)) : _mm_setzero_si128();
    table->rows[row] = _mm256_broadcastsi128_si256(_mm_xor_si128(load_16_bytes(entries + 16 * row), before));
  }
}

WB_INLINE vb vb_lookup(const vb_table *table, vb v) {
  __m256i index = _mm256_and_si256(v, vb_splat(0x7F));
  __m256i low = _mm256_shuffle_epi8(table->rows[0], index), high = _mm256_shuffle_epi8(table->rows[8], index);
  WB_UNROLL
  for (int row = 1; row < 8; row++) {
    index = _mm256_subs_epi8(index, vb_splat(16));
    low = vb_xor(low, _mm256_shuffle_epi8(table->rows[row], index));
    high = vb_xor(high, _mm256_shuffle_epi8(table->rows[8 + row], index));
    __asm__("" : "+x"(low), "+x"(high)); /* or the compiler defers the XORs, and spills */
  }
  return _mm256_blendv_epi8(low, high, v);
}

WB_INLINE void vf_transpose(float *output, ptrdiff_t output_stride, const float *input, ptrdiff_t input_stride) {
  WB_UNROLL
  for (int half = 0; half < 8; half += 4) {
    __m256 rows[4];
    FOR_UNROLLED(i, 4) {
      const float *row = input + i * input_stride + half;
      rows[i] =
          _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row)), _mm_loadu_ps(row + 4 * input_stride), 1);
    }
    const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps(output + half * output_stride, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(output + (half + 1) * output_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
    _mm256_storeu_ps(output + (half + 2) * output_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(output + (half + 3) * output_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
  }
}

/* Leaves the result in every lane. */
#define FOLD_EIGHT(operation, v)                     \
  v = operation(v, _mm256_permute2f128_ps(v, v, 1)); \
  v = operation(v, _mm256_permute_ps(v, 0x4E));      \
  v = operation(v, _mm256_permute_ps(v, 0xB1))

WB_INLINE float total_of_eight(__m256 v) {
  FOLD_EIGHT(_mm256_add_ps, v);
  return _mm_cvtss_f32(_mm256_castps256_ps128(v));
}

#if LANES == 16
#define EIGHT_SUMS(v) _mm256_add_ps(low_floats(v), high_floats(v))
#else
#define EIGHT_SUMS(v) (v)
#endif
#define vf_store_totals(totals, v) \
  store_totals_of_eights(totals, EIGHT_SUMS(v[0]), EIGHT_SUMS(v[1]), EIGHT_SUMS(v[2]), EIGHT_SUMS(v[3]))

WB_INLINE void store_totals_of_eights(float *totals, __m256 a, __m256 b, __m256 c, __m256 d) {
  const __m256 ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
  const __m256 cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
  const __m256 all = _mm256_add_ps(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xEE));
  _mm_storeu_ps(totals, _mm256_castps256_ps128(_mm256_add_ps(all, _mm256_permute2f128_ps(all, all, 1))));
}

WB_INLINE float largest_of_eight(__m256 v) {
  FOLD_EIGHT(_mm256_max_ps, v);
  return _mm_cvtss_f32(_mm256_castps256_ps128(v));
}
