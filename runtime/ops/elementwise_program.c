#include "ops/elementwise_program.h"

#include "config.h"
#include "ops/word_programs.h"
#include "simd/targets.h"

enum { STRIP_BYTES = 4096, SLOTS = WB_MAX_LIST + WB_MAX_TEMPORARIES };

static bool has_form(const wb_elementwise_program *record, int opcode) {
  if (record->integer) return WB_IS_AMONG(WB_INTEGER_FUNCTIONS);
  return record->doubles ? WB_IS_AMONG(WB_DOUBLE_FUNCTIONS) : WB_IS_AMONG(WB_FLOAT_FUNCTIONS);
}

WB_SMALL static wb_status check_code(const wb_elementwise_program *record, int operand_count) {
  WB_REQUIRE(record->code.count > 0 && record->code.count % WB_INSTRUCTION_WORDS == 0);
  uint32_t defined = (1u << operand_count) - 1;
  for (int32_t word = 0; word < record->code.count; word += WB_INSTRUCTION_WORDS) {
    const int32_t opcode = record->code.at[word];
    if (opcode < 0 || opcode >= WB_OPCODES)
      return wb_fail(WB_ERROR_VERSION, "opcode %d needs a newer runtime", (int)opcode);
    WB_REQUIRE(has_form(record, opcode));
    const wb_instruction instruction = wb_decode_instruction(record->code.at + word);
    WB_REQUIRE(instruction.result >= WB_MAX_LIST && instruction.result < SLOTS);
    /* An instruction names a defined slot for each input, used or not; FILL names its own result. */
    if (opcode == WB_OPCODE_FILL) defined |= 1u << instruction.result;
    WB_REQUIRE(instruction.a < SLOTS && instruction.b < SLOTS && instruction.c < SLOTS);
    WB_REQUIRE(defined >> instruction.a & defined >> instruction.b & defined >> instruction.c & 1);
    defined |= 1u << instruction.result;
  }
  return WB_OK;
}

/* Asks by running each instruction on no rows. */
static bool can_run(const wb_kernels *kernels, wb_words code) {
  static const wb_floats nothing[4];
  for (int32_t word = 0; word < code.count; word += WB_INSTRUCTION_WORDS) {
    const wb_instruction instruction = wb_decode_instruction(code.at + word);
    if (!kernels->compute || !kernels->compute(&instruction, nothing, 0, 0)) return false;
  }
  return true;
}

WB_SMALL wb_status wb_prepare_program(wb_program *program, const wb_elementwise_program *record,
                                      const wb_type *accumulator, const wb_tensor *output, wb_plan *plan) {
  *program = (wb_program){.record = record,
                          .kernels = plan->machine->kernels,
                          .operand_count = record->operands.count + (accumulator != NULL),
                          .scratch_offset = wb_reserve(plan, SLOTS, STRIP_BYTES)};
  WB_REQUIRE(program->operand_count <= WB_MAX_LIST);
  WB_REQUIRE(!record->integer ||
             (wb_converts_to_integers(output->type) && !(accumulator && wb_is_float(*accumulator))));
  WB_REQUIRE(!record->doubles || (!record->integer && !accumulator));
  WB_REQUIRE(!record->doubles || wb_converts_to_doubles(output->type) || output->type == WB_FLOAT16);
  for (int i = 0; i < record->operands.count; i++) {
    WB_REQUIRE(!record->doubles || wb_converts_to_doubles(record->operands.at[i]->type));
    WB_REQUIRE(wb_same_shape(record->operands.at[i], output));
    WB_REQUIRE(!record->integer || wb_converts_to_integers(record->operands.at[i]->type));
  }
  WB_TRY(check_code(record, program->operand_count));
  const wb_kernels *halves = wb_kernels_for(plan->machine, WB_FLOAT16);
  if (output->type == WB_FLOAT16 && can_run(halves, record->code)) program->half_kernels = halves;
  program->in_words = record->integer && wb_fits_words(output->type) && (!accumulator || wb_fits_words(*accumulator)) &&
                      wb_runs_in_words(program->kernels, record->code);
  for (int i = 0; i < record->operands.count; i++) program->in_words &= wb_fits_words(record->operands.at[i]->type);
  program->head = wb_find_head(record->code);
  program->tail = wb_find_tail(record->code, output->type);
  return WB_OK;
}

