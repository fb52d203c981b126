// int64 on a device without it: the operations that token numbers, positions and masks need.

struct Pair { uint low; int high; };

Pair decode_int64(uvec2 bits) { return Pair(bits.x, int(bits.y)); }
uvec2 encode_int64(Pair x) { return uvec2(x.low, x.high); }

Pair op_pair_add(Pair a, Pair b) {
  uint carry, low = uaddCarry(a.low, b.low, carry);
  return Pair(low, a.high + b.high + int(carry));
}

Pair op_pair_mul(Pair a, Pair b) {
  uint high, low;
  umulExtended(a.low, b.low, high, low);
  return Pair(low, int(high) + a.high * int(b.low) + b.high * int(a.low));
}

Pair op_neg(Pair a) { return op_pair_add(Pair(~a.low, ~a.high), Pair(1u, 0)); }
Pair op_pair_sub(Pair a, Pair b) { return op_pair_add(a, op_neg(b)); }
bool op_pair_less(Pair a, Pair b) { return a.high < b.high || (a.high == b.high && a.low < b.low); }
bool op_pair_less_equal(Pair a, Pair b) { return !op_pair_less(b, a); }
Pair op_abs(Pair a) { return a.high < 0 ? op_neg(a) : a; }
Pair op_min(Pair a, Pair b) { return op_pair_less(a, b) ? a : b; }
Pair op_max(Pair a, Pair b) { return op_pair_less(a, b) ? b : a; }

Pair to_Pair(int x) { return Pair(uint(x), x >> 31); }
Pair to_Pair(uint x) { return Pair(x, 0); }
Pair to_Pair(bool x) { return Pair(uint(x), 0); }
int to_int(Pair x) { return int(x.low); }
uint to_uint(Pair x) { return x.low; }
bool to_bool(Pair x) { return x.low != 0u || x.high != 0; }

float to_float(Pair x) {
  Pair size = op_abs(x);
  // The top 32 bits, with the last one set if any below them is, round as all 64 would.
  int shift = findMSB(uint(size.high)) + 1;
  uint top = shift == 0 ? size.low : uint(size.high) << (32 - shift) | size.low >> (shift - 1) >> 1 | uint(size.low << (32 - shift) != 0u);
  return ldexp(float(top), shift) * (x.high < 0 ? -1.0 : 1.0);
}

Pair to_Pair(float x) {
  if (isnan(x)) return Pair(0u, 0);
  if (abs(x) >= 9223372036854775808.0) return x < 0.0 ? Pair(0u, int(0x80000000u)) : Pair(~0u, 0x7fffffff);
  float high = floor(abs(x) * (1.0 / 4294967296.0));
  Pair size = Pair(uint(abs(x) - high * 4294967296.0), int(high));
  return x < 0.0 ? op_neg(size) : size;
}

// The number, or one that is out of range for any axis.
int to_index(Pair x) { return x.high == int(x.low) >> 31 ? int(x.low) : 0x7fffffff; }
