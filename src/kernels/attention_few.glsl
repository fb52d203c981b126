// Attention for few queries, as in decoding, which mostly waits for keys and values.
//
// A team of SHARERS threads takes BLOCK keys at a time, each thread CELLS vectors of their width, and keeps a softmax
// of its own. The exchanges that add up its products also deal them out, so that each score is computed once. Teams
// meet only at the end. A kernel that APPENDS puts a token's key and value in a cache, and may COPY the older ones there.

const float LOWEST = -3.4028234e38;
const int CELLS = K_WIDTH / 8 / SHARERS, QUADS = 2 * CELLS, LINE = K_WIDTH / 4, PITCH = LINE + 1;
const int SUBGROUPS = THREADS / SUBGROUP, TRIP = THREADS / SHARERS * BLOCK;
// A team's products are numbered by key and then by row. Each of its first OWNERS threads gets OWN of them, all of one row.
const int PRODUCTS = BLOCK * ROWS, OWNERS = PRODUCTS < SHARERS ? PRODUCTS : SHARERS, OWN = PRODUCTS / OWNERS;
// For each subgroup and query: the sums, and then the reference and the total.
shared vec4 lines[SUBGROUPS * ROWS * PITCH];
// A line for each query, and then the new key's and the new value's.
shared vec4 staged[(ROWS + 2 * APPENDS) * LINE];

int batch, first_m, sharer, place;
vec4 sums[ROWS][QUADS];
Eight keys[BLOCK][CELLS], values[BLOCK][CELLS];
float reference, total, products[PRODUCTS];
bool shown[OWN];

#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_CELL UNROLL for (int i = 0; i < BLOCK; i++) UNROLL for (int cell = 0; cell < CELLS; cell++)
#define EACH_OWN UNROLL for (int j = 0; j < OWN; j++)

int cell_start(int cell) { return (cell * SHARERS + sharer) * 8; }
int own_key(int first, int j) { return first + quotient(j * OWNERS + remainder(sharer, OWNERS), ROWS); }
float from_owner(float x, int owner) { return subgroupShuffle(x, gl_SubgroupInvocationID - uint(sharer) + uint(owner)); }

// Where a quad of the width lies in a line, so that a team's are neighbours.
int quad_place(int quad) { return (quotient(quad, 2 * SHARERS) * 2 + (quad & 1)) * SHARERS + remainder(quad >> 1, SHARERS); }

#if HALVES
vec4 quad_of(Eight x, int quad) { return vec4(unpackHalf2x16(x[quad % 2 * 2]), unpackHalf2x16(x[quad % 2 * 2 + 1])); }
Eight eight_of(vec4 a, vec4 b) { return Eight(pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y), pack_halves(b.z, b.w)); }
#else
vec4 quad_of(Eight x, int quad) { return quad % 2 == 0 ? x.low : x.high; }
#define eight_of Eight
#endif

// Keys beyond the last repeat it, and get no weight.
#define FETCH(to, load, first) EACH_CELL to[i][cell] = load(batch, min(first + i, N - 1), cell_start(cell));

#if APPENDS
vec4 load_new_k(int batch, int d);
vec4 load_new_v(int batch, int d);
void store_k(int batch, int n, int d, Eight x);
void store_v(int batch, int n, int d, Eight x);
bool is_used(int batch, int n);
int new_place(int batch);

// The last threads do this while the first load the queries.
void stage_new(int id) {
  place = new_place(batch);
  LOOP for (int quad = THREADS - 1 - id; quad < LINE; quad += THREADS) {
    vec4 key = load_new_k(batch, quad * 4), value = load_new_v(batch, quad * 4);
    staged[ROWS * LINE + quad_place(quad)] = key, staged[(ROWS + 1) * LINE + quad_place(quad)] = value;
  }
}

Eight new_cell(int which, int cell) {
  int start = (ROWS + which) * LINE + 2 * cell * SHARERS + sharer;
  return eight_of(staged[start], staged[start + SHARERS]);
}

