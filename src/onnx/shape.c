/* Operators that only rearrange elements. */
#include "onnx/compose.h"

static Value lower_identity(Call *c) {
  *output_value(c, 0) = *input_value(c, 0);
  return NULL;
}

/* Beyond any axis, and small enough to compute with. */
#define FAR_AWAY (INT64_C(1) << 60)

/* A Python-style bound: a negative one counts from the end. */
static Size clamp_bound(Size bound, Size size, Size low, Size high) {
  if (size_less(bound, 0))
    bound = size_less(bound, -FAR_AWAY) ? low : size_add(bound, size);
  else if (size_less(FAR_AWAY, bound))
    return high;
  if (size_less(bound, low)) bound = low;
  return size_less(high, bound) ? high : bound;
}

static Value lower_shape(Call *c) {
  const Shape *shape = &input(c, 0)->shape;
  Size rank = SIZE(shape->rank), start = clamp_bound(SIZE(attr_int(c, "start", 0)), rank, SIZE(0), rank);
  Size end = clamp_bound(SIZE(attr_int(c, "end", shape->rank)), rank, start, rank);
  return graph_sizes(c->g, shape->dim + size_fix(start), (size_t)size_fix(size_sub(end, start)));
}

static Value lower_size(Call *c) { return graph_size(c->g, INGOT_INT64, tensor_count(input(c, 0))); }

static Value lower_reshape(Call *c) {
  Value x = input(c, 0);
  Shape shape = shape_from(c, sizes_argument(c, 1, "shape"));
  Size *inferred = NULL, known = SIZE(1);
  for (int i = 0; i < shape.rank; i++) {
    if (size_same(shape.dim[i], 0) && !attr_int(c, "allowzero", 0)) shape.dim[i] = size_of(c, x, i);
    if (size_same(shape.dim[i], -1) && !inferred)
      inferred = &shape.dim[i];
    else
      known = checked_product(c, known, shape.dim[i]);
  }
  require(c, !inferred || (!size_same(known, 0) && size_divides(known, tensor_count(x))), "cannot reshape %s to %s",
          shape_text(c->g, &x->shape), shape_text(c->g, &shape));
  if (inferred) *inferred = size_div(tensor_count(x), known);
  return reshape(c, x, &shape);
}

static Value lower_flatten(Call *c) {
  Value x = input(c, 0);
  int rank = rank_of(x), axis = attr_int(c, "axis", 1) == rank ? rank : attr_axis(c, "axis", 1, rank);
  return reshape(c, x, SHAPE(count_between(&x->shape, 0, axis), count_between(&x->shape, axis, rank)));
}

static Value lower_squeeze(Call *c) {
  Value x = input(c, 0);
  Ints axes = list_argument(c, 1, "axes");
  unsigned mask = axes_mask(c, axes, rank_of(x));
  for (int i = 0; !axes.count && i < rank_of(x); i++) mask |= (unsigned)is_unit_axis(c, x, i) << i;
  return drop_axes(c, x, mask);
}

static Value lower_unsqueeze(Call *c) {
  Value x = input(c, 0);
  Ints axes = list_argument(c, 1, "axes");
  int rank = shape_join(c, shape_from(c, as_sizes(c, axes)), &x->shape).rank;
  unsigned mask = axes_mask(c, axes, rank);
  for (int i = 0; i < rank; i++)
    if (mask >> i & 1) x = unsqueeze(c, x, i);
  return x;
}

static Value lower_transpose(Call *c) {
  Value x = input(c, 0);
  Ints given = attr_ints(c, "perm");
  int rank = rank_of(x), order[MAX_RANK];
  require(c, !given.count || axes_mask(c, given, rank) == axes_between(0, rank), "'perm' must name all %d axes", rank);
  for (int i = 0; i < rank; i++) order[i] = given.count ? graph_axis(c->g, given.at[i], rank) : rank - 1 - i;
  return graph_permute(c->g, x, order);
}

