/* What the predictors of ai.onnx.ml share. Their scores are [samples, targets]. */
#ifndef INGOT_ONNX_SCORES_H
#define INGOT_ONNX_SCORES_H

#include "onnx/compose.h"

typedef enum Transform { UNCHANGED, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT } Transform;

/* For signatures. */
#define POST_TRANSFORM "post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT"

/* The first input as [samples, features]. A vector is one sample. */
Value input_samples(Call *c);

static inline Transform attr_transform(Call *c) { return attr_choice(c, "post_transform"); }
Value transform_scores(Call *c, Value scores, Transform transform);

/* `scores` plus `terms`, which are NULL, one number or one for each target. */
Value shift_scores(Call *c, Value scores, Value terms);

/* The scores of two classes from the second's, which is a probability or else a margin. */
Value two_classes(Call *c, Value score, bool is_probability);

Value best_class(Call *c, Value scores);

/* Sets a classifier's transformed scores, and gives its labels. `classes` [samples, 1] are places in `labels`. */
Value classify(Call *c, Ints labels, Value classes, Value scores);

#endif
