/* The passes around a convolution of bytes in a float model: the range of its input, from floats to bytes, and from
 * sums to floats. They round as the separate instructions do. */

#ifndef vf_to_nearest_away
WB_INLINE vi vf_to_nearest_away(vf x) { return vf_truncate(vf_add(x, vf_with_sign(vf_splat(0x1.fffffep-2f), x))); }
#endif

WB_KERNEL void range(float ends[2], wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  vf low = vf_splat(INFINITY), high = vf_splat(-INFINITY), total = vf_splat(0);
  for (ptrdiff_t row = 0; row < rows; row++) {
    const float *data = input.data + row * input.stride;
    ptrdiff_t i = 0;
    for (; LANES > 1 && i + 4 * LANES <= columns; i += 4 * LANES) {
      vf x[4];
      FOR_UNROLLED(k, 4) x[k] = vf_load(data + i + k * LANES);
      low = vf_min(low, vf_min(vf_min(x[0], x[1]), vf_min(x[2], x[3])));
      high = vf_max(high, vf_max(vf_max(x[0], x[1]), vf_max(x[2], x[3])));
      total = vf_add(total, vf_add(vf_add(x[0], x[1]), vf_add(x[2], x[3])));
    }
    for (; i < columns; i += LANES) {
      const vf x = vf_load(data + wb_min(i, columns - LANES));
      low = vf_min(low, x), high = vf_max(high, x), total = vf_add(total, x);
    }
  }
  ends[0] = -vf_largest(vf_neg(low));
  ends[1] = vf_largest(high);
  for (ptrdiff_t row = 0; row < rows && may_have_dropped_nan(total); row++) {
    if (isnan(row_max(input.data + row * input.stride, columns))) ends[0] = ends[1] = NAN;
  }
}

/* With a fused multiply-add, one correction makes a product by the inverse the rounded quotient itself, short of
 * overflow and underflow: Brisebarre, Muller and Raina, 2004. */
enum { DIVIDES_BY_PRODUCTS = LANES > 1 && !WB_ARM32 && !WB_WASM };

WB_INLINE vf vf_quotient(vf x, vf divisor, vf inverse) {
  if (!DIVIDES_BY_PRODUCTS) return vf_div(x, divisor);
  const vf estimate = vf_rounded_mul(x, inverse);
  return vf_fma(vf_fma(estimate, vf_neg(divisor), x), inverse, estimate);
}

WB_KERNEL bool quantize(const wb_quantizer *q, wb_bytes output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  const narrowing limits = make_narrowing(&q->result);
  const vf scale = vf_splat(q->scale), inverse = vf_splat(1 / q->scale);
  const bool divides = q->divides, ties_away = q->ties_away;
  if (DIVIDES_BY_PRODUCTS && divides && !(q->scale > 0x1p-60f && q->scale < 0x1p60f)) return false;
  const ptrdiff_t last = columns - BYTE_LANES;
  vf squares[GROUP];
  FOR_UNROLLED(i, GROUP) squares[i] = vf_splat(0);
  for (; rows--; output.data += output.stride, input.data += input.stride) {
    for (ptrdiff_t column = 0; column < columns; column += 2 * BYTE_LANES) {
      const ptrdiff_t at[] = {wb_min(column, last), wb_min(column + BYTE_LANES, last)};
      vf x[2 * GROUP];
      vi steps[2 * GROUP];
      FOR_UNROLLED(i, 2 * GROUP) x[i] = vf_load(input.data + at[i / GROUP] + i % GROUP * LANES);
      if (divides) {
        FOR_UNROLLED(i, 2 * GROUP) x[i] = vf_quotient(x[i], scale, inverse);
      } else {
        FOR_UNROLLED(i, 2 * GROUP) x[i] = vf_rounded_mul(x[i], scale);
      }
      FOR_UNROLLED(i, 2 * GROUP) squares[i % GROUP] = vf_fma(x[i], x[i], squares[i % GROUP]);
      if (ties_away) {
        FOR_UNROLLED(i, 2 * GROUP) steps[i] = vf_to_nearest_away(x[i]);
      } else {
        FOR_UNROLLED(i, 2 * GROUP) steps[i] = vf_to_nearest(x[i]);
      }
      vb_store(output.data + at[0], output.data + at[1],
               limited(&limits, vb_narrow(steps, steps + GROUP, limits.zero)));
    }
  }
  FOR_UNROLLED(i, GROUP - 1) squares[0] = vf_add(squares[0], squares[i + 1]);
  return vf_total(squares[0]) < 0x1p60f;
}

