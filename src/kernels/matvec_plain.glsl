// A thread keeps its part of TOKENS rows of activations in registers, and takes the weights under it from ROWS rows,
// BLOCK at a time. A team of SHARERS threads covers the rows' length, in several steps if need be. The loads of a block
// are issued before the block before it is used, and those of the first before the level before has ended.
#define Quad vec4
const int TEAMS = THREADS / SHARERS, PARTS = SHARERS / SUBGROUP;
shared float partial[SUMS * TOKENS * PARTS * GROUP_ROWS], exchange[THREADS / SUBGROUP];

int team() { return TEAMS == 1 ? 0 : quotient(own_index(), SHARERS); }
int sharer() { return TEAMS == 1 ? own_index() : remainder(own_index(), SHARERS); }
int first_row() { return group_start() + team() * ROWS; }

#if PAIRS
// The power of two by which activations up to `peak` are divided, so that no sum of their terms leaves fp16's range.
float unit_of(float peak) { return uintBitsToFloat(clamp(floatBitsToUint(peak) & 0x7f800000u, 0x10000000u, 0x7f000000u) - (2u << 23)); }
float inverse_of(float unit) { return uintBitsToFloat(0x7f000000u - floatBitsToUint(unit)); }
#endif

// A block's products, by sum, token and row; padded to a power of two.
const int PRODUCTS = SUMS * TOKENS * BLOCK;
float products[WIDTH];

// Adds them over the subgroup, to its part of their totals. Each exchange halves those that a lane looks after.
void keep(int row, bool is_first) {
  int lane = remainder(own_index(), SUBGROUP);
  UNROLL for (int i = PRODUCTS; i < WIDTH; i++) products[i] = 0.0;
#if SUBGROUP > 1
  UNROLL for (int d = 1; d < SUBGROUP; d *= 2) {
    bool upper = (lane & d) != 0;
    UNROLL for (int i = 0; i < WIDTH / 2; i++)
      if (i < WIDTH / (2 * d)) {
        float even = products[2 * i], odd = products[2 * i + 1];
        products[i] = (upper ? odd : even) + subgroupShuffleXor(upper ? even : odd, uint(d));
      }
    if (d >= WIDTH) products[0] += subgroupShuffleXor(products[0], uint(d));
  }
#endif
  UNROLL for (int i = 0; i < (WIDTH + SUBGROUP - 1) / SUBGROUP; i++) {
    int product = i * SUBGROUP + lane, part = quotient(sharer(), SUBGROUP);
    int at = (quotient(product, BLOCK) * PARTS + part) * GROUP_ROWS + team() * ROWS + row + remainder(product, BLOCK);
    if (product < PRODUCTS) partial[at] = is_first ? products[i] : partial[at] + products[i];
  }
}

#if STAGED
// Normalised activations are computed once for the workgroup, with neighbouring threads on neighbouring memory.
#if PAIRS
#define Eight uvec4
#define Cell uvec4
#define PUT(at, x) staged[at] = x
#else
#define Eight mat2x4
#define Cell vec4
#define PUT(at, x) staged[at] = x[0], staged[at + 1] = x[1]
#endif
const int EIGHT_CELLS = 2 - PAIRS, LINE = LANES / 8 * EIGHT_CELLS + 1;
shared Cell staged[SHARERS * LINE];

void stage(int eight, Eight x) {
  int at = quotient(eight, LANES / 8) * LINE + remainder(eight, LANES / 8) * EIGHT_CELLS;
  if (eight < SHARERS * LANES / 8) PUT(at, x);
}
#endif

float total(int sum, int row) {
  float result = partial[sum * PARTS * GROUP_ROWS + row];
  UNROLL for (int part = 1; part < PARTS; part++) result += partial[(sum * PARTS + part) * GROUP_ROWS + row];
  return result;
}

// The sum over the workgroup, for a normalisation of the activations.
float sum_of_all(float value) {
#if SUBGROUP > 1
  UNROLL for (int d = 1; d < SUBGROUP; d *= 2) value += subgroupShuffleXor(value, uint(d));
#endif
  barrier();
  if (remainder(own_index(), SUBGROUP) == 0) exchange[quotient(own_index(), SUBGROUP)] = value;
  barrier();
  value = exchange[0];
  UNROLL for (int i = 1; i < THREADS / SUBGROUP; i++) value += exchange[i];
  return value;
}
