// Few queries without matrix units. A team of SHARERS threads takes BLOCK keys at a time, each thread CELLS vectors of
// their width. The exchanges that add up its products also deal them out, so that each score is computed once.
//
// NVIDIA's compiler keeps an array in memory here if a loop with a shuffle indexes it, so such loops are written out.
const int CELLS = K_WIDTH / 8 / SHARERS, QUADS = 2 * CELLS;
// A team's products are numbered by key and then by row. Each of its first OWNERS threads gets OWN of them, all of one row.
const int PRODUCTS = BLOCK * ROWS, OWNERS = PRODUCTS < SHARERS ? PRODUCTS : SHARERS, OWN = PRODUCTS / OWNERS;

vec4 sums[ROWS][QUADS];
Eight keys[BLOCK][CELLS], values[BLOCK][CELLS];
float reference, total, products[PRODUCTS];
bool shown[OWN];

#define sharer remainder(lane(), SHARERS)
#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_OWN UNROLL for (int j = 0; j < OWN; j++)
// The cell is the vector at d of key n.
#define EACH_CELL(statement)                                                                                           \
  UNROLL for (int i = 0; i < BLOCK; i++) UNROLL for (int cell = 0; cell < CELLS; cell++) {                             \
    int n = first + quotient(lane(), SHARERS) * BLOCK + i, d = 4 * quad_start(2 * cell);                               \
    statement                                                                                                          \
  }

int quad_start(int quad) { return (quad / 2 * SHARERS + sharer) * 2 + quad % 2; }
int own_key(int first, int j) { return first + quotient(lane(), SHARERS) * BLOCK + quotient(j * OWNERS + remainder(sharer, OWNERS), ROWS); }
float from_owner(float x, int owner) { return subgroupShuffle(x, uint(lane() - sharer + owner)); }

void fetch(int first) {
  EACH_CELL(keys[i][cell] = load_k(batch, min(n, N - 1), d);)
  EACH_CELL(values[i][cell] = load_v(batch, min(n, N - 1), d);)
}

void multiply_keys() {
  UNROLL for (int p = 0; p < PRODUCTS; p++) products[p] = 0.0;
  UNROLL for (int quad = 0; quad < QUADS; quad++)
    EACH_ROW {
      vec4 query = queries[row * LINE + quad_start(quad)];
      UNROLL for (int i = 0; i < BLOCK; i++) {
        vec4 key = quad_of(keys[i][quad / 2], quad);
        UNROLL for (int d = 0; d < 4; d++) products[i * ROWS + row] += query[d] * key[d];
      }
    }
}

// Each exchange halves the products that a thread looks after.
void deal_pair(int d, int p) {
  if (p >= PRODUCTS / (2 * d)) return;
  bool upper = (sharer & d) != 0;
  float even = products[2 * p % PRODUCTS], odd = products[(2 * p + 1) % PRODUCTS];
  products[p] = (upper ? odd : even) + subgroupShuffleXor(upper ? even : odd, uint(d));
}

#define DEAL_PAIR(p) deal_pair(d, p)
void deal_products() {
  UNROLL for (int d = 1; d < SHARERS; d *= 2) {
    TIMES(PRODUCT_PAIRS, DEAL_PAIR)
    if (d >= PRODUCTS) products[0] += subgroupShuffleXor(products[0], uint(d));
  }
}

void rescale_row(int row, float scale) {
  float own = ROWS == 1 ? scale : from_owner(scale, row);
  UNROLL for (int quad = 0; quad < QUADS; quad++) sums[row][quad] *= own;
}

#define RESCALE_ROW(row) rescale_row(row, scale)
void rescale(float scale) {
  total *= scale;
  TIMES(ROWS, RESCALE_ROW)
}

// Turns the products into weights. A negative one marks a value that may hold anything.
void weigh(int first) {
  float top = reference;
  EACH_OWN {
    products[j] = score_of(remainder(sharer, ROWS), own_key(first, j), shown[j], products[j]);
    top = max(top, products[j]);
  }
  UNROLL for (int d = ROWS; d < OWNERS; d *= 2) top = max(top, subgroupShuffleXor(top, uint(d)));
  rescale(exp(reference - top));
  reference = top;
  EACH_OWN {
    total += products[j] = exp(products[j] - top);
    if (!shown[j]) products[j] = -1.0;
  }
}

#define TAKE_WEIGHT(row) weights[row] = from_owner(products[(i * ROWS + row) / OWNERS], (i * ROWS + row) % OWNERS)
void add_value(int i) {
  float weights[ROWS];
  TIMES(ROWS, TAKE_WEIGHT)
  if (floatBitsToUint(weights[0]) != floatBitsToUint(-1.0))
    UNROLL for (int quad = 0; quad < QUADS; quad++) {
      vec4 value = quad_of(values[i][quad / 2], quad);
      EACH_ROW sums[row][quad] += weights[row] * value;
    }
}

void join_quad(int row, int quad) {
  vec4 sum = sums[row][quad];
  UNROLL for (int d = SHARERS; d < SUBGROUP; d *= 2) sum += subgroupShuffleXor(sum, uint(d));
  if (lane() < SHARERS) cells[own_cells() + row * PITCH + quad_start(quad)] = floatBitsToUint(sum);
}

// A team with several cells is a whole subgroup, and so has no shuffle in the loop.
void join_row(int row) {
  join_quad(row, 0), join_quad(row, 1);
#if K_WIDTH > 8 * SHARERS
  UNROLL for (int quad = 2; quad < QUADS; quad++) cells[own_cells() + row * PITCH + quad_start(quad)] = floatBitsToUint(sums[row][quad]);
#endif
}

void join_teams() {
  float top = reference;
  UNROLL for (int d = SHARERS; d < SUBGROUP; d *= 2) top = max(top, subgroupShuffleXor(top, uint(d)));
  rescale(exp(reference - top));
  UNROLL for (int d = ROWS; d < SUBGROUP; d *= 2)
    if (d < OWNERS || d >= SHARERS) total += subgroupShuffleXor(total, uint(d));
  if (lane() < ROWS) share_state(lane(), top, total);
  TIMES(ROWS, join_row)
}

void attend(int first) {
  EACH_OWN shown[j] = is_shown(own_key(first, j));
  reference = LOWEST, total = 0.0;
  EACH_ROW UNROLL for (int quad = 0; quad < QUADS; quad++) sums[row][quad] = vec4(0.0);
  barrier();
  LOOP for (; first < end_key(); first += TRIP) {
    bool next_shown[OWN], some = false;
    EACH_OWN next_shown[j] = is_shown(own_key(first + TRIP, j));
    EACH_CELL(COPY_OLD(keys[i][cell], store_k, n, d) COPY_OLD(values[i][cell], store_v, n, d))
    if (meets_new(first)) EACH_CELL(TAKE_NEW(keys[i][cell], new_k, n, d) TAKE_NEW(values[i][cell], new_v, n, d))
    multiply_keys();
    deal_products();
    weigh(first);
    TIMES(BLOCK, add_value)
    EACH_OWN some = (shown[j] = next_shown[j]) || some;
    if (COPIES != 0 ? first + TRIP < end_key() : subgroupAny(some)) fetch(first + TRIP);
  }
  join_teams();
}

vec4 sums_at(int line, int quad) { return uintBitsToFloat(cells[line + quad]); }