static Value lower_expand(Call *c) {
  Value x = input(c, 0);
  Shape given = shape_from(c, read_sizes(c, input(c, 1))), shape = shape_broadcast(c->g, &x->shape, &given);
  return graph_expand(c->g, x, &shape);
}

static Value lower_tile(Call *c) {
  Value x = input(c, 0);
  Shape repeats = shape_from(c, read_sizes(c, input(c, 1)));
  if (optional_input(c, 2)) { /* opset 1 repeats one axis */
    Size count = read_size(c, input(c, 1));
    int axis = graph_axis(c->g, read_int(c, input(c, 2)), rank_of(x));
    for (repeats.rank = 0; repeats.rank < rank_of(x);)
      shape_append(c, &repeats, repeats.rank == axis ? count : SIZE(1));
  }
  require(c, repeats.rank == rank_of(x), "there are %d repeats for %d axes", repeats.rank, rank_of(x));
  for (int i = 0; i < repeats.rank; i++)
    if (!size_same(repeats.dim[i], 1))
      x = merge_axes(c, repeat_each(c, unsqueeze(c, x, i), i, repeats.dim[i]), i, i + 2);
  return x;
}

static Value lower_concat(Call *c) {
  int axis = attr_axis(c, "axis", 1, rank_of(input(c, 0)));
  Value *parts = NEW(c->g->arena, Value, input_count(c));
  size_t count = 0;
  /* Exporters spell "nothing yet" as an empty tensor of any shape. */
  for (size_t i = 0; i < input_count(c); i++)
    if (!is_empty_axis(c, input(c, i), MIN(axis, rank_of(input(c, i)) - 1))) parts[count++] = input(c, i);
  return count ? graph_concat(c->g, parts, count, axis) : input(c, 0);
}

Value *split_along(Call *c, Value x, int axis, SizeList sizes, Size each, size_t count) {
  require(c, !sizes.count || sizes.count == count, "there are %zu sizes for %zu parts", sizes.count, count);
  Value *parts = NEW(c->g->arena, Value, count);
  Size total = size_of(c, x, axis), start = SIZE(0);
  for (size_t i = 0; i < count; i++) {
    Size rest = size_sub(total, start);
    Size size = sizes.count                                                        ? sizes.at[i]
                : (i + 1 < count ? size_less(rest, each) : !size_less(each, rest)) ? rest
                                                                                   : each;
    require(c, !size_less(size, 0) && !size_less(rest, size), "the sizes do not add up to %" PRId64,
            size_example(total));
    parts[i] = slice(c, x, axis, start, size);
    start = size_add(start, size);
  }
  require(c, size_equal(start, total), "the sizes do not add up to %" PRId64, size_example(total));
  return parts;
}

static Value lower_split(Call *c) {
  Value x = input(c, 0);
  int axis = attr_axis(c, "axis", 0, rank_of(x));
  int64_t count = (int64_t)output_count(c);
  Size each = size_ceil_div(x->shape.dim[axis], count);
  require(c, attr_int(c, "num_outputs", count) == count, "'num_outputs' is not the number of outputs");
  const Value *parts = split_along(c, x, axis, sizes_argument(c, 1, "split"), each, output_count(c));
  for (size_t i = 0; i < output_count(c); i++) set_output(c, i, parts[i]);
  return NULL;
}

