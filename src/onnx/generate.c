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
    Shape shape = {forms[i].rank, {SIZE((int64_t)a->count)}};
    if (a->ints) return graph_constant(c->g, INGOT_INT64, &shape, a->ints);
    if (a->floats) return graph_constant(c->g, INGOT_FLOAT32, &shape, a->floats);
  }
  call_refuse(c, "only tensors and numbers are supported as constants");
}

static Value lower_constant_of_shape(Call *c) {
  Shape shape = shape_from(c, read_sizes(c, input(c, 0)));
  const Attribute *value = attribute(c, "value");
  if (!value) return filled(c, INGOT_FLOAT32, &shape, 0);
  require(c, value->tensor, "the attribute 'value' must be a tensor");
  return graph_expand(c->g, reshape(c, graph_weight(c->g, value->tensor), SCALAR_SHAPE), &shape);
}

#define LONGEST_RANGE (INT64_C(1) << 62)

static int64_t steps_between(double start, double limit, double step) {
  double count = ceil((limit - start) / step);
  return count < 0x1p62 ? (int64_t)fmax(count, 0) : LONGEST_RANGE;
}

static int64_t float_steps(int64_t step, int64_t start, int64_t limit) {
  return steps_between(float_of_bits(start), float_of_bits(limit), float_of_bits(step));
}

/* The span and the step may be beyond both int64 and a double's digits. */
static int64_t integer_steps(int64_t step, int64_t low, int64_t high) {
  uint64_t span = (uint64_t)high - (uint64_t)low, stride = step > 0 ? (uint64_t)step : 0 - (uint64_t)step;
  return low < high ? (int64_t)MIN((span - 1) / stride + 1, (uint64_t)LONGEST_RANGE) : 0;
}

static bool is_modest(Size x) { return size_less(x, LONGEST_RANGE / 4) && size_less(-LONGEST_RANGE / 4, x); }

static Size float_bound(Call *c, Value x) { return read_float_bits(c, reshape(c, x, SCALAR_SHAPE)).at[0]; }

static Size range_count(Call *c, Value start, Value limit, Value delta) {
  double real = read_number(c, delta);
  require(c, real != 0, "the step is zero");
  if (start->type == INGOT_FLOAT64) return SIZE(steps_between(read_number(c, start), read_number(c, limit), real));
  if (type_is_float(start->type))
    return size_call(float_steps, bits_of_float((float)real), float_bound(c, start), float_bound(c, limit));
  int64_t step = read_int(c, delta);
  Size low = read_size(c, step > 0 ? start : limit), high = read_size(c, step > 0 ? limit : start);
  if (!is_modest(low) || !is_modest(high) || !is_modest(SIZE(step))) return size_call(integer_steps, step, low, high);
  return at_least_zero(size_ceil_div(size_sub(high, low), step > 0 ? step : -step));
}

static bool is_number(Call *c, Value x, int64_t number) {
  return type_is_integer(x->type) && graph_is_constant(x) && size_is(read_size(c, x), number);
}

static Value lower_range(Call *c) {
  Value start = input(c, 0), delta = input(c, 2);
  Size count = range_count(c, start, input(c, 1), delta);
  require(c, size_less(count, LONGEST_RANGE), "the range is too long");
  Value first = widen(c, flatten(c, start));
  Value steps =
      scale_optional(c, graph_iota(c->g, first->type, count), is_number(c, delta, 1) ? NULL : flatten(c, delta));
  return cast(c, add_optional(c, steps, is_number(c, start, 0) ? NULL : first), start->type);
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
  Size depth = checked_size(c, "depth", read_size(c, cast(c, input(c, 1), INGOT_INT64)), 0);
  int rank = rank_of(indices) + 1, axis = attr_axis(c, "axis", -1, rank);
  indices = type_is_integer(indices->type) ? narrow_saturating(c, indices) : cast(c, indices, INGOT_INT32);
  if (c->opset >= 11) indices = where(c, with(c, OP_LESS, indices, 0), plus(c, indices, depth), indices);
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
