/* Sums and maxima over a patch of pixels. */

#define FOR_PIXELS(patch)                             \
  for (ptrdiff_t row = 0; row < (patch)->rows; row++) \
    for (ptrdiff_t column = 0; column < (patch)->columns; column++)
#define PIXEL(patch) ((const uint8_t *)(patch)->data + row * (patch)->row_bytes + column * (patch)->column_bytes)

/* Four vectors at a time, for four independent chains. */
WB_INLINE void combine_patch(const wb_patch *patch, real *output, bool is_max, float scale) {
  for (ptrdiff_t first = 0; first < patch->channels; first += 4 * LANES) {
    ptrdiff_t at[4];
    vf results[4];
    WB_UNROLL
    for (int i = 0; i < 4; i++) {
      at[i] = wb_min(first + i * LANES, patch->channels - LANES);
      results[i] = vf_splat(is_max ? -INFINITY : 0);
    }
    FOR_PIXELS(patch) {
      WB_UNROLL
      for (int i = 0; i < 4; i++) {
        const vf x = vf_load((const real *)PIXEL(patch) + at[i]);
        results[i] = is_max ? vf_max(results[i], x) : vf_add(results[i], x);
      }
    }
    WB_UNROLL
    for (int i = 0; i < 4; i++) vf_store(output + at[i], is_max ? results[i] : vf_mul(results[i], vf_splat(scale)));
  }
}

WB_KERNEL void patch_max(const wb_patch *patch, void *output) { combine_patch(patch, output, true, 1); }

#ifndef HALVES
WB_KERNEL void patch_sum(const wb_patch *patch, float *output, float scale) {
  combine_patch(patch, output, false, scale);
}

WB_KERNEL void patch_sum_bytes(const wb_patch *patch, int32_t *output) {
  const vi flip = vi_splat(patch->flip);
  FOR_VECTORS(c, patch->channels, LANES) {
    vi total = vi_splat(0);
    FOR_PIXELS(patch) total = vi_add(total, vi_xor(vi_load_uint8(PIXEL(patch) + c), flip));
    vi_store(output + c, total);
  }
}

WB_KERNEL void patch_max_bytes(const wb_patch *patch, uint8_t *output) {
  const vb flip = vb_splat(patch->flip);
  const ptrdiff_t last = patch->channels - BYTE_LANES;
  for (ptrdiff_t c = 0; c < patch->channels; c += 2 * BYTE_LANES) {
    const ptrdiff_t first = wb_min(c, last), second = wb_min(c + BYTE_LANES, last);
    vb largest = vb_splat(0);
    FOR_PIXELS(patch) { largest = vb_max(largest, vb_xor(vb_load(PIXEL(patch) + first, PIXEL(patch) + second), flip)); }
    vb_store(output + first, output + second, vb_xor(largest, flip));
  }
}
#endif
