// Packs the right operand of a product for matmul.glsl: a subgroup for each fragment, in the order [batch, n, k].

// Eight elements from (k, n) on, along k if ALONG_K and else along n; zero outside the matrix.
Eight load_b(int batch, int k, int n);

const int TEAMS = THREADS / SUBGROUP, CELLS = FK * FN / 8, PITCH = (ALONG_K != 0 ? FK : FN) / 8;
shared uvec4 cells[TEAMS * PLANES * CELLS];

void work() {
  int lane = int(gl_SubgroupInvocationID), mine = int(gl_SubgroupID) * PLANES * CELLS;
  int index = group_index() * TEAMS + int(gl_SubgroupID);
  if (index >= FRAGMENTS) return;
  // Neighbouring subgroups read neighbouring memory.
  int inner = ALONG_K != 0 ? K_FRAGMENTS : N_FRAGMENTS, outer = ALONG_K != 0 ? N_FRAGMENTS : K_FRAGMENTS;
  int batch = quotient(index, inner * outer), i = remainder(index, inner), o = remainder(quotient(index, inner), outer);
  int k = ALONG_K != 0 ? i : o, n = ALONG_K != 0 ? o : i;
  for (int cell = lane; cell < CELLS; cell += SUBGROUP) {
    int line = cell / PITCH, along = cell % PITCH * 8;
    Eight b = load_b(batch, k * FK + (ALONG_K != 0 ? along : line), n * FN + (ALONG_K != 0 ? line : along));
#if PLANES == 2
    b *= WEIGHT_SCALE;
#endif
    PUT(mine + cell, CELLS, b, 1.0);
  }
  subgroup_sync();
  UNROLL for (int plane = 0; plane < PLANES; plane++) {
    Right fragment;
    coopMatLoad(fragment, cells, mine + plane * CELLS, PITCH, ALONG_K != 0 ? BY_COLUMNS : BY_ROWS);
    Address to = at(PACKED, ((batch * N_FRAGMENTS + n) * K_FRAGMENTS + k) * PLANES + plane, FRAGMENT_BYTES);
    if (IN_SHARES(fragment)) {
      UNROLL for (int w = 0; w < SHARE_WORDS; w++)
        if (SHARE_LANES == SUBGROUP || lane < SHARE_LANES) store32(at(to, lane * SHARE_WORDS + w, 4), packFloat2x16(f16vec2(fragment[2 * w], fragment[2 * w + 1])));
    } else {
      coopMatStore(fragment, Packed(to).v, 0, FK / 8, BY_COLUMNS);
    }
  }
}
