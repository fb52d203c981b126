// Products: dense, convolution and quantised alike, since all that differs is in the generated functions.
//
// A workgroup computes a tile with TEAMS_M by TEAMS_N by TEAMS_K teams. A team is a subgroup on matrix units, and else
// one thread. It holds ROWS by COLS fragments of sums, and takes STEPS fragments along k in each stage. The left operand
// goes through shared memory, loaded DEPTH stages ahead. The right one goes straight to the registers of the team that
// needs it, RING steps ahead. The sums meet in shared memory, from where the epilogue takes whole vectors.
//
// Where a window slides along m, its TAPS read the same tile of the left operand, each DILATION rows further down.
//
// With PAIRS, threads multiply and add in fp16, two columns at a time. Only the latest 32 terms of a sum are added so.

#if MATRIX
#define Cell uvec4
#define Loaded Eight
#define TO_QUAD uintBitsToFloat
const int TEAM = SUBGROUP, VECTOR = 8, PACKED_BYTES = PLANES * FRAGMENT_BYTES;
const int SHARE_VECTORS = (SHARE_WORDS + 3) / 4;
struct Share { uvec4 words[SHARE_VECTORS]; };
#elif PAIRS
#define Quad vec4
#define Cell uvec4
#define Loaded uvec4
#define TO_QUAD uintBitsToFloat
const int TEAM = 1, VECTOR = 8, FM = 1, FN = 8, FK = 4;
struct Share { uvec4 rows[FK]; };
// The first two columns hold the latest terms, and the others all those before.
#define Sum f16mat4
#else
#define Cell Quad
#define Loaded Quad
#define Sum Quad
#define TO_QUAD Quad
const int TEAM = 1, VECTOR = 4, FM = 1, FN = 4, FK = 4;
struct Share { Quad rows[FK]; };
#endif

#if !MATRIX
#define PLANES 1
#define PUT(cell, distance, x, low_scale) cells[cell] = x
Share load_b(int batch, int k, int n); // zero beyond K and N
#endif

Loaded load_a(int batch, int m, int k); // zero beyond K
void fetch_early(int item, int batch, int m, int n); // what `store` will read
void store(int item, int part, int batch, int m, int n, Quad sums[VECTOR / 4]);

const int BM = TEAMS_M * ROWS * FM, BN = TEAMS_N * COLS * FN, BK = TEAMS_K * STEPS * FK;
const int A_ROWS = BM + (TAPS - 1) * DILATION, A_CELLS = BK / VECTOR, A_PITCH = PLANES * A_CELLS + 1;
const int A_LOADS = (A_ROWS * A_CELLS + THREADS - 1) / THREADS, STAGE_STEPS = STEPS * TAPS;
const int PASS_M = PASS_ROWS * TEAMS_M * FM, SUM_PITCH = BN / 4 + SUM_PADDING;
shared Cell cells[SHARED_CELLS];

int batch, first_m, first_n, round_k, team_m, team_n, team_k;
Loaded a_ahead[DEPTH][A_LOADS];
Share b_ahead[RING][COLS * PLANES];
Sum sums[ROWS][COLS];
#if PLANES == 2
Sum margins[ROWS][COLS];
#endif

// Load i of a thread is this far below its first one.
const int A_STRIDE = THREADS / A_CELLS;
int a_row() { return quotient(thread_index(), A_CELLS); }
int a_cell() { return remainder(thread_index(), A_CELLS); }

void fetch_a(int slot, int k) {
  UNROLL for (int i = 0; i < A_LOADS; i++) {
    int m = first_m + ((i + 1) * A_STRIDE <= A_ROWS ? a_row() + i * A_STRIDE : min(a_row() + i * A_STRIDE, A_ROWS - 1));
    a_ahead[slot][i] = load_a(batch, RAGGED_M != 0 || (i + 1) * A_STRIDE > BM ? min(m, M - 1) : m, k + a_cell() * VECTOR);
  }
}

