// The elementwise program, alone or as an epilogue. It is fixed in the pipeline, and so runs in registers.
#include "functions.glsl"

layout(constant_id = WB_VK_CODE_LENGTH) const int CODE_LENGTH = 0;

#define FOR_OPERANDS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6)
#define DECLARE_OPERAND(n) layout(constant_id = WB_VK_OPERANDS + n) const int OPERAND_##n = 0;
#define NAME_OPERAND(n) OPERAND_##n,
#define COUNT_OPERAND(n) int(OPERAND_##n != 0) +
FOR_OPERANDS(DECLARE_OPERAND)
int operand_format(int index) { return int[](FOR_OPERANDS(NAME_OPERAND) 0)[index]; }
const int OPERAND_COUNT = FOR_OPERANDS(COUNT_OPERAND) 0;

#define FOR_8(X, m) X(m, 0) X(m, 1) X(m, 2) X(m, 3) X(m, 4) X(m, 5) X(m, 6) X(m, 7)
#define FOR_CODE(X) FOR_8(X, 0) FOR_8(X, 1) FOR_8(X, 2) FOR_8(X, 3) FOR_8(X, 4) FOR_8(X, 5) FOR_8(X, 6) FOR_8(X, 7)
#define DECLARE_CODE(m, n) layout(constant_id = WB_VK_CODE + 8 * m + n) const int CODE_##m##n = 0;
#define NAME_CODE(m, n) CODE_##m##n,
FOR_CODE(DECLARE_CODE)
int instruction_at(int index) { return int[](FOR_CODE(NAME_CODE) 0)[index]; }

vec4 slots[SLOTS];

int slot(int instruction, int index) { return instruction >> index * WB_VK_SLOT_BITS & (1 << WB_VK_SLOT_BITS) - 1; }

vec4 execute(int index) {
  const int instruction = instruction_at(index);
  const vec4 constants = intBitsToFloat(p.code[index / 2]);
  const vec4 a = slots[slot(instruction, 1)], b = slots[slot(instruction, 2)], c = slots[slot(instruction, 3)];
  const vec4 result = apply(instruction >> 4 * WB_VK_SLOT_BITS, a, b, c, index % 2 == 0 ? constants.xy : constants.zw);
  slots[slot(instruction, 0)] = result;
  return result;
}

int address(int role, ivec3 outer, ivec4 inner) {
  return address(role, inner) + sum(ivec4(p.views[role].outer.xyz * outer, 0));
}

// Runs the program on `count` lanes at a position of the target, with `value` in slot 0, and stores the result.
void run_program(ivec3 outer, ivec4 inner, int count, vec4 value) {
  slots[0] = value;
  [[unroll]] for (int index = 0; index < OPERAND_COUNT; index++) {
    const int role = WB_VK_OPERANDS + index;
    slots[1 + index] = load_lanes(role, operand_format(index), address(role, outer, inner), count);
  }
  [[unroll]] for (int index = 0; index < CODE_LENGTH; index++) value = execute(index);
  store_lanes(address(WB_VK_TARGET, outer, inner), count, value);
}

vec4 load_bias(int channel, int count) {
  if (BIAS_FORMAT == 0) return vec4(0);
  return load_lanes(WB_VK_BIAS, BIAS_FORMAT, address(WB_VK_BIAS, ivec4(0, 0, 0, channel)), count);
}

// A convolution's epilogue, from sums that have had their bias.
void finish(int batch, int pixel, int channel, int count, vec4 sums) {
  const ivec4 position = ivec4(0, batch, pixel, channel);
  if (RESIDUAL_FORMAT != 0) sums += load_lanes(WB_VK_RESIDUAL, RESIDUAL_FORMAT, address(WB_VK_RESIDUAL, position), count);
  run_program(ivec3(0), position, count, clamped(sums, p.low, p.high));
}
