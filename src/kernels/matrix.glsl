// Fragments of the matrix units: FM by FK times FK by FN, in fp16, summed in fp32.

#define FRAGMENT(Type, rows, columns, use) coopmat<Type, gl_ScopeSubgroup, rows, columns, gl_MatrixUse##use>
#define Left FRAGMENT(float16_t, FM, FK, A)
#define Right FRAGMENT(float16_t, FK, FN, B)
#define Sum FRAGMENT(float, FM, FN, Accumulator)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// A packed right operand is a series of fragments. Where each lane holds its own share of one, the shares are stored as
// the lanes hold them, so that a fragment is one wide load and nothing else. Which elements those are is the driver's
// business: pack.glsl asks it. Elsewhere a fragment is stored by columns.
const int FRAGMENT_BYTES = FK * FN * 2, SHARE_WORDS = FK * FN / SUBGROUP / 2;
#define IN_SHARES(fragment) (fragment.length() == 2 * SHARE_WORDS)
layout(buffer_reference, buffer_reference_align = 16) restrict buffer Packed { uvec4 v[]; };

void subgroup_sync() {
  subgroupMemoryBarrierShared();
  // A software device runs a subgroup in lockstep, and lavapipe takes this barrier for the whole workgroup's.
  if (SOFTWARE == 0) subgroupBarrier();
}
