// Several rows on matrix units, with the weights going from the file's layout straight into left operands.
//
// This takes for granted that PLACES neighbouring lanes share one row in each band of eight, and a column of a right
// operand alike; plan/probe.c checks it. The order of a sum's terms is free, so a lane takes one vector of a row, whatever
// places along k its elements have. An item is two bands of weights. Subgroups take turns along k, each with the sums of
// all ITEMS in registers and the loads of the next AHEAD in flight, and their sums meet at the end.
const int BAND = 8, BANDS = FM / BAND, PARTS = THREADS / SUBGROUP, PLACES = SUBGROUP / BAND;
const int HELD_PAIRS = FK / PLACES / 2, DEPTH = LANES / 2 / HELD_PAIRS;
const int PITCH = ITEMS * 2 * BAND / 4 + 1, PART_CELLS = TOKENS * PITCH;
shared uvec4 cells[PARTS * PART_CELLS];

void fetch(int item, int column);
void take_weights(int item, int column);
void take_activations(int column, bool inside);

int turn;
f16vec2 pairs[2][LANES / 2];
Right activations[DEPTH];
Sum sums[ITEMS][2 / BANDS];

int own_cells() { return int(gl_SubgroupID) * PART_CELLS; }
int own_row() { return quotient(int(gl_SubgroupInvocationID), PLACES); }
int sharer() { return int(gl_SubgroupID) * PLACES + remainder(int(gl_SubgroupInvocationID), PLACES); }
int first_row() { return group_start() + own_row(); }
int column_at(int step) { return min(step * SHARERS + sharer(), VECTORS - 1); }

#define FILL(fragment, bands, first_band, index)                                                                       \
  UNROLL for (int e = 0; e < bands * 2 * HELD_PAIRS; e++)                                                              \
    fragment[e] = pairs[first_band + e / 2 / HELD_PAIRS][index * HELD_PAIRS + e / 2 % HELD_PAIRS][e % 2];

void hold_activations() {
  UNROLL for (int i = 0; i < DEPTH; i++) {
#if SOFTWARE // In the tests' units a lane has a row of a right operand too.
    Left rows;
    FILL(rows, 1, 0, i)
    coopMatStore(rows, cells, own_cells(), FK / 8, BY_ROWS);
    subgroup_sync();
    coopMatLoad(activations[i], cells, own_cells(), FK / 8, BY_COLUMNS);
    subgroup_sync();
#else
    Right columns;
    FILL(columns, 1, 0, i)
    activations[i] = columns;
#endif
  }
}

void multiply(int item) {
  take_weights(item, column_at(turn));
  int next_turn = turn + (item + AHEAD) / ITEMS;
  if (item + AHEAD < ITEMS || next_turn < STEPS) fetch((item + AHEAD) % ITEMS, column_at(next_turn));
  UNROLL for (int i = 0; i < DEPTH; i++)
    UNROLL for (int f = 0; f < 2 / BANDS; f++) {
      Left weights;
      FILL(weights, BANDS, f, i)
      sums[item][f] = coopMatMulAdd(weights, activations[i], sums[item][f]);
    }
}

void work() {
  if (spare_group()) return;
  UNROLL for (int item = 0; item < AHEAD; item++) fetch(item, column_at(0));
  if (AWAITS != 0 && !await()) return;
  UNROLL for (int item = 0; item < ITEMS; item++)
    UNROLL for (int f = 0; f < 2 / BANDS; f++) sums[item][f] = Sum(0.0);
  LOOP for (turn = 0; turn < STEPS; turn++) {
    take_activations(column_at(turn), VECTORS % SHARERS == 0 || turn * SHARERS + sharer() < VECTORS);
    hold_activations();
    TIMES(ITEMS, multiply)
  }
  UNROLL for (int item = 0; item < ITEMS; item++)
    UNROLL for (int f = 0; f < 2 / BANDS; f++)
      coopMatStore(sums[item][f], cells, own_cells() + (2 * item + f) * BAND / 4, PITCH, BY_COLUMNS);
  store_outputs();
}

// With two matrices, an item has a band of each.
float total(int sum_and_token, int row) {
  int place = SUMS == 1 ? row : (quotient(row, BAND) * 2 + quotient(sum_and_token, TOKENS)) * BAND + remainder(row, BAND);
  int cell = remainder(sum_and_token, TOKENS) * PITCH + quotient(place, 4);
  float result = 0.0;
  UNROLL for (int part = 0; part < PARTS; part++) result += uintBitsToFloat(cells[part * PART_CELLS + cell][place & 3]);
  return result;
}
