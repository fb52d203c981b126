// An elementwise kernel. Each thread computes one item: a vector, or a small block of vectors.
void item(int index);

void work() {
  int index = group_index() * THREADS + thread_index();
  if (!spare_group() && uint(index) < uint(ITEMS)) item(index);
}
