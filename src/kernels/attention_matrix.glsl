// Attention on matrix units, with the softmax computed block by block.
//
// A team, which is a subgroup, takes ROWS fragments of queries. The workgroup brings BLOCK keys and values at a time into
// shared memory, and TEAMS_N teams with the same queries each take a part of them, in CHUNKS turns.
//
// A row's reference is the number subtracted before the exponential, and any gives the same quotient. So it is raised
// only when a score exceeds it by HEADROOM, which seldom happens after the first block.

// In a row with one large weight, a result rests on a single value, and all other weights are tiny. So on two planes both
// are scaled up, as far as their range allows.
const float WEIGHT_BOOST = 1024.0, VALUE_BOOST = 32.0;
const float HEADROOM = PLANES == 2 ? 5.0 : 8.0, LOWEST = LINEAR != 0 ? -1e30 : -3.4028234e38;
const int TEAMS = THREADS / SUBGROUP, TEAMS_M = TEAMS / TEAMS_N, BM = TEAMS_M * ROWS * FM;
const int KEYS = BLOCK / CHUNKS / TEAMS_N / FN, DEPTH = K_WIDTH / FK, COLS = V_WIDTH / FN;
const int K_CELLS = K_WIDTH / 8, V_CELLS = V_WIDTH / 8, K_PITCH = PLANES * K_CELLS + 1, V_PITCH = PLANES * V_CELLS + 1;
const int K_LOADS = (BLOCK * K_CELLS + THREADS - 1) / THREADS, V_LOADS = (BLOCK * V_CELLS + THREADS - 1) / THREADS;
const int V_START = BLOCK * K_PITCH, SUM_PITCH = V_WIDTH / 4 + 1;

// Up to SCRATCH_START, `cells` has first the queries, then keys and values, and last the sums.
int batch, first_m, first_n, team_m, team_n;
int first_line; // of the block, for the keys in hand
// Where the score is the product times a constant, that is left to the exponential: weight = exp2(gain * x - reference).
float gain;
Eight k_ahead[K_LOADS], v_ahead[V_LOADS];
Left queries[ROWS][DEPTH][PLANES], weights[ROWS][KEYS][PLANES];
PerRow reference[ROWS], total[ROWS];
Sum scores[ROWS][KEYS], sums[ROWS][COLS];
#if PLANES == 2
Sum margins[ROWS][COLS];
bool margins_held;
#endif

// Load i of a thread, in a tile that is `width` cells wide.
int tile_row(int i, int width) {
  return THREADS % width == 0 ? quotient(thread_index(), width) + i * (THREADS / width) : quotient(i * THREADS + thread_index(), width);
}
int tile_cell(int i, int width) { return remainder((THREADS % width == 0 ? 0 : i * THREADS) + thread_index(), width); }
void put(int start, int rows, int width, int i, Eight x) {
  if (rows * width % THREADS == 0 || tile_row(i, width) < rows)
    PUT(start + tile_row(i, width) * (PLANES * width + 1) + tile_cell(i, width), width, x, LOW_SCALE);
}

int tile_key(int i, int width) {
  return THREADS % (width * FN) == 0 ? key_in_column(tile_row(0, width)) + i * (THREADS / width) : key_in_column(tile_row(i, width));
}

// Keys beyond the last repeat it, and get no weight.
void fetch_keys(int from, bool ends) {
  UNROLL for (int i = 0; i < K_LOADS; i++) {
    int n = from + tile_key(i, K_CELLS);
    k_ahead[i] = load_k(batch, ends || BLOCK * K_CELLS % THREADS != 0 ? min(n, N - 1) : n, tile_cell(i, K_CELLS) * 8);
  }
  UNROLL for (int i = 0; i < V_LOADS; i++) {
    int n = from + tile_key(i, V_CELLS);
    v_ahead[i] = (ends || BLOCK * V_CELLS % THREADS != 0) && n >= N ? Eight(0) : load_v(batch, n, tile_cell(i, V_CELLS) * 8);
  }
}

