// What the attention templates share. A workgroup takes one tile of queries, and one of KEY_PARTS parts of the keys.

#if !MATRIX
#define Quad vec4
#if HALVES
#define Eight uvec4
#else
struct Eight { vec4 low, high; };
#endif
#endif
#if VECTOR == 8
#define Loaded Eight
#else
#define Loaded vec4
#endif

#if MATRIX
#define Query Loaded
#else
#define Query vec4
#endif

Query load_q(int batch, int m, int d); // zero beyond the width
Loaded load_k(int batch, int n, int d);
Loaded load_v(int batch, int n, int d);
float score(int batch, int m, int n, float product);
// `sums` and `total` are of exp(score - reference), with and without the values.
void store(int part, int batch, int m, int d, vec4 sums[MATRIX + 1], float reference, float total);

int batch_index() { return quotient(group_index(), TILES_M * KEY_PARTS); }
int tile_index() { return remainder(group_index(), TILES_M); }
int part_index() { return remainder(quotient(group_index(), TILES_M), KEY_PARTS); }
int first_key() { return part_index() * SPAN; }
int end_key() { return SPAN == 0 ? N : min(first_key() + SPAN, N); }
