// Products: dense, convolution and quantised alike, since all that differs is in the generated functions.
//
// A workgroup computes a tile with TEAMS_M by TEAMS_N by TEAMS_K teams. A team is a subgroup on matrix units, and else
// one thread. It holds ROWS by COLS fragments of sums, and takes STEPS fragments along k in each stage. The left operand
// goes through shared memory, loaded DEPTH stages ahead. The right one goes straight to the registers of the team that
// needs it, RING steps ahead. The sums meet in shared memory, from where the epilogue takes whole vectors.

#if MATRIX
#define Cell uvec4
#define Quad vec4
#define TO_QUAD uintBitsToFloat
const int TEAM = SUBGROUP, VECTOR = 8;
struct Share { uint words[SHARE_WORDS]; };
#else
#define Cell Quad
#define Sum Quad
#define TO_QUAD Quad
const int TEAM = 1, VECTOR = 4, FM = 1, FN = 4, FK = 4;
struct Share { Quad rows[FK]; };
Share load_b(int batch, int k, int n); // zero beyond K and N
#endif

Cell load_a(int batch, int m, int k); // zero beyond K
void store(int part, int batch, int m, int n, Quad sums[VECTOR / 4]);

const int BM = TEAMS_M * ROWS * FM, BN = TEAMS_N * COLS * FN, BK = TEAMS_K * STEPS * FK;
const int A_CELLS = BK / VECTOR, A_PITCH = A_CELLS + 1, A_LOADS = (BM * A_CELLS + THREADS - 1) / THREADS;
const int PASS_M = PASS_ROWS * TEAMS_M * FM, SUM_PITCH = BN / 4 + SUM_PADDING;
shared Cell cells[SHARED_CELLS];

int batch, first_m, first_n, first_k, team_m, team_n, team_k;
Cell a_ahead[DEPTH][A_LOADS];
Share b_ahead[RING][COLS];
Sum sums[ROWS][COLS];

bool loads_a(int cell) { return BM * A_CELLS % THREADS == 0 || cell < BM * A_CELLS; }

void fetch_a(int slot, int stage) {
  UNROLL for (int i = 0; i < A_LOADS; i++) {
    int cell = i * THREADS + thread_index(), m = first_m + quotient(cell, A_CELLS);
    int k = first_k + stage * BK + remainder(THREADS % A_CELLS == 0 ? thread_index() : cell, A_CELLS) * VECTOR;
    if (loads_a(cell)) a_ahead[slot][i] = load_a(batch, RAGGED_M != 0 ? min(m, M - 1) : m, k);
  }
}

void share_a(int slot, int buffer_start) {
  UNROLL for (int i = 0; i < A_LOADS; i++) {
    int cell = i * THREADS + thread_index();
    if (loads_a(cell)) cells[buffer_start + quotient(cell, A_CELLS) * A_PITCH + remainder(cell, A_CELLS)] = a_ahead[slot][i];
  }
}

int k_of(int stage, int step) { return first_k + (stage + step / STEPS) * BK + (team_k * STEPS + step % STEPS) * FK; }
int n_of(int col) { return first_n + (col * TEAMS_N + team_n) * FN; }

#if MATRIX
Address b_columns[COLS];

void fetch_b(int slot, int k) {
  UNROLL for (int col = 0; col < COLS; col++) {
    Address from = at(at(b_columns[col], int(gl_SubgroupInvocationID), SHARE_WORDS * 4), k, FRAGMENT_BYTES / FK);
    bool inside = RAGGED_K == 0 || k < K;
    UNROLL for (int w = 0; w < SHARE_WORDS; w += SHARE_WORDS % 4 == 0 ? 4 : 1) {
      uvec4 words = !inside ? uvec4(0) : SHARE_WORDS % 4 == 0 ? load128(at(from, w, 4)) : uvec4(load32(at(from, w, 4)));
      UNROLL for (int i = 0; i < (SHARE_WORDS % 4 == 0 ? 4 : 1); i++) b_ahead[slot][col].words[w + i] = words[i];
    }
  }
}

void multiply(int slot, int k, int a_start) {
  Right b[COLS];
  UNROLL for (int col = 0; col < COLS; col++) {
    if (IN_SHARES(b[col])) {
      UNROLL for (int w = 0; w < SHARE_WORDS; w++) {
        f16vec2 pair = unpackFloat2x16(b_ahead[slot][col].words[w]);
        b[col][2 * w] = pair.x;
        b[col][2 * w + 1] = pair.y;
      }
    } else if (k < K) {
      coopMatLoad(b[col], Packed(at(b_columns[col], k, FRAGMENT_BYTES / FK)).v, 0, FK / 8, BY_COLUMNS);
    } else {
      b[col] = Right(0.0);
    }
  }
  UNROLL for (int row = 0; row < ROWS; row++) {
    Left a;
    coopMatLoad(a, cells, a_start + row * TEAMS_M * FM * A_PITCH, A_PITCH, BY_ROWS);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = coopMatMulAdd(a, b[col], sums[row][col]);
  }
}

