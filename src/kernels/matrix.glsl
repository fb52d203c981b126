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
const int FRAGMENT_BYTES = FK * FN * 2, SHARE_WORDS = FK * FN / SUBGROUP / 2;
#define IN_SHARES(fragment) (fragment.length() == 2 * SHARE_WORDS)
layout(buffer_reference, buffer_reference_align = 16) restrict buffer Packed { uvec4 v[]; };

// An fp32 operand is two PLANES of fp16: its rounded value, and the rest times LOW_SCALE. Three products of planes then
// give 22 bits, for operands from 2^-14 to 65504. Smaller ones are off by up to 2^-36.
const float LOW_SCALE = 2048.0;
// The weights of a product come with each column's largest near 1, and are packed this much larger. Their rest is then
// large enough without LOW_SCALE.
const float WEIGHT_SCALE = 8192.0;

// PUT stores eight operands in a cell of the template's shared memory, and their low plane `distance` cells further on.
#if PLANES == 1
#define Eight uvec4
#define NEGATED(x) (x ^ 0x80008000u)
#define PUT(cell, distance, x, low_scale) cells[cell] = x
#define watch_range(low, high, whole)
#else
#define Eight mat2x4
#define NEGATED(x) (-x)
uvec4 halves_of(Eight x) {
  return uvec4(pack_halves(x[0].x, x[0].y), pack_halves(x[0].z, x[0].w), pack_halves(x[1].x, x[1].y), pack_halves(x[1].z, x[1].w));
}

#define PUT(cell, distance, x, low_scale) cells[cell] = halves_of(x), cells[cell + distance] = low_plane(x, low_scale)

uvec4 low_plane(Eight x, float low_scale) {
  uvec4 high = opaque(halves_of(x));
  Eight rounded = Eight(unpackHalf2x16(high.x), unpackHalf2x16(high.y), unpackHalf2x16(high.z), unpackHalf2x16(high.w));
  uvec4 low = halves_of((x - rounded) * low_scale);
  // Values that would all vanish leave the least trace, so that watch_range can tell them from zeros.
  vec4 size = max(abs(x[0]), abs(x[1]));
  if (floatBitsToUint(max(max(size.x, size.y), max(size.z, size.w))) - 1u < floatBitsToUint(exp2(-35.0))) low.x |= 1u;
  return low;
}

// Reports eight results whose operands may have left that range. One that was too large leaves them infinite or NaN.
// Cancellation makes a single result tiny, but small operands make many. `whole` says that none of the eight is padding.
void watch_range(vec4 low, vec4 high, bool whole) {
  const float TINY = exp2(-19.0);
  vec4 a = abs(low), b = abs(high), least = min(a, b);
  bool finite = dot(a + b, vec4(1.0)) < INFINITY;
  if (finite && min(min(least.x, least.y), min(least.z, least.w)) >= TINY) return;
  float nonzero = dot(sign(a) + sign(b), vec4(1.0)), ample = dot(step(TINY, a) + step(TINY, b), vec4(1.0));
  if (!finite || nonzero - ample >= 4.0 || (whole && nonzero > 0.0 && ample == 0.0)) store32(at(STATUS, 2, 4), 1u);
}
#endif

void subgroup_sync() {
  subgroupMemoryBarrierShared();
  // A software device runs a subgroup in lockstep, and lavapipe takes this barrier for the whole workgroup's.
  if (SOFTWARE == 0) subgroupBarrier();
}
