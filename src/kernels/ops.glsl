// The elementwise operations on bool and integers. Those on floats are in real.glsl.

const float LOG2_E = 1.44269504;

bool op_not(bool a) { return !a; }
bool op_and(bool a, bool b) { return a && b; }
bool op_or(bool a, bool b) { return a || b; }
bool op_xor(bool a, bool b) { return a != b; }
bool op_min(bool a, bool b) { return a && b; }
bool op_max(bool a, bool b) { return a || b; }

#define INTEGER_OPS(T, BITS)                                                                                           \
  T op_neg(T a) { return T(0) - a; }                                                                                   \
  T op_abs(T a) { return a < T(0) ? T(0) - a : a; }                                                                    \
  T op_sign(T a) { return T(a > T(0)) - T(a < T(0)); }                                                                 \
  T op_not(T a) { return ~a; }                                                                                         \
  T op_and(T a, T b) { return a & b; }                                                                                 \
  T op_or(T a, T b) { return a | b; }                                                                                  \
  T op_xor(T a, T b) { return a ^ b; }                                                                                 \
  T op_min(T a, T b) { return min(a, b); }                                                                             \
  T op_max(T a, T b) { return max(a, b); }                                                                             \
  T op_div(T a, T b) { return b == T(0) || (b < T(0) && b == T(-1)) ? a * b : a / b; }                                 \
  T op_fmod(T a, T b) { return b == T(0) ? b : a - op_div(a, b) * b; }                                                 \
  T op_mod(T a, T b) {                                                                                                 \
    T r = op_fmod(a, b);                                                                                               \
    return r != T(0) && (r < T(0)) != (b < T(0)) ? r + b : r;                                                          \
  }                                                                                                                    \
  T op_pow(T a, T b) {                                                                                                 \
    T result = T(b >= T(0) || op_abs(a) == T(1));                                                                      \
    for (b = op_abs(b); b > T(0); b >>= 1, a *= a) result *= (b & T(1)) != T(0) ? a : T(1);                            \
    return result;                                                                                                     \
  }                                                                                                                    \
  T op_shift_left(T a, T b) { return b < T(0) || b >= T(BITS) ? T(0) : a << b; }                                       \
  T op_shift_right(T a, T b) { return b < T(0) || b >= T(BITS) ? T(0) - T(a < T(0)) : a >> b; }                        \
  T wrap_index(Address status, T i, T size, bool wanted) {                                                             \
    i += i < T(0) ? size : T(0);                                                                                       \
    bool inside = i >= T(0) && i < size;                                                                               \
    if (wanted && !inside) report_index(status);                                                                       \
    return inside ? i : T(0);                                                                                          \
  }

INTEGER_OPS(int, 32)
INTEGER_OPS(uint, 32)
#if USES_INT64
// An index that does not fit is out of every range.
int to_index(int64_t x) {
  ivec2 words = unpackInt2x32(x);
  return words.y == words.x >> 31 ? words.x : 0x7fffffff;
}

INTEGER_OPS(int64_t, 64)
INTEGER_OPS(uint64_t, 64)
#endif
