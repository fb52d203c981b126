/* The builders of routines: primitives with a kernel of their own, which reads its inputs by flat index. */
#include "graph/node.h"

Value graph_scan(Graph *g, Op op, Value x, int axis) {
  axis = graph_axis(g, axis, x->shape.rank);
  if (!tensor_count(x)) return x;
  Value rows = graph_move_axis(g, x, axis, -1);
  Node node = {.kind = NODE_ROUTINE, .op = op, .type = x->type, .shape = rows->shape, .count = tensor_count(x)};
  node.input_count = 1;
  node.input = &rows;
  node.u.routine.which = ROUTINE_SCAN;
  node.u.routine.size[0] = x->shape.dim[axis];
  node.u.routine.threads = node.count / x->shape.dim[axis];
  return graph_move_axis(g, tensor_over(g, graph_add(g, &node), &rows->shape, NULL), -1, axis);
}

Value graph_argsort(Graph *g, Value x, int axis, bool descending, int64_t count) {
  (void)x, (void)axis, (void)descending, (void)count;
  graph_refuse(g, "sorting is not supported");
}

Value graph_scatter(Graph *g, Op op, Value data, Value indices, Value updates) {
  (void)op, (void)data, (void)indices, (void)updates;
  graph_refuse(g, "scattering is not supported");
}

Value graph_suppress(Graph *g, Value boxes, Value eligible, Value threshold, int64_t limit) {
  (void)boxes, (void)eligible, (void)threshold, (void)limit;
  graph_refuse(g, "suppression is not supported");
}
