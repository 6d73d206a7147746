/* Sums and maxima over a patch of pixels. */

#define FOR_PIXELS(patch)                             \
  for (ptrdiff_t row = 0; row < (patch)->rows; row++) \
    for (ptrdiff_t column = 0; column < (patch)->columns; column++)
#define PIXEL(patch) ((const uint8_t *)(patch)->data + row * (patch)->row_bytes + column * (patch)->column_bytes)

/* Four vectors at a time, for four independent chains. The last ones overlap those before. */
#define CHANNEL(patch, first, i) wb_min((first) + (i) * LANES, (patch)->channels - LANES)

/* A sum of terms that are not above 0 is NaN only if one of them is. */
WB_KERNEL void restore_nans(const wb_patch *patch, real *output) {
  FOR_VECTORS(c, patch->channels, LANES) {
    vf lowest_or_nan = vf_splat(-INFINITY);
    FOR_PIXELS(patch) {
      lowest_or_nan = vf_add(lowest_or_nan, vf_min(vf_splat(0), vf_load((const real *)PIXEL(patch) + c)));
    }
    vf_store(output + c, vf_max(vf_load(output + c), lowest_or_nan));
  }
}

WB_KERNEL void patch_max(const wb_patch *patch, void *output) {
  vf sums[4];
  FOR_UNROLLED(i, 4) sums[i] = vf_splat(0);
  for (ptrdiff_t first = 0; first < patch->channels; first += 4 * LANES) {
    ptrdiff_t at[4];
    vf largest[4];
    FOR_UNROLLED(i, 4) at[i] = CHANNEL(patch, first, i), largest[i] = vf_splat(-INFINITY);
    FOR_PIXELS(patch) {
      FOR_UNROLLED(i, 4) {
        const vf x = vf_load((const real *)PIXEL(patch) + at[i]);
        largest[i] = vf_max(largest[i], x);
        sums[i] = vf_add(sums[i], x);
      }
    }
    FOR_UNROLLED(i, 4) vf_store((real *)output + at[i], largest[i]);
  }
  if (may_have_dropped_nan(vf_add(vf_add(sums[0], sums[1]), vf_add(sums[2], sums[3])))) restore_nans(patch, output);
}

#ifndef HALVES
WB_INLINE void running_sums(const wb_patch *patch, const ptrdiff_t at[4], vf sums[4]) {
  vf running[4];
  FOR_UNROLLED(i, 4) running[i] = vf_splat(0);
  FOR_PIXELS(patch) FOR_UNROLLED(i, 4) running[i] = vf_add(running[i], vf_load((const real *)PIXEL(patch) + at[i]));
  FOR_UNROLLED(i, 4) sums[i] = running[i];
}

WB_KERNEL void pairwise_sums(const wb_patch *patch, const ptrdiff_t at[4], vf sums[4]) {
  if (patch->rows * patch->columns <= MAX_RUNNING_SUM) {
    running_sums(patch, at, sums);
    return;
  }
  wb_patch front = *patch, back = *patch;
  if (patch->rows > 1) {
    front.rows /= 2;
    back.rows -= front.rows;
    back.data += front.rows * patch->row_bytes;
  } else {
    front.columns /= 2;
    back.columns -= front.columns;
    back.data += front.columns * patch->column_bytes;
  }
  vf rest[4];
  pairwise_sums(&front, at, sums);
  pairwise_sums(&back, at, rest);
  FOR_UNROLLED(i, 4) sums[i] = vf_add(sums[i], rest[i]);
}

WB_KERNEL void patch_sum(const wb_patch *patch, float *output, float scale) {
  for (ptrdiff_t first = 0; first < patch->channels; first += 4 * LANES) {
    ptrdiff_t at[4];
    vf sums[4];
    FOR_UNROLLED(i, 4) at[i] = CHANNEL(patch, first, i);
    if (patch->rows * patch->columns <= MAX_RUNNING_SUM) {
      running_sums(patch, at, sums);
    } else {
      pairwise_sums(patch, at, sums);
    }
    FOR_UNROLLED(i, 4) vf_store(output + at[i], vf_mul(sums[i], vf_splat(scale)));
  }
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
