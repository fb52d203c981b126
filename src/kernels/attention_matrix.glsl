// Attention on matrix units, with the softmax computed block by block.
//
// Each subgroup takes ROWS fragments of queries. The workgroup brings BLOCK keys and values at a time into shared memory.
// Nothing here knows which lane holds which element of a fragment. So a row's reference, the number subtracted before
// the exponential, is kept as a whole fragment, and is raised only when a score exceeds it by MARGIN: that takes a trip
// through shared memory, but seldom happens after the first block. Any reference gives the same quotient.

#define Quad vec4
#define Halves FRAGMENT(float16_t, FM, FN, Accumulator)

uvec4 load_q(int batch, int m, int d); // zero beyond the width
uvec4 load_k(int batch, int n, int d);
uvec4 load_v(int batch, int n, int d);
float score(int batch, int m, int n, float product);
void store(int batch, int m, int d, vec4 sums[2]);

const float MARGIN = 6.0, LOWEST = -3.4028234e38;
const int TEAMS = THREADS / SUBGROUP, TEAM_M = ROWS * FM, KEYS = BLOCK / FN, DEPTH = K_WIDTH / FK, COLS = V_WIDTH / FN;
const int K_CELLS = K_WIDTH / 8, V_CELLS = V_WIDTH / 8, K_PITCH = K_CELLS + 1, V_PITCH = V_CELLS + 1;
const int K_LOADS = (BLOCK * K_CELLS + THREADS - 1) / THREADS, V_LOADS = (BLOCK * V_CELLS + THREADS - 1) / THREADS;
const int V_START = BLOCK * K_PITCH, SCRATCH_START = V_START + BLOCK * V_PITCH, PITCH = FN / 4 + 1;
shared uvec4 cells[SCRATCH_START + TEAMS * FM * PITCH];

int batch, lane, first_m, scratch;
uvec4 k_ahead[K_LOADS], v_ahead[V_LOADS];
Left queries[ROWS][DEPTH];
Sum places, reference[ROWS], total[ROWS], sums[ROWS][COLS];

#define EACH(fragment) UNROLL for (int e = 0; e < fragment.length(); e++)

// Keys beyond the last repeat it, and get no weight.
void fetch(int first_n) {
  UNROLL for (int i = 0; i < K_LOADS; i++) {
    int cell = i * THREADS + thread_index();
    k_ahead[i] = load_k(batch, min(first_n + quotient(cell, K_CELLS), N - 1), remainder(cell, K_CELLS) * 8);
  }
  UNROLL for (int i = 0; i < V_LOADS; i++) {
    int cell = i * THREADS + thread_index(), n = first_n + quotient(cell, V_CELLS);
    v_ahead[i] = RAGGED_N == 0 || n < N ? load_v(batch, min(n, N - 1), remainder(cell, V_CELLS) * 8) : uvec4(0);
  }
}

void share() {
  UNROLL for (int i = 0; i < K_LOADS; i++) {
    int cell = i * THREADS + thread_index();
    if (BLOCK * K_CELLS % THREADS == 0 || cell < BLOCK * K_CELLS)
      cells[quotient(cell, K_CELLS) * K_PITCH + remainder(cell, K_CELLS)] = k_ahead[i];
  }
  UNROLL for (int i = 0; i < V_LOADS; i++) {
    int cell = i * THREADS + thread_index();
    if (BLOCK * V_CELLS % THREADS == 0 || cell < BLOCK * V_CELLS)
      cells[V_START + quotient(cell, V_CELLS) * V_PITCH + remainder(cell, V_CELLS)] = v_ahead[i];
  }
}

// Gives each element its row's largest element, or its row's sum.
Sum across_rows(Sum x, bool largest) {
  subgroup_sync();
  coopMatStore(x, cells, scratch, PITCH, BY_ROWS);
  subgroup_sync();
  for (int row = lane; row < FM; row += SUBGROUP) {
    vec4 v = uintBitsToFloat(cells[scratch + row * PITCH]);
    UNROLL for (int i = 1; i < FN / 4; i++) {
      vec4 next = uintBitsToFloat(cells[scratch + row * PITCH + i]);
      v = largest ? max(v, next) : v + next;
    }
    float result = largest ? max(max(v.x, v.y), max(v.z, v.w)) : v.x + v.y + (v.z + v.w);
    UNROLL for (int i = 0; i < FN / 4; i++) cells[scratch + row * PITCH + i] = uvec4(floatBitsToUint(result));
  }
  subgroup_sync();
  coopMatLoad(x, cells, scratch, PITCH, BY_ROWS);
  return x;
}

Left as_operand(Sum x) {
#if HAS_MATRIX_CONVERSION
  return Left(Halves(x));
#else
  Left operand;
  subgroup_sync();
  coopMatStore(Halves(x), cells, scratch, PITCH, BY_ROWS);
  subgroup_sync();
  coopMatLoad(operand, cells, scratch, PITCH, BY_ROWS);
  return operand;
#endif
}

void load_queries() {
  const int CELLS = FK / 8, LOADS = (FM * CELLS + SUBGROUP - 1) / SUBGROUP;
  uvec4 loaded[ROWS][DEPTH][LOADS];
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int d = 0; d < DEPTH; d++)
      UNROLL for (int i = 0; i < LOADS; i++) {
        int cell = i * SUBGROUP + lane;
        loaded[row][d][i] = load_q(batch, min(first_m + row * FM + cell / CELLS, M - 1), d * FK + cell % CELLS * 8);
      }
  UNROLL for (int row = 0; row < ROWS; row++)
    UNROLL for (int d = 0; d < DEPTH; d++) {
      subgroup_sync();
      UNROLL for (int i = 0; i < LOADS; i++) {
        int cell = i * SUBGROUP + lane;
        if (cell < FM * CELLS) cells[scratch + cell / CELLS * PITCH + cell % CELLS] = loaded[row][d][i];
      }
      subgroup_sync();
      coopMatLoad(queries[row][d], cells, scratch, PITCH, BY_ROWS);
    }
}