void share_a(int slot, int buffer_start) {
  UNROLL for (int i = 0; i < A_LOADS; i++)
    if ((i + 1) * A_STRIDE <= A_ROWS || a_row() + i * A_STRIDE < A_ROWS) {
      int line = buffer_start + a_row() * A_PITCH + i * A_STRIDE * A_PITCH;
#if DEQUANTISES
      UNROLL for (int pair = 0; pair < 4; pair++) {
        int first = word_of_cell(a_cell());
        cells[line + quotient(first, 4) + pair * PLACES / 4][remainder(first, 4) + pair * PLACES % 4] = pair_of_cell(a_ahead[slot][i], pair);
      }
#else
      PUT(line + a_cell(), A_CELLS, a_ahead[slot][i], LOW_SCALE);
#endif
    }
}

// A round is DEPTH stages. These give the k of a team's step, less that of the round and of the team.
int k_of(int step) { return step / STAGE_STEPS * BK + step % STAGE_STEPS / TAPS * FK; }
int n_of(int col) { return first_n + (col * TEAMS_N + team_n) * FN; }
int team_start() { return round_k + team_k * STEPS * FK; }

#if DEQUANTISES
// Beyond K the activations are zeros.
int run_start(int stage) { return RAGGED_K != 0 ? min(team_start() + stage * BK + own_run(), K - RUN) : team_start() + stage * BK + own_run(); }
void fetch_b(int slot, int step) { if (step % STEPS == 0) fetch_weights(n_of(0) + own_row(), run_start(step / STEPS)); }

void multiply(int slot, int step, int a_start) {
  take_pairs(step, n_of(0) + own_row(), run_start(0));
  Left weights[COLS];
  UNROLL for (int col = 0; col < COLS; col++) {
    Left fragment;
    UNROLL for (int e = 0; e < BANDS * 2 * HELD_PAIRS; e++) fragment[e] = pairs[col][e / 2 / HELD_PAIRS][e / 2 % HELD_PAIRS][e % 2];
    weights[col] = fragment;
  }
  UNROLL for (int row = 0; row < ROWS; row++) {
    Right a;
    coopMatLoad(a, cells, a_start + row * TEAMS_M * FM * A_PITCH, A_PITCH, BY_COLUMNS);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = coopMatMulAdd(weights[col], a, sums[row][col]);
  }
}

void share_sum(Sum sum, int cell) { coopMatStore(sum, cells, cell, SUM_PITCH, BY_COLUMNS); }
#elif MATRIX
Address b_columns[COLS];

// `part` counts the planes of each column.
Address b_address(int part, int step) {
  Address from = at(at(b_columns[part / PLANES], team_start(), PACKED_BYTES / FK), k_of(step) + step % TAPS * K, PACKED_BYTES / FK);
#if PLANES == 2
  from = at(from, part % PLANES, FRAGMENT_BYTES);
#endif
  return from;
}

void fetch_b(int slot, int step) {
  UNROLL for (int part = 0; part < COLS * PLANES; part++) {
    Address from = b_address(part, step);
    bool inside = RAGGED_K == 0 || team_start() + k_of(step) < K;
    UNROLL for (int i = 0; i < SHARE_VECTORS; i++)
      b_ahead[slot][part].words[i] = !inside ? uvec4(0) : SHARE_WORDS >= 4 ? load128(at(from, i, 16)) : SHARE_WORDS == 2 ? load64(from).xyxy : uvec4(load32(from));
  }
}

