// Each element type between its bits and the type in which it is computed. A decoder ignores the bits above the
// element; an encoder clears them.

#if HAS_FLOAT16
// packHalf2x16 may round towards zero.
uint pack_halves(float a, float b) { return packFloat2x16(f16vec2(a, b)); }
#else
uint pack_halves(float a, float b) { return packHalf2x16(vec2(a, b)); }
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