void share_sum(Sum sum, int cell) { coopMatStore(sum, cells, cell, SUM_PITCH, BY_ROWS); }
#else
void fetch_b(int slot, int k) {
  UNROLL for (int col = 0; col < COLS; col++) b_ahead[slot][col] = load_b(batch, k, n_of(col));
}

void multiply(int slot, int k, int a_start) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    Quad a = cells[a_start + row * TEAMS_M * A_PITCH];
    UNROLL for (int col = 0; col < COLS; col++)
      UNROLL for (int i = 0; i < FK; i++) sums[row][col] += a[i] * b_ahead[slot][col].rows[i];
  }
}

void share_sum(Sum sum, int cell) { cells[cell] = sum; }
#endif

void accumulate() {
  UNROLL for (int slot = 0; slot < RING; slot++)
    if (slot / STEPS < STAGES) fetch_b(slot, k_of(0, slot));
  UNROLL for (int slot = 0; slot < DEPTH; slot++)
    if (slot < STAGES) fetch_a(slot, slot);
  LOOP for (int first = 0; first < STAGES; first += DEPTH) {
    UNROLL for (int slot = 0; slot < DEPTH; slot++) {
      int stage = first + slot;
      if (slot == 0 || stage < STAGES) {
        int buffer_start = (DEPTH % BUFFERS == 0 ? slot % BUFFERS : stage & (BUFFERS - 1)) * BM * A_PITCH;
        if (BUFFERS == 1 && stage > 0) barrier();
        share_a(slot, buffer_start);
        if (stage + DEPTH < STAGES) fetch_a(slot, stage + DEPTH);
        barrier();
        UNROLL for (int step = 0; step < STEPS; step++) {
          int ring_slot = (slot * STEPS + step) % RING;
          multiply(ring_slot, k_of(stage, step), buffer_start + team_m * FM * A_PITCH + (team_k * STEPS + step) * FK / VECTOR);
          if (stage + (step + RING) / STEPS < STAGES) fetch_b(ring_slot, k_of(stage, step + RING));
        }
      }
    }
  }
}

void finish(int part) {
  LOOP for (int pass = 0; pass < ROWS / PASS_ROWS; pass++) {
    barrier();
    UNROLL for (int row = 0; row < ROWS; row++)
      if (row / PASS_ROWS == pass) {
        int line = team_k * PASS_M + (row % PASS_ROWS * TEAMS_M + team_m) * FM;
        UNROLL for (int col = 0; col < COLS; col++) share_sum(sums[row][col], line * SUM_PITCH + (col * TEAMS_N + team_n) * FN / 4);
      }
    barrier();
    const int ACROSS = BN / VECTOR, ITEMS = PASS_M * ACROSS;
    UNROLL for (int first = 0; first < ITEMS; first += THREADS) {
      int item = first + thread_index(), line = quotient(item, ACROSS), column = remainder(item, ACROSS) * VECTOR;
      int m = first_m + pass * PASS_M + line, n = first_n + column;
      if ((ITEMS % THREADS == 0 || item < ITEMS) && (RAGGED_M == 0 || m < M) && (RAGGED_N == 0 || n < N)) {
        Quad total[VECTOR / 4];
        UNROLL for (int i = 0; i < VECTOR / 4; i++) {
          total[i] = TO_QUAD(cells[line * SUM_PITCH + column / 4 + i]);
          UNROLL for (int t = 1; t < TEAMS_K; t++) total[i] += TO_QUAD(cells[(t * PASS_M + line) * SUM_PITCH + column / 4 + i]);
        }
        store(part, batch, m, n, total);
      }
    }
  }
}

void main() {
  if (spare_group()) return;
  // Tiles go down bands of BAND rows, so that those that run together share operands in the cache.
  int tile = remainder(group_index(), TILES_M * TILES_N), rest = quotient(group_index(), TILES_M * TILES_N);
  int band = quotient(tile, BAND * TILES_N), in_band = tile - band * BAND * TILES_N;
  int height = BAND == 1 ? 1 : min(BAND, TILES_M - band * BAND), part = remainder(rest, SPLIT);
  batch = quotient(rest, SPLIT);
  first_m = (band * BAND + remainder(in_band, height)) * BM;
  first_n = quotient(in_band, height) * BN;
  first_k = part * STAGES * BK;

  int team = quotient(thread_index(), TEAM);
#if MATRIX
  team = int(gl_SubgroupID);
#endif
  team_n = remainder(team, TEAMS_N);
  team_m = remainder(quotient(team, TEAMS_N), TEAMS_M);
  team_k = TEAMS_K == 1 ? 0 : quotient(team, TEAMS_N * TEAMS_M);
#if MATRIX
  UNROLL for (int col = 0; col < COLS; col++) {
    int fragment = quotient(n_of(col), FN);
    if (RAGGED_N != 0) fragment = min(fragment, N_FRAGMENTS - 1);
    b_columns[col] = at(PACKED, (batch * N_FRAGMENTS + fragment) * K_FRAGMENTS, FRAGMENT_BYTES);
  }
#endif
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = Sum(0);
  accumulate();
  finish(part);
}
