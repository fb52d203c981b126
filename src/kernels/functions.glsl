// The rarer functions of real.glsl's type. GLSL has none of them for double, and promises little for float: its sine
// may be off by 2^-11, and is undefined beyond pi. So each is a series on a reduced argument.
#define HALF_PI BY_WIDTH(1.57079633, 1.5707963267948966LF)
#define LN_2 BY_WIDTH(0.693147181, 0.6931471805599453LF)

// exp(x) - 1, for |x| up to 0.35.
Real exp_series(Real x) {
  Real sum = 1.0;
  UNROLL for (int n = BY_WIDTH(7, 14); n > 1; n--) sum = 1.0 + sum * x * (1.0 / Real(n));
  return sum * x;
}

// atanh(x) if `square` is x * x, and atan(x) if it is the negative of that, for |x| up to 0.2.
Real odd_series(Real x, Real square) {
  Real sum = 0.0;
  UNROLL for (int n = BY_WIDTH(9, 23); n > 0; n -= 2) sum = sum * square + 1.0 / Real(n);
  return sum * x;
}

#if REAL_BITS == 64
double op_exp(double x) {
  x = op_at_most(op_at_least(x, -750.0), 750.0);
  precise double k = op_round(x / LN_2), rest = x - k * 0.6931471803691238LF - k * 1.9082149292705877e-10LF;
  int half_way = int(k) / 2;
  precise double result = (1.0 + exp_series(rest)) * ldexp(1.0LF, half_way) * ldexp(1.0LF, int(k) - half_way);
  return result;
}
#endif

Real op_expm1(Real x) { return abs(x) < 0.35 ? exp_series(x) : op_exp(x) - 1.0; }

// log(1 + x), for x from -0.3 to 0.42.
Real log_series(Real x) {
  Real s = x / (2.0 + x);
  return 2.0 * odd_series(s, s * s);
}

#if REAL_BITS == 32
// A device may take a denormal for zero in all arithmetic, but its bits are still there. `exponent` makes up for it.
float enlarged(float x, out int exponent) {
  uint bits = floatBitsToUint(x), magnitude = bits & 0x7fffffffu;
  exponent = magnitude < 0x800000u ? -149 : 0;
  return magnitude < 0x800000u ? float(bits == magnitude ? int(magnitude) : -int(magnitude)) : x;
}

float exact_abs(float x) { return uintBitsToFloat(opaque(floatBitsToUint(x)) & 0x7fffffffu); }
#else
double enlarged(double x, out int exponent) {
  uvec2 bits = unpackDouble2x32(x);
  uint high = bits.y & 0x7fffffffu;
  double digits = double(high) * 4294967296.0LF + double(bits.x);
  exponent = high < 0x100000u ? -1074 : 0;
  return high < 0x100000u ? (bits.y == high ? digits : -digits) : x;
}

double exact_abs(double x) { return packDouble2x32(opaque(unpackDouble2x32(x)) & uvec2(~0u, 0x7fffffffu)); }
#endif

Real op_log(Real x) {
  int exponent, scale;
  x = enlarged(x, scale);
  Real mantissa = frexp(x, exponent);
  exponent += scale;
  bool low = mantissa < 0.707;
  Real result = log_series((low ? 2.0 * mantissa : mantissa) - 1.0) + Real(exponent - int(low)) * LN_2;
  return x == 0.0 ? Real(-INFINITY) : x < 0.0 ? Real(NAN) : isnan(x) || isinf(x) ? x : result;
}

Real op_log1p(Real x) { return abs(x) < 0.3 ? log_series(x) : op_log(1.0 + x); }

#if REAL_BITS == 64
double op_sigmoid(double x) {
  double e = op_exp(-abs(x));
  return (x < 0.0 ? e : 1.0LF) / (1.0 + e);
}

double op_tanh(double x) {
  double e = op_expm1(-2.0 * abs(x));
  return op_sign(x) * -e / (2.0 + e);
}

// Abramowitz and Stegun 7.1.6, whose terms are all positive.
double op_erf(double x) {
  double sum = 1.0;
  LOOP for (int n = 221; n > 1; n -= 2) sum = 1.0 + sum * 2.0 * x * x / double(n);
  return abs(x) < 6.0 ? 1.1283791670955126LF * x * op_exp(-x * x) * sum : op_sign(x);
}
#endif

// What is left of the positive x after the nearest whole number of quarter turns.
#if REAL_BITS == 32
// Payne and Hanek's way, in integers: the bits of 1 / (2 pi) that give whole turns are skipped, so any angle is exact.
float reduce_angle(float x, out int quarters) {
  const uint TURNS[8] = {0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau};
  uint bits = floatBitsToUint(max(x, 0.5)), mantissa = bits & 0x7fffffu | 0x800000u, skipped = (bits >> 23) - 118u;
  uvec3 window, high, low;
  UNROLL for (uint i = 0u; i < 3u; i++)
    window[i] = TURNS[skipped / 32u + i] << skipped % 32u | TURNS[skipped / 32u + i + 1u] >> 1 >> 31u - skipped % 32u;
  umulExtended(window, uvec3(mantissa), high, low);
  uint carry, fine = uaddCarry(low.y, high.z, carry), turn = low.x + high.y + carry;
  quarters = x > 0.5 ? int((turn + 0x20000000u) >> 30) : 0;
  float rest = float(int(turn) - (quarters << 30)) + ldexp(float(fine), -32);
  return x > 0.5 ? rest * ldexp(HALF_PI, -30) : x;
}
#else
// The first two parts of pi / 2 are short enough for exact products with up to 2^29 quarter turns.
double reduce_angle(double x, out int quarters) {
  precise double k = op_round(x / HALF_PI);
  precise double rest = x - k * 1.570796251296997LF - k * 7.549789415861596e-08LF - k * 5.390302858158119e-15LF;
  quarters = int(k - 4.0 * floor(k / 4.0));
  return clamp(rest, -1.0, 1.0);
}
#endif

