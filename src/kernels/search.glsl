// The search for a row's minimum or maximum. A candidate is a value's rank, in two words, and its label. Each value is
// read once and travels with its label, so nothing is ever compared with itself.
#define Candidate ivec3
const int LEAST = -0x7fffffff - 1, MOST = 0x7fffffff;
#define NO_CANDIDATE Candidate(LEAST, LEAST, MOST)

Candidate op_best(Candidate a, Candidate b) { return (a.x != b.x ? a.x > b.x : a.y != b.y ? a.y > b.y : a.z < b.z) ? a : b; }

// `flip` is -1 to rank the smaller value higher, and else 0. NaN ranks highest, and both zeros alike.
ivec2 rank_of(int x, int flip) { return ivec2(x ^ flip, 0); }
ivec2 rank_of(uint x, int flip) { return rank_of(int(x) ^ LEAST, flip); }
ivec2 rank_of(bool x, int flip) { return rank_of(int(x), flip); }
ivec2 rank_of(uvec2 signed_words, int flip) { return ivec2(signed_words.y, int(signed_words.x) ^ LEAST) ^ flip; }

ivec2 rank_of(float x, int flip) {
  int bits = floatBitsToInt(x), magnitude = bits & MOST;
  return magnitude > 0x7f800000 ? ivec2(MOST, 0) : rank_of(bits < 0 ? -magnitude : magnitude, flip);
}

#if USES_INT64
ivec2 rank_of(int64_t x, int flip) { return rank_of(encode_int64(x), flip); }
ivec2 rank_of(uint64_t x, int flip) { return rank_of(encode_uint64(x) ^ uvec2(0, LEAST), flip); }
#elif !HAS_INT64
ivec2 rank_of(Pair x, int flip) { return rank_of(encode_int64(x), flip); }
#endif

#if USES_FLOAT64
ivec2 rank_of(double x, int flip) { return isnan(x) ? ivec2(MOST) : rank_of(encode_float64(abs(x)) ^ (x < 0.0 ? ~0u : 0u), flip); }
#endif