static void *slot_at(char *scratch, int slot) { return scratch + slot * STRIP_BYTES; }

static bool is_usable_as(wb_type type, wb_plane plane) { return plane.type == type && plane.column_stride == 1; }

static bool runs_in_halves(const wb_program *program, const wb_plane *operands, const wb_plane *output,
                           ptrdiff_t columns) {
  bool fits = program->half_kernels && columns % program->half_kernels->lanes == 0 && is_usable_as(WB_FLOAT16, *output);
  for (int i = 0; fits && i < program->operand_count; i++) fits = is_usable_as(WB_FLOAT16, operands[i]);
  return fits;
}

static void load_operands(const wb_program *program, const wb_plane *operands, unsigned *unloaded, unsigned wanted,
                          ptrdiff_t rows, ptrdiff_t columns, char *scratch) {
  for (int i = 0; i < program->operand_count; i++) {
    if ((*unloaded & wanted) >> i & 1)
      wb_load_floats(program->kernels, slot_at(scratch, i), operands[i], rows, columns);
  }
  *unloaded &= ~wanted;
}

/* Rows that fill no vector are worth copying together. */
static bool is_used_in_place(wb_type type, const wb_plane *plane, ptrdiff_t rows, ptrdiff_t columns) {
  return is_usable_as(type, *plane) && (columns >= (WB_X86 ? 8 : 4) || rows < 8 || plane->row_stride == columns);
}

static void run_float_strip(const wb_program *program, const wb_plane *operands, const wb_plane *output, ptrdiff_t rows,
                            ptrdiff_t columns, char *scratch) {
  const wb_type type = runs_in_halves(program, operands, output, columns) ? WB_FLOAT16 : WB_FLOAT32;
  const wb_kernels *kernels = type == WB_FLOAT16 ? program->half_kernels : program->kernels;
  const wb_words code = program->record->code;
  wb_floats slots[SLOTS], result = {0};
  unsigned unloaded = 0; /* operands that wait until an instruction reads them, since the two ends need no copy */
  for (int i = 0; i < program->operand_count; i++) {
    const bool is_usable = is_used_in_place(type, &operands[i], rows, columns);
    slots[i] = is_usable ? wb_plane_floats(operands[i]) : (wb_floats){slot_at(scratch, i), columns};
    unloaded |= (unsigned)!is_usable << i;
  }
  const bool ends_in_place = is_used_in_place(type, output, rows, columns);
  int32_t word = 0;
  if (program->head.end && operands[0].type == WB_INT32) {
    const wb_program_head *head = &program->head;
    const bool writes_output = head->end == code.count && ends_in_place;
    result = writes_output ? wb_plane_floats(*output) : (wb_floats){slot_at(scratch, head->result), columns};
    slots[head->result] = result;
    if (wb_run_head(head, kernels, result, operands, rows, columns, slot_at(scratch, 0), STRIP_BYTES / sizeof(float)))
      word = head->end;
  }
  for (; word < code.count; word += WB_INSTRUCTION_WORDS) {
    const wb_program_tail *tail = &program->tail;
    const wb_instruction instruction = wb_decode_instruction(code.at + word);
    if (word == tail->start) {
      load_operands(program, operands, &unloaded, 1u << tail->input, rows, columns, scratch);
      if (wb_run_tail(tail, kernels, *output, slots[tail->input], operands, rows, columns)) return;
    }
    const unsigned read = 1u << instruction.a | 1u << instruction.b | 1u << instruction.c;
    if (unloaded & read) load_operands(program, operands, &unloaded, read, rows, columns, scratch);
    const bool writes_output = word + WB_INSTRUCTION_WORDS == code.count && ends_in_place;
    result = writes_output ? wb_plane_floats(*output) : (wb_floats){slot_at(scratch, instruction.result), columns};
    if (instruction.opcode == WB_OPCODE_FILL) slots[instruction.result] = result;
    const wb_floats used[] = {result, slots[instruction.a], slots[instruction.b], slots[instruction.c]};
    slots[instruction.result] = result;
    const bool dense =
        result.stride == columns && used[1].stride == columns && used[2].stride == columns && used[3].stride == columns;
    const ptrdiff_t height = dense ? 1 : rows, width = dense ? rows * columns : columns;
    if (!kernels->compute(&instruction, used, height, width))
      wb_compute_floats(instruction.opcode, used, height, width);
  }
  if (!ends_in_place) wb_store_floats(program->kernels, *output, result.data, rows, columns);
}