void store_new(int id) {
  if (id < THREADS - SHARERS || tile_index() != 0 || part_index() != 0) return;
  UNROLL for (int cell = 0; cell < CELLS; cell++)
    store_k(batch, place, cell_start(cell), new_cell(0, cell)), store_v(batch, place, cell_start(cell), new_cell(1, cell));
}

#define COMPLETE(block, which, store, first)                                                                           \
  EACH_CELL {                                                                                                          \
    if (first + i == place) block[i][cell] = new_cell(which, cell);                                                    \
    else if (COPIES != 0 && tile_index() == 0 && first + i < end_key()) store(batch, first + i, cell_start(cell), block[i][cell]); \
  }
#else
#define is_used(batch, n) true
#define stage_new(id)
#define store_new(id)
#define COMPLETE(block, which, store, first)
#endif

// Whether the subgroup needs the keys from `first` on.
bool look_at(int first, out bool used[OWN]) {
  bool some = false;
  EACH_OWN {
    used[j] = own_key(first, j) < end_key() && is_used(batch, min(own_key(first, j), N - 1));
    some = some || (COPIES != 0 ? first < end_key() : used[j]);
  }
  return subgroupAny(some);
}

void multiply_keys() {
  UNROLL for (int p = 0; p < PRODUCTS; p++) products[p] = 0.0;
  UNROLL for (int quad = 0; quad < QUADS; quad++)
    EACH_ROW {
      vec4 query = staged[row * LINE + quad * SHARERS + sharer];
      UNROLL for (int i = 0; i < BLOCK; i++) {
        vec4 key = quad_of(keys[i][quad / 2], quad);
        UNROLL for (int d = 0; d < 4; d++) products[i * ROWS + row] += query[d] * key[d];
      }
    }
}

// Each exchange halves the products that a thread looks after.
void deal_products() {
  UNROLL for (int d = 1; d < SHARERS; d *= 2) {
    bool upper = (sharer & d) != 0;
    UNROLL for (int p = 0; p < PRODUCTS / 2; p++)
      if (p < PRODUCTS / (2 * d)) {
        float even = products[2 * p], odd = products[2 * p + 1];
        products[p] = (upper ? odd : even) + subgroupShuffleXor(upper ? even : odd, uint(d));
      }
    if (d >= PRODUCTS) products[0] += subgroupShuffleXor(products[0], uint(d));
  }
}

void rescale(float scale) {
  total *= scale;
  EACH_ROW {
    float own = ROWS == 1 ? scale : from_owner(scale, row);
    UNROLL for (int quad = 0; quad < QUADS; quad++) sums[row][quad] *= own;
  }
}

