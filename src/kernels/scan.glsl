// A running sum or product along rows of SIZE_0 elements.
void main() {
  int row = group_index() * THREADS + thread_index();
  if (spare_group() || row >= ITEMS) return;
  Result total = input0(row * SIZE_0);
  output0(row * SIZE_0, total);
  for (int i = 1; i < SIZE_0; i++) output0(row * SIZE_0 + i, total = combine(total, input0(row * SIZE_0 + i)));
}