// The sine of the positive x plus some quarter turns.
Real shifted_sine(Real x, int shift) {
  int quarters;
  Real rest = reduce_angle(x, quarters), sum = 1.0;
  quarters += shift;
  bool cosine = (quarters & 1) != 0;
  UNROLL for (int n = BY_WIDTH(8, 16); n > 0; n -= 2)
    sum = 1.0 - sum * rest * rest * (cosine ? 1.0 / Real(n * (n - 1)) : 1.0 / Real(n * (n + 1)));
  if (!cosine) sum *= rest;
  return isnan(x) || isinf(x) ? Real(NAN) : (quarters & 2) != 0 ? -sum : sum;
}

Real op_sin(Real x) { return shifted_sine(abs(x), x < 0.0 ? 2 : 0); }
Real op_cos(Real x) { return shifted_sine(abs(x), 1); }
Real op_tan(Real x) { return op_sin(x) / op_cos(x); }

// The angle of the point (x, y), of which neither is negative. Two halvings bring it into the series' range.
Real angle_of(Real x, Real y) {
  Real t = y > x ? x / y : y / x;
  UNROLL for (int i = 0; i < 2; i++) t /= 1.0 + sqrt(1.0 + t * t);
  t = 4.0 * odd_series(t, -t * t);
  return y > x ? HALF_PI - t : t;
}

Real op_atan(Real x) { return op_sign(x) * angle_of(Real(1), abs(x)); }
Real op_asin(Real x) { return op_sign(x) * angle_of(op_sqrt((1.0 - x) * (1.0 + x)), abs(x)); }
Real op_acos(Real x) { return 2.0 * angle_of(op_sqrt(1.0 + x), op_sqrt(1.0 - x)); }

// From the root of exp(x), which overflows before the result does.
Real op_cosh(Real x) {
  precise Real root = op_exp(abs(x) / 2.0), half_exp = 0.5 * root * root;
  return half_exp + 0.25 / half_exp;
}

Real op_sinh(Real x) { return op_tanh(x) * op_cosh(x); }

Real op_asinh(Real x) {
  Real a = abs(x);
  return op_sign(x) * (a > 1e9 ? op_log(a) + LN_2 : op_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))));
}

Real op_acosh(Real x) {
  precise Real t = x - 1.0;
  return t < 0.0 ? Real(NAN) : x > 1e9 ? op_log(x) + LN_2 : op_log1p(t + sqrt(t * (t + 2.0)));
}

Real op_atanh(Real x) { return abs(x) > 1.0 ? Real(NAN) : op_sign(x) * 0.5 * op_log1p(2.0 * abs(x) / (1.0 - abs(x))); }

// Small whole exponents go by squaring, which is exact wherever the result can be.
Real op_pow(Real a, Real b) {
  if (b == 0.0 || a == 1.0 || (a == -1.0 && isinf(b))) return 1.0;
  Real magnitude = 1.0, factor = exact_abs(a);
  if (b == floor(b) && abs(b) <= 64.0) {
    for (int n = int(abs(b)); n > 0; n >>= 1, factor *= factor) magnitude *= (n & 1) != 0 ? factor : Real(1);
    if (b < 0.0) magnitude = op_div(Real(1), magnitude);
  } else {
    magnitude = op_exp(b * op_log(factor));
  }
  bool negative = a < 0.0 || (a == 0.0 && floatBitsToInt(float(a)) < 0), odd = abs(b - 2.0 * trunc(b / 2.0)) == 1.0;
  return a < 0.0 && !isinf(a) && b != floor(b) ? Real(NAN) : negative && odd ? -magnitude : magnitude;
}

// Long division, in which every subtraction is exact. A normal number has no more binary places than the loop.
Real op_fmod(Real a, Real b) {
  if (b == 0.0 || isnan(b) || isinf(a)) return NAN;
  int exponent;
  Real rest = abs(a), divisor = frexp(abs(b), exponent);
  for (int place = 0; place < BY_WIDTH(256, 2048) && rest >= abs(b); place++) {
    Real mantissa = frexp(rest, exponent);
    rest -= ldexp(2.0 * divisor, exponent - 1 - int(mantissa < divisor));
  }
  return a < 0.0 ? -rest : rest;
}

Real op_mod(Real a, Real b) {
  Real r = op_fmod(a, b);
  return r != 0.0 && (r < 0.0) != (b < 0.0) ? r + b : r;
}
