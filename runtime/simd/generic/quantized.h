/* Requantization, tables and arithmetic on bytes. The results are the same for every instruction set. */

/* The scales of one vector of channels.
 *
 * The DOUBLE rule is t = (u + 1) >> 1 with u = x * multiplier >> 30, and then (t + half - (x < 0)) >> right.
 * That is one addition and one shift of u, by a number that depends only on the sign. */
typedef struct {
  vi multiplier, left, right, if_positive, if_negative;
} scaling;

WB_INLINE scaling make_scaling(vi multiplier, vi left, vi right) {
  const vi one = vi_splat(1), twice_half = vi_and(vi_shift_left_by(one, right), vi_splat(-2));
  const vi if_positive = vi_add(twice_half, one);
  const vi if_negative = vi_if_negative(vi_sub(right, one), if_positive, vi_sub(twice_half, one));
  return (scaling){multiplier, vi_add(left, vi_splat(HIGH_BITS - 30)), vi_add(right, one), if_positive, if_negative};
}

WB_INLINE scaling load_scaling(int rounding, const int32_t *scales, ptrdiff_t stride) {
  if (rounding == WB_ROUNDING_FLOAT) return (scaling){.multiplier = vi_load(scales)};
  return make_scaling(vi_load(scales), vi_load(scales + stride), vi_load(scales + 2 * stride));
}

WB_INLINE scaling splat_scaling(int rounding, const int32_t *scales, ptrdiff_t stride) {
  if (rounding == WB_ROUNDING_FLOAT) return (scaling){.multiplier = vi_splat(*scales)};
  return make_scaling(vi_splat(scales[0]), vi_splat(scales[stride]), vi_splat(scales[2 * stride]));
}

WB_INLINE vi scale_float(vf x, const scaling *s) { return vf_to_nearest(vf_mul(x, vf_from_bits(s->multiplier))); }

WB_INLINE vi scale_double(vi x, const scaling *s) {
  const vi product = vi_multiply_high(vi_shift_left_by(x, s->left), s->multiplier);
  return vi_shift_right_by(vi_add(product, vi_if_negative(x, s->if_negative, s->if_positive)), s->right);
}

WB_INLINE vi scale(int rounding, vi x, const scaling *s) {
  return rounding == WB_ROUNDING_FLOAT ? scale_float(vi_to_float(x), s) : scale_double(x, s);
}

/* The zero point and the limits, as unsigned bytes. */
typedef struct {
  vs zero;
  vb low, high, flip;
} narrowing;

WB_INLINE narrowing make_narrowing(const wb_requantizer *q) {
  const int offset = q->is_unsigned ? 0 : 128;
  return (narrowing){vs_splat((int16_t)(q->zero + offset)), vb_splat((uint8_t)(q->low + offset)),
                     vb_splat((uint8_t)(q->high + offset)), vb_splat((uint8_t)offset)};
}

WB_INLINE vb limited(const narrowing *n, vb bytes) { return vb_xor(vb_min(vb_max(bytes, n->low), n->high), n->flip); }

#ifndef HAS_REQUANTIZE
WB_INLINE void copy_few(uint8_t *output, const uint8_t *input, ptrdiff_t count) {
  WB_UNROLL
  for (size_t piece = 8; piece; piece /= 2) {
    if ((size_t)count & piece) memcpy(output, input, piece), output += piece, input += piece;
  }
}

WB_INLINE vb scale_pair(int rounding, const scaling *scales, vs zero, const int32_t *x, const int32_t *next_x) {
  vi first[GROUP], second[GROUP];
  FOR_UNROLLED(i, GROUP) {
    first[i] = scale(rounding, vi_load(x + i * LANES), &scales[i]);
    second[i] = scale(rounding, vi_load(next_x + i * LANES), &scales[i]);
  }
  return vb_narrow(first, second, zero);
}

WB_INLINE void store_pair(const narrowing *limits, const vb_table *table, vb bytes, uint8_t *y, uint8_t *next_y,
                          ptrdiff_t channels) {
  bytes = limited(limits, bytes);
  if (table) bytes = vb_lookup(table, bytes);
  if (channels >= BYTE_LANES) {
    vb_store(y, next_y, bytes);
    return;
  }
  uint8_t whole[2][BYTE_LANES];
  vb_store(whole[0], whole[1], bytes);
  copy_few(y, whole[0], channels);
  copy_few(next_y, whole[1], channels);
}

