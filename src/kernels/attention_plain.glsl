// Attention without matrix units, with the softmax computed block by block.
//
// A workgroup takes ROWS queries, and THREADS keys at a time. First each thread scores one key against all the queries.
// Then each takes one vector of the values' width, for every PARTS-th key; the parts are added at the end.

#define Quad vec4

vec4 load_q(int batch, int m, int d); // zero beyond the width
vec4 load_k(int batch, int n, int d);
vec4 load_v(int batch, int n, int d);
float score(int batch, int m, int n, float product);
void store(int batch, int m, int d, vec4 sums[1]);

const float LOWEST = -3.4028234e38;
const int K_CELLS = K_WIDTH / 4, V_CELLS = V_WIDTH / 4, PARTS = THREADS / V_CELLS, CHUNKS = 8, PITCH = THREADS + 1;
shared vec4 queries[ROWS * K_CELLS], exchange[THREADS];
shared float weights[ROWS * PITCH], partial[ROWS * CHUNKS];

// Leaves in `partial` the largest, or the sum, of each CHUNKS-th of each row of `weights`.
void reduce_rows(bool largest) {
  barrier();
  for (int item = thread_index(); item < ROWS * CHUNKS; item += THREADS) {
    int first = item / CHUNKS * PITCH + item % CHUNKS;
    float result = weights[first];
    for (int i = CHUNKS; i < THREADS; i += CHUNKS) result = largest ? max(result, weights[first + i]) : result + weights[first + i];
    partial[item] = result;
  }
  barrier();
}

void main() {
  if (spare_group()) return;
  int id = thread_index(), batch = quotient(group_index(), TILES_M), first_m = remainder(group_index(), TILES_M) * ROWS;
  int cell = remainder(id, V_CELLS), part = quotient(id, V_CELLS);
  for (int i = id; i < ROWS * K_CELLS; i += THREADS) queries[i] = load_q(batch, min(first_m + i / K_CELLS, M - 1), i % K_CELLS * 4);
  float reference[ROWS], total[ROWS], s[ROWS];
  vec4 sums[ROWS];
  UNROLL for (int row = 0; row < ROWS; row++) {
    reference[row] = LOWEST;
    total[row] = 0.0;
    sums[row] = vec4(0.0);
  }
  LOOP for (int first_n = 0; first_n < N; first_n += THREADS) {
    barrier();
    int n = min(first_n + id, N - 1);
    UNROLL for (int row = 0; row < ROWS; row++) s[row] = 0.0;
    for (int d = 0; d < K_CELLS; d++) {
      vec4 k = load_k(batch, n, d * 4);
      UNROLL for (int row = 0; row < ROWS; row++) {
        vec4 q = queries[row * K_CELLS + d];
        s[row] = s[row] + q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
      }
    }
    UNROLL for (int row = 0; row < ROWS; row++)
      weights[row * PITCH + id] = s[row] = first_n + id < N ? score(batch, min(first_m + row, M - 1), n, s[row]) : -INFINITY;
    reduce_rows(true);
    UNROLL for (int row = 0; row < ROWS; row++) {
      float top = reference[row];
      UNROLL for (int i = 0; i < CHUNKS; i++) top = max(top, partial[row * CHUNKS + i]);
      float scale = exp(reference[row] - top), weight = exp(s[row] - top);
      reference[row] = top;
      total[row] = total[row] * scale + weight;
      sums[row] *= scale;
      weights[row * PITCH + id] = weight;
    }
    barrier();
    for (int key = part; part < PARTS && key < min(THREADS, N - first_n); key += PARTS) {
      vec4 v = load_v(batch, first_n + key, cell * 4);
      UNROLL for (int row = 0; row < ROWS; row++) sums[row] += weights[row * PITCH + key] * v;
    }
  }
  barrier();
  UNROLL for (int row = 0; row < ROWS; row++) weights[row * PITCH + id] = total[row];
  reduce_rows(false);
  LOOP for (int row = 0; row < min(ROWS, M - first_m); row++) {
    barrier();
    UNROLL for (int i = 0; i < ROWS; i++)
      if (i == row) exchange[id] = sums[i];
    barrier();
    if (part == 0) {
      float all = 0.0;
      vec4 sum = vec4(0.0);
      UNROLL for (int i = 0; i < CHUNKS; i++) all += partial[row * CHUNKS + i];
      for (int i = 0; i < PARTS; i++) sum += exchange[i * V_CELLS + cell];
      store(batch, first_m + row, cell * 4, vec4[](NAN_TO_ZERO != 0 && !(all > 0.0) ? vec4(0.0) : sum / all));
    }
  }
}
