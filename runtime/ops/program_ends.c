#include "ops/program_ends.h"

#include <math.h>

static bool is_operand(int slot) { return slot < WB_MAX_LIST; }

static bool is_other_operand(int slot) { return slot && is_operand(slot); }

wb_program_head wb_find_head(wb_words code) {
  const wb_program_head none = {0};
  wb_program_head head = {.low = -INFINITY, .high = INFINITY};
  wb_instruction now = wb_decode_instruction(code.at);
  if (now.a) return none;
  if (now.opcode == WB_OPCODE_SUB && is_other_operand(now.b) && code.count > WB_INSTRUCTION_WORDS) {
    const int difference = now.result;
    head.operands[0] = now.b;
    head.end = WB_INSTRUCTION_WORDS;
    now = wb_decode_instruction(code.at + head.end);
    /* By writing over the difference, the product shows that nothing else reads it. */
    if (now.a != difference || now.result != difference) return none;
  }
  if (now.opcode == WB_OPCODE_MULTIPLY_ADD && is_other_operand(now.c)) {
    head.operands[2] = now.c;
    head.low = wb_word_as_float(now.constants[0]);
    head.high = wb_word_as_float(now.constants[1]);
  } else if (now.opcode != WB_OPCODE_MUL) {
    return none;
  }
  head.operands[1] = now.b;
  head.result = now.result;
  head.end += WB_INSTRUCTION_WORDS;
  return is_other_operand(now.b) ? head : none;
}

bool wb_run_head(const wb_program_head *head, const wb_kernels *kernels, wb_floats result, const wb_plane *operands,
                 ptrdiff_t rows, ptrdiff_t columns, float *spare, ptrdiff_t spare_stride) {
  wb_sum_scaling scaling = {.low = head->low, .high = head->high};
  /* The kernel's vectors overlap, so it cannot work in place. */
  if (operands[0].column_stride != 1 || operands[0].data == (char *)result.data) return false;
  for (int i = 0; i < 3; i++, spare += spare_stride) {
    if (!head->operands[i]) continue;
    const wb_plane operand = operands[head->operands[i]];
    if ((operand.row_stride && rows > 1) || operand.data == (char *)result.data) return false;
    scaling.rows[i] = operand.type == WB_FLOAT32 && operand.column_stride == 1 ? (const float *)operand.data : spare;
    if (scaling.rows[i] == spare) wb_load_floats(kernels, spare, operand, 1, columns);
  }
  wb_for_lanes(kernels, columns)
      ->scale_sums(result, (const int32_t *)operands[0].data, operands[0].row_stride, &scaling, rows, columns);
  return true;
}

/* Whether the instruction before the tail gives the tail's input. */
static bool feeds(const wb_program_tail *tail, wb_words code, wb_instruction *before) {
  if (!tail->start) return false;
  *before = wb_decode_instruction(code.at + tail->start - WB_INSTRUCTION_WORDS);
  return before->result == tail->input;
}

static void extend(wb_program_tail *tail, wb_instruction before) {
  tail->start -= WB_INSTRUCTION_WORDS;
  tail->input = before.a;
}

static bool read_code(int32_t word, wb_type type, int32_t *code) {
  const float number = wb_word_as_float(word), lowest = type == WB_INT16 ? INT16_MIN : type == WB_INT8 ? INT8_MIN : 0;
  if (!(number >= lowest && number <= lowest + (type == WB_INT16 ? UINT16_MAX : UINT8_MAX))) return false;
  *code = (int32_t)number;
  return (float)*code == number;
}

static void take_scale(wb_program_tail *tail, wb_words code) {
  wb_instruction now;
  if (!feeds(tail, code, &now)) return;
  const bool has_two_inputs = (now.opcode == WB_OPCODE_MUL || now.opcode == WB_OPCODE_DIV) && now.a != now.b;
  if (now.opcode == WB_OPCODE_AFFINE && wb_word_as_float(now.constants[1]) == 0) {
    tail->quantizer.scale = wb_word_as_float(now.constants[0]);
  } else if (has_two_inputs && is_operand(now.b)) {
    tail->scale = now.b;
  } else if (has_two_inputs && tail->start > WB_INSTRUCTION_WORDS) {
    const wb_instruction fill = wb_decode_instruction(code.at + tail->start - 2 * WB_INSTRUCTION_WORDS);
    if (fill.opcode != WB_OPCODE_FILL || fill.result != now.b) return;
    tail->quantizer.scale = wb_word_as_float(fill.constants[0]);
    tail->start -= WB_INSTRUCTION_WORDS;
  } else {
    return;
  }
  tail->quantizer.divides = now.opcode == WB_OPCODE_DIV;
  extend(tail, now);
}