/* Two pixels at a time, and each pair is stored while the next is scaled (software pipelining).
 * Of an odd count, the first is done twice. */
WB_INLINE void requantize_by(const wb_requantizer *q, int rounding, const vb_table *table, wb_bytes output,
                             const int32_t *input, ptrdiff_t input_stride, ptrdiff_t pixels, ptrdiff_t channels) {
  const narrowing limits = make_narrowing(q);
  for (ptrdiff_t channel = 0; channel < channels; channel += BYTE_LANES) {
    scaling scales[GROUP];
    FOR_UNROLLED(i, GROUP) scales[i] = load_scaling(rounding, q->scales + channel + i * LANES, q->scale_stride);
    const ptrdiff_t second = 1 - pixels % 2;
    const int32_t *x = input + channel + second * input_stride;
    uint8_t *y = output.data + channel, *next_y = y + second * output.stride;
    vb waiting = scale_pair(rounding, scales, limits.zero, input + channel, x);
    for (ptrdiff_t pairs = (pixels - 1) / 2; pairs--; x += 2 * input_stride) {
      const vb bytes = scale_pair(rounding, scales, limits.zero, x + input_stride, x + 2 * input_stride);
      WB_KEEP_ORDER();
      store_pair(&limits, table, waiting, y, next_y, channels - channel);
      waiting = bytes;
      y = next_y + output.stride;
      next_y = y + output.stride;
    }
    store_pair(&limits, table, waiting, y, next_y, channels - channel);
  }
}

WB_KERNEL void requantize(const wb_requantizer *q, wb_bytes output, const int32_t *input, ptrdiff_t input_stride,
                          ptrdiff_t pixels, ptrdiff_t channels) {
  vb_table table;
  if (q->table) vb_prepare_table(&table, q->table);
  if (WB_IS_FLOAT_RULE(q->rounding)) {
    q->table ? requantize_by(q, WB_ROUNDING_FLOAT, &table, output, input, input_stride, pixels, channels)
             : requantize_by(q, WB_ROUNDING_FLOAT, NULL, output, input, input_stride, pixels, channels);
  } else {
    q->table ? requantize_by(q, WB_ROUNDING_DOUBLE, &table, output, input, input_stride, pixels, channels)
             : requantize_by(q, WB_ROUNDING_DOUBLE, NULL, output, input, input_stride, pixels, channels);
  }
}
#endif

/* Where the two groups of a vb are. The groups of a row overlap at its end. */
typedef struct {
  ptrdiff_t rows[2], columns[2];
} group_pair;

WB_INLINE uint8_t *group_in(wb_bytes plane, const group_pair *pair, int which) {
  return plane.data + pair->rows[which] * plane.stride + pair->columns[which];
}

/* Pairs two rows; of an odd last row, pairs its two halves. */
#define FOR_GROUP_PAIRS(pair, row_count, column_count)                                                                 \
  for (ptrdiff_t row = 0; row < (row_count); row += 2)                                                                 \
    for (ptrdiff_t below = row + 1 < (row_count), last = (column_count) - BYTE_LANES, column = 0;                      \
         column < (column_count) &&                                                                                    \
         (pair = (group_pair){{row, row + below}, {wb_min(column, last), wb_min(column + !below * BYTE_LANES, last)}}, \
         true);                                                                                                        \
         column += (2 - below) * BYTE_LANES)

#ifndef HAS_LOOKUP
WB_KERNEL void lookup(const uint8_t *entries, wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns) {
  vb_table table;
  vb_prepare_table(&table, entries);
  group_pair pair;
  FOR_GROUP_PAIRS(pair, rows, columns) {
    const vb found = vb_lookup(&table, vb_load(group_in(input, &pair, 0), group_in(input, &pair, 1)));
    vb_store(group_in(output, &pair, 0), group_in(output, &pair, 1), found);
  }
}
#endif

