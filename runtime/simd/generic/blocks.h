/* Weights that stay small: their scales, their widening to float32, and rows of input rounded to int8. */
#include <float.h>

#include "simd/blocks.h"

#define FOR_PANEL(lane) for (ptrdiff_t lane = 0; lane < WB_PANEL; lane += LANES)
#define FOR_PANEL_UNROLLED(lane) WB_UNROLL FOR_PANEL(lane)

WB_KERNEL WB_NEVER_INLINE void spread_over_groups(const wb_block_panels *w, const wb_tensor *tensor, ptrdiff_t panel,
                                                  float *output) {
  const wb_type type = tensor->type;
  const char *data = wb_at(tensor, panel, 0, 0);
  const ptrdiff_t step = tensor->strides[1] * wb_type_bytes(type), block_groups = w->block_groups;
  for (ptrdiff_t groups = w->groups, left = block_groups; groups--; output += WB_PANEL) {
    WB_PREFETCH((uintptr_t)data + WB_SCALES_AHEAD);
    if (type == WB_FLOAT16) {
      FOR_PANEL_UNROLLED(lane) vf_store(output + lane, vf_load_halves((const uint16_t *)data + lane));
    } else if (type == WB_UINT8) {
      FOR_PANEL_UNROLLED(lane) vf_store(output + lane, vi_to_float(vi_load_uint8(data + lane)));
    } else {
      FOR_PANEL_UNROLLED(lane) vf_store(output + lane, vf_load((const float *)data + lane));
    }
    if (!--left) data += step, left = block_groups;
  }
}

WB_KERNEL void decode_blocks(const wb_block_panels *w, ptrdiff_t panel, float *scales, float *zeros,
                             bool as_corrections) {
  spread_over_groups(w, w->record->scales, panel, scales);
  if (!w->record->zeros) return;
  spread_over_groups(w, w->record->zeros, panel, zeros);
  const vf zero = vf_splat((float)w->record->zero);
  for (ptrdiff_t i = 0, count = as_corrections ? w->groups * WB_PANEL : 0; i < count; i += LANES)
    vf_store(zeros + i, vf_mul(vf_sub(zero, vf_load(zeros + i)), vf_load(scales + i)));
}

WB_INLINE float largest_magnitude(const float *input, ptrdiff_t count) {
  vf largest = vf_splat(0);
  for (const float *end = input + count; input < end; input += 16) {
    FOR_PANEL_UNROLLED(lane) {
      largest = vf_max(largest, vf_from_bits(vi_and(vf_bits(vf_load(input + lane)), vi_splat(INT32_MAX))));
    }
  }
  return vf_largest(largest);
}

/* Stores each eight codes `stride` bytes after the last, and gives their sum. */
WB_INLINE float round_group(uint8_t *codes, ptrdiff_t stride, const float *input, ptrdiff_t count, vf factor) {
  vf total = vf_splat(0);
  for (const float *end = input + count; input < end; input += 16, codes += 2 * stride) {
    uint8_t bytes[16];
    FOR_PANEL_UNROLLED(lane) {
      const vf rounded = vf_round(vf_mul(vf_load(input + lane), factor));
      total = vf_add(total, rounded);
      vi_store_low_bytes(bytes + lane, vf_truncate(rounded));
    }
    memcpy(codes, bytes, 8);
    memcpy(codes + stride, bytes + 8, 8);
  }
  return vf_total(total);
}

WB_INLINE void write_header(char *header, ptrdiff_t height, int32_t start, float scale) {
  const ptrdiff_t array = WB_COPIES * height;
  FOR_UNROLLED(copy, WB_COPIES)((int32_t *)header)[WB_STARTS * array + copy] = start;
  FOR_UNROLLED(copy, WB_COPIES)((float *)header)[WB_SCALES * array + copy] = scale;
  FOR_UNROLLED(copy, WB_COPIES)((float *)header)[WB_OFFSETS * array + copy] = scale * -WB_MAGIC;
}