void fetch_next(int from) {
  if (from >= end_key()) return;
  if (RAGGED_N != 0 && (SOFTWARE != 0 || from + BLOCK > N)) fetch_keys(from, true);
  else fetch_keys(from, false);
}

void load_queries() {
  const int LOADS = (BM * K_CELLS + THREADS - 1) / THREADS;
  float factor = 1.0;
#if LINEAR
  factor = score(batch, 0, 0, 1.0);
#endif
  gain = max(abs(factor), 1e-30) * LOG2_E;
  Eight loaded[LOADS];
  UNROLL for (int i = 0; i < LOADS; i++) loaded[i] = load_q(batch, min(first_m + tile_row(i, K_CELLS), M - 1), tile_cell(i, K_CELLS) * 8);
  UNROLL for (int i = 0; i < LOADS; i++) put(0, BM, K_CELLS, i, factor < 0.0 ? NEGATED(loaded[i]) : loaded[i]);
  if (LINEAR == 0 || RAGGED_N != 0) find_places();
  barrier();
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int d = 0; d < DEPTH; d++)
      UNROLL for (int plane = 0; plane < PLANES; plane++)
        coopMatLoad(queries[row][d][plane], cells, (team_m * ROWS + row) * FM * K_PITCH + plane * K_CELLS + d * FK / 8, K_PITCH, BY_ROWS);
}

// The power of two by which x exceeds the reference.
float excess(float x, float from) { return LINEAR != 0 ? fma(x, gain, -from) : (x - from) * LOG2_E; }

#if LINEAR
void find_scores(inout Sum x, int m, int n) {}
#elif PLACED
vec4 score_run(int batch, int m, int n, vec4 products); // anything beyond N

void find_scores(inout Sum x, int m, int n) {
  vec4 runs[LANE_ROWS];
  EACH(x) runs[slot_of(e)][run_place(e)] = x[e];
  EACH_SLOT(runs) runs[e] = score_run(batch, min(m + slot_row(e), M - 1), n + run_start(), runs[e]);
  EACH(x) x[e] = runs[slot_of(e)][run_place(e)];
}
#else
void find_scores(inout Sum x, int m, int n) {
  EACH(x) x[e] = score(batch, min(m + row_of(e), M - 1), RAGGED_N != 0 ? min(n + key_of(e), N - 1) : n + key_of(e), x[e]);
}
#endif

int team_row(int row) { return first_m + (team_m * ROWS + row) * FM; }

void score_row(int row) {
  UNROLL for (int key = 0; key < KEYS; key++) find_scores(scores[row][key], team_row(row), first_n + first_line + key * FN);
}

void hide_beyond_end(int row) {
  UNROLL for (int key = 0; key < KEYS; key++) EACH(scores[0][0])
    scores[row][key][e] = key_of(e) < N - first_n - first_line - key * FN ? scores[row][key][e] : -INFINITY;
}

PerRow top[ROWS];
float most;

void find_top(int row) {
  EACH(scores[0][0]) {
    float x = scores[row][0][e];
    UNROLL for (int key = 1; key < KEYS; key++) x = max(x, scores[row][key][e]);
#if PLACED
    if (run_place(e) > 0) x = max(x, top[row][slot_of(e)]);
#endif
    top[row][slot_of(e)] = x;
  }
  EACH_SLOT(top[0]) most = max(most, excess(top[row][e], reference[row][e]));
}

void raise(int row) {
  PerRow scale = row_maxima(top[row]);
  EACH_SLOT(scale) {
    float raised = max(LINEAR != 0 ? scale[e] * gain : scale[e], reference[row][e]);
    scale[e] = exp2((reference[row][e] - raised) * (LINEAR != 0 ? 1.0 : LOG2_E));
    reference[row][e] = raised;
    total[row][e] *= scale[e];
  }
  UNROLL for (int col = 0; col < COLS; col++) EACH(sums[0][0]) {
    sums[row][col][e] *= scale[slot_of(e)];
#if PLANES == 2
    margins[row][col][e] *= scale[slot_of(e)];
#endif
  }
}

