// Running sums or products over [any, SIZE_0, SIZE_1], along the middle axis, with a thread for each.
void work() {
  int item = item_index();
  if (item < 0) return;
  int at = quotient(item, SIZE_1) * SIZE_0 * SIZE_1 + remainder(item, SIZE_1);
  Result total = input0(at);
  output0(at, total);
  for (int i = 1; i < SIZE_0; i++) output0(at + i * SIZE_1, total = combine(total, input0(at + i * SIZE_1)));
}
