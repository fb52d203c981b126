// Operations that are `precise`. SPIRV-Cross's own are calls that no optimiser may touch, and lose the sign of a zero
// product. These are inlined, and still never fused with their neighbours.
#define PRECISE(name, symbol)                                                                                          \
  template <typename T> static inline __attribute__((always_inline)) T name(T a, T b) {                                \
    _Pragma("STDC FP_CONTRACT OFF") return a symbol b;                                                                 \
  }

PRECISE(spvFAdd, +)
PRECISE(spvFSub, -)
PRECISE(spvFMul, *)