void weigh(int row) {
  UNROLL for (int key = 0; key < KEYS; key++) {
    Sum weight;
    EACH(weight) total[row][slot_of(e)] += weight[e] = exp2(excess(scores[row][key][e], reference[row][slot_of(e)]));
#if PLANES == 2
    Sum rest;
    EACH(weight) {
      weight[e] *= WEIGHT_BOOST;
      float high = unpackHalf2x16(opaque(pack_halves(lifted(weight[e].xxxx, LOW_SCALE).x, 0.0))).x;
      rest[e] = (weight[e] - high) * LOW_SCALE;
      weight[e] = high;
    }
    weights[row][key][1] = as_operand(rest);
#endif
    weights[row][key][0] = as_operand(weight);
  }
}

// Adds the product of the high planes to `sum`, and those with a low plane to `rest`.
void multiply(inout Sum sum, inout Sum rest, inout Sum margin, Left a[PLANES], Right b[PLANES]) {
  sum = coopMatMulAdd(a[0], b[0], sum);
#if PLANES == 2
  rest = coopMatMulAdd(a[0], b[1], coopMatMulAdd(a[1], b[0], rest));
  TAKE_ALLOWANCE(a[0], ALLOWANCE)
  TAKE_ALLOWANCE(b[0], ALLOWANCE)
  margin = coopMatMulAdd(a[0], b[0], margin);
#endif
}

void attend() {
  Sum rest[ROWS], margin[ROWS];
  Right b[PLANES];
  UNROLL for (int key = 0; key < KEYS; key++) {
    UNROLL for (int row = 0; row < ROWS; row++) scores[row][key] = rest[row] = margin[row] = Sum(0.0);
    UNROLL for (int d = 0; d < DEPTH; d++) {
      UNROLL for (int plane = 0; plane < PLANES; plane++)
        coopMatLoad(b[plane], cells, (first_line + key * FN) * K_PITCH + plane * K_CELLS + d * FK / 8, K_PITCH, BY_COLUMNS);
      UNROLL for (int row = 0; row < ROWS; row++) multiply(scores[row][key], rest[row], margin[row], queries[row][d], b);
    }
#if PLANES == 2
    UNROLL for (int row = 0; row < ROWS; row++) {
      EACH(rest[0]) scores[row][key][e] += rest[row][e] * (1.0 / LOW_SCALE);
      margins_held = margins_held && margins_hold(margin[row], 2.0 * ALLOWANCE * ALLOWANCE * K_WIDTH);
    }
#endif
  }
  if (LINEAR == 0) TIMES(ROWS, score_row)
  most = 0.0;
  TIMES(ROWS, find_top)
  // One branch has all that is seldom done, since a compiler overlaps nothing across it.
  bool ends = RAGGED_N != 0 && first_n + first_line + KEYS * FN > N;
  if (subgroupAny(most > HEADROOM) || ends) {
    if (ends) TIMES(ROWS, hide_beyond_end)
    if (ends) TIMES(ROWS, find_top)
    TIMES(ROWS, raise)
  }
  TIMES(ROWS, weigh)
  UNROLL for (int col = 0; col < COLS; col++) {
    // Matrix units round a sum towards zero, which over many keys would show in fp32.
    Sum block[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) {
      rest[row] = margin[row] = Sum(0.0);
      if (PLANES == 2) block[row] = Sum(0.0);
      else block[row] = sums[row][col];
    }
    UNROLL for (int key = 0; key < KEYS; key++) {
      UNROLL for (int plane = 0; plane < PLANES; plane++)
        coopMatLoad(b[plane], cells, V_START + (first_line + key * FK) * V_PITCH + plane * V_CELLS + col * FN / 8, V_PITCH, BY_ROWS);
      UNROLL for (int row = 0; row < ROWS; row++) multiply(block[row], rest[row], margin[row], weights[row][key], b);
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
#if PLANES == 2
      EACH(rest[0]) sums[row][col][e] += (block[row][e] + rest[row][e] * (1.0 / LOW_SCALE)) * (1.0 / (WEIGHT_BOOST * VALUE_BOOST));
      margins[row][col] += margin[row];
#else
      sums[row][col] = block[row];
#endif
    }
  }
}

