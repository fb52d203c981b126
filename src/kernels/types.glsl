// Each element type between its bits and the type in which it is computed. A decoder ignores the bits above the
// element; an encoder clears them.

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

#if USES_SMALL_FLOATS || !HAS_FLOAT16
// The bits of the magnitude of x in a small floating type, to the nearest even. Beyond its range they go on rising.
uint encode_magnitude(float x, int mantissa, int bias) {
  float magnitude = uintBitsToFloat(min(floatBitsToUint(x) & 0x7fffffffu, floatBitsToUint(1e9)));
  int exponent = max((floatBitsToInt(magnitude) >> 23) - 127, 1 - bias);
  return uint((exponent + bias - 1 << mantissa) + int(roundEven(ldexp(magnitude, mantissa - exponent))));
}

uint sign_bit(float x, int width) { return floatBitsToUint(x) >> 31 << width - 1; }
#endif

// packHalf2x16 may round towards zero.
#if HAS_FLOAT16
uint pack_halves(float a, float b) { return packFloat2x16(f16vec2(a, b)); }
#else
uint pack_half(float x) { return isnan(x) ? 0x7e00u : sign_bit(x, 16) | min(encode_magnitude(x, 10, 15), 0x7c00u); }
uint pack_halves(float a, float b) { return pack_half(a) | pack_half(b) << 16; }
#endif

float decode_float32(uint bits) { return uintBitsToFloat(bits); }
uint encode_float32(float x) { return floatBitsToUint(x); }
float decode_float16(uint bits) { return unpackHalf2x16(bits).x; }
uint encode_float16(float x) { return pack_halves(x, 0.0); }
float decode_bfloat16(uint bits) { return uintBitsToFloat(bits << 16); }
uint encode_bfloat16(float x) {
  uint bits = floatBitsToUint(x);
  return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

#if USES_SMALL_FLOATS
float decode_small(uint bits, int width, int mantissa, int bias) {
  int exponent = int(bitfieldExtract(bits, mantissa, width - 1 - mantissa));
  uint digits = bitfieldExtract(bits, 0, mantissa) | uint(exponent > 0) << mantissa;
  float magnitude = ldexp(float(digits), max(exponent, 1) - bias - mantissa);
  return uintBitsToFloat(floatBitsToUint(magnitude) | bits >> width - 1 << 31);
}

// In these types, the bits of minus zero are the only NaN.
float decode_unsigned_zero(uint bits, int mantissa, int bias) {
  return (bits & 0xffu) == 0x80u ? NAN : decode_small(bits, 8, mantissa, bias);
}

uint encode_unsigned_zero(float x, int mantissa, int bias) {
  uint magnitude = encode_magnitude(x, mantissa, bias);
  return magnitude > 0x7fu ? 0x80u : magnitude == 0u ? 0u : sign_bit(x, 8) | magnitude;
}

float decode_float8_e4m3fnuz(uint bits) { return decode_unsigned_zero(bits, 3, 8); }
uint encode_float8_e4m3fnuz(float x) { return encode_unsigned_zero(x, 3, 8); }
float decode_float8_e5m2fnuz(uint bits) { return decode_unsigned_zero(bits, 2, 16); }
uint encode_float8_e5m2fnuz(float x) { return encode_unsigned_zero(x, 2, 16); }
float decode_float8_e4m3fn(uint bits) { return (bits & 0x7fu) == 0x7fu ? NAN : decode_small(bits, 8, 3, 7); }
uint encode_float8_e4m3fn(float x) { return sign_bit(x, 8) | min(encode_magnitude(x, 3, 7), 0x7fu); }
float decode_float8_e5m2(uint bits) { return decode_float16(bits << 8); }
uint encode_float8_e5m2(float x) { return isnan(x) ? 0x7eu : sign_bit(x, 8) | min(encode_magnitude(x, 2, 15), 0x7cu); }
float decode_float4_e2m1fn(uint bits) { return decode_small(bits, 4, 1, 1); }
uint encode_float4_e2m1fn(float x) { return isnan(x) ? 8u : sign_bit(x, 4) | min(encode_magnitude(x, 1, 1), 7u); }
float decode_float8_e8m0fnu(uint bits) {
  return (bits & 0xffu) == 0xffu ? NAN : uintBitsToFloat(max((bits & 0xffu) << 23, 1u << 22));
}
uint encode_float8_e8m0fnu(float x) { return floatBitsToUint(x) >> 23 & 0xffu; }
#endif

bool decode_bool(uint bits) { return (bits & 0xffu) != 0u; }
uint encode_bool(bool x) { return uint(x); }

#define INTEGERS(width)                                                                                                \
  int decode_int##width(uint bits) { return bitfieldExtract(int(bits), 0, width); }                                    \
  uint encode_int##width(int x) { return bitfieldExtract(uint(x), 0, width); }                                         \
  uint decode_uint##width(uint bits) { return bitfieldExtract(bits, 0, width); }                                       \
  uint encode_uint##width(uint x) { return bitfieldExtract(x, 0, width); }

INTEGERS(2)
INTEGERS(4)
INTEGERS(8)
INTEGERS(16)
// An unsigned field of up to 8 bits as a float, less the whole number `zero`. It is put into the mantissa of a power of
// two, which takes a third of the integer instructions that a shift, a mask and a conversion do.
float field_value(uint word, int shift, int width, float zero) {
  uint power = 150 - shift % 16 << 23;
  precise float value = uintBitsToFloat(word >> shift / 16 * 16 & (1u << width) - 1u << shift % 16 | power) - (uintBitsToFloat(power) + zero);
  return value;
}

#if HAS_FLOAT16
// The two 4-bit fields that are 16 bits apart, as field_value gives each.
f16vec2 field_pair(uint word, int shift, float zero) {
  uint power = (25 - shift % 8 << 10) * 0x10001u;
  precise f16vec2 values = unpackFloat2x16(word >> shift / 8 * 8 & 0xf000fu << shift % 8 | power) - (unpackFloat2x16(power) + float16_t(zero));
  return values;
}
#endif

int decode_int32(uint bits) { return int(bits); }
uint encode_int32(int x) { return uint(x); }
uint decode_uint32(uint bits) { return bits; }
uint encode_uint32(uint x) { return x; }

#if USES_INT64
int64_t decode_int64(uvec2 bits) { return int64_t(packUint2x32(bits)); }
uvec2 encode_int64(int64_t x) { return unpackUint2x32(uint64_t(x)); }
uint64_t decode_uint64(uvec2 bits) { return packUint2x32(bits); }
uvec2 encode_uint64(uint64_t x) { return unpackUint2x32(x); }
#endif

#if USES_FLOAT64
double decode_float64(uvec2 bits) { return packDouble2x32(bits); }
uvec2 encode_float64(double x) { return unpackDouble2x32(x); }
#endif
