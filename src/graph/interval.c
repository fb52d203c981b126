/* The ranges of positions, which settle some comparisons for every size. Exporters start an attention's mask from
 * `position >= 0`, which would make it seem to differ from query to query. */
#include "graph/node.h"

#include <math.h>

enum { DEEPEST = 6 };

typedef struct Interval {
  double low, high;
} Interval;

/* Whether the node holds integers in a known range, and that range. Doubles hold them exactly. */
static bool find_interval(const Node *node, int depth, Interval *found) {
  Interval a, b;
  if (type_class(node->type) != CLASS_SIGNED || !node->of_sizes || depth == DEEPEST) return false;
  if (node_is_number(node, &found->low)) {
    found->high = found->low;
  } else if (node->kind == NODE_IOTA) {
    *found = (Interval){0, INT32_MAX};
  } else if (node_is_map(node, OP_CAST) || node_is_map(node, OP_COPY)) {
    if (!find_interval(node->input[0]->node, depth + 1, found)) return false;
  } else if (node_is_map(node, OP_ADD) && find_interval(node->input[0]->node, depth + 1, &a) &&
             find_interval(node->input[1]->node, depth + 1, &b)) {
    *found = (Interval){a.low + b.low, a.high + b.high};
  } else {
    return false;
  }
  double limit = ldexp(1, MIN(ingot_type_bits(node->type) - 1, 52));
  return found->low >= -limit && found->high < limit;
}

bool comparison_is_settled(Op op, Value a, Value b, bool *holds) {
  Interval x, y;
  if ((op != OP_LESS && op != OP_LESS_EQUAL) || !find_interval(a->node, 0, &x) || !find_interval(b->node, 0, &y))
    return false;
  *holds = op == OP_LESS ? x.high < y.low : x.high <= y.low;
  return *holds || (op == OP_LESS ? x.low >= y.high : x.low > y.high);
}