// Turns the products into weights. A negative one marks a value that may hold anything.
void weigh(int first) {
  float top = reference;
  EACH_OWN {
    int n = own_key(first, j), m = min(first_m + remainder(sharer, ROWS), M - 1);
    products[j] = score(batch, m, min(n, N - 1), shown[j] ? products[j] : 0.0);
    if (n >= end_key()) products[j] = -INFINITY;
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

void add_values() {
  UNROLL for (int i = 0; i < BLOCK; i++) {
    float weights[ROWS];
    EACH_ROW weights[row] = from_owner(products[(i * ROWS + row) / OWNERS], (i * ROWS + row) % OWNERS);
    if (floatBitsToUint(weights[0]) != floatBitsToUint(-1.0))
      UNROLL for (int quad = 0; quad < QUADS; quad++) {
        vec4 value = quad_of(values[i][quad / 2], quad);
        EACH_ROW sums[row][quad] += weights[row] * value;
      }
  }
}

void join_teams() {
  float top = reference;
  UNROLL for (int d = SHARERS; d < SUBGROUP; d *= 2) top = max(top, subgroupShuffleXor(top, uint(d)));
  rescale(exp(reference - top));
  UNROLL for (int d = ROWS; d < SUBGROUP; d *= 2)
    if (d < OWNERS || d >= SHARERS) total += subgroupShuffleXor(total, uint(d));
  int line = int(gl_SubgroupID) * ROWS * PITCH;
  if (gl_SubgroupInvocationID < ROWS) lines[line + sharer * PITCH + LINE] = vec4(top, total, 0.0, 0.0);
  EACH_ROW UNROLL for (int quad = 0; quad < QUADS; quad++) {
    vec4 sum = sums[row][quad];
    UNROLL for (int d = SHARERS; d < SUBGROUP; d *= 2) sum += subgroupShuffleXor(sum, uint(d));
    if (gl_SubgroupInvocationID < SHARERS) lines[line + row * PITCH + quad * SHARERS + sharer] = sum;
  }
}

// Unrolled all the way, the loads would not fit the registers of a narrow subgroup.
#define EACH_SUBGROUP                                                                                                  \
  LOOP for (int start = 0; start < SUBGROUPS; start += SUBGROUP / 4)                                                   \
    UNROLL for (int step = 0; step < SUBGROUP / 4; step++)                                                             \
      if (SUBGROUPS % (SUBGROUP / 4) == 0 || start + step < SUBGROUPS)

void join_subgroups(int id) {
  const int V_QUADS = (V + 3) / 4;
  LOOP for (int item = id; item < min(ROWS, M - first_m) * V_QUADS; item += THREADS) {
    int row = quotient(item, V_QUADS), quad = remainder(item, V_QUADS);
    float top = LOWEST, all = 0.0;
    vec4 sum = vec4(0.0);
    EACH_SUBGROUP top = max(top, lines[((start + step) * ROWS + row) * PITCH + LINE].x);
    EACH_SUBGROUP {
      vec2 state = lines[((start + step) * ROWS + row) * PITCH + LINE].xy;
      float scale = exp(state.x - top);
      all += scale * state.y;
      sum += scale * lines[((start + step) * ROWS + row) * PITCH + quad_place(quad)];
    }
    store(part_index(), batch, first_m + row, quad * 4, vec4[](sum), top, all);
  }
}

void work() {
  if (spare_group()) return;
  int id = int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID), own_start = quotient(id, SHARERS) * BLOCK;
  batch = batch_index(), first_m = tile_index() * ROWS, sharer = remainder(id, SHARERS);
  int first = first_key() + own_start, lead = int(gl_SubgroupID) * (SUBGROUP / SHARERS * BLOCK) - own_start;
  if (first + lead < end_key()) {
    FETCH(keys, load_k, first)
    FETCH(values, load_v, first)
  }
  if (AWAITS != 0 && !await()) return;
  look_at(first, shown);
  stage_new(id);
  LOOP for (int item = id; item < ROWS * LINE; item += THREADS) {
    int row = quotient(item, LINE), quad = remainder(item, LINE);
    staged[row * LINE + quad_place(quad)] = load_q(batch, min(first_m + row, M - 1), quad * 4);
  }
  reference = LOWEST, total = 0.0;
  EACH_ROW UNROLL for (int quad = 0; quad < QUADS; quad++) sums[row][quad] = vec4(0.0);
  barrier();
  // Each operand's next block is asked for as soon as its registers are free.
  LOOP for (; first + lead < end_key(); first += TRIP) {
    bool next_shown[OWN], more = look_at(first + TRIP, next_shown);
    COMPLETE(keys, 0, store_k, first)
    multiply_keys();
    if (more) FETCH(keys, load_k, first + TRIP)
    deal_products();
    weigh(first);
    COMPLETE(values, 1, store_v, first)
    add_values();
    if (more) FETCH(values, load_v, first + TRIP)
    EACH_OWN shown[j] = next_shown[j];
  }
  join_teams();
  barrier();
  store_new(id);
  join_subgroups(id);
}