/* In three loops, because in one the processor would wait for each block's long chain of results. */
WB_KERNEL void quantize_blocks(const wb_block_panels *w, const wb_tile_row *to, const float *input) {
  const ptrdiff_t group = w->group, groups = w->groups, block_groups = w->block_groups;
  const ptrdiff_t height = to->height, step = wb_header_bytes(height) + group * height;
  const int32_t zero = to->zero;
  float *largest = to->largest, *totals = to->totals;
  for (ptrdiff_t index = 0; index < groups;) {
    const ptrdiff_t end = wb_min(index + block_groups, groups);
    const float of_block = largest_magnitude(input + index * group, (end - index) * group);
    do largest[index] = of_block;
    while (++index < end);
  }
  uint8_t *codes = (uint8_t *)to->tile + wb_header_bytes(height) + 8 * to->row;
  for (ptrdiff_t index = 0; index < groups; index++, input += group, codes += step) {
    const float inverse = 127 / largest[index];
    totals[index] = round_group(codes, 8 * height, input, group, vf_splat(inverse < FLT_MAX ? inverse : FLT_MAX));
  }
  char *header = to->tile + 4 * WB_COPIES * to->row;
  for (ptrdiff_t index = 0; index < groups; index++, header += step) {
    const float sum = totals[index];
    const bool is_finite = fabsf(sum) <= 127 * WB_MAX_GROUP; /* a NaN can also hide its block's largest magnitude */
    const float exact = is_finite ? largest[index] / 127 : NAN;
    /* Without its last two bits, the scale times WB_MAGIC is exact. */
    const float scale = wb_word_as_float(wb_load_word(&exact) & ~3);
    write_header(header, height, WB_MAGIC_BITS - (is_finite ? zero * (int32_t)sum : 0), scale);
    totals[index] = sum * scale;
  }
}

/* A code is masked where it lies in its half of a word, which saves a shift. So it is too large by this factor. */
WB_INLINE int32_t place_value(int field, int bits) { return 1 << field * bits % 16; }

WB_INLINE vi load_codes(const int32_t *codes, int bits) {
  return bits == 8 ? vi_xor(vi_load(codes), vi_splat((int32_t)0x80808080)) : vi_load(codes);
}

WB_INLINE vf centred_code(vi words, int field, int bits, vf zero) {
  const vi half = field * bits < 16 ? words : vi_shift_right(words, 16);
  const vf code = vi_to_float(vi_and(half, vi_splat(((1 << bits) - 1) * place_value(field, bits))));
  return vf_sub(code, vf_mul(zero, vf_splat((float)place_value(field, bits))));
}

WB_INLINE vf zeros_at(const wb_block_product *p, ptrdiff_t index) {
  return p->zeros ? vf_load(p->zeros + index) : vf_splat(p->zero);
}

WB_INLINE void row_by_codes(const wb_block_product *p, int bits) {
  const ptrdiff_t group = p->group;
  const float *input = (const float *)p->input;
  const int32_t *codes = p->codes;
  memcpy(p->sums, p->initial, WB_PANEL * sizeof(float));
  for (ptrdiff_t index = 0; index < p->groups * WB_PANEL; index += WB_PANEL) {
    FOR_PANEL(lane) {
      const vf zero = zeros_at(p, index + lane);
      const int32_t *word = codes + lane;
      vf sums[4] = {vf_splat(0), vf_splat(0), vf_splat(0), vf_splat(0)};
      for (const float *x = input; x < input + group; x += 32 / bits, word += WB_PANEL) {
        WB_PREFETCH((uintptr_t)word + WB_CODES_AHEAD);
        const vi words = load_codes(word, bits);
        FOR_UNROLLED(field, 32 / bits) {
          const vf weights = centred_code(words, field, bits, zero);
          sums[field % 4] = vf_fma(weights, vf_splat(x[wb_depth_of_field(field, bits)]), sums[field % 4]);
        }
      }
      FOR_UNROLLED(i, 3) sums[0] = vf_fma(sums[i + 1], vf_splat(1.0f / (float)place_value(i + 1, bits)), sums[0]);
      vf_store(p->sums + lane, vf_fma(sums[0], vf_load(p->scales + index + lane), vf_load(p->sums + lane)));
    }
    input += group, codes += group * bits / 32 * WB_PANEL;
  }
}

WB_INLINE void widen_codes(const wb_block_product *p, int bits) {
  const ptrdiff_t words = p->group * bits / 32 * WB_PANEL;
  const int32_t *codes = p->codes;
  float *output = p->sums;
  for (ptrdiff_t index = 0; index < p->groups * WB_PANEL; index += WB_PANEL) {
    FOR_PANEL(lane) {
      const vf zero = zeros_at(p, index + lane), scale = vf_load(p->scales + index + lane);
      float *step = output + lane;
      for (ptrdiff_t word = lane; word < words; word += WB_PANEL, step += 32 / bits * WB_PANEL) {
        WB_PREFETCH((uintptr_t)(codes + word) + WB_CODES_AHEAD);
        const vi loaded = load_codes(codes + word, bits);
        FOR_UNROLLED(field, 32 / bits) {
          const vf factor = vf_mul(scale, vf_splat(1.0f / (float)place_value(field, bits)));
          const vf weights = vf_mul(centred_code(loaded, field, bits, zero), factor);
          vf_store(step + wb_depth_of_field(field, bits) * WB_PANEL, weights);
        }
      }
    }
    codes += words, output += p->group * WB_PANEL;
  }
}