// Each team leaves a line for each query: its sums, and then its reference and its total. Threads join those of a query.
void finish(int row) {
  int start = (team_n * TEAMS_M + team_m) * FM * SUM_PITCH;
  barrier();
  UNROLL for (int col = 0; col < COLS; col++) coopMatStore(sums[row][col], cells, start + col * FN / 4, SUM_PITCH, BY_ROWS);
  note_rows(reference[row], total[row], start + V_WIDTH / 4, SUM_PITCH, TEAMS_N > 1 || SPAN != 0);
  barrier();
  const int TEAM_PITCH = TEAMS_M * FM * SUM_PITCH;
  LOOP for (int item = thread_index(); item < TEAMS_M * FM * V_CELLS; item += THREADS) {
    int line = quotient(item, V_CELLS), d = remainder(item, V_CELLS) * 8, cell = line * SUM_PITCH;
    int m = first_m + (quotient(line, FM) * ROWS + row) * FM + remainder(line, FM);
    float top = LOWEST, all = 0.0;
    vec4 low = vec4(0.0), high = vec4(0.0);
    UNROLL for (int t = 0; t < TEAMS_N; t++) top = max(top, uintBitsToFloat(cells[cell + t * TEAM_PITCH + V_WIDTH / 4].x));
    UNROLL for (int t = 0; t < TEAMS_N; t++, cell += TEAM_PITCH) {
      vec2 state = uintBitsToFloat(cells[cell + V_WIDTH / 4].xy);
      float scale = TEAMS_N == 1 ? 1.0 : exp2((state.x - top) * (LINEAR != 0 ? 1.0 : LOG2_E));
      all += scale * state.y;
      low += scale * uintBitsToFloat(cells[cell + d / 4]);
      high += scale * uintBitsToFloat(cells[cell + d / 4 + 1]);
    }
    if (m < M && d < V) store(part_index(), batch, m, d, vec4[](low, high), LINEAR != 0 ? top / LOG2_E : top, all);
  }
}

void work() {
  if (spare_group()) return;
  team_m = remainder(int(gl_SubgroupID), TEAMS_M);
  team_n = TEAMS_N == 1 ? 0 : quotient(int(gl_SubgroupID), TEAMS_M);
  scratch = SCRATCH_START + int(gl_SubgroupID) * FM * PITCH;
  batch = batch_index();
  first_m = tile_index() * BM;
  first_n = first_key();
  fetch_keys(first_n, RAGGED_N != 0);
  load_queries();
  UNROLL for (int row = 0; row < ROWS; row++) {
    reference[row] = PerRow(LOWEST);
    total[row] = PerRow(0.0);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = Sum(0.0);
#if PLANES == 2
    UNROLL for (int col = 0; col < COLS; col++) margins[row][col] = Sum(0.0);
    margins_held = true;
#endif
  }
  LOOP do {
    barrier();
    UNROLL for (int i = 0; i < K_LOADS; i++) put(0, BLOCK, K_CELLS, i, k_ahead[i]);
#if PLANES == 2
    UNROLL for (int i = 0; i < V_LOADS; i++) v_ahead[i] *= VALUE_BOOST;
#endif
    UNROLL for (int i = 0; i < V_LOADS; i++) put(V_START, BLOCK, V_CELLS, i, v_ahead[i]);
    fetch_next(first_n + BLOCK);
    barrier();
#if CHUNKS == 1 // Even a loop of one turn doubles the time that lavapipe takes to compile.
    first_line = team_n * KEYS * FN;
    if (team_row(0) < M) attend();
#else
    LOOP for (int chunk = 0; chunk < CHUNKS && team_row(0) < M && first_n + chunk * (BLOCK / CHUNKS) < N; chunk++) {
      first_line = (chunk * TEAMS_N + team_n) * KEYS * FN;
      attend();
    }
#endif
    first_n += BLOCK;
  } while (first_n < end_key());
#if PLANES == 2
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int col = 0; col < COLS; col++) margins_held = margins_held && margins_hold(margins[row][col], 2.0 * ALLOWANCE * ALLOWANCE * float(N));
  if (!margins_held) report_range();
#endif
  TIMES(ROWS, finish)
}