static Value lower_slice(Call *c) {
  Value x = input(c, 0);
  SizeList starts = sizes_argument(c, 1, "starts"), ends = sizes_argument(c, 2, "ends");
  Ints axes = list_argument(c, 3, "axes"), steps = read_ints(c, optional_input(c, 4));
  require(c,
          ends.count == starts.count && (!axes.count || axes.count == starts.count) &&
              (!steps.count || steps.count == starts.count),
          "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < starts.count; i++) {
    int axis = graph_axis(c->g, axes.count ? axes.at[i] : (int64_t)i, rank_of(x));
    int64_t step = steps.count ? MAX(MIN(steps.at[i], FAR_AWAY), -FAR_AWAY) : 1;
    require(c, step, "a step is zero");
    Size size = x->shape.dim[axis], last = size_sub(size, step < 0);
    Size start = clamp_bound(starts.at[i], size, SIZE(0), last);
    /* These mean "to the end" in ONNX Runtime. */
    bool open = step < 0 && (size_equal(ends.at[i], INT32_MAX) || size_equal(ends.at[i], INT64_MAX));
    Size end = open ? SIZE(-1) : clamp_bound(ends.at[i], size, SIZE(-(step < 0)), last);
    Size count = step > 0 ? size_ceil_div(size_sub(end, start), step) : size_ceil_div(size_sub(start, end), -step);
    x = size_less(0, count) ? graph_slice(c->g, x, axis, start, count, size_less(1, count) ? step : 1)
                            : slice(c, x, axis, 0, 0);
  }
  return x;
}

enum { PAD_CONSTANT, PAD_EDGE, PAD_WRAP, PAD_REFLECT };

/* Pads one axis with its own elements, after cropping it. */
static Value pad_from_inside(Call *c, Value x, int axis, Size before, Size after, int mode) {
  x = pad_axis(c, x, axis, size_sub(before, at_least_zero(before)), size_sub(after, at_least_zero(after)), NULL);
  before = at_least_zero(before);
  Size size = x->shape.dim[axis], last = size_sub(size, 1), more = size_add(before, at_least_zero(after));
  if (size_same(more, 0) || (size_same(size, 0) && size_equal(more, 0))) return x;
  require(c, !size_same(size, 0), "an empty axis can only be padded with a constant");
  Value at = plus(c, graph_iota(c->g, INGOT_INT32, size_add(size, more)), negated(before));
  if (mode == PAD_EDGE || size_equal(size, 1)) {
    at = clamp(c, at, 0, last);
  } else if (mode == PAD_WRAP) {
    at = with(c, OP_MOD, at, size);
  } else {
    at = unary(c, OP_ABS, plus(c, with(c, OP_MOD, plus(c, at, last), size_mul(last, 2)), negated(last)));
  }
  return graph_take(c->g, x, axis, at);
}

static Value lower_pad(Call *c) {
  Value x = input(c, 0), fill = optional_input(c, 2);
  SizeList pads = sizes_argument(c, 1, attribute(c, "paddings") ? "paddings" : "pads");
  Ints axes = read_ints(c, optional_input(c, 3));
  size_t count = axes.at ? axes.count : (size_t)rank_of(x);
  require(c, pads.count == 2 * count, "there are %zu pads for %zu axes", pads.count, count);
  Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  for (size_t i = 0; i < count; i++) {
    int axis = graph_axis(c->g, axes.at ? axes.at[i] : (int64_t)i, rank_of(x));
    before[axis] = checked_size(c, "pads", pads.at[i], -INT32_MAX);
    after[axis] = checked_size(c, "pads", pads.at[count + i], -INT32_MAX);
  }
  int mode = attr_choice(c, "mode");
  if (mode == PAD_CONSTANT) {
    fill = fill && !tensor_is_empty(fill) ? reshape(c, fill, SCALAR_SHAPE) : number(c, x, attr_float(c, "value", 0));
    return graph_pad(c->g, x, before, after, fill);
  }
  for (int axis = 0; axis < rank_of(x); axis++) x = pad_from_inside(c, x, axis, before[axis], after[axis], mode);
  return x;
}

static Value lower_center_crop_pad(Call *c) {
  Value x = input(c, 0);
  SizeList sizes = read_sizes(c, input(c, 1));
  Ints axes = attr_ints(c, "axes");
  require(c, sizes.count == (axes.at ? axes.count : (size_t)rank_of(x)), "the shape does not match the axes");
  for (size_t i = 0; i < sizes.count; i++) {
    int axis = graph_axis(c->g, axes.at ? axes.at[i] : (int64_t)i, rank_of(x));
    Size growth = size_sub(checked_size(c, "shape", sizes.at[i], 0), x->shape.dim[axis]);
    Size before = size_less(growth, 0) ? size_ceil_div(growth, 2) : size_div(growth, 2);
    x = pad_axis(c, x, axis, before, size_sub(growth, before), NULL);
  }
  return x;
}