/* The first or the second weights of a line, which has two for each channel. */
WB_INLINE vf load_widened(const int32_t *line, ptrdiff_t lane, int second, int encoding) {
  if (encoding == WB_ENCODING_FLOAT16) return vf_load_halves((const uint16_t *)line + second * WB_PANEL + lane);
  const vi pairs = vi_load(line + lane);
  return vf_from_bits(second ? vi_and(pairs, vi_splat(-65536)) : vi_shift_left(pairs, 16));
}

WB_INLINE void row_by_halves(const wb_block_product *p, int encoding) {
  enum { VECTORS = LANES > 1 ? WB_PANEL / LANES : 1, CHAINS = LANES > 4 ? 4 : 2 };
  const float *input = (const float *)p->input, *end = input + p->groups * p->group;
  for (ptrdiff_t lane = 0; lane < WB_PANEL; lane += VECTORS * LANES) {
    const int32_t *line = p->codes;
    vf sums[CHAINS][VECTORS];
    FOR_UNROLLED(k, CHAINS) FOR_UNROLLED(i, VECTORS) sums[k][i] = vf_splat(0);
    for (const float *x = input; x < end; x += CHAINS, line += CHAINS / 2 * WB_PANEL) {
      FOR_UNROLLED(k, CHAINS) {
        if (k % 2 == 0) WB_PREFETCH((uintptr_t)(line + k / 2 * WB_PANEL) + WB_CODES_AHEAD);
        FOR_UNROLLED(i, VECTORS) {
          const vf weights = load_widened(line + k / 2 * WB_PANEL, lane + i * LANES, k % 2, encoding);
          sums[k][i] = vf_fma(weights, vf_splat(x[k]), sums[k][i]);
        }
      }
    }
    FOR_UNROLLED(i, VECTORS) {
      vf total = vf_load(p->initial + lane + i * LANES);
      FOR_UNROLLED(k, CHAINS) total = vf_add(total, sums[k][i]);
      vf_store(p->sums + lane + i * LANES, total);
    }
  }
}

WB_INLINE void widen_halves(const wb_block_product *p, int encoding) {
  const int32_t *line = p->codes;
  for (float *y = p->sums, *end = y + p->groups * p->group * WB_PANEL; y < end; y += 2 * WB_PANEL, line += WB_PANEL) {
    WB_PREFETCH((uintptr_t)line + WB_CODES_AHEAD);
    FOR_PANEL_UNROLLED(lane)
    FOR_UNROLLED(k, 2) vf_store(y + k * WB_PANEL + lane, load_widened(line, lane, k, encoding));
  }
}

WB_KERNEL void row_by_uint4(const wb_block_product *p) { row_by_codes(p, 4); }
WB_KERNEL void row_by_uint8(const wb_block_product *p) { row_by_codes(p, 8); }
WB_KERNEL void row_by_float16(const wb_block_product *p) { row_by_halves(p, WB_ENCODING_FLOAT16); }
WB_KERNEL void row_by_bfloat16(const wb_block_product *p) { row_by_halves(p, WB_ENCODING_BFLOAT16); }
WB_KERNEL void widen_uint4(const wb_block_product *p) { widen_codes(p, 4); }
WB_KERNEL void widen_uint8(const wb_block_product *p) { widen_codes(p, 8); }
WB_KERNEL void widen_float16(const wb_block_product *p) { widen_halves(p, WB_ENCODING_FLOAT16); }
WB_KERNEL void widen_bfloat16(const wb_block_product *p) { widen_halves(p, WB_ENCODING_BFLOAT16); }

#define HAS_FLOATS_BY(name) WB_MAY_BE(block_dense, quantizes_input, 0) && WB_MAY_BE(block_weights, encoding, name)
#define IN_FLOATS(name, kernel) [WB_ENCODING_##name] = IF_KEPT(HAS_FLOATS_BY(WB_ENCODING_##name), kernel)
#define BY_ENCODING(prefix)                                                                               \
  {IN_FLOATS(UINT4, prefix##uint4), IN_FLOATS(UINT8, prefix##uint8), IN_FLOATS(FLOAT16, prefix##float16), \
   IN_FLOATS(BFLOAT16, prefix##bfloat16)}

static const wb_block_kernels block_kernels = {
    .decode = IF_KEPT(WB_MAY_BE_FLOATS(block_weights, scales), decode_blocks),
    .quantize = IF_KEPT(WB_MAY_SET(block_dense, quantizes_input), quantize_blocks),
    .row = BY_ENCODING(row_by_),
    .widen = BY_ENCODING(widen_),
};
