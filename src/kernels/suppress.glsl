// Non-maximum suppression, with a workgroup for each list. It takes the best box that is still alive, and then its
// threads strike out the later ones that overlap that box. The inputs are the boxes, which of them are eligible, and
// the threshold.
#define BOXES SIZE_0
#define DONE SIZE_1  // boxes that earlier passes have kept
#define GOAL SIZE_2  // and that are kept after this one
#define LIMIT SIZE_3 // and after the last

shared uint alive[SHARED_WORDS];

bool is_alive(int box) { return (alive[box / 32] >> box % 32 & 1u) != 0u; }
vec4 corners(int box) { return vec4(input0(4 * box), input0(4 * box + 1), input0(4 * box + 2), input0(4 * box + 3)); }
float area(vec2 low, vec2 high) { return max(high.x - low.x, 0.0) * max(high.y - low.y, 0.0); }

// The box that has `count` living ones before it, or `end`.
int nth_alive(int count, int end) {
  for (int word = 0; 32 * word < end; word++) {
    uint bits = alive[word];
    if (count < bitCount(bits)) {
      for (; count > 0; count--) bits &= bits - 1u;
      return 32 * word + findLSB(bits);
    }
    count -= bitCount(bits);
  }
  return end;
}

// The first box from `from` on that is alive, or `end`.
int next_alive(int from, int end) {
  for (; from < end; from += 32 - from % 32) {
    uint bits = alive[from / 32] >> from % 32;
    if (bits != 0u) return from + findLSB(bits);
  }
  return end;
}

void work() {
  if (spare_group()) return;
  int base = group_index() * BOXES, words = (BOXES + 31) / 32;
  for (int word = thread_index(); word < words; word += THREADS) {
    uint bits = 0u;
    for (int bit = 0; bit < min(32, BOXES - 32 * word); bit++) bits |= uint(input1(base + 32 * word + bit)) << bit;
    alive[word] = bits;
  }
  barrier();
  while (words > 0 && alive[words - 1] == 0u) words--;

  float threshold = input2(0);
  int end = min(32 * words, BOXES), best = nth_alive(DONE, end);
  for (int kept = DONE; kept < GOAL && best < end; kept++) {
    barrier();
    vec4 a = corners(base + best);
    for (int box = best + 1 + thread_index(); box < end; box += THREADS) {
      if (!is_alive(box)) continue;
      vec4 b = corners(base + box);
      precise float overlap = area(max(a.xy, b.xy), min(a.zw, b.zw));
      precise float both = area(a.xy, a.zw) + area(b.xy, b.zw) - overlap;
      if (overlap > 0.0 && op_div(overlap, both) > threshold) atomicAnd(alive[box / 32], ~(1u << box % 32));
    }
    barrier();
    best = next_alive(best + 1, end);
  }
  for (int box = thread_index(); box < BOXES; box += THREADS)
    output0(base + box, is_alive(box) && (box < best || GOAL < LIMIT));
}
