/* The vocabulary in which operators are written. */
#ifndef INGOT_ONNX_COMPOSE_H
#define INGOT_ONNX_COMPOSE_H

#include "onnx/call.h"

#include <math.h>

/* The families of operators. Each table ends with an empty row. */
extern const Operator algebra_operators[], attention_operators[], control_operators[], diffusion_operators[],
    elementwise_operators[], experts_operators[], features_operators[], generate_operators[], index_operators[],
    linear_attention_operators[], linear_operators[], normalize_operators[], packed_operators[], pool_operators[],
    product_operators[], quantize_operators[], random_operators[], recurrent_operators[], reduce_operators[],
    resize_operators[], sample_operators[], select_operators[], sequence_operators[], shape_operators[],
    signal_operators[], trees_operators[];

/* Maps */

static inline Value unary(Call *c, Op op, Value x) { return graph_unary(c->g, op, x); }
static inline Value binary(Call *c, Op op, Value a, Value b) { return graph_binary(c->g, op, a, b); }
static inline Value add(Call *c, Value a, Value b) { return binary(c, OP_ADD, a, b); }
static inline Value subtract(Call *c, Value a, Value b) { return binary(c, OP_SUB, a, b); }
static inline Value multiply(Call *c, Value a, Value b) { return binary(c, OP_MUL, a, b); }
static inline Value divide(Call *c, Value a, Value b) { return binary(c, OP_DIV, a, b); }
static inline Value equal(Call *c, Value a, Value b) { return binary(c, OP_EQUAL, a, b); }
static inline Value less(Call *c, Value a, Value b) { return binary(c, OP_LESS, a, b); }
static inline Value at_most(Call *c, Value a, Value b) { return binary(c, OP_LESS_EQUAL, a, b); }
static inline Value where(Call *c, Value test, Value a, Value b) { return graph_where(c->g, test, a, b); }
static inline Value cast(Call *c, Value x, ingot_type type) { return graph_cast(c->g, x, type); }

/* A number or a size. Callers pass either as it is; see the macros at the end. */
typedef struct Amount {
  double value;
  Size size; /* in its place, if it has terms */
} Amount;

static inline Amount amount_of_number(double value) { return (Amount){value}; }
static inline Amount amount_of_size(Size size) {
  return size_is_constant(size) ? (Amount){(double)size_fix(size)} : (Amount){NAN, size};
}
#define AMOUNT(x) _Generic((x), Size : amount_of_size, default : amount_of_number)(x)

/* A scalar of the type of `like`. */
static inline Value number(Call *c, Value like, Amount a) {
  return a.size.terms ? graph_size(c->g, like->type, a.size) : graph_number(c->g, like->type, a.value);
}
static inline Value with(Call *c, Op op, Value x, Amount a) { return binary(c, op, x, number(c, x, a)); }
static inline Value times(Call *c, Value x, Amount factor) {
  return factor.value == 1 ? x : with(c, OP_MUL, x, factor);
}
static inline Value plus(Call *c, Value x, Amount term) { return term.value == 0 ? x : with(c, OP_ADD, x, term); }
static inline Value lowest(Call *c, ingot_type type) { return graph_identity(c->g, OP_MAX, type); }
static inline Value square(Call *c, Value x) { return multiply(c, x, x); }
static inline Value reciprocal(Call *c, Value x) { return divide(c, number(c, x, AMOUNT(1)), x); }
static inline Value clamp(Call *c, Value x, Amount low, Amount high) {
  return with(c, OP_MIN, with(c, OP_MAX, x, low), high);
}

/* These pass `x` through where the other operand is NULL. */
static inline Value add_optional(Call *c, Value x, Value term) { return term ? add(c, x, cast(c, term, x->type)) : x; }
static inline Value scale_optional(Call *c, Value x, Value factor) {
  return factor ? multiply(c, x, cast(c, factor, x->type)) : x;
}

/* The conjunction of two masks, of which the first may be NULL. */
static inline Value both(Call *c, Value a, Value b) { return a ? binary(c, OP_AND, a, b) : b; }

static inline Value widen(Call *c, Value x) { return graph_widen(c->g, x); }

/* `x` as float32 unless it is float64. */
Value as_real(Call *c, Value x);

/* The same, but float64 for integers that float32 cannot hold, if the device has it. */
Value as_finest_real(Call *c, Value x);

/* `x` times `weight`, a mask or NULL. What has the weight zero is not read, so it may be NaN or infinite. */
Value weighted(Call *c, Value x, Value weight);

/* `x` where `mask` holds, else the number. A NULL mask holds everywhere. */
Value keep_where(Call *c, Value mask, Value x, double otherwise);

Value power(Call *c, Value x, double exponent);

Value is_between(Call *c, Value x, Amount low, Amount high); /* inclusive */

/* An integer as int32. Beyond that type's range, gives its ends. */
Value narrow_saturating(Call *c, Value x);

/* Beyond the range of an 8-bit float, gives its largest value. */
Value cast_saturating(Call *c, Value x, ingot_type type);

