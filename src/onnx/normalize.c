/* Normalisations. Their statistics are at least float32, whatever the input's type. */
#include "onnx/compose.h"

static Value inverse_root(Call *c, Value variance, double epsilon) {
  return reciprocal(c, unary(c, OP_SQRT, plus(c, variance, epsilon)));
}

typedef struct Moments {
  Value mean, inverse_deviation;
} Moments;

/* (x - mean) / sqrt(variance + epsilon), widened. Without `centre`, the mean counts as zero. `moments` may be NULL. */
static Value standardize(Call *c, Value x, unsigned axes, double epsilon, bool centre, Moments *moments) {
  x = widen(c, x);
  Value mean = NULL, variance = centre ? graph_variance(c->g, x, axes, &mean) : graph_mean(c->g, square(c, x), axes);
  Value inverse = inverse_root(c, variance, epsilon);
  if (moments) *moments = (Moments){mean, inverse};
  return multiply(c, mean ? subtract(c, x, mean) : x, inverse);
}

static double epsilon_of(Call *c) { return attr_float(c, "epsilon", 1e-5f); }

static Value scale_and_shift(Call *c, Value y, Value scale, Value shift, ingot_type type) {
  return cast(c, add_optional(c, scale_optional(c, y, scale), shift), type);
}

/* With the inputs 1 and 2 laid along the channels. */
static Value scale_and_shift_channels(Call *c, Value y) {
  int rank = rank_of(y);
  return scale_and_shift(c, y, along(c, input(c, 1), 1, rank), along(c, input(c, 2), 1, rank), input(c, 0)->type);
}

static Value train_batch_normalization(Call *c, Value x) {
  unsigned axes = axes_between(0, rank_of(x)) & ~2u;
  double momentum = attr_float(c, "momentum", 0.9f);
  Value current[2];
  current[1] = graph_variance(c->g, widen(c, x), axes, &current[0]);
  Value centred = subtract(c, widen(c, x), current[0]);
  for (size_t i = 0; i < 2; i++) {
    Value running = input(c, 3 + i), change = times(c, flatten(c, current[i]), 1 - momentum);
    set_output(c, 1 + i, cast(c, add_optional(c, change, times(c, widen(c, running), momentum)), running->type));
  }
  return scale_and_shift_channels(c, multiply(c, centred, inverse_root(c, current[1], epsilon_of(c))));
}

static Value lower_batch_normalization(Call *c) {
  Value x = input(c, 0);
  if (attr_int(c, "training_mode", 0)) return train_batch_normalization(c, x);
  Value scale = scale_optional(c, inverse_root(c, widen(c, input(c, 4)), epsilon_of(c)), input(c, 1));
  Value shift = add_optional(c, unary(c, OP_NEG, scale_optional(c, scale, input(c, 3))), input(c, 2));
  if (rank_of(scale) == 1 && rank_of(x) > 2) { /* more axes: the early opsets' statistics for each position */
    scale = along(c, scale, 1, rank_of(x));
    shift = along(c, shift, 1, rank_of(x));
  }
  return scale_and_shift(c, x, scale, shift, x->type);
}

/* PyTorch exports a group normalisation as this one between two reshapes, which are best not carried out. */
static Value lower_instance_normalization(Call *c) {
  Value given = input(c, 0), x = graph_before_reshape(given);
  bool grouped = rank_of(given) == 3 && rank_of(x) > 2 && rank_of(x) < MAX_RANK && given->shape.dim[1] &&
                 x->shape.dim[0] == given->shape.dim[0] && x->shape.dim[1] % given->shape.dim[1] == 0;
  x = grouped ? split_axis(c, x, 1, given->shape.dim[1]) : given;
  Value y = scale_and_shift_channels(c, standardize(c, x, axes_between(2, rank_of(x)), epsilon_of(c), true, NULL));
  return grouped ? reshape(c, y, &given->shape) : y;
}

/* Before opset 21, the scale and the shift had an entry for each group. */
static Value lower_group_normalization(Call *c) {
  Value x = split_axis(c, input(c, 0), 1, attr_size(c, "num_groups", 0, 1));
  Value y = standardize(c, x, axes_between(2, rank_of(x)), epsilon_of(c), true, NULL);
  return c->opset < 21 ? merge_axes(c, scale_and_shift_channels(c, y), 1, 3)
                       : scale_and_shift_channels(c, merge_axes(c, y, 1, 3));
}

enum { ROOT_MEAN_SQUARE, CENTRED };

static Value lower_layer_normalization(Call *c) {
  Value x = input(c, 0), scale = input(c, 1);
  unsigned axes = axes_between(attr_axis(c, "axis", -1, rank_of(x)), rank_of(x));
  Moments moments;
  Value y = standardize(c, x, axes, epsilon_of(c), c->variant, &moments);
  if (output_count(c) > 1) {
    ingot_type stash = attr_type(c, "stash_type", INGOT_FLOAT32);
    if (moments.mean) set_output(c, 1, cast(c, moments.mean, stash));
    set_output(c, moments.mean ? 2 : 1, cast(c, moments.inverse_deviation, stash));
  }
  return scale_and_shift(c, y, scale, optional_input(c, 2), scale->type);
}

