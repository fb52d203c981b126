// Fragments of the matrix units: FM by FK times FK by FN, in fp16, summed in fp32.

#define Quad vec4
#define FRAGMENT(Type, rows, columns, use) coopmat<Type, gl_ScopeSubgroup, rows, columns, gl_MatrixUse##use>
#define Left FRAGMENT(float16_t, FM, FK, A)
#define Right FRAGMENT(float16_t, FK, FN, B)
#define Sum FRAGMENT(float, FM, FN, Accumulator)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// A packed right operand is a series of fragments, with the planes of each in turn. Where each lane holds its own share
// of one, the shares are stored as the lanes hold them, so that a fragment is one wide load and nothing else. Which
// elements those are is the driver's business: pack.glsl asks it. Elsewhere a fragment is stored by columns.
// Beyond SHARE_LANES, lanes hold copies of the first ones' shares.
const int FRAGMENT_BYTES = FK * FN * 2, SHARE_WORDS = FK * FN / SHARE_LANES / 2;
int share_index() { return SHARE_LANES < SUBGROUP ? remainder(int(gl_SubgroupInvocationID), SHARE_LANES) : int(gl_SubgroupInvocationID); }
#define IN_SHARES(fragment) (fragment.length() == 2 * SHARE_WORDS)
layout(buffer_reference, buffer_reference_align = 16) restrict buffer Packed { ORDERED uvec4 v[]; };

// An fp32 operand is two PLANES of fp16: its rounded value, and the rest times LOW_SCALE. Three products of planes then
// give 22 bits, for operands from 2^-14 to 65504. Smaller ones are off by up to 2^-34.
const float LOW_SCALE = 2048.0;
// The weights of a product come with each column's largest near 1, and are packed this much larger. Their rest is then
// large enough without LOW_SCALE, and they are off by up to 2^-23.
const float WEIGHT_SCALE = 8192.0;

// PUT stores eight operands in a cell of the template's shared memory, and their low plane `distance` cells further on.
#if PLANES == 1
#define Eight uvec4
#define NEGATED(x) (x ^ 0x80008000u)
#define PUT(cell, distance, x, low_scale) cells[cell] = x
#else
#define Eight mat2x4
#define NEGATED(x) (-x)
#define PUT(cell, distance, x, low_scale) cells[cell] = high_plane(x, low_scale), cells[cell + distance] = low_plane(x, low_scale)

uvec4 halves_of(Eight x) {
  return uvec4(pack_halves(x[0].x, x[0].y), pack_halves(x[0].z, x[0].w), pack_halves(x[1].x, x[1].y), pack_halves(x[1].z, x[1].w));
}

// Only zero has a high plane of zero. Any other is at least 2^-15 of its allowance, and the low plane makes up for that.
vec4 lifted(vec4 x, float low_scale) {
  float least = low_scale == 1.0 ? exp2(-20.0) : exp2(-24.0);
  return mix(x, vec4(least), lessThan((floatBitsToUint(x) << 1) - 1u, uvec4(floatBitsToUint(least) << 1)));
}

uvec4 high_plane(Eight x, float low_scale) { return halves_of(Eight(lifted(x[0], low_scale), lifted(x[1], low_scale))); }

uvec4 low_plane(Eight x, float low_scale) {
  uvec4 high = opaque(high_plane(x, low_scale));
  Eight rounded = Eight(unpackHalf2x16(high.x), unpackHalf2x16(high.y), unpackHalf2x16(high.z), unpackHalf2x16(high.w));
  return halves_of((x - rounded) * low_scale);
}

// A fourth product proves that tiny operands did no harm. It takes each operand's magnitude less an allowance, which is
// 2^18 times what a tiny one may be off by. Its sum, the margin, is positive only if all those errors together are
// below 2^-18 of the sum of the terms' magnitudes. It is zero if every term is, and not finite after an overflow.
const float ALLOWANCE = exp2(-16.0), WEIGHT_ALLOWANCE = exp2(-5.0);
f16vec2 less_allowance(f16vec2 x, float allowance) { return abs(x) - min(abs(x) * float16_t(32768.0), float16_t(allowance)); }

#define TAKE_ALLOWANCE(fragment, allowance)                                                                            \
  UNROLL for (int e = 0; e < fragment.length(); e += 2) {                                                              \
    f16vec2 pair = less_allowance(f16vec2(fragment[e], fragment[e + 1]), allowance);                                   \
    fragment[e] = pair.x;                                                                                              \
    fragment[e + 1] = pair.y;                                                                                          \
  }

// Two tiny operands add the product of their allowances to the margin, so `least` is twice that for each term.
bool margin_holds(float margin, float least) { return margin == 0.0 || (margin >= least && margin < INFINITY); }

bool margins_hold(Sum margins, float least) {
  bool holds = true;
  UNROLL for (int e = 0; e < margins.length(); e++) holds = margin_holds(margins[e], least) && holds;
  return holds;
}
#endif

void subgroup_sync() {
  subgroupMemoryBarrierShared();
  // A software device runs a subgroup in lockstep, and lavapipe takes this barrier for the whole workgroup's.
  if (SOFTWARE == 0) subgroupBarrier();
}