/* Rounds halves to even, and saturates at the ends of the integer type. */
Value round_into(Call *c, Value x, ingot_type type);

/* Shapes */

static inline int rank_of(Value x) { return x->shape.rank; }
static inline Size size_of(Call *c, Value x, int axis) { return x->shape.dim[graph_axis(c->g, axis, rank_of(x))]; }
static inline bool is_empty_axis(Call *c, Value x, int axis) { return size_same(size_of(c, x, axis), 0); }
static inline bool is_unit_axis(Call *c, Value x, int axis) { return size_equal(size_of(c, x, axis), 1); }
static inline unsigned axes_between(int from, int to) { return ((1u << to) - 1) & ~((1u << from) - 1); }

/* For sizes that weights or attributes decide: any other value of them takes another executable. */
static inline int64_t fixed_size(Call *c, Value x, int axis) { return size_fix(size_of(c, x, axis)); }
static inline int64_t fixed_count(Value x) { return size_fix(tensor_count(x)); }

static inline Size negated(Size x) { return size_sub(0, x); }
static inline Size at_least_zero(Size x) { return size_less(x, 0) ? SIZE(0) : x; }

/* A constant that an axis of this size does not exceed. */
static inline int64_t upper_bound(Size x) { return size_is_constant(x) ? size_fix(x) : INT32_MAX; }

Size count_between(const Shape *shape, int from, int to);
void shape_append(Call *c, Shape *shape, Size size);
Shape shape_between(const Shape *shape, int from, int to);
Shape shape_join(Call *c, Shape front, const Shape *back);
Size checked_product(Call *c, Size a, Size b);
Size exact_quotient(Call *c, Size size, Size parts);
unsigned axes_mask(Call *c, Ints axes, int rank); /* refuses a repeated axis */

/* Views */

static inline Value reshape(Call *c, Value x, const Shape *shape) { return graph_reshape(c->g, x, shape); }
static inline Value flatten(Call *c, Value x) { return reshape(c, x, SHAPE(tensor_count(x))); }
static inline Value unsqueeze(Call *c, Value x, int axis) { return graph_unsqueeze(c->g, x, axis); }
static inline Value move_axis(Call *c, Value x, int from, int to) { return graph_move_axis(c->g, x, from, to); }
static inline Value transpose(Call *c, Value x) { return move_axis(c, x, -1, -2); }
static inline Value slice(Call *c, Value x, int axis, Size start, Size count) {
  return graph_slice(c->g, x, axis, start, count, 1);
}
static inline Value pick(Call *c, Value x, int axis, Size index) {
  return graph_squeeze(c->g, slice(c, x, axis, index, SIZE(1)), axis);
}
static inline Value join(Call *c, Value a, Value b, int axis) { return graph_concat(c->g, (Value[]){a, b}, 2, axis); }
static inline Value filled(Call *c, ingot_type type, const Shape *shape, double value) {
  return graph_expand(c->g, graph_number(c->g, type, value), shape);
}

Value reverse(Call *c, Value x, int axis);
Value split_axis(Call *c, Value x, int axis, Size parts); /* into [parts, the rest] */
Value merge_axes(Call *c, Value x, int from, int to);     /* [from, to) into one */
Value repeat_each(Call *c, Value x, int axis, Size count);
Value pad_axis(Call *c, Value x, int axis, Size before, Size after, Value fill);
Value drop_axes(Call *c, Value x, unsigned axes); /* which have size 1 */
Value stack(Call *c, const Value *parts, size_t count, int axis);

/* `count` parts of the given sizes, or else of `each` with less in the last. They must cover the axis. */
Value *split_along(Call *c, Value x, int axis, SizeList sizes, Size each, size_t count);

/* Lays a vector along the axis of a tensor of that rank, for broadcasting. Takes NULL too. */
Value along(Call *c, Value vector, int axis, int rank);

/* A constant of any type from numbers that the host has worked out. */
Value host_table(Call *c, ingot_type type, const Shape *shape, const double *values);

/* 0, 1, ... count - 1, laid along the axis. */
Value positions(Call *c, ingot_type type, Size count, int axis, int rank);

/* Indexing */

/* Extends a row-major position, which may be NULL, by an index into one more axis. */
Value descend(Call *c, Value position, Size size, Value index);

/* `cache` with `update` in it from `starts` on: one place, or one for each entry of the first axis. */
Value write_cache(Call *c, Value cache, Value update, int axis, Value starts, bool circular);

/* For each of `limits`, how many elements of its row of `sorted` are no larger; a binary search. */
Value count_at_most(Call *c, Value sorted, Value limits);

/* The index as int32, counted from the front. Out of range, the run fails. */
Value checked_index(Call *c, Value index, Size size);

/* Reverses the first `lengths` elements along the axis. The lengths broadcast against `x`. */
Value reverse_within(Call *c, Value x, int axis, Value lengths);

/* Reductions */

Value reduce_axis(Call *c, Op op, Value x, int axis); /* drops the axis */

/* The norm of the order that the node's attribute `p` gives, widened. */
Value lp_norm(Call *c, Value x, unsigned axes);

