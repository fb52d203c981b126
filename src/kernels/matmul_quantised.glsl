// The right operand of matmul.glsl, where that is quantised weights which go from the file's layout straight into
// fragments. A lane takes a run along k of one row in each band of eight, as in matvec_matrix.glsl. So the weights are
// the matrix units' left operand, sums are transposed, and a stage's activations are put in the order that the runs make.
const int BAND_ROWS = 8, BANDS = FM / BAND_ROWS, PLACES = SUBGROUP / BAND_ROWS, HELD_PAIRS = FK / PLACES / 2;
const int RUN = STEPS * FK / PLACES, WEIGHT_ITEMS = 2; // those in hand, and the next

f16vec2 pairs[COLS][BANDS][HELD_PAIRS];

// n and k are those of the lane's first weight.
void fetch_weights(int n, int k);
void hold_weights();
void take_pairs(int step, int n, int k);

int own_row() { return quotient(int(gl_SubgroupInvocationID), PLACES); }
int own_run() { return remainder(int(gl_SubgroupInvocationID), PLACES) * RUN; }

// The word for the first pair of a cell. The others follow, each PLACES words on.
int word_of_cell(int cell) {
  const int RUN_CELLS = RUN / 8;
  int run = quotient(cell, RUN_CELLS);
  return (quotient(run, PLACES) * RUN_CELLS + remainder(cell, RUN_CELLS)) * 4 * PLACES + remainder(run, PLACES);
}

// Elements i and i + 4 of eight.
uint pair_of_cell(uvec4 x, int i) {
  return packFloat2x16(f16vec2(unpackFloat2x16(x[i / 2])[i % 2], unpackFloat2x16(x[i / 2 + 2])[i % 2]));
}
