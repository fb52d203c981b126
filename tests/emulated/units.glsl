// Fragments of 8 by 8 for a subgroup of 16. A lane holds two pairs of one row, as on NVIDIA's units.
#define FRAGMENT(Type, rows, columns, use) FOUR_##Type
#define FOUR_float vec4
#define FOUR_float16_t f16vec4

ivec2 place_of(int element) {
  int lane = int(gl_SubgroupInvocationID);
  return ivec2(lane / 2, lane % 2 * 2 + element / 2 * 4 + element % 2);
}

int in_cell(vec4 fragment) { return 4; }
int in_cell(f16vec4 fragment) { return 8; }

// The place of an element in an array of uvec4, counted in elements.
int offset_of(int element, int each, int start, int pitch, int order) {
  ivec2 place = order == gl_CooperativeMatrixLayoutRowMajor ? place_of(element) : place_of(element).yx;
  return (start + place.x * pitch) * each + place.y;
}

void take(inout vec4 x, int element, uvec4 cell, int offset) { x[element] = uintBitsToFloat(cell[offset % 4]); }
void take(inout f16vec4 x, int element, uvec4 cell, int offset) { x[element] = unpackFloat2x16(cell[offset % 8 / 2])[offset % 2]; }
uint word_of(vec4 x, int element) { return floatBitsToUint(x[element]); }
uint word_of(f16vec4 x, int element) { return packFloat2x16(element < 2 ? x.xy : x.zw); }

#define coopMatLoad(x, array, start, pitch, order)                                                                     \
  UNROLL for (int e_ = 0; e_ < 4; e_++) {                                                                              \
    int offset_ = offset_of(e_, in_cell(x), start, pitch, order);                                                      \
    take(x, e_, array[offset_ / in_cell(x)], offset_);                                                                 \
  }

// Halves are stored in pairs, and so by rows alone.
#define coopMatStore(x, array, start, pitch, order)                                                                    \
  UNROLL for (int e_ = 0; e_ < 4; e_ += in_cell(x) / 4) {                                                              \
    int word_ = offset_of(e_, in_cell(x), start, pitch, order) * 4 / in_cell(x);                                       \
    array[word_ / 4][word_ % 4] = word_of(x, e_);                                                                      \
  }

#define coopMatMulAdd multiply_add
vec4 multiply_add(f16vec4 a, f16vec4 b, vec4 sum) {
  uint half_ = gl_SubgroupInvocationID % 2;
  UNROLL for (uint k = 0; k < 8; k++)
    sum += subgroupShuffle(float(a[k / 4 * 2 + k % 2]), gl_SubgroupInvocationID - half_ + k / 2 % 2) * subgroupShuffle(vec4(b), 2 * k + half_);
  return sum;
}
