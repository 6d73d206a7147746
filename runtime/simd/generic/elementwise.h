/* One instruction of an elementwise program on a strip of floats, and the conversions at its ends. */

WB_INLINE vf vf_load_up_to(const float *p, ptrdiff_t count) {
  return count >= LANES ? vf_load(p) : vf_load_some(p, count);
}

WB_INLINE void vf_store_up_to(float *p, vf v, ptrdiff_t count) {
  count >= LANES ? vf_store(p, v) : vf_store_some(p, v, count);
}

WB_INLINE vf apply(int opcode, vf a, vf b, vf c, vf first, vf second) {
  const vf zero = vf_splat(0), one = vf_splat(1);
#define CASE(name, arity, expression) \
  case WB_OPCODE_##name: return expression;
  switch (opcode) { WB_VECTOR_FUNCTIONS(CASE) }
#undef CASE
  return a;
}

WB_INLINE void apply_to_strip(int opcode, int arity, const wb_instruction *instruction, const wb_floats *slots,
                              ptrdiff_t rows, ptrdiff_t columns) {
  const vf first = vf_splat(wb_word_as_float(instruction->constants[0]));
  const vf second = vf_splat(wb_word_as_float(instruction->constants[1]));
  wb_floats y = slots[0], a = slots[1], b = slots[2], c = slots[3];
  for (; rows--; y.data += y.stride, a.data += a.stride, b.data += b.stride, c.data += c.stride) {
    ptrdiff_t i = 0;
    WB_UNROLL_TWICE
    for (; i + LANES <= columns; i += LANES) {
      vf_store(y.data + i,
               apply(opcode, arity > 0 ? vf_load(a.data + i) : first, arity > 1 ? vf_load(b.data + i) : first,
                     arity > 2 ? vf_load(c.data + i) : first, first, second));
    }
    const ptrdiff_t rest = columns - i;
    if (LANES == 1 || !rest) continue;
    vf_store_some(y.data + i,
                  apply(opcode, arity > 0 ? vf_load_some(a.data + i, rest) : first,
                        arity > 1 ? vf_load_some(b.data + i, rest) : first,
                        arity > 2 ? vf_load_some(c.data + i, rest) : first, first, second),
                  rest);
  }
}

WB_INLINE void logistic_vectors(bool is_silu, wb_floats y, wb_floats x) {
  vf values[AT_ONCE], divisors[AT_ONCE];
  FOR_UNROLLED(i, AT_ONCE) values[i] = vf_load(x.data + i * x.stride);
  vf_one_plus_exp(AT_ONCE, values, -1, divisors);
  WB_KEEP_ORDER(); /* loading x again is cheaper than keeping it */
  FOR_UNROLLED(i, AT_ONCE)
  vf_store(y.data + i * y.stride, vf_div(is_silu ? vf_load(x.data + i * x.stride) : vf_splat(1), divisors[i]));
}

/* Sigmoid, or x times it. Several vectors go at once: down the rows while there are enough, then along each row. */
WB_INLINE void logistic(bool is_silu, wb_floats y, wb_floats x, ptrdiff_t rows, ptrdiff_t columns) {
  for (; rows >= AT_ONCE && columns % LANES == 0;
       rows -= AT_ONCE, y.data += AT_ONCE * y.stride, x.data += AT_ONCE * x.stride) {
    for (ptrdiff_t i = 0; i < columns; i += LANES) {
      logistic_vectors(is_silu, (wb_floats){y.data + i, y.stride}, (wb_floats){x.data + i, x.stride});
    }
  }
  for (; rows--; y.data += y.stride, x.data += x.stride) {
    ptrdiff_t i = 0;
    for (; i + AT_ONCE * LANES <= columns; i += AT_ONCE * LANES) {
      logistic_vectors(is_silu, (wb_floats){y.data + i, LANES}, (wb_floats){x.data + i, LANES});
    }
    for (; i < columns; i += LANES) {
      const vf value = vf_load_up_to(x.data + i, columns - i);
      vf divisor;
      vf_one_plus_exp(1, &value, -1, &divisor);
      vf_store_up_to(y.data + i, vf_div(is_silu ? value : vf_splat(1), divisor), columns - i);
    }
  }
}

WB_KERNEL bool compute(const wb_instruction *instruction, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
#define STRIP_CASE(name, arity, call) \
  case WB_OPCODE_##name:              \
    if (WB_KEEPS_OPCODE(name)) call;  \
    return true;
#define VECTOR_CASE(name, arity, expression) \
  STRIP_CASE(name, arity, apply_to_strip(WB_OPCODE_##name, arity, instruction, slots, rows, columns))
  switch (instruction->opcode) {
    WB_VECTOR_FUNCTIONS(VECTOR_CASE)
    WB_STRIP_FUNCTIONS(STRIP_CASE)
    default: return false;
  }
}

WB_KERNEL void to_floats(float *output, const void *input, wb_type type, ptrdiff_t count) {
  if (type == WB_INT32) {
    FOR_VECTORS(i, count, LANES) vf_store(output + i, vf_load_as(WB_INT32, input, i));
  } else if (type == WB_INT8) {
    FOR_VECTORS(i, count, LANES) vf_store(output + i, vf_load_as(WB_INT8, input, i));
  } else {
    FOR_VECTORS(i, count, LANES) vf_store(output + i, vf_load_as(WB_UINT8, input, i));
  }
}

WB_KERNEL void to_bytes(uint8_t *output, const float *input, ptrdiff_t count) {
  FOR_VECTORS(i, count, LANES) vi_store_low_bytes(output + i, vf_truncate(vf_load(input + i)));
}

/* Never fused, because integers are resized through it and must come out the same everywhere. */
WB_INLINE vf vf_between(vf from, vf to, vf part) { return vf_add(from, vf_rounded_mul(vf_sub(to, from), part)); }

/* The corners are top left, top right, bottom left and bottom right. */
WB_KERNEL void interpolate(float *output, const float *const corners[4], float x, float y, ptrdiff_t channels) {
  const float *top_left = corners[0], *top_right = corners[1], *bottom_left = corners[2], *bottom_right = corners[3];
  FOR_VECTORS(c, channels, LANES) {
    const vf left = vf_between(vf_load(top_left + c), vf_load(bottom_left + c), vf_splat(y));
    const vf right = vf_between(vf_load(top_right + c), vf_load(bottom_right + c), vf_splat(y));
    vf_store(output + c, vf_between(left, right, vf_splat(x)));
  }
}

WB_KERNEL void interpolate_bytes(uint8_t *output, char *const corners[4], const int32_t weights[4], wb_type type,
                                 ptrdiff_t channels) {
  const vi flip = vi_splat(wb_flip_of(type)), start = vi_splat(-(wb_flip_of(type) << 20));
  FOR_VECTORS(c, channels, LANES) {
    vi total = start;
    FOR_UNROLLED(i, 4) total = vi_add(total, vi_mul(vi_xor(vi_load_uint8(corners[i] + c), flip), vi_splat(weights[i])));
    const vi half = vi_add(vi_splat(1 << 19), vi_shift_right(total, 31));
    vi_store_low_bytes(output + c, vi_shift_right(vi_add(total, half), 20));
  }
}
