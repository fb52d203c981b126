// Up to eight queries on matrix units, with keys and values going from memory straight into left operands. That takes
// for granted what matvec_matrix.glsl does. The order along the width is free, so a lane loads whole vectors: of one key
// in each band for the scores, and of HELD keys for the values. It looks after those keys' scores for one query.
const int BAND = 8, BANDS = FM / BAND, PLACES = SUBGROUP / BAND, HELD = 4;
const int K_CELLS = K_WIDTH / 8 / PLACES, V_CELLS = K_WIDTH / 8 / BAND, V_FRAGMENTS = K_WIDTH / FM;

Eight keys[BANDS][K_CELLS], values[HELD][V_CELLS];
Sum sums[V_FRAGMENTS];

int own_row() { return quotient(lane(), PLACES); }
int own_place() { return remainder(lane(), PLACES); }

// The cell is the vector at d of key n.
#define EACH_KEY(statement)                                                                                            \
  UNROLL for (int i = 0; i < BANDS; i++) UNROLL for (int cell = 0; cell < K_CELLS; cell++) {                           \
    int n = first + i * BAND + own_row(), d = (cell * PLACES + own_place()) * 8;                                       \
    statement                                                                                                          \
  }
#define EACH_VALUE(statement)                                                                                          \
  UNROLL for (int i = 0; i < HELD; i++) UNROLL for (int cell = 0; cell < V_CELLS; cell++) {                            \
    int n = first + own_place() * HELD + i, d = (cell * BAND + own_row()) * 8;                                         \
    statement                                                                                                          \
  }

void fetch(int first) {
  EACH_KEY(keys[i][cell] = load_k(batch, min(n, N - 1), d);)
  EACH_VALUE(values[i][cell] = load_v(batch, min(n, N - 1), d);)
}

float16_t half_of(Eight x, int i) { return unpackFloat2x16(x[i / 2])[i % 2]; }

// A right operand, of which the lane has these in the column of its query.
Right columns_of(f16vec4 own) {
  Right columns;
#if SOFTWARE // In the tests' units a lane has a row of a right operand too.
  Left rows;
  UNROLL for (int e = 0; e < HELD; e++) rows[e] = own[e];
  subgroup_sync();
  coopMatStore(rows, cells, own_cells(), FK / 8, BY_ROWS);
  subgroup_sync();
  coopMatLoad(columns, cells, own_cells(), FK / 8, BY_COLUMNS);
#else
  UNROLL for (int e = 0; e < HELD; e++) columns[e] = own[e];
#endif
  return columns;
}

vec4 multiply_keys() {
  Sum products = Sum(0.0);
  UNROLL for (int cell = 0; cell < K_CELLS; cell++) {
    Eight query = queries[min(own_row(), ROWS - 1) * QUERY_CELLS + cell * PLACES + own_place()];
    UNROLL for (int part = 0; part < 2; part++) {
      Left rows;
      UNROLL for (int e = 0; e < BANDS * HELD; e++) rows[e] = half_of(keys[e / HELD][cell], part * HELD + e % HELD);
      products = coopMatMulAdd(rows, columns_of(f16vec4(unpackFloat2x16(query[2 * part]), unpackFloat2x16(query[2 * part + 1]))), products);
    }
  }
  subgroup_sync();
  coopMatStore(products, cells, own_cells(), PLACES, BY_COLUMNS);
  subgroup_sync();
  return uintBitsToFloat(cells[own_cells() + lane()]);
}

void rescale(float scale) {
  Sum scales;
  cells[own_cells() + lane()] = uvec4(floatBitsToUint(scale));
  subgroup_sync();
  coopMatLoad(scales, cells, own_cells(), PLACES, BY_COLUMNS);
  UNROLL for (int f = 0; f < V_FRAGMENTS; f++) sums[f] *= scales;
}

void add_values(vec4 weights) {
  Right columns = columns_of(f16vec4(weights));
  UNROLL for (int f = 0; f < V_FRAGMENTS; f++) {
    Left rows;
    UNROLL for (int e = 0; e < BANDS * HELD; e++) rows[e] = half_of(values[e % HELD][(f * BANDS + e / HELD) / 8], (f * BANDS + e / HELD) % 8);
    sums[f] = coopMatMulAdd(rows, columns, sums[f]);
  }
}

bvec4 look_at(int first) {
  int n = first + own_place() * HELD;
  return bvec4(is_shown(n), is_shown(n + 1), is_shown(n + 2), is_shown(n + 3));
}

void attend(int first) {
  float reference = LOWEST, total = 0.0;
  bvec4 shown = look_at(first);
  UNROLL for (int f = 0; f < V_FRAGMENTS; f++) sums[f] = Sum(0.0);
  barrier();
  LOOP for (; first < end_key(); first += TRIP) {
    bvec4 next_shown = look_at(first + TRIP);
    EACH_KEY(COPY_OLD(keys[i][cell], store_k, n, d))
    EACH_VALUE(COPY_OLD(values[i][cell], store_v, n, d))
    if (meets_new(first)) {
      EACH_KEY(TAKE_NEW(keys[i][cell], new_k, n, d))
      EACH_VALUE(TAKE_NEW(values[i][cell], new_v, n, d))
    }
    if (!subgroupAll(all(shown))) EACH_VALUE(if (!shown[i]) values[i][cell] = Eight(0);)
    vec4 scores = multiply_keys();
    UNROLL for (int i = 0; i < HELD; i++) scores[i] = score_of(own_row(), first + own_place() * HELD + i, shown[i], scores[i]);
    float top = max(max(reference, max(scores.x, scores.y)), max(scores.z, scores.w));
    UNROLL for (int d = 1; d < PLACES; d *= 2) top = max(top, subgroupShuffleXor(top, uint(d)));
    float scale = exp(reference - top);
    vec4 weights = exp(scores - top);
    reference = top, total = total * scale + (weights.x + weights.y) + (weights.z + weights.w);
    rescale(scale);
    add_values(weights);
    shown = next_shown;
    if (COPIES != 0 ? first + TRIP < end_key() : subgroupAny(any(shown))) fetch(first + TRIP);
  }
  UNROLL for (int d = 1; d < PLACES; d *= 2) total += subgroupShuffleXor(total, uint(d));
  subgroup_sync();
  UNROLL for (int f = 0; f < V_FRAGMENTS; f++) coopMatStore(sums[f], cells, own_cells() + f * FM / 4, PITCH, BY_COLUMNS);
  if (own_place() == 0) share_state(own_row(), reference, total);
}

// Each 64 of the width are transposed.
vec4 sums_at(int line, int quad) {
  int row = remainder(quad >> 1, BAND), cell = line + quotient(quad, 16) * 16 + (quad & 1) * 8 + quotient(row, 4);
  return uintBitsToFloat(uvec4(cells[cell][row & 3], cells[cell + 2][row & 3], cells[cell + 4][row & 3], cells[cell + 6][row & 3]));
}
