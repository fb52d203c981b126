// A row program: one or more reductions over the same rows, with maps between and after them.
//
// SHARERS threads share a row, and a workgroup takes THREADS / SHARERS rows. The sharers of a row are DISTANCE apart:
// neighbours where the row is contiguous, and else interleaved with those of the next rows.
void row_program(int row, int sharer, bool inside);

// Each partner's id differs in the bits from DISTANCE up to SPAN. Those within a subgroup meet by shuffles.
const int SPAN = DISTANCE * SHARERS, RADIX = 8;

#if SUBGROUP > 1
int sharer_index() { return int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID); }
#define SHUFFLE(values, op)                                                                                            \
  UNROLL for (int d = DISTANCE; d < min(SPAN, SUBGROUP); d *= 2)                                                       \
    UNROLL for (int i = 0; i < WIDTH; i++) values[i] = op(values[i], subgroupShuffleXor(values[i], uint(d)));
#else
int sharer_index() { return thread_index(); }
#define SHUFFLE(values, op)
#endif

// Defines a function that leaves each sharer with the whole row's result. All of them combine in the same order.
#define COMBINE(name, T, op, exchange)                                                                                 \
  void name(inout T values[WIDTH]) {                                                                                   \
    int id = sharer_index();                                                                                           \
    SHUFFLE(values, op)                                                                                                \
    UNROLL for (int d = DISTANCE > SUBGROUP ? DISTANCE : SUBGROUP; d < SPAN; d *= RADIX) {                             \
      int partners = min(RADIX, SPAN / d), first = id & ~((partners - 1) * d);                                         \
      barrier();                                                                                                       \
      UNROLL for (int i = 0; i < WIDTH; i++) exchange[i * THREADS + id] = values[i];                                   \
      barrier();                                                                                                       \
      UNROLL for (int i = 0; i < WIDTH; i++) {                                                                         \
        values[i] = exchange[i * THREADS + first];                                                                     \
        UNROLL for (int p = 1; p < RADIX; p++)                                                                         \
          if (p < partners) values[i] = op(values[i], exchange[i * THREADS + first + p * d]);                          \
      }                                                                                                                \
    }                                                                                                                  \
  }

#define op_add(a, b) ((a) + (b))
#define op_mul(a, b) ((a) * (b))

void work() {
  if (spare_group()) return;
  const int ROWS_PER_GROUP = THREADS / SHARERS;
  int id = sharer_index();
  int row = group_index() * ROWS_PER_GROUP + (DISTANCE == 1 ? quotient(id, SHARERS) : remainder(id, DISTANCE));
  row_program(min(row, ROWS - 1), remainder(quotient(id, DISTANCE), SHARERS), row < ROWS);
}
