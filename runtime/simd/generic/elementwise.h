/* One instruction of an elementwise program on a strip of floats, and the conversions at its ends. */

WB_INLINE vf apply(int opcode, vf a, vf b, vf c, vf first, vf second) {
  const vf zero = vf_splat(0), one = vf_splat(1);
#define CASE(name, arity, expression) \
  case WB_OPCODE_##name: return WB_KEEPS_OPCODE(name) ? expression : a;
  switch (opcode) { WB_VECTOR_FUNCTIONS(CASE) }
#undef CASE
  return a;
}

/* The result and the inputs of an instruction, at some place in a strip. */
typedef struct {
  wb_floats y, a, b, c;
} places;

WB_INLINE wb_floats moved(wb_floats slot, ptrdiff_t rows, ptrdiff_t columns) {
  return (wb_floats){slot.data + rows * slot.stride + columns, slot.stride};
}

WB_INLINE places all_moved(places at, ptrdiff_t rows, ptrdiff_t columns) {
  return (places){moved(at.y, rows, columns), moved(at.a, rows, columns), moved(at.b, rows, columns),
                  moved(at.c, rows, columns)};
}

WB_INLINE vf result_at(int opcode, int arity, places at, vf first, vf second) {
  return apply(opcode, arity > 0 ? vf_load(at.a.data) : first, arity > 1 ? vf_load(at.b.data) : first,
               arity > 2 ? vf_load(at.c.data) : first, first, second);
}

/* On two vectors of each row, which may overlap. Only this loop is compiled for each opcode. */
WB_INLINE void apply_to_pairs(int opcode, places at, ptrdiff_t apart, ptrdiff_t rows, vf first, vf second) {
#define CASE(name, arity, expression)                                                              \
  case WB_OPCODE_##name:                                                                           \
    for (; WB_KEEPS_OPCODE(name) && rows--; at = all_moved(at, 1, 0)) {                            \
      const vf left = result_at(WB_OPCODE_##name, arity, at, first, second);                       \
      const vf right = result_at(WB_OPCODE_##name, arity, all_moved(at, 0, apart), first, second); \
      vf_store(at.y.data, left);                                                                   \
      vf_store(at.y.data + apart, right);                                                          \
    }                                                                                              \
    break;
  switch (opcode) { WB_VECTOR_FUNCTIONS(CASE) }
#undef CASE
}

/* An epilogue's rows are too short for a loop each, so there the inner loop goes down them. */
WB_KERNEL void apply_to_strip(const wb_instruction *instruction, const wb_floats *slots, ptrdiff_t rows,
                              ptrdiff_t columns) {
  const int opcode = instruction->opcode;
  const vf first = vf_splat(wb_word_as_float(instruction->constants[0]));
  const vf second = vf_splat(wb_word_as_float(instruction->constants[1]));
  const places start = {slots[0], slots[1], slots[2], slots[3]};
  const ptrdiff_t pairs = columns / (2 * LANES), rest = columns % (2 * LANES);
  const bool goes_down = pairs <= 3 && rows > pairs;
  const ptrdiff_t lines = goes_down ? pairs : rows;
  /* One more line goes down what is left of the rows, if that fills a vector. */
  for (ptrdiff_t line = 0; line < lines + (rest >= LANES); line++) {
    const bool is_rest = line == lines, is_row = !goes_down && !is_rest;
    places at = is_row ? all_moved(start, line, 0) : all_moved(start, 0, (is_rest ? pairs : line) * 2 * LANES);
    if (is_row) at.y.stride = at.a.stride = at.b.stride = at.c.stride = 2 * LANES;
    apply_to_pairs(opcode, at, is_rest ? rest - LANES : LANES, is_row ? pairs : rows, first, second);
  }
  if (rest <= 0 || rest >= LANES) return;
  for (places at = all_moved(start, 0, columns - rest); rows--; at = all_moved(at, 1, 0)) {
    const vf a = vf_load_some(at.a.data, rest), b = vf_load_some(at.b.data, rest), c = vf_load_some(at.c.data, rest);
    vf_store_some(at.y.data, apply(opcode, a, b, c, first, second), rest);
  }
}

/* The long part of an activation, which several vectors go through together. */
WB_INLINE void start_activation(int opcode, int count, const vf *x, vf *parts) {
  if (opcode == WB_OPCODE_GELU) {
    vf_inverse_tail(count, x, parts);
  } else {
    vf_logistic(count, x, opcode == WB_OPCODE_TANH ? 2 : -1, parts);
  }
}

WB_INLINE vf finish_activation(int opcode, vf x, vf part) {
  if (opcode == WB_OPCODE_GELU) return vf_gelu(x, part);
  return opcode == WB_OPCODE_TANH ? vf_tanh(x, part) : opcode == WB_OPCODE_SILU ? vf_mul(x, part) : part;
}

/* Sigmoid, SiLU, tanh or GELU. The vectors that go at once lie down the rows while there are enough, and then along
 * each row. */
WB_INLINE void activate(int opcode, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
  wb_floats y = slots[0], x = slots[1];
  for (ptrdiff_t height; rows; rows -= height, y.data += height * y.stride, x.data += height * x.stride) {
    const bool goes_down = rows >= AT_ONCE;
    const ptrdiff_t width = goes_down ? LANES : AT_ONCE * LANES;
    const ptrdiff_t x_step = goes_down ? x.stride : LANES, y_step = goes_down ? y.stride : LANES;
    height = goes_down ? AT_ONCE : 1;
    ptrdiff_t done = 0;
    for (; done + width <= columns; done += width) {
      vf values[AT_ONCE], parts[AT_ONCE];
      FOR_UNROLLED(i, AT_ONCE) values[i] = vf_load(x.data + done + i * x_step);
      start_activation(opcode, AT_ONCE, values, parts);
      WB_KEEP_ORDER(); /* loading x again is cheaper than keeping it */
      FOR_UNROLLED(i, AT_ONCE) {
        vf_store(y.data + done + i * y_step, finish_activation(opcode, vf_load(x.data + done + i * x_step), parts[i]));
      }
    }
    for (; LANES > 1 && done < columns; done += LANES) {
      for (ptrdiff_t row = 0; row < height; row++) {
        const vf value = vf_load_up_to(x.data + row * x.stride + done, columns - done);
        vf part;
        start_activation(opcode, 1, &value, &part);
        vf_store_up_to(y.data + row * y.stride + done, finish_activation(opcode, value, part), columns - done);
      }
    }
  }
}

WB_KERNEL bool compute(const wb_instruction *instruction, const wb_floats *slots, ptrdiff_t rows, ptrdiff_t columns) {
#define STRIP_CASE(name, arity, call) \
  case WB_OPCODE_##name:              \
    if (WB_KEEPS_OPCODE(name)) call;  \
    return true;
#define VECTOR_CASE(name, arity, expression) case WB_OPCODE_##name:
  switch (instruction->opcode) {
    WB_VECTOR_FUNCTIONS(VECTOR_CASE)
    apply_to_strip(instruction, slots, rows, columns);
    return true;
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
