// The elementwise operations, for each type in which kernels compute.

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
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
INTEGER_OPS(int64_t, 64)
INTEGER_OPS(uint64_t, 64)
#endif

#define SATURATE(F, T, low, high)                                                                                      \
  T saturate_##T(F x) { return isnan(x) ? T(0) : x >= F(high) ? high : x <= F(low) ? low : T(x); }

// GLSL's division may be some ulps off, so that 6 / 3 is not 2. One step of refinement mends that.
#define FLOAT_OPS(F)                                                                                                   \
  F op_neg(F a) { return -a; }                                                                                         \
  F op_abs(F a) { return abs(a); }                                                                                     \
  F op_sign(F a) { return a > F(0) ? F(1) : a < F(0) ? F(-1) : a; }                                                    \
  F op_floor(F a) { return floor(a); }                                                                                 \
  F op_ceil(F a) { return ceil(a); }                                                                                   \
  F op_round(F a) { return roundEven(a); }                                                                             \
  F op_sqrt(F a) { return a < F(0) ? F(NAN) : sqrt(a); }                                                               \
  bool op_is_nan(F a) { return isnan(a); }                                                                             \
  bool op_is_inf(F a) { return isinf(a); }                                                                             \
  F op_min(F a, F b) { return a < b || isnan(a) ? a : b; }                                                             \
  F op_max(F a, F b) { return a > b || isnan(a) ? a : b; }                                                             \
  F op_at_most(F a, F number) { return a > number ? number : a; }                                                      \
  F op_at_least(F a, F number) { return a < number ? number : a; }                                                     \
  F op_div(F a, F b) {                                                                                                 \
    precise F q = a / b, step = fma(-b, q, a) / b;                                                                     \
    return abs(step) < abs(q) ? q + step : q;                                                                          \
  }                                                                                                                    \
  F op_fmod(F a, F b) { return isinf(b) && !isinf(a) ? a : fma(-b, trunc(op_div(a, b)), a); }                          \
  F op_mod(F a, F b) {                                                                                                 \
    F r = op_fmod(a, b);                                                                                               \
    return r != F(0) && (r < F(0)) != (b < F(0)) ? r + b : r;                                                          \
  }                                                                                                                    \
  SATURATE(F, int, (-0x7fffffff - 1), 0x7fffffff)                                                                      \
  SATURATE(F, uint, 0u, 0xffffffffu)

#define SATURATE_WIDE(F)                                                                                               \
  SATURATE(F, int64_t, (-0x7fffffffffffffffl - 1l), 0x7fffffffffffffffl)                                               \
  SATURATE(F, uint64_t, 0ul, 0xfffffffffffffffful)

FLOAT_OPS(float)
#if USES_INT64
SATURATE_WIDE(float)
#endif
#if USES_FLOAT64
FLOAT_OPS(double)
#if USES_INT64
SATURATE_WIDE(double)
#endif
#endif

float op_exp(float x) { return exp(x); }
float op_log(float x) { return x < 0.0 ? NAN : log(x); }
float op_sin(float x) { return sin(x); }
float op_cos(float x) { return cos(x); }
float op_sigmoid(float x) {
  float e = exp(-abs(x));
  return (x < 0.0 ? e : 1.0) / (1.0 + e);
}

float op_tanh(float x) {
  float e = exp(-2.0 * abs(x)), square = x * x;
  return abs(x) < 0.1 ? x * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0))) : op_sign(x) * (1.0 - e) / (1.0 + e);
}

// Abramowitz and Stegun 7.1.26, and the series where that one's relative error grows.
float op_erf(float x) {
  float t = 1.0 / (1.0 + 0.3275911 * abs(x)), square = x * x;
  float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  float series = 1.128379167 * x * (1.0 + square * (-1.0 / 3.0 + square * (0.1 - square / 42.0)));
  return abs(x) < 0.25 ? series : op_sign(x) * (1.0 - tail * exp(-square));
}

float op_pow(float a, float b) {
  if (b == 0.0 || a == 1.0) return 1.0;
  float magnitude = exp2(b * log2(abs(a)));
  return a >= 0.0 ? magnitude : b != floor(b) ? NAN : fract(b * 0.5) != 0.0 ? -magnitude : magnitude;
}

float op_quick_exp(float x) { return exp(x); }
float op_quick_sigmoid(float x) { return 1.0 / (1.0 + exp2(-LOG2_E * op_at_least(x, -80.0))); }
float op_quick_tanh(float x) { return 2.0 * op_quick_sigmoid(2.0 * x) - 1.0; }

// erf(x) is close to tanh of an odd polynomial: within 4e-5.
float op_quick_erf(float x) {
  float square = min(x * x, 16.0);
  return op_quick_tanh(x * (1.12812 + square * (0.104135 - square * 0.00180873)));
}