/* [N, C, ...] to [N, groups, C / groups, ...], widened, with the mean 0 and the variance 1 in each group. */
Value standardize_groups(Call *c, Value x, int64_t groups);

/* The int32 position of the first or last MIN or MAX, with the axis kept. A NaN wins. */
Value position_of_extreme(Call *c, Op op, Value x, int axis, bool last);

/* Over the last axis, widened. */
Value rms_normalize(Call *c, Value x, Value scale, double epsilon);

/* Of integers, exact where the result fits the type, and rounded towards zero. */

Value integer_mean(Call *c, Value x, unsigned axes);
Value integer_norm(Call *c, Value x, unsigned axes);
Value integer_root(Call *c, Value x); /* zero for a negative number */
Value integer_log_sum(Call *c, Value x, unsigned axes);
Value integer_log_sum_exp(Call *c, Value x, unsigned axes);
Value integer_power(Call *c, Value x, Value y); /* `y` has any type; a fraction goes through as_finest_real */
Value is_odd(Call *c, Value x);                 /* of a whole number of any type */

/* Activations */

static inline Value swish(Call *c, Value x, double alpha) {
  return multiply(c, x, unary(c, OP_SIGMOID, times(c, x, AMOUNT(alpha))));
}

Value gelu(Call *c, Value x, bool approximate);

/* The one-input operator of that name on `x`. NAN picks a parameter's default. */
Value activation(Call *c, const char *name, Value x, double alpha, double beta);
int activation_parameters(Call *c, const char *name);

/* Products and windows */

/* These take vectors too. */
Value matmul(Call *c, Value a, Value b);
Value matmul_steps(Call *c, Value a, Value b); /* as graph_integer_matmul */

Value transposed_if(Call *c, Value x, const char *flag);
double attention_scale(Call *c, int64_t width); /* the node's, or else 1 / sqrt(width) */

/* For signatures: what read_window reads, and the same with automatic padding. */
#define WINDOW "kernel_shape strides dilations pads"
#define AUTO_WINDOW WINDOW " auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER"

/* Checks a list of `count` sizes. One that is not given is all `least`. */
void checked_ints(Call *c, const char *name, Ints given, size_t count, int64_t least, int64_t *sizes);

/* The node's strides, dilations and padding, for windows of `taps` over the axes of `shape` after the first two. */
Window read_window(Call *c, const Shape *shape, Ints taps);
static inline int64_t window_span(const Window *w, int axis) { return (w->size[axis] - 1) * w->dilation[axis] + 1; }

Ints taps_of(Call *c, Value weights);

/* graph_conv and graph_integer_conv, with the node's attributes. */
Value convolve(Call *c, Value x, Value weights);
Value convolve_steps(Call *c, Value x, Value weights);

/* AveragePool, with the node's attributes. */
Value average_pool(Call *c, Value x);

/* Quantisation. A zero point may be NULL. */

Value dequantize(Call *c, Value x, Value scale, Value zero); /* to float32 */
Value integer_matmul(Call *c, Value a, Value a_zero, Value b, Value b_zero);

/* The codes of 2, 4 or 8 bits in an input's bytes, the lowest first. */
Value input_codes(Call *c, size_t index, int64_t bits);

/* The zero points in an input, one for each of `scales`. Each row of them is packed, and by default they are midway. */
Value block_zeros(Call *c, size_t index, int64_t bits, Value scales);

/* The result of the graph in that attribute, which takes one tensor and gives one. */
Value apply_graph(Call *c, const char *name, Value x);

/* These take plain numbers as well as sizes. A definition puts its name in brackets. */
#define number(c, like, a) number(c, like, AMOUNT(a))
#define with(c, op, x, a) with(c, op, x, AMOUNT(a))
#define times(c, x, factor) times(c, x, AMOUNT(factor))
#define plus(c, x, term) plus(c, x, AMOUNT(term))
#define clamp(c, x, low, high) clamp(c, x, AMOUNT(low), AMOUNT(high))
#define is_between(c, x, low, high) is_between(c, x, AMOUNT(low), AMOUNT(high))
#define shape_append(c, shape, size) shape_append(c, shape, SIZE(size))
#define checked_product(c, a, b) checked_product(c, SIZE(a), SIZE(b))
#define exact_quotient(c, size, parts) exact_quotient(c, SIZE(size), SIZE(parts))
#define slice(c, x, axis, start, count) slice(c, x, axis, SIZE(start), SIZE(count))
#define pick(c, x, axis, index) pick(c, x, axis, SIZE(index))
#define split_axis(c, x, axis, parts) split_axis(c, x, axis, SIZE(parts))
#define repeat_each(c, x, axis, count) repeat_each(c, x, axis, SIZE(count))
#define pad_axis(c, x, axis, before, after, fill) pad_axis(c, x, axis, SIZE(before), SIZE(after), fill)
#define positions(c, type, count, axis, rank) positions(c, type, SIZE(count), axis, rank)
#define descend(c, position, size, index) descend(c, position, SIZE(size), index)
#define checked_index(c, index, size) checked_index(c, index, SIZE(size))

#endif
