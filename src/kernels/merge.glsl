// One pass of a merge sort. Input 0 has rows of keys. Input 1 has, for each row, runs of positions in the order of their
// keys. Each thread finds the place of one position in its merged run, by counting what precedes it in the other runs.
#define KEYS SIZE_0       // in a row
#define RUN SIZE_1        // positions in a run; the last may have fewer
#define ROW SIZE_2        // positions in a row
#define WAYS SIZE_3       // runs that become one
#define MERGED_RUN SIZE_4 // positions that are kept of it
#define MERGED_ROW SIZE_5

void work() {
  int item = item_index();
  if (item < 0) return;
  int row = quotient(item, ROW), merged = quotient(remainder(item, ROW), RUN * WAYS);
  int position = input1(item), place = 0;
  Input0 key = input0(row * KEYS + position);
  int first = merged * RUN * WAYS, end = min(first + RUN * WAYS, ROW);
  for (int start = first; start < end && place < MERGED_RUN; start += RUN) {
    int low = start, high = min(start + RUN, end);
    while (low < high) {
      int middle = low + (high - low) / 2, other = input1(row * ROW + middle);
      Input0 other_key = input0(row * KEYS + other);
      if (other_key < key || (other_key == key && other < position))
        low = middle + 1;
      else
        high = middle;
    }
    place += low - start;
  }
  if (place < MERGED_RUN) output0(row * MERGED_ROW + merged * MERGED_RUN + place, position);
}
