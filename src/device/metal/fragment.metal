// Cooperative matrices on simdgroup_matrix. Between these calls a fragment is the two elements that each lane holds,
// and nothing depends on which two they are. See rewrite.c.
#include <metal_stdlib>
using namespace metal;

template <typename T> simdgroup_matrix<T, 8, 8> to_matrix(vec<T, 2> share) {
  simdgroup_matrix<T, 8, 8> whole;
  whole.thread_elements()[0] = share.x;
  whole.thread_elements()[1] = share.y;
  return whole;
}

template <typename T> vec<T, 2> to_share(simdgroup_matrix<T, 8, 8> whole) {
  vec<T, 2> share;
  share.x = whole.thread_elements()[0];
  share.y = whole.thread_elements()[1];
  return share;
}

template <typename T, typename Sum> vec<Sum, 2> fragment_times(vec<T, 2> a, vec<T, 2> b, vec<Sum, 2> c) {
  simdgroup_matrix<Sum, 8, 8> sum;
  simdgroup_multiply_accumulate(sum, to_matrix<T>(a), to_matrix<T>(b), to_matrix<Sum>(c));
  return to_share<Sum>(sum);
}

// Memory is an array of any cells, which the stride counts. The first comes by reference or by pointer, as the version
// of SPIRV-Cross has it.
#define FRAGMENTS_IN(space)                                                                                            \
  template <typename T, typename Cell>                                                                                 \
  vec<T, 2> fragment_load(vec<T, 2>, const space Cell *first, int by_columns, uint stride) {                           \
    simdgroup_matrix<T, 8, 8> whole;                                                                                  \
    simdgroup_load(whole, (const space T *)first, stride * sizeof(Cell) / sizeof(T), ulong2(0), by_columns != 0);     \
    return to_share<T>(whole);                                                                                        \
  }                                                                                                                    \
  template <typename T, typename Cell>                                                                                 \
  void fragment_store(vec<T, 2> share, space Cell *first, int by_columns, uint stride) {                               \
    simdgroup_store(to_matrix<T>(share), (space T *)first, stride * sizeof(Cell) / sizeof(T), ulong2(0),               \
                    by_columns != 0);                                                                                  \
  }                                                                                                                    \
  template <typename T, typename Cell>                                                                                 \
  vec<T, 2> fragment_load(vec<T, 2> like, const space Cell &first, int by_columns, uint stride) {                      \
    return fragment_load<T, Cell>(like, &first, by_columns, stride);                                                   \
  }                                                                                                                    \
  template <typename T, typename Cell>                                                                                 \
  void fragment_store(vec<T, 2> share, space Cell &first, int by_columns, uint stride) {                               \
    fragment_store<T, Cell>(share, &first, by_columns, stride);                                                        \
  }

FRAGMENTS_IN(device)
FRAGMENTS_IN(threadgroup)