WB_KERNEL bool quantize_to_shorts(const wb_quantizer *q, wb_bytes output, wb_floats input, ptrdiff_t rows,
                                  ptrdiff_t columns) {
  const vf scale = vf_splat(q->scale), inverse = vf_splat(1 / q->scale);
  const vf low = vf_splat((float)(q->result.low - q->result.zero));
  const vf high = vf_splat((float)(q->result.high - q->result.zero));
  const vi zero = vi_splat(q->result.zero);
  const bool divides = q->divides;
  if (q->ties_away || (DIVIDES_BY_PRODUCTS && divides && !(q->scale > 0x1p-60f && q->scale < 0x1p60f))) return false;
  vf squares[GROUP];
  FOR_UNROLLED(i, GROUP) squares[i] = vf_splat(0);
  for (; rows--; output.data += output.stride, input.data += input.stride) {
    FOR_VECTORS(column, columns, BYTE_LANES) {
      int32_t words[BYTE_LANES];
      FOR_UNROLLED(i, GROUP) {
        vf x = vf_load(input.data + column + i * LANES);
        x = divides ? vf_quotient(x, scale, inverse) : vf_rounded_mul(x, scale);
        squares[i] = vf_fma(x, x, squares[i]);
        vi_store(words + i * LANES, vi_add(vf_to_nearest(vf_clamp(x, low, high)), zero));
      }
      for (int i = 0; i < BYTE_LANES; i++) ((int16_t *)output.data)[column + i] = (int16_t)words[i];
    }
  }
  FOR_UNROLLED(i, GROUP - 1) squares[0] = vf_add(squares[0], squares[i + 1]);
  return vf_total(squares[0]) < 0x1p60f;
}

WB_KERNEL void scale_sums(wb_floats output, const int32_t *sums, ptrdiff_t stride, const wb_sum_scaling *s,
                          ptrdiff_t rows, ptrdiff_t columns) {
  enum { WIDTH = LANES == 4 ? 4 : 2 }; /* vectors at once, which overlap if the row is short */
  const vf low = vf_splat(s->low), high = vf_splat(s->high);
  const bool clamps = s->low != -INFINITY || s->high != INFINITY;
  for (ptrdiff_t column = 0; column < columns; column += WIDTH * LANES) {
    ptrdiff_t at[WIDTH];
    vf excess[WIDTH], scales[WIDTH], biases[WIDTH];
    FOR_UNROLLED(i, WIDTH) {
      at[i] = wb_min(column + i * LANES, columns - LANES);
      excess[i] = s->rows[0] ? vf_load(s->rows[0] + at[i]) : vf_splat(0);
      scales[i] = vf_load(s->rows[1] + at[i]);
      biases[i] = s->rows[2] ? vf_load(s->rows[2] + at[i]) : vf_splat(-0.0f);
    }
    for (ptrdiff_t row = 0; row < rows; row++) {
      vf x[WIDTH];
      FOR_UNROLLED(i, WIDTH) x[i] = vf_sub(vi_to_float(vi_load(sums + row * stride + at[i])), excess[i]);
      FOR_UNROLLED(i, WIDTH) x[i] = vf_add(vf_rounded_mul(x[i], scales[i]), biases[i]);
      if (clamps) FOR_UNROLLED(i, WIDTH) x[i] = vf_clamp(x[i], low, high);
      FOR_UNROLLED(i, WIDTH) vf_store(output.data + row * output.stride + at[i], x[i]);
    }
  }
}

WB_KERNEL void dequantize_sums(const wb_dequantizer *given, wb_floats output, const int32_t *sums, ptrdiff_t stride,
                               ptrdiff_t rows, ptrdiff_t columns) {
  enum { WIDTH = LANES == 1 ? 1 : 16 / LANES };
  const wb_dequantizer d = *given; /* which no store can change */
  const bool has_offsets = WB_MAY_SET(dynamic_dense, weight_offsets) && d.offsets;
  const bool clamps = d.low != -INFINITY || d.high != INFINITY;
  const ptrdiff_t alike = d.rows_differ ? 1 : rows;
  for (ptrdiff_t column = 0; column < columns; column += WIDTH * LANES) {
    vf biases[WIDTH];
    FOR_UNROLLED(i, WIDTH) biases[i] = vf_load(d.biases + column + i * LANES);
    for (ptrdiff_t row = 0; row < rows;) {
      vi excess[WIDTH];
      vf scales[WIDTH];
      FOR_UNROLLED(i, WIDTH) {
        excess[i] = vi_mul(vi_splat(d.row_zeros[row]), vi_load(d.weight_sums + column + i * LANES));
        scales[i] = vf_mul(vf_splat(d.row_scales[row]), vf_load(d.scales + column + i * LANES));
      }
      for (const ptrdiff_t end = row + alike; row < end; row++) {
        vi whole[WIDTH];
        vf x[WIDTH];
        FOR_UNROLLED(i, WIDTH) whole[i] = vi_sub(vi_load(sums + row * stride + column + i * LANES), excess[i]);
        if (has_offsets) {
          const vi total = vi_splat(d.row_totals[row]);
          FOR_UNROLLED(i, WIDTH) whole[i] = vi_add(whole[i], vi_mul(total, vi_load(d.offsets + column + i * LANES)));
        }
        FOR_UNROLLED(i, WIDTH) x[i] = vf_add(vf_rounded_mul(vi_to_float(whole[i]), scales[i]), biases[i]);
        if (d.residual.data) {
          const float *residual = d.residual.data + row * d.residual.stride + column;
          FOR_UNROLLED(i, WIDTH) x[i] = vf_add(x[i], vf_load(residual + i * LANES));
        }
        if (clamps) FOR_UNROLLED(i, WIDTH) x[i] = vf_clamp(x[i], vf_splat(d.low), vf_splat(d.high));
        FOR_UNROLLED(i, WIDTH) vf_store(output.data + row * output.stride + column + i * LANES, x[i]);
      }
    }
  }
}
