// The bindings, and access to tensors of any format. Each test of a format is gone once the pipeline is made.
#extension GL_EXT_control_flow_attributes : require
#if HALF_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif
#if HALF_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

#include "interface.h"
#include "constants.glsl"

layout(local_size_x = WB_VK_GROUP) in;
layout(binding = WB_VK_PARAMETERS_BINDING, std140) uniform Parameters { wb_vk_parameters p; };

layout(constant_id = WB_VK_SOURCE) const int SOURCE_FORMAT = 0;
layout(constant_id = WB_VK_TARGET) const int TARGET_FORMAT = 0;
layout(constant_id = WB_VK_WEIGHTS) const int WEIGHTS_FORMAT = 0;
layout(constant_id = WB_VK_BIAS) const int BIAS_FORMAT = 0;
layout(constant_id = WB_VK_RESIDUAL) const int RESIDUAL_FORMAT = 0;
layout(constant_id = WB_VK_FORM) const int FORM = 0;
layout(constant_id = WB_VK_ROWS) const int ROWS = 1;

// Binding 0 holds the source, and 1 the target. The other tensors share 2 and 3.
#define DECLARE(type, name)                                              \
  layout(binding = 0) readonly buffer Source##name { type source_##name[]; };  \
  layout(binding = 1) writeonly buffer Target##name { type target_##name[]; }; \
  layout(binding = 2) readonly buffer Second##name { type second_##name[]; };  \
  layout(binding = 3) readonly buffer Third##name { type third_##name[]; };
#define READ(type, name, at) \
  ((format & 3) == 0 ? type(source_##name[at]) : (format & 3) == 2 ? type(second_##name[at]) : type(third_##name[at]))

DECLARE(float, floats)
DECLARE(vec4, vectors)
#if HALF_STORAGE
DECLARE(float16_t, halves)
DECLARE(f16vec4, half_vectors)
#endif

layout(binding = WB_VK_TEXEL_BINDING) uniform textureBuffer source_texels;
layout(binding = WB_VK_TEXEL_BINDING + 1) uniform textureBuffer weight_texels;

// The axis along which the four lanes of a vector lie.
#ifndef LANE_AXIS
#define LANE_AXIS w
#endif

#define INFINITY uintBitsToFloat(0x7F800000u)

bool has(int format, int flag) { return (format & flag) != 0; }
int divide_up(int a, int b) { return (a + b - 1) / b; }
int sum(ivec4 x) { return x.x + x.y + x.z + x.w; }

// The workgroups are a grid, because one axis may have no more than 65,535.
int workgroup() { return p.first_group + int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }
int invocation() { return workgroup() * WB_VK_GROUP + int(gl_LocalInvocationID.x); }

// The same number. Where parameters alone bound a loop, lavapipe compiles the shader again for each dispatch.
int opaque(int parameter) { return parameter + int(gl_WorkGroupID.z); }

// Takes the last digit, in this base, off a number.
int take(inout int number, int base) {
  const int rest = int(uint(number) / uint(base)), digit = number - rest * base;
  number = rest;
  return digit;
}

int address(int role, ivec4 position) { return p.views[role].outer.w + sum(p.views[role].inner * position); }

vec4 fetch(int format, int index) {
  return (format & 3) == 0 ? texelFetch(source_texels, index) : texelFetch(weight_texels, index);
}

float load(int format, int at) {
  if (has(format, WB_VK_TEXELS)) return fetch(format, at).x;
#if HALF_STORAGE
  if (has(format, WB_VK_HALF)) return READ(float, halves, at);
#endif
  return READ(float, floats, at);
}

vec4 load_vector(int format, int index) {
  if (has(format, WB_VK_TEXELS)) return fetch(format, index);
#if HALF_STORAGE
  if (has(format, WB_VK_HALF)) return READ(vec4, half_vectors, index);
#endif
  return READ(vec4, vectors, index);
}

// The lanes from `count` on are not to be used.
vec4 load_lanes(int role, int format, int at, int count) {
  if (has(format, WB_VK_VECTORS)) return load_vector(format, at >> 2);
  const ivec4 lanes = at + p.views[role].inner.LANE_AXIS * min(ivec4(0, 1, 2, 3), count - 1);
  return vec4(load(format, lanes.x), load(format, lanes.y), load(format, lanes.z), load(format, lanes.w));
}

void store(int at, float value) {
#if HALF_STORAGE
  if (has(TARGET_FORMAT, WB_VK_HALF)) {
    target_halves[at] = float16_t(value);
    return;
  }
#endif
  target_floats[at] = value;
}

void store_vector(int index, vec4 value) {
#if HALF_STORAGE
  if (has(TARGET_FORMAT, WB_VK_HALF)) {
    target_half_vectors[index] = f16vec4(value);
    return;
  }
#endif
  target_vectors[index] = value;
}

void store_lanes(int at, int count, vec4 value) {
  if (has(TARGET_FORMAT, WB_VK_VECTORS)) {
    store_vector(at >> 2, value);
  } else {
    const int stride = p.views[WB_VK_TARGET].inner.LANE_AXIS;
    store(at, value.x);
    if (count > 1) store(at + stride, value.y);
    if (count > 2) store(at + 2 * stride, value.z);
    if (count > 3) store(at + 3 * stride, value.w);
  }
}

bool is_inside(int y, int x) { return uint(y) < uint(p.input_height) && uint(x) < uint(p.input_width); }

// Unlike min and max, these let a NaN through.
vec4 larger(vec4 a, vec4 b) { return mix(mix(a, b, lessThan(a, b)), b, isnan(b)); }
vec4 smaller(vec4 a, vec4 b) { return mix(mix(a, b, lessThan(b, a)), b, isnan(b)); }

vec4 clamped(vec4 x, float low, float high) {
  precise vec4 raised = mix(x, vec4(low), lessThan(x, vec4(low)));
  precise vec4 result = mix(raised, vec4(high), lessThan(vec4(high), raised));
  return result;
}