// Each element of `places` holds its own row * FN + column.
void find_places() {
  subgroup_sync();
  for (int cell = lane; cell < FM * FN / 4; cell += SUBGROUP)
    cells[scratch + cell / (FN / 4) * PITCH + cell % (FN / 4)] = floatBitsToUint(vec4(4 * cell + ivec4(0, 1, 2, 3)));
  subgroup_sync();
  coopMatLoad(places, cells, scratch, PITCH, BY_ROWS);
}

void attend(int first_n) {
  Sum s[ROWS][KEYS];
  UNROLL for (int key = 0; key < KEYS; key++) {
    UNROLL for (int row = 0; row < ROWS; row++) s[row][key] = Sum(0.0);
    UNROLL for (int d = 0; d < DEPTH; d++) {
      Right k;
      coopMatLoad(k, cells, key * FN * K_PITCH + d * FK / 8, K_PITCH, BY_COLUMNS);
      UNROLL for (int row = 0; row < ROWS; row++) s[row][key] = coopMatMulAdd(queries[row][d], k, s[row][key]);
    }
  }
  Left weights[ROWS][KEYS];
  UNROLL for (int row = 0; row < ROWS; row++) {
    Sum top = reference[row];
    UNROLL for (int key = 0; key < KEYS; key++) EACH(top) {
      int m = first_m + row * FM + quotient(int(places[e]), FN), n = first_n + key * FN + remainder(int(places[e]), FN);
      s[row][key][e] = score(batch, min(m, M - 1), RAGGED_N != 0 ? min(n, N - 1) : n, s[row][key][e]);
    }
    if (RAGGED_N != 0 && first_n + BLOCK > N)
      UNROLL for (int key = 0; key < KEYS; key++) EACH(top)
        s[row][key][e] = first_n + key * FN + remainder(int(places[e]), FN) < N ? s[row][key][e] : -INFINITY;
    UNROLL for (int key = 0; key < KEYS; key++) EACH(top) top[e] = max(top[e], s[row][key][e]);
    bool exceeds = false;
    EACH(top) exceeds = exceeds || top[e] - reference[row][e] > MARGIN;
    if (subgroupAny(exceeds)) {
      top = across_rows(top, true);
      EACH(top) {
        float scale = exp2((reference[row][e] - top[e]) * LOG2_E);
        total[row][e] *= scale;
        UNROLL for (int col = 0; col < COLS; col++) sums[row][col][e] *= scale;
      }
      reference[row] = top;
    }
    UNROLL for (int key = 0; key < KEYS; key++) {
      EACH(top) total[row][e] += s[row][key][e] = exp2((s[row][key][e] - reference[row][e]) * LOG2_E);
      weights[row][key] = as_operand(s[row][key]);
    }
  }
  UNROLL for (int key = 0; key < KEYS; key++)
    UNROLL for (int col = 0; col < COLS; col++) {
      Right v;
      coopMatLoad(v, cells, V_START + key * FK * V_PITCH + col * FN / 8, V_PITCH, BY_ROWS);
      UNROLL for (int row = 0; row < ROWS; row++) sums[row][col] = coopMatMulAdd(weights[row][key], v, sums[row][col]);
    }
}

void finish() {
  UNROLL for (int row = 0; row < ROWS; row++) {
    Sum scale = across_rows(total[row], false);
    EACH(scale) scale[e] = NAN_TO_ZERO != 0 && !(scale[e] > 0.0) ? 0.0 : 1.0 / scale[e];
    UNROLL for (int col = 0; col < COLS; col++) {
      EACH(scale) sums[row][col][e] = NAN_TO_ZERO != 0 && scale[e] == 0.0 ? 0.0 : sums[row][col][e] * scale[e];
      subgroup_sync();
      coopMatStore(sums[row][col], cells, scratch, PITCH, BY_ROWS);
      subgroup_sync();
      for (int item = lane; item < FM * FN / 8; item += SUBGROUP) {
        int line = item / (FN / 8), cell = scratch + line * PITCH + item % (FN / 8) * 2;
        int m = first_m + row * FM + line, d = col * FN + item % (FN / 8) * 8;
        if (m < M && d < V) store(batch, m, d, vec4[](uintBitsToFloat(cells[cell]), uintBitsToFloat(cells[cell + 1])));
      }
    }
  }
}

void main() {
  if (spare_group()) return;
  lane = int(gl_SubgroupInvocationID);
  scratch = SCRATCH_START + int(gl_SubgroupID) * FM * PITCH;
  batch = quotient(group_index(), TILES_M);
  first_m = (remainder(group_index(), TILES_M) * TEAMS + int(gl_SubgroupID)) * TEAM_M;
  fetch(0);
  load_queries();
  find_places();
  UNROLL for (int row = 0; row < ROWS; row++) {
    reference[row] = Sum(LOWEST);
    total[row] = Sum(0.0);
    UNROLL for (int col = 0; col < COLS; col++) sums[row][col] = Sum(0.0);
  }
  LOOP for (int first_n = 0; first_n < N; first_n += BLOCK) {
    if (first_n > 0) barrier();
    share();
    if (first_n + BLOCK < N) fetch(first_n + BLOCK);
    barrier();
    if (first_m < M) attend(first_n);
  }
  if (first_m < M) finish();
}