void multiply(int slot, int step, int a_start) {
  Right b[COLS * PLANES];
  UNROLL for (int part = 0; part < COLS * PLANES; part++) {
    if (IN_SHARES(b[part])) {
      UNROLL for (int w = 0; w < SHARE_WORDS; w++) {
        f16vec2 pair = unpackFloat2x16(b_ahead[slot][part].words[w / 4][w % 4]);
        b[part][2 * w] = pair.x;
        b[part][2 * w + 1] = pair.y;
      }
    } else if (team_start() + k_of(step) < K) {
      coopMatLoad(b[part], Packed(b_address(part, step)).v, 0, FK / 8, BY_COLUMNS);
    } else {
      b[part] = Right(0.0);
    }
  }
#if PLANES == 2
  Right small[COLS], sizes[COLS];
  UNROLL for (int col = 0; col < COLS; col++) {
    small[col] = b[2 * col] * float16_t(1.0 / LOW_SCALE);
    sizes[col] = b[2 * col];
    TAKE_ALLOWANCE(sizes[col], WEIGHT_ALLOWANCE)
  }
#endif
  UNROLL for (int row = 0; row < ROWS; row++) {
    Left a;
    coopMatLoad(a, cells, a_start + row * TEAMS_M * FM * A_PITCH, A_PITCH, BY_ROWS);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = coopMatMulAdd(a, b[col * PLANES], sums[row][col]);
#if PLANES == 2
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = coopMatMulAdd(a, b[2 * col + 1], sums[row][col]);
    TAKE_ALLOWANCE(a, ALLOWANCE)
    UNROLL for (int col = 0; col < COLS; col++) margins[row][col] = coopMatMulAdd(a, sizes[col], margins[row][col]);
    coopMatLoad(a, cells, a_start + row * TEAMS_M * FM * A_PITCH + A_CELLS, A_PITCH, BY_ROWS);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = coopMatMulAdd(a, small[col], sums[row][col]);
#endif
  }
}

void share_sum(Sum sum, int cell) { coopMatStore(sum, cells, cell, SUM_PITCH, BY_ROWS); }
#else
void fetch_b(int slot, int step) {
  UNROLL for (int col = 0; col < COLS; col++) b_ahead[slot][col] = load_b(batch, team_start() + k_of(step), n_of(col));
}

#if PAIRS
f16vec4 halves(uvec2 words) { return f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y)); }

// A step takes half a cell of each row.
void multiply(int slot, int step, int a_start) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    int cell = a_start + row * TEAMS_M * A_PITCH, word = step % 2 * 2;
    f16vec4 a = halves(uvec2(cells[cell][word], cells[cell][word + 1]));
    UNROLL for (int col = 0; col < COLS; col++)
      UNROLL for (int i = 0; i < FK; i++) {
        sums[row][col][0] = fma(f16vec4(a[i]), halves(b_ahead[slot][col].rows[i].xy), sums[row][col][0]);
        sums[row][col][1] = fma(f16vec4(a[i]), halves(b_ahead[slot][col].rows[i].zw), sums[row][col][1]);
      }
  }
}

// Kahan's summation: what the earlier terms have no bits for stays with the latest. That loses no more than a sum in
// fp32 would, and takes a third fewer registers.
void carry() {
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int col = 0; col < COLS; col++)
      UNROLL for (int i = 0; i < 2; i++) {
        f16vec4 latest = sums[row][col][i], earlier = sums[row][col][2 + i];
        precise f16vec4 total = earlier + latest, rest = latest - (total - earlier);
        sums[row][col][i] = rest;
        sums[row][col][2 + i] = total;
      }
}

void share_sum(Sum sum, int cell) {
  UNROLL for (int i = 0; i < 2; i++) cells[cell + i] = floatBitsToUint(vec4(sum[i]) + vec4(sum[2 + i]));
}
#else
void multiply(int slot, int step, int a_start) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    Quad a = cells[a_start + row * TEAMS_M * A_PITCH];
    UNROLL for (int col = 0; col < COLS; col++)
      UNROLL for (int i = 0; i < FK; i++) sums[row][col] += terms(a[i], b_ahead[slot][col].rows[i]);
  }
}

void share_sum(Sum sum, int cell) { cells[cell] = sum; }
#endif
#endif

int buffer_start;
bool more; // whether another round follows

void run_tap(int slot, int step, int tap) {
  int index = slot * STAGE_STEPS + step * TAPS + tap, line = team_m * FM + tap * DILATION;
  multiply(index % RING, index, buffer_start + line * A_PITCH + team_k * (STEPS * FK / VECTOR) + step * FK / VECTOR);
  if (more || index + RING < DEPTH * STAGE_STEPS) fetch_b(index % RING, index + RING);
}

