// What the routines share; see routine.c.
int item_index() {
  int item = group_index() * THREADS + thread_index();
  return spare_group() || item >= ITEMS ? -1 : item;
}
