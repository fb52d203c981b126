// What attention_matrix.glsl needs of the rows of a fragment of sums. A PerRow has a number for each row.

#define EACH(fragment) UNROLL for (int e = 0; e < fragment.length(); e++)
#define EACH_LINE UNROLL for (int first = 0, line = int(gl_SubgroupInvocationID); first < FM; first += SUBGROUP, line += SUBGROUP) if (line < FM)

const int PITCH = FN / 4 + 1;
shared uvec4 cells[SCRATCH_START + SCRATCH * THREADS / SUBGROUP * FM * PITCH];
int scratch; // the subgroup's own fragment in `cells`

void to_scratch(Sum x) {
  subgroup_sync();
  coopMatStore(x, cells, scratch, PITCH, BY_ROWS);
  subgroup_sync();
}

#if PLACED
// Neighbouring lanes share a row, and each has two pairs of it. A lane's rows are eight apart.
const int ROW_LANES = SUBGROUP / 8, LANE_ROWS = FM / 8;
#define PerRow vec2
#define EACH_SLOT(numbers) UNROLL for (int e = 0; e < LANE_ROWS; e++)
int slot_of(int e) { return e / 4; }
int run_place(int e) { return e % 4; }
int slot_row(int slot) { return quotient(int(gl_SubgroupInvocationID), ROW_LANES) + 8 * slot; }
int run_start() { return remainder(int(gl_SubgroupInvocationID), ROW_LANES) * 4; }

// The keys are put in the columns so that a lane has a run of four.
int key_in_column(int column) { return column & ~(FN - 2) | (column & FN / 2 - 2) * 2 | (column & FN / 2) / (FN / 4); }
int key_of(int e) { return run_start() + run_place(e); }
void find_places() {}

PerRow row_maxima(PerRow x) {
  UNROLL for (uint d = 1u; d < ROW_LANES; d *= 2u) EACH_SLOT(x) x[e] = max(x[e], subgroupShuffleXor(x[e], d));
  return x;
}

// Leaves each row's reference and total in a cell; those of a fragment are `pitch` apart.
void note_rows(PerRow reference, PerRow total, int cell, int pitch, bool with_reference) {
  UNROLL for (uint d = 1u; d < ROW_LANES; d *= 2u) EACH_SLOT(total) total[e] += subgroupShuffleXor(total[e], d);
  if (run_start() == 0) EACH_SLOT(total) cells[cell + slot_row(e) * pitch] = floatBitsToUint(vec4(reference[e], total[e], 0.0, 0.0));
}
#else
// Nothing is known of which lane holds which element. So each element has a number, and rows meet in the scratch.
#define PerRow Sum
#define EACH_SLOT EACH
int slot_of(int e) { return e; }

Sum places; // each element's own row * FN + column
int row_of(int e) { return quotient(int(places[e]), FN); }
int key_of(int e) { return remainder(int(places[e]), FN); }
int key_in_column(int column) { return column; }

void find_places() {
  EACH_LINE UNROLL for (int i = 0; i < FN / 4; i++) cells[scratch + line * PITCH + i] = floatBitsToUint(vec4(line * FN + 4 * i + ivec4(0, 1, 2, 3)));
  subgroup_sync();
  coopMatLoad(places, cells, scratch, PITCH, BY_ROWS);
}

// The largest element, or the sum, of a row of the fragment in the scratch.
float reduce_row(int row, bool largest) {
  vec4 v = uintBitsToFloat(cells[scratch + row * PITCH]);
  UNROLL for (int i = 1; i < FN / 4; i++) {
    vec4 next = uintBitsToFloat(cells[scratch + row * PITCH + i]);
    v = largest ? max(v, next) : v + next;
  }
  return largest ? max(max(v.x, v.y), max(v.z, v.w)) : v.x + v.y + (v.z + v.w);
}

PerRow row_maxima(PerRow x) {
  to_scratch(x);
  EACH_LINE {
    uvec4 top = uvec4(floatBitsToUint(reduce_row(line, true)));
    UNROLL for (int i = 0; i < FN / 4; i++) cells[scratch + line * PITCH + i] = top;
  }
  subgroup_sync();
  coopMatLoad(x, cells, scratch, PITCH, BY_ROWS);
  return x;
}

void note_rows(PerRow reference, PerRow total, int cell, int pitch, bool with_reference) {
  to_scratch(total);
  EACH_LINE cells[cell + line * pitch].y = floatBitsToUint(reduce_row(line, false));
  if (!with_reference) return;
  to_scratch(reference);
  EACH_LINE cells[cell + line * pitch].x = cells[scratch + line * PITCH].x;
}
#endif

#define Halves FRAGMENT(float16_t, FM, FN, Accumulator)

Left as_operand(Sum x) {
#if HAS_MATRIX_CONVERSION
  return Left(Halves(x));
#else
  Left operand;
#if HALF_SUMS
  subgroup_sync();
  coopMatStore(Halves(x), cells, scratch, PITCH, BY_ROWS);
#else
  to_scratch(x);
  EACH_LINE UNROLL for (int i = 0; i < FN / 8; i++) {
    int row = scratch + line * PITCH;
    vec4 a = uintBitsToFloat(cells[row + 2 * i]), b = uintBitsToFloat(cells[row + 2 * i + 1]);
    cells[row + i] = uvec4(pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y), pack_halves(b.z, b.w));
  }
#endif
  subgroup_sync();
  coopMatLoad(operand, cells, scratch, PITCH, BY_ROWS);
  return operand;
#endif
}
