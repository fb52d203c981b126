#include "onnx/scores.h"

Value input_samples(Call *c) {
  return rank_of(input(c, 0)) == 1 ? unsqueeze(c, input(c, 0), 0) : input_of_rank(c, 0, 2);
}

/* By Winitzki's approximation of the inverse error function, which ONNX's reference and ONNX Runtime use too. */
static Value probit(Call *c, Value p) {
  const double a = 0.147;
  Value x = plus(c, times(c, p, 2), -1), logarithm = unary(c, OP_LOG1P, unary(c, OP_NEG, square(c, x)));
  Value half = plus(c, times(c, logarithm, 0.5), 2 / (M_PI * a));
  Value root = unary(c, OP_SQRT, subtract(c, square(c, half), times(c, logarithm, 1 / a)));
  Value size = unary(c, OP_SQRT, with(c, OP_MAX, times(c, subtract(c, root, half), 2), 0));
  return multiply(c, unary(c, OP_SIGN, x), size);
}

Value transform_scores(Call *c, Value scores, Transform transform) {
  switch (transform) {
  case SOFTMAX: return graph_softmax(c->g, scores, 1);
  case LOGISTIC: return unary(c, OP_SIGMOID, scores);
  case SOFTMAX_ZERO:
    scores = where(c, is_between(c, scores, -1e-7f, 1e-7f), lowest(c, scores->type), scores);
    return graph_masked_softmax(c->g, scores, 1);
  case PROBIT: return probit(c, scores);
  default: return scores;
  }
}

Value shift_scores(Call *c, Value scores, Value terms) {
  return add_optional(c, scores, terms ? graph_expand(c->g, terms, &scores->shape) : NULL);
}

Value two_classes(Call *c, Value score, bool is_probability) {
  return join(c, plus(c, unary(c, OP_NEG, score), is_probability), score, 1);
}

Value best_class(Call *c, Value scores) { return position_of_extreme(c, OP_MAX, scores, 1, false); }

Value classify(Call *c, Ints labels, Value classes, Value scores) {
  set_output(c, 1, transform_scores(c, scores, attr_transform(c)));
  Value table = graph_constant(c->g, INGOT_INT64, SHAPE((int64_t)labels.count), labels.at);
  return graph_take(c->g, table, 0, cast(c, flatten(c, classes), INGOT_INT32));
}