static void run_word_strip(const wb_program *program, const wb_plane *operands, const wb_plane *output, ptrdiff_t rows,
                           ptrdiff_t columns, char *scratch) {
  for (int i = 0; i < program->operand_count; i++)
    wb_load_words(program->kernels, slot_at(scratch, i), &operands[i], rows, columns);
  const wb_words code = program->record->code;
  int32_t *y = NULL;
  for (int32_t word = 0; word < code.count; word += WB_INSTRUCTION_WORDS) {
    const wb_instruction now = wb_decode_instruction(code.at + word);
    y = slot_at(scratch, now.result);
    if (now.opcode == WB_OPCODE_WRAP && now.constants[0] == WB_INT32 && now.a == now.result) continue;
    program->kernels->compute_words(&now, y, slot_at(scratch, now.a), slot_at(scratch, now.b), slot_at(scratch, now.c),
                                    rows * columns);
  }
  wb_store_words(program->kernels, output, y, rows, columns);
}

/* For int64 and float64, whose elements have one size. */
static void run_wide_strip(const wb_program *program, const wb_plane *operands, const wb_plane *output, ptrdiff_t rows,
                           ptrdiff_t columns, char *scratch) {
  const bool doubles = WB_KEEPS_TYPE(FLOAT64) && program->record->doubles;
  for (int i = 0; i < program->operand_count; i++) {
    if (doubles)
      wb_load_doubles(slot_at(scratch, i), operands[i], rows, columns);
    else
      wb_load_integers(slot_at(scratch, i), operands[i], rows, columns);
  }
  const wb_words code = program->record->code;
  void *y = NULL;
  for (int32_t word = 0; word < code.count; word += WB_INSTRUCTION_WORDS) {
    const wb_instruction now = wb_decode_instruction(code.at + word);
    const void *a = slot_at(scratch, now.a), *b = slot_at(scratch, now.b), *c = slot_at(scratch, now.c);
    y = slot_at(scratch, now.result);
    if (doubles)
      wb_compute_doubles(&now, y, a, b, c, rows * columns);
    else
      wb_compute_integers(&now, y, a, b, c, rows * columns);
  }
  if (doubles)
    wb_store_doubles(*output, y, rows, columns);
  else
    wb_store_integers(*output, y, rows, columns);
}

typedef void (*strip_function)(const wb_program *, const wb_plane *, const wb_plane *, ptrdiff_t, ptrdiff_t, char *);

void wb_run_program(const wb_program *program, const wb_plane *operands, const wb_plane *output, ptrdiff_t rows,
                    ptrdiff_t columns, char *scratch) {
  const bool is_wide = program->record->integer || program->record->doubles;
  const wb_program_tail *tail = &program->tail;
  /* A program that only quantizes needs no strips. */
  if (!is_wide && !tail->start && is_usable_as(WB_FLOAT32, operands[tail->input]) &&
      wb_run_tail(tail, program->kernels, *output, wb_plane_floats(operands[tail->input]), operands, rows, columns))
    return;
  const ptrdiff_t capacity = STRIP_BYTES / (is_wide && !program->in_words ? sizeof(int64_t) : sizeof(float));
  const strip_function run_strip = program->in_words ? run_word_strip : is_wide ? run_wide_strip : run_float_strip;
  scratch += program->scratch_offset;
  if (rows * columns <= capacity) {
    run_strip(program, operands, output, rows, columns, scratch);
    return;
  }
  const ptrdiff_t width = wb_min(columns, capacity), height = capacity / width;
  for (ptrdiff_t row = 0; row < rows; row += height) {
    for (ptrdiff_t column = 0; column < columns; column += width) {
      wb_plane strips[WB_MAX_LIST];
      for (int i = 0; i < program->operand_count; i++) strips[i] = wb_plane_from(operands[i], row, column);
      const wb_plane result = wb_plane_from(*output, row, column);
      run_strip(program, strips, &result, wb_min(height, rows - row), wb_min(width, columns - column), scratch);
    }
  }
}