/* From the end: the clamp, the zero point if there is one, the rounding, and the scale if there is one. */
wb_program_tail wb_find_tail(wb_words code, wb_type output) {
  const wb_program_tail none = {.start = -1};
  wb_program_tail tail = {code.count, 0, -1, -1, {.scale = 1, .result = {.is_unsigned = output == WB_UINT8}}};
  wb_requantizer *result = &tail.quantizer.result;
  wb_instruction now = wb_decode_instruction(code.at + code.count - WB_INSTRUCTION_WORDS);
  if (!(wb_is_byte(output) || output == WB_INT16) || now.opcode != WB_OPCODE_CLAMP) return none;
  if (!read_code(now.constants[0], output, &result->low) || !read_code(now.constants[1], output, &result->high))
    return none;
  extend(&tail, now);
  if (!feeds(&tail, code, &now)) return none;
  if (now.opcode == WB_OPCODE_ADD && is_operand(now.b)) {
    tail.zero = now.b;
    extend(&tail, now);
  } else if (now.opcode == WB_OPCODE_AFFINE && wb_word_as_float(now.constants[0]) == 1) {
    if (!read_code(now.constants[1], output, &result->zero)) return none;
    extend(&tail, now);
  }
  if (!feeds(&tail, code, &now) || (now.opcode != WB_OPCODE_ROUND && now.opcode != WB_OPCODE_ROUND_AWAY)) return none;
  tail.quantizer.ties_away = now.opcode == WB_OPCODE_ROUND_AWAY;
  extend(&tail, now);
  take_scale(&tail, code);
  return tail.start || is_operand(tail.input) ? tail : none;
}

static bool is_by_row(wb_plane plane, wb_type type) { return plane.type == type && !plane.column_stride; }

bool wb_run_tail(const wb_program_tail *tail, const wb_kernels *kernels, wb_plane output, wb_floats input,
                 const wb_plane *operands, ptrdiff_t rows, ptrdiff_t columns) {
  wb_quantizer quantizer = tail->quantizer;
  const wb_plane scales = tail->scale >= 0 ? operands[tail->scale] : (wb_plane){NULL, WB_FLOAT32, 0, 0};
  const wb_plane zeros = tail->zero >= 0 ? operands[tail->zero] : (wb_plane){NULL, output.type, 0, 0};
  if (!is_by_row(scales, WB_FLOAT32) || !is_by_row(zeros, output.type) || output.column_stride != 1) return false;
  const bool is_wide = output.type == WB_INT16;
  if (is_wide && (zeros.data || !kernels->quantize_to_shorts)) return false;
  /* Each row may have a scale and a zero point of its own. */
  const ptrdiff_t calls = scales.row_stride || zeros.row_stride ? rows : 1;
  if (calls > 1) rows = 1;
  if (input.stride == columns && output.row_stride == columns) columns *= rows, rows = 1;
  bool is_done = columns >= 16;
  for (ptrdiff_t i = 0; is_done && i < calls; i++) {
    if (scales.data) quantizer.scale = ((const float *)scales.data)[i * scales.row_stride];
    if (zeros.data) {
      const char zero = zeros.data[i * zeros.row_stride];
      quantizer.result.zero = output.type == WB_INT8 ? (int8_t)zero : (uint8_t)zero;
    }
    const wb_bytes codes = wb_plane_bytes(wb_plane_from(output, i, 0));
    const wb_floats floats = {input.data + i * input.stride, input.stride};
    is_done = (is_wide ? kernels->quantize_to_shorts : kernels->quantize)(&quantizer, codes, floats, rows, columns);
  }
  return is_done;
}
