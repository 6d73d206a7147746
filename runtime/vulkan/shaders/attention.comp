// Attention with an online softmax. A workgroup makes 16 rows by 64 columns of a head, from tiles of 64 keys.
// Each team has four queries, one in each lane. A member takes four keys of a tile, and then four columns.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "functions.glsl"

#define KEYS WB_VK_SOURCE
#define VALUES WB_VK_WEIGHTS
layout(constant_id = WB_VK_QUERIES) const int QUERIES_FORMAT = 0;
layout(constant_id = WB_VK_MASK) const int MASK_FORMAT = 0;
layout(constant_id = WB_VK_HIDDEN) const int HIDDEN_FORMAT = 0;
layout(constant_id = WB_VK_FIRST) const int FIRST_FORMAT = 0;
layout(constant_id = WB_VK_END) const int END_FORMAT = 0;
DECLARE(int, integers)

#define EACH(i) [[unroll]] for (int i = 0; i < 4; i++)
#define EACH_IN_TURN(i) for (int i = 0; i < opaque(4); i++) // for less code, which compiles faster
const int TEAM = WB_VK_ATTENTION_TEAM, TEAMS = WB_VK_GROUP / TEAM, TILE = 4 * TEAM;
const bool IN_VECTORS = (QUERIES_FORMAT & SOURCE_FORMAT & WB_VK_VECTORS) != 0;
const float LOWEST = -3.402823466e38;

shared vec4 partial[TEAMS][TEAM], weights[TEAMS][TILE];

int batch, head, group, team, member;
ivec4 rows; // those past the last repeat it

ivec4 row_addresses(int role) { return address(role, ivec4(batch, head, 0, 0)) + rows * p.views[role].inner.z; }

ivec4 limits(int role, int format) {
  const ivec4 at = address(role, ivec4(0, 0, batch, 0)) + rows * p.views[role].inner.w;
  ivec4 result;
  EACH(i) result[i] = READ(int, integers, at[i]);
  return result;
}

vec4 gather(int format, ivec4 at) {
  return vec4(load(format, at.x), load(format, at.y), load(format, at.z), load(format, at.w));
}

vec4 bias(int role, int format, int key) {
  return format == 0 ? vec4(0) : gather(format, row_addresses(role) + key * p.views[role].inner.w);
}

// A column for each key.
mat4 products(ivec4 keys) {
  const ivec4 query_at = row_addresses(WB_VK_QUERIES);
  const ivec4 key_at = address(KEYS, ivec4(batch, group, 0, 0)) + keys * p.views[KEYS].inner.z;
  mat4 sums = mat4(0);
  for (int done = 0; done < opaque(p.depth); done += IN_VECTORS ? 4 : 1) {
    if (IN_VECTORS) {
      mat4 q, k;
      EACH(i) q[i] = load_vector(QUERIES_FORMAT, query_at[i] + done >> 2);
      EACH(i) k[i] = load_vector(SOURCE_FORMAT, key_at[i] + done >> 2);
      sums += transpose(q) * k;
    } else {
      sums += outerProduct(gather(QUERIES_FORMAT, query_at + done), gather(SOURCE_FORMAT, key_at + done));
    }
  }
  return sums;
}

mat4 scores_from(int first_key) {
  const ivec4 keys = min(first_key + ivec4(0, 1, 2, 3), p.keys - 1);
  mat4 scores = products(keys) * p.scale;
  const ivec4 first = FIRST_FORMAT != 0 ? limits(WB_VK_FIRST, FIRST_FORMAT) : ivec4(0);
  const ivec4 end = END_FORMAT != 0 ? limits(WB_VK_END, END_FORMAT) : ivec4(p.keys);
  EACH_IN_TURN(i) {
    if (has(FORM, WB_VK_CAPS)) scores[i] = hyperbolic_tangent(scores[i] / p.softcap) * p.softcap;
    const ivec4 key = ivec4(keys[i]);
    const bvec4 is_visible = bvec4(ivec4(lessThanEqual(first, key)) & ivec4(lessThan(key, end)));
    precise vec4 masked =
        scores[i] + choose(is_visible, bias(WB_VK_MASK, MASK_FORMAT, key.x), bias(WB_VK_HIDDEN, HIDDEN_FORMAT, key.x));
    scores[i] = first_key + i < p.keys ? masked : vec4(-INFINITY);
  }
  return scores;
}

// Every member gets the whole team's maximum or sum.
vec4 over_team(vec4 own, bool takes_maximum) {
  partial[team][member] = own;
  barrier();
  vec4 result = partial[team][0];
  for (int i = 1; i < opaque(TEAM); i++) {
    result = takes_maximum ? max(result, partial[team][i]) : result + partial[team][i];
  }
  return result;
}

// The difference comes first: a mask times exp's own factor would overflow.
vec4 power_below(vec4 x, vec4 largest) {
  precise vec4 below = x - largest;
  return exp(below);
}

void main() {
  int index = workgroup();
  if (index * WB_VK_GROUP >= p.invocations) return;
  team = int(gl_LocalInvocationID.x) / TEAM, member = int(gl_LocalInvocationID.x) % TEAM;
  const ivec4 sizes = p.sizes.inner;
  const int own_column = take(index, divide_up(sizes.w, TILE)) * TILE + 4 * member;
  const int first_row = (take(index, divide_up(sizes.z, 4 * TEAMS)) * TEAMS + team) * 4;
  const int column = min(own_column, (sizes.w - 1) & ~3); // spare members must still come to each barrier
  head = take(index, sizes.y), batch = index, group = head / (sizes.y / p.groups);
  rows = min(first_row + ivec4(0, 1, 2, 3), sizes.z - 1);

  vec4 largest = vec4(LOWEST), totals = vec4(0);
  mat4 sums = mat4(0); // a column for each query
  for (int tile = 0; tile < opaque(p.keys); tile += TILE) {
    const mat4 scores = scores_from(tile + 4 * member);
    const vec4 before = largest;
    largest = over_team(max(max(max(scores[0], scores[1]), max(scores[2], scores[3])), before), true);
    const vec4 factors = power_below(before, largest);
    totals *= factors;
    EACH(i) {
      const vec4 powers = power_below(scores[i], largest);
      weights[team][4 * member + i] = powers;
      totals += powers;
      sums[i] *= factors[i];
    }
    barrier();
    for (int key = tile; key < min(tile + TILE, opaque(p.keys)); key++) {
      const int at = address(VALUES, ivec4(batch, group, key, column));
      sums += outerProduct(load_lanes(VALUES, WEIGHTS_FORMAT, at, sizes.w - column), weights[team][key - tile]);
    }
  }

  totals = over_team(totals, false);
  EACH_IN_TURN(i) {
    const vec4 result = has(FORM, WB_VK_ZEROES_NAN) && !(totals[i] > 0) ? vec4(0) : sums[i] / totals[i];
    if (first_row + i < sizes.z && own_column < sizes.w)
      store_lanes(address(WB_VK_TARGET, ivec4(batch, head, first_row + i, column)), sizes.w - column, result);
  }
}
