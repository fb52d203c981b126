// What the templates for few queries share. As in decoding, they mostly wait for keys and values. Each subgroup takes
// TAKEN_KEYS at a time and keeps a softmax of its own, and subgroups meet only at the end. A kernel that APPENDS puts a
// token's key and value in a cache, and COPIES the older ones there if that is another.

const float LOWEST = -3.4028234e38;
const int SUBGROUPS = THREADS / SUBGROUP, TRIP = SUBGROUPS * TAKEN_KEYS, LINE = K_WIDTH / 4, PITCH = LINE + 1;
const int QUADS_AT_ONCE = MATRIX + 1, QUERY_CELLS = LINE / QUADS_AT_ONCE, SUBGROUP_CELLS = HELD_ROWS * PITCH;
shared Query queries[ROWS * QUERY_CELLS];
// For each subgroup and query: the sums, and then the reference and the total.
shared uvec4 cells[SUBGROUPS * SUBGROUP_CELLS];

int batch, first_m, place;

int lane() { return int(gl_SubgroupInvocationID); }
int own_cells() { return int(gl_SubgroupID) * SUBGROUP_CELLS; }

// The template's. `first` is the first of the subgroup's keys.
void fetch(int first);
void attend(int first);
vec4 sums_at(int line, int quad);

#if HALVES
vec4 quad_of(Eight x, int quad) { return vec4(unpackHalf2x16(x[quad % 2 * 2]), unpackHalf2x16(x[quad % 2 * 2 + 1])); }
Eight eight_of(vec4 a, vec4 b) { return Eight(pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y), pack_halves(b.z, b.w)); }
#else
vec4 quad_of(Eight x, int quad) { return quad % 2 == 0 ? x.low : x.high; }
#define eight_of Eight
#endif

#if APPENDS
vec4 load_new_k(int batch, int d);
vec4 load_new_v(int batch, int d);
void store_k(int batch, int n, int d, Eight x);
void store_v(int batch, int n, int d, Eight x);
bool is_used(int batch, int n);
int new_place(int batch);
shared vec4 new_k[LINE], new_v[LINE];
#define NEW(line, d) eight_of(line[quotient(d, 4)], line[quotient(d, 4) + 1])

// The last threads do this while the first load the queries.
void stage_new(int id) {
  place = new_place(batch);
  LOOP for (int quad = THREADS - 1 - id; quad < LINE; quad += THREADS) {
    vec4 key = load_new_k(batch, quad * 4), value = load_new_v(batch, quad * 4);
    new_k[quad] = key, new_v[quad] = value;
  }
}

void store_new(int id) {
  if (tile_index() != 0 || part_index() != 0) return;
  LOOP for (int d = (THREADS - 1 - id) * 8; d < K_WIDTH; d += THREADS * 8)
    store_k(batch, place, d, NEW(new_k, d)), store_v(batch, place, d, NEW(new_v, d));
}

bool meets_new(int first) { return uint(place - first) < uint(TAKEN_KEYS); }
#define TAKE_NEW(x, line, n, d) if (n == place) x = NEW(line, d);
#define COPY_OLD(x, store, n, d) if (COPIES != 0 && tile_index() == 0 && n < end_key() && n != place) store(batch, n, d, x);
#else
#define is_used(batch, n) true
#define stage_new(id)
#define store_new(id)
#define meets_new(first) false
#define TAKE_NEW(x, line, n, d) {}
#define COPY_OLD(x, store, n, d) {}
#endif

// Keys beyond the last repeat it. Like those that are not used, they may hold anything.
bool is_shown(int n) { return is_used(batch, min(n, N - 1)) && n < end_key(); }

float score_of(int row, int n, bool shown, float product) {
  float result = score(batch, min(first_m + row, M - 1), min(n, N - 1), shown ? product : 0.0);
  return n < end_key() ? result : -INFINITY;
}

void share_state(int row, float reference, float total) {
  cells[own_cells() + row * PITCH + LINE] = floatBitsToUint(vec4(reference, total, 0.0, 0.0));
}

// Unrolled all the way, the loads would not fit the registers of a narrow subgroup.
#define EACH_SUBGROUP                                                                                                  \
  LOOP for (int start = 0; start < SUBGROUPS; start += SUBGROUP / 4)                                                   \
    UNROLL for (int step = 0; step < SUBGROUP / 4; step++)                                                             \
      if (SUBGROUPS % (SUBGROUP / 4) == 0 || start + step < SUBGROUPS)

void join_subgroups(int id) {
  const int ACROSS = (V + 4 * QUADS_AT_ONCE - 1) / (4 * QUADS_AT_ONCE);
  LOOP for (int item = id; item < min(ROWS, M - first_m) * ACROSS; item += THREADS) {
    int row = quotient(item, ACROSS), quad = remainder(item, ACROSS) * QUADS_AT_ONCE;
    float top = LOWEST, all = 0.0;
    vec4 sums[QUADS_AT_ONCE];
    UNROLL for (int i = 0; i < QUADS_AT_ONCE; i++) sums[i] = vec4(0.0);
    EACH_SUBGROUP top = max(top, uintBitsToFloat(cells[(start + step) * SUBGROUP_CELLS + row * PITCH + LINE].x));
    EACH_SUBGROUP {
      int line = (start + step) * SUBGROUP_CELLS + row * PITCH;
      vec2 state = uintBitsToFloat(cells[line + LINE].xy);
      float scale = exp(state.x - top);
      all += scale * state.y;
      UNROLL for (int i = 0; i < QUADS_AT_ONCE; i++) sums[i] += scale * sums_at(line, quad + i);
    }
    store(part_index(), batch, first_m + row, quad * 4, sums, top, all);
  }
}

void work() {
  if (spare_group()) return;
  int id = int(gl_SubgroupID) * SUBGROUP + lane(), first = first_key() + int(gl_SubgroupID) * TAKEN_KEYS;
  batch = batch_index(), first_m = tile_index() * ROWS;
  if (first < end_key()) fetch(first);
  if (AWAITS != 0 && !await()) return;
  stage_new(id);
  LOOP for (int item = id; item < ROWS * QUERY_CELLS; item += THREADS)
    queries[item] = load_q(batch, min(first_m + quotient(item, QUERY_CELLS), M - 1), remainder(item, QUERY_CELLS) * 4 * QUADS_AT_ONCE);
  attend(first);
  barrier();
  store_new(id);
  join_subgroups(id);
}