/* The border is left, top, right and bottom. A `scale` is the height and the width, and overrules the last two. */
static Value lower_crop(Call *c) {
  Value x = input_of_rank(c, 0, 4);
  Ints border = attr_ints(c, "border"), sizes = attr_ints(c, "scale");
  require(c, border.count == 4 && (!sizes.count || sizes.count == 2), "'border' must have 4 entries, and 'scale' 2");
  for (int i = 0; i < 2; i++) {
    int64_t start = checked_int(c, "border", border.at[1 - i], 0);
    Size rest = size_sub(x->shape.dim[2 + i], start);
    Size size = sizes.count ? SIZE(sizes.at[i]) : size_sub(rest, checked_int(c, "border", border.at[3 - i], 0));
    require(c, !size_less(size, 0) && !size_less(rest, size), "the crop does not fit the shape %s",
            shape_text(c->g, &input(c, 0)->shape));
    x = slice(c, x, 2 + i, start, size);
  }
  return x;
}

/* Whether a block's place varies faster than the channel, in the deep form. */
static bool is_channel_first(Call *c) { return attr_choice(c, "mode"); }

static Value lower_depth_to_space(Call *c) {
  Value x = input_of_rank(c, 0, 4);
  int64_t b = attr_size(c, "blocksize", 0, 1);
  const Size *d = x->shape.dim, channels = exact_quotient(c, d[1], b * b);
  x = is_channel_first(c) ? reshape(c, x, SHAPE(d[0], channels, b, b, d[2], d[3]))
                          : move_axis(c, reshape(c, x, SHAPE(d[0], b, b, channels, d[2], d[3])), 3, 1);
  return reshape(c, graph_permute(c->g, x, (int[]){0, 1, 4, 2, 5, 3}),
                 SHAPE(d[0], channels, size_mul(d[2], b), size_mul(d[3], b)));
}

static Value lower_space_to_depth(Call *c) {
  Value x = input_of_rank(c, 0, 4);
  int64_t b = attr_size(c, "blocksize", 0, 1);
  const Size *d = x->shape.dim;
  x = reshape(c, x, SHAPE(d[0], d[1], exact_quotient(c, d[2], b), b, exact_quotient(c, d[3], b), b));
  x = graph_permute(c->g, x, is_channel_first(c) ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
  return merge_axes(c, x, 1, 4);
}

const Operator shape_operators[] = {
    {"CenterCropPad", "input_data shape; axes", lower_center_crop_pad},
    {"Concat", "inputs*; axis", lower_concat},
    {"Crop", "input; border scale", lower_crop},
    {"DepthToSpace", "input; blocksize mode=DCR|CRD", lower_depth_to_space},
    {"Expand", "input shape", lower_expand},
    {"Flatten", "input; axis", lower_flatten},
    {"Identity", "input", lower_identity},
    {"Pad", "data pads? constant_value? axes?; mode=constant|edge|wrap|reflect paddings pads value", lower_pad},
    {"Reshape", "data shape?; allowzero shape", lower_reshape},
    {"Shape", "data; end start", lower_shape},
    {"Size", "data", lower_size},
    {"Slice", "data starts? ends? axes? steps?; axes ends starts", lower_slice},
    {"SpaceToDepth", "input; blocksize mode=DCR|CRD", lower_space_to_depth},
    {"Split", "input split? -> outputs*; axis num_outputs split", lower_split},
    {"Squeeze", "data axes?; axes", lower_squeeze},
    {"Tile", "input repeats axis?", lower_tile},
    {"Transpose", "data; perm", lower_transpose},
    {"Unsqueeze", "data axes?; axes", lower_unsqueeze},
    {0},
};