WB_INLINE void arithmetic_by(const wb_arithmetic *op, int rounding, bool multiplies, wb_bytes output, wb_bytes a,
                             wb_bytes b, ptrdiff_t rows, ptrdiff_t columns) {
  const narrowing limits = make_narrowing(&op->result);
  const scaling result = splat_scaling(rounding, op->result.scales, op->result.scale_stride);
  scaling scale_a = splat_scaling(rounding, op->scales, 2), scale_b = splat_scaling(rounding, op->scales + 1, 2);
  scale_a.left = vi_add(scale_a.left, vi_splat(op->left_shift));
  scale_b.left = vi_add(scale_b.left, vi_splat(op->left_shift));
  const uint8_t flip_a = op->flips[0], flip_b = op->flips[1];
  const vi zero_a = vi_splat(op->zeros[0]), zero_b = vi_splat(op->zeros[1]);
  const bool subtracts = op->opcode == WB_OPCODE_SUB;
  group_pair pair;
  FOR_GROUP_PAIRS(pair, rows, columns) {
    vi codes_a[GROUP], codes_b[GROUP], results[2][GROUP];
    FOR_UNROLLED(i, 2 * GROUP) {
      const int which = i / GROUP;
      if (i % GROUP == 0) {
        vi_load_group(codes_a, group_in(a, &pair, which), flip_a);
        vi_load_group(codes_b, group_in(b, &pair, which), flip_b);
      }
      const vi x = vi_sub(codes_a[i % GROUP], zero_a), y = vi_sub(codes_b[i % GROUP], zero_b);
      vi *out = &results[which][i % GROUP];
      if (multiplies) {
        *out = scale(rounding, vi_mul(x, y), &result);
      } else if (rounding == WB_ROUNDING_FLOAT) {
        const vf left = vf_rounded_mul(vi_to_float(x), vf_from_bits(scale_a.multiplier));
        const vf right = vf_rounded_mul(vi_to_float(y), vf_from_bits(scale_b.multiplier));
        *out = scale_float(subtracts ? vf_sub(left, right) : vf_add(left, right), &result);
      } else {
        const vi left = scale_double(x, &scale_a), right = scale_double(y, &scale_b);
        *out = scale_double(subtracts ? vi_sub(left, right) : vi_add(left, right), &result);
      }
    }
    vb_store(group_in(output, &pair, 0), group_in(output, &pair, 1),
             limited(&limits, vb_narrow(results[0], results[1], limits.zero)));
  }
}

WB_KERNEL void arithmetic(const wb_arithmetic *op, wb_bytes output, wb_bytes a, wb_bytes b, ptrdiff_t rows,
                          ptrdiff_t columns) {
  const bool multiplies = op->opcode == WB_OPCODE_MUL;
  if (WB_IS_FLOAT_RULE(op->result.rounding)) {
    multiplies ? arithmetic_by(op, WB_ROUNDING_FLOAT, true, output, a, b, rows, columns)
               : arithmetic_by(op, WB_ROUNDING_FLOAT, false, output, a, b, rows, columns);
  } else {
    multiplies ? arithmetic_by(op, WB_ROUNDING_DOUBLE, true, output, a, b, rows, columns)
               : arithmetic_by(op, WB_ROUNDING_DOUBLE, false, output, a, b, rows, columns);
  }
}

/* A sum with one rounding, where the compiler has proved that it gives the results of the rule. */
WB_KERNEL void weighted_sum(const wb_arithmetic *op, const int32_t *terms, wb_bytes output, wb_bytes a, wb_bytes b,
                            ptrdiff_t rows, ptrdiff_t columns) {
#ifdef WIDE_SUM_BYTES
  if (columns >= WIDE_SUM_BYTES) {
    wide_weighted_sum(op, terms, output, a, b, rows, columns);
    return;
  }
#endif
  const narrowing limits = make_narrowing(&op->result);
  const vi factor_a = vi_splat(terms[0]), factor_b = vi_splat(terms[1]), offset = vi_splat(terms[2]);
  const vi shift = vi_splat(terms[3] & 31);
  const uint8_t flip_a = op->flips[0], flip_b = op->flips[1];
  group_pair pair;
  FOR_GROUP_PAIRS(pair, rows, columns) {
    vi steps[2][GROUP];
    FOR_UNROLLED(which, 2) {
      vi x[GROUP], y[GROUP];
      vi_load_group(x, group_in(a, &pair, which), flip_a);
      vi_load_group(y, group_in(b, &pair, which), flip_b);
      FOR_UNROLLED(i, GROUP) {
        const vi sum = vi_add(vi_add(offset, vi_mul(x[i], factor_a)), vi_mul(y[i], factor_b));
        steps[which][i] = vi_shift_right_by(sum, shift);
      }
    }
    vb_store(group_in(output, &pair, 0), group_in(output, &pair, 1),
             limited(&limits, vb_narrow(steps[0], steps[1], limits.zero)));
  }
}