#define RUN_TAP(tap) run_tap(slot, step, tap)
void run_step(int slot, int step) TIMES(TAPS, RUN_TAP)

#define RUN_STEP(step) run_step(slot, step)
void run_stage(int slot) {
  if (BUFFERS == 1 && STAGES > 1) barrier();
  share_a(slot, buffer_start);
#if DEQUANTISES
  hold_weights();
#endif
  if (more) fetch_a(slot, round_k + (DEPTH + slot) * BK);
  barrier();
  TIMES(STEPS, RUN_STEP)
  if (BUFFERS == 2) buffer_start = A_ROWS * A_PITCH - buffer_start;
}

void start_b(int slot) {
  UNROLL for (int step = 0; step < STAGE_STEPS; step++)
    if (slot * STAGE_STEPS + step < RING) fetch_b(slot * STAGE_STEPS + step, slot * STAGE_STEPS + step);
}

void start_stage(int slot) {
  fetch_a(slot, round_k + slot * BK);
  if (AWAITS == 0) start_b(slot);
}

// Matrix units round their sums towards zero. Over a long k that would show in fp32, so each round starts afresh.
#if PLANES == 2
Sum earlier[ROWS][COLS];
#define EACH_SUM(statement) UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int col = 0; col < COLS; col++) statement
#else
#define EACH_SUM(statement)
#endif

// The last round is a copy without the loads for the next. A condition in their place costs more than the code does.
void accumulate() {
  buffer_start = 0;
  TIMES(DEPTH, start_stage)
  EACH_SUM(margins[row][col] = earlier[row][col] = Sum(0.0));
  more = true;
  LOOP for (int round = 1; round < STAGES / DEPTH; round++, round_k += DEPTH * BK) {
    TIMES(DEPTH, run_stage)
    EACH_SUM(earlier[row][col] += sums[row][col]);
    EACH_SUM(sums[row][col] = Sum(0.0));
#if PAIRS
    if (round % (32 / (STEPS * FK)) == 0) carry();
#endif
  }
  more = false;
  TIMES(DEPTH, run_stage)
  EACH_SUM(sums[row][col] = (sums[row][col] + earlier[row][col]) * (1.0 / WEIGHT_SCALE));
}

// The epilogue's items are vectors. A thread has ITEMS in each pass, each ITEM_STRIDE rows below the one before.
const int ACROSS = BN / VECTOR, ITEM_STRIDE = THREADS / ACROSS, ITEMS = (PASS_M + ITEM_STRIDE - 1) / ITEM_STRIDE;
// A small tile has the registers to load for its epilogue before it starts on the sums.
const bool FETCH_FIRST = FRUGAL == 0 && PASS_ROWS == ROWS && ITEMS <= 4 && ROWS * COLS <= 8;
bool has_items() { return THREADS % ACROSS == 0 || thread_index() < ITEM_STRIDE * ACROSS; }
int item_row(int item) { return (has_items() ? quotient(thread_index(), ACROSS) : 0) + item * ITEM_STRIDE; }
int item_column() { return remainder(thread_index(), ACROSS) * VECTOR; }

void fetch_items(int pass) {
  int n = RAGGED_N != 0 ? min(first_n + item_column(), (N - 1) / VECTOR * VECTOR) : first_n + item_column();
  UNROLL for (int item = 0; item < ITEMS; item++) {
    int m = first_m + pass * PASS_M + item_row(item);
    fetch_early(item, batch, RAGGED_M != 0 || PASS_M % ITEM_STRIDE != 0 ? min(m, M - 1) : m, n);
  }
}

#if PLANES == 2
void check_margins() {
  bool holds = true;
  EACH_SUM(holds = margins_hold(margins[row][col], 2.0 * ALLOWANCE * WEIGHT_ALLOWANCE * float(STAGES * BK * TAPS)) && holds);
  if (!holds) report_range();
}
#endif

