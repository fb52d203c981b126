/* Operators that make tensors from positions. */
#include "onnx/compose.h"

/* The reader binds the usual form, a tensor of the node's own, to its slot. */
static Value lower_constant(Call *c) {
  static const struct {
    const char *name;
    int rank;
  } forms[] = {{"value"}, {"sparse_value"}, {"value_int"}, {"value_float"}, {"value_ints", 1}, {"value_floats", 1}};
  for (size_t i = 0; i < COUNT_OF(forms); i++) {
    const Attribute *a = attribute(c, forms[i].name);
    if (!a) continue;
    if (a->tensor) return graph_weight(c->g, a->tensor);
    Shape shape = {forms[i].rank, {(int64_t)a->count}};
    if (a->ints) return graph_constant(c->g, INGOT_INT64, &shape, a->ints);
    if (a->floats) return graph_constant(c->g, INGOT_FLOAT32, &shape, a->floats);
  }
  call_refuse(c, "only tensors and numbers are supported as constants");
}

static Value lower_constant_of_shape(Call *c) {
  Shape shape = shape_from(c, read_ints(c, input(c, 0)));
  const Attribute *value = attribute(c, "value");
  if (!value) return filled(c, INGOT_FLOAT32, &shape, 0);
  require(c, value->tensor, "the attribute 'value' must be a tensor");
  return graph_expand(c->g, reshape(c, graph_weight(c->g, value->tensor), SCALAR_SHAPE), &shape);
}

static int64_t range_count(Call *c, Value start, Value limit, Value delta) {
  double step = read_number(c, delta), count;
  require(c, step != 0, "the step is zero");
  if (type_is_float(start->type)) {
    count = ceil((read_number(c, limit) - read_number(c, start)) / step);
  } else { /* the span and the step may be beyond both int64 and a double's digits */
    int64_t low = read_int(c, step > 0 ? start : limit), high = read_int(c, step > 0 ? limit : start);
    uint64_t stride = (uint64_t)read_int(c, delta), span = (uint64_t)high - (uint64_t)low;
    uint64_t whole = low < high ? (span - 1) / (step > 0 ? stride : 0 - stride) + 1 : 0;
    count = (double)whole;
  }
  require(c, count < 0x1p62, "the range is too long");
  return count > 0 ? (int64_t)count : 0;
}

static Value lower_range(Call *c) {
  Value start = input(c, 0), delta = input(c, 2);
  int64_t count = range_count(c, start, input(c, 1), delta);
  Value first = widen(c, flatten(c, start));
  return cast(c, add(c, first, scale_optional(c, graph_iota(c->g, first->type, count), flatten(c, delta))),
              start->type);
}

/* Column minus row, over the last two axes. */
static Value diagonal_numbers(Call *c, Value x) {
  return subtract(c, graph_iota(c->g, INGOT_INT32, size_of(c, x, -1)),
                  positions(c, INGOT_INT32, size_of(c, x, -2), 0, 2));
}

static Value lower_eye_like(Call *c) {
  Value x = input_of_rank(c, 0, 2), k = narrow_saturating(c, graph_integer(c->g, INGOT_INT64, attr_int(c, "k", 0)));
  return cast(c, equal(c, diagonal_numbers(c, x), k), attr_type(c, "dtype", x->type));
}

static Value lower_trilu(Call *c) {
  Value x = input(c, 0), diagonals = diagonal_numbers(c, x), k = optional_input(c, 1);
  k = k ? narrow_saturating(c, reshape(c, k, SCALAR_SHAPE)) : number(c, diagonals, 0);
  return keep_where(c, attr_int(c, "upper", 1) ? at_most(c, k, diagonals) : at_most(c, diagonals, k), x, 0);
}

static Value lower_one_hot(Call *c) {
  Value indices = input(c, 0), values = flatten(c, input(c, 2));
  int64_t depth = checked_size(c, "depth", read_int(c, cast(c, input(c, 1), INGOT_INT64)), 0);
  int rank = rank_of(indices) + 1, axis = attr_axis(c, "axis", -1, rank);
  indices = type_is_integer(indices->type) ? narrow_saturating(c, indices) : cast(c, indices, INGOT_INT32);
  if (c->opset >= 11) indices = where(c, with(c, OP_LESS, indices, 0), plus(c, indices, (double)depth), indices);
  Value hot = equal(c, unsqueeze(c, indices, axis), positions(c, INGOT_INT32, depth, axis, rank));
  return where(c, hot, pick(c, values, 0, 1), pick(c, values, 0, 0));
}

const Operator generate_operators[] = {
    {"Constant", "; sparse_value value value_float value_floats value_int value_ints", lower_constant},
    {"ConstantOfShape", "input; value", lower_constant_of_shape},
    {"EyeLike", "input; dtype=TYPE k", lower_eye_like},
    {"OneHot", "indices depth values; axis", lower_one_hot},
    {"Range", "start limit delta; stash_type", lower_range},
    {"Trilu", "input k?; upper", lower_trilu},
    {MICROSOFT "Trilu", "X k?; upper", lower_trilu},
    {0},
};