static Value normalize_last_axis(Call *c, Value x, Value scale, Value shift, Moments *moments) {
  unsigned axes = 1u << graph_axis(c->g, -1, rank_of(x));
  Value y = standardize(c, x, axes, attr_float(c, "epsilon", 1e-12f), c->variant, moments);
  return scale_and_shift(c, y, scale, shift, x->type);
}

static Value lower_skip_normalization(Call *c) {
  Value sum = add_optional(c, add(c, input(c, 0), input(c, 1)), optional_input(c, c->variant == CENTRED ? 4 : 3));
  Moments moments;
  Value y = normalize_last_axis(c, sum, input(c, 2), c->variant == CENTRED ? optional_input(c, 3) : NULL, &moments);
  set_output(c, 1, moments.mean);
  set_output(c, 2, moments.inverse_deviation);
  set_output(c, 3, sum);
  return y;
}

static Value lower_embed_normalization(Call *c) {
  Value ids = input_of_rank(c, 0, 2), segments = optional_input(c, 1), places = optional_input(c, 8);
  Value mask = optional_input(c, 7);
  Value sum = add(c, graph_take(c->g, input(c, 2), 0, ids),
                  places ? graph_take(c->g, input(c, 3), 0, places) : slice(c, input(c, 3), 0, 0, ids->shape.dim[1]));
  if (segments) sum = add(c, sum, graph_take(c->g, input(c, 4), 0, segments));
  set_output(c, 1, mask ? reduce_axis(c, OP_ADD, mask, 1) : filled(c, INGOT_INT32, SHAPE(ids->shape.dim[0]), 0));
  set_output(c, 2, sum);
  return normalize_last_axis(c, sum, input(c, 5), input(c, 6), NULL);
}

static Value lower_mean_variance_normalization(Call *c) {
  Value x = input(c, 0);
  Ints given = attr_ints(c, "axes");
  unsigned axes = axes_mask(c, given.at ? given : (Ints){(const int64_t[]){0, 2, 3}, 3}, rank_of(x));
  Value mean, deviation = unary(c, OP_SQRT, graph_variance(c->g, widen(c, x), axes, &mean));
  return cast(c, divide(c, subtract(c, widen(c, x), mean), plus(c, deviation, attr_float(c, "epsilon", 1e-9f))),
              x->type);
}

Value lp_norm(Call *c, Value x, unsigned axes) {
  double p = (double)attr_size(c, "p", 2, 1);
  return power(c, graph_reduce(c->g, OP_ADD, power(c, unary(c, OP_ABS, widen(c, x)), p), axes), 1 / p);
}

static Value lower_lp_normalization(Call *c) {
  Value x = input(c, 0), norm = lp_norm(c, x, 1u << attr_axis(c, "axis", -1, rank_of(x)));
  return cast(c, where(c, with(c, OP_EQUAL, norm, 0), norm, divide(c, widen(c, x), norm)), x->type);
}

static Value lower_lrn(Call *c) {
  Value x = input(c, 0);
  int64_t size = attr_size(c, "size", 0, 1);
  Value neighbours = graph_unfold(c->g, pad_axis(c, widen(c, x), 1, (size - 1) / 2, size / 2, NULL), 1, size, 1, 1);
  Value energy =
      times(c, reduce_axis(c, OP_ADD, square(c, neighbours), -1), attr_float(c, "alpha", 1e-4f) / (double)size);
  Value divisor = power(c, plus(c, energy, attr_float(c, "bias", 1)), attr_float(c, "beta", 0.75));
  return cast(c, divide(c, widen(c, x), divisor), x->type);
}

const Operator normalize_operators[] = {
    {"BatchNormalization", lower_batch_normalization},
    {"GroupNormalization", lower_group_normalization},
    {"InstanceNormalization", lower_instance_normalization},
    {"LRN", lower_lrn},
    {"LayerNormalization", lower_layer_normalization, CENTRED},
    {"LpNormalization", lower_lp_normalization},
    {"MeanVarianceNormalization", lower_mean_variance_normalization},
    {"RMSNormalization", lower_layer_normalization, ROOT_MEAN_SQUARE},
    {"SimplifiedLayerNormalization", lower_layer_normalization, ROOT_MEAN_SQUARE},
    {MICROSOFT "EmbedLayerNormalization", lower_embed_normalization, CENTRED},
    {MICROSOFT "SkipLayerNormalization", lower_skip_normalization, CENTRED},
    {MICROSOFT "SkipSimplifiedLayerNormalization", lower_skip_normalization, ROOT_MEAN_SQUARE},
    {0},
};