void finish(int part) {
  int n = first_n + item_column();
  LOOP for (int pass = 0; pass < ROWS / PASS_ROWS; pass++) {
    if (!FETCH_FIRST) fetch_items(pass);
    barrier();
    UNROLL for (int row = 0; row < ROWS; row++)
      if (row / PASS_ROWS == pass) {
        int line = team_k * PASS_M + (row % PASS_ROWS * TEAMS_M + team_m) * FM;
        UNROLL for (int col = 0; col < COLS; col++) share_sum(sums[row][col], line * SUM_PITCH + (col * TEAMS_N + team_n) * FN / 4);
      }
    barrier();
    Quad totals[ITEMS][VECTOR / 4];
    UNROLL for (int item = 0; item < ITEMS; item++)
      UNROLL for (int i = 0; i < VECTOR / 4; i++) {
        int cell = ((item + 1) * ITEM_STRIDE <= PASS_M ? item_row(item) : min(item_row(item), PASS_M - 1)) * SUM_PITCH + item_column() / 4 + i;
        totals[item][i] = TO_QUAD(cells[cell]);
        UNROLL for (int t = 1; t < TEAMS_K; t++) totals[item][i] += TO_QUAD(cells[cell + t * PASS_M * SUM_PITCH]);
      }
#if PAIRS
    vec4 together = vec4(0.0);
    UNROLL for (int item = 0; item < ITEMS; item++) together += totals[item][0] + totals[item][1];
    if (!all(lessThan(abs(together), vec4(INFINITY)))) report_range();
#endif
    UNROLL for (int item = 0; item < ITEMS; item++) {
      int m = first_m + pass * PASS_M + item_row(item);
      if (has_items() && ((item + 1) * ITEM_STRIDE <= PASS_M || item_row(item) < PASS_M) && (RAGGED_M == 0 || m < M) && (RAGGED_N == 0 || n < N)) {
        store(item, part, batch, m, n, totals[item]);
      }
    }
  }
}

void work() {
  if (spare_group()) return;
  // Tiles go down bands of BAND rows, so that those that run together share operands in the cache.
  int tile = remainder(group_index(), TILES_M * TILES_N), rest = quotient(group_index(), TILES_M * TILES_N);
  int band = quotient(tile, BAND * TILES_N), in_band = tile - band * BAND * TILES_N;
  int height = BAND == 1 ? 1 : min(BAND, TILES_M - band * BAND), part = remainder(rest, SPLIT);
  batch = quotient(rest, SPLIT);
  first_m = (band * BAND + remainder(in_band, height)) * BM;
  first_n = quotient(in_band, height) * BN;
  round_k = part * STAGES * BK;

  int team = quotient(thread_index(), TEAM);
#if MATRIX
  team = int(gl_SubgroupID);
#endif
  team_n = remainder(team, TEAMS_N);
  team_m = remainder(quotient(team, TEAMS_N), TEAMS_M);
  team_k = TEAMS_K == 1 ? 0 : quotient(team, TEAMS_N * TEAMS_M);
#if MATRIX && !DEQUANTISES
  UNROLL for (int col = 0; col < COLS; col++) {
    int fragment = quotient(n_of(col), FN);
    if (RAGGED_N != 0) fragment = min(fragment, N_FRAGMENTS - 1);
    Right sample_;
    Address start = at(PACKED, IN_SHARES(sample_) ? share_index() : 0, SHARE_WORDS * 4);
    b_columns[col] = RAGGED_N != 0 || col == 0 ? at(start, (batch * N_FRAGMENTS + fragment) * K_FRAGMENTS, PACKED_BYTES)
                                               : at(b_columns[0], col * TEAMS_N * K_FRAGMENTS, PACKED_BYTES);
  }
#endif
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = Sum(0);
#if AWAITS
  TIMES(DEPTH, start_b)
  if (!await()) return;
#endif
  if (FETCH_FIRST) fetch_items(0);
  accumulate();
#if PLANES == 2
  check_margins();
#endif
  finish(part);
}
