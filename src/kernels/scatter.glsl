// Each element of the result looks for its own updates, so no two threads write one place and the order is fixed.
// The inputs are the data, the rows to update in rising order, the place of each of those among the updates, and the
// updates.
#define WIDTH SIZE_0
#define UPDATES SIZE_1

int updates_before(int row) {
  int low = 0, high = UPDATES;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (input1(middle) < row)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void work() {
  int item = item_index();
  if (item < 0) return;
  int row = quotient(item, WIDTH), column = remainder(item, WIDTH);
  Result value = input0(item);
  int first = REPLACES ? max(updates_before(row + 1) - 1, 0) : updates_before(row);
  for (int i = first; i < UPDATES && input1(i) == row; i++)
    value = combine(value, input3(input2(i) * WIDTH + column));
  output0(item, value);
}
