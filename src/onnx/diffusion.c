/* What ONNX Runtime's optimiser makes of Stable Diffusion. Pictures have their channels last. */
#include "onnx/compose.h"

static Value channels_first(Call *c, Value x) { return attr_int(c, "channels_last", 1) ? move_axis(c, x, -1, 1) : x; }
static Value channels_back(Call *c, Value x) { return attr_int(c, "channels_last", 1) ? move_axis(c, x, 1, -1) : x; }

static Value per_channel(Call *c, size_t index) { return along(c, optional_input(c, index), 1, 4); }

static Value group_norm(Call *c, Value x) {
  Value y = merge_axes(c, standardize_groups(c, x, attr_size(c, "groups", 0, 1)), 1, 3);
  y = add_optional(c, scale_optional(c, y, per_channel(c, 1)), per_channel(c, 2));
  return channels_back(c, cast(c, attr_int(c, "activation", 0) ? swish(c, y, 1) : y, x->type));
}

static Value lower_group_norm(Call *c) { return group_norm(c, channels_first(c, input_of_rank(c, 0, 4))); }

static Value lower_skip_group_norm(Call *c) {
  Value x = channels_first(c, input_of_rank(c, 0, 4)), skip = input(c, 3);
  skip = rank_of(skip) == 2 ? unsqueeze(c, unsqueeze(c, skip, 2), 3) : channels_first(c, input_of_rank(c, 3, 4));
  Value sum = add_optional(c, add(c, x, skip), per_channel(c, 4));
  set_output(c, 1, channels_back(c, sum));
  return group_norm(c, sum);
}

/* The weights have their channels last too, as the optimiser writes them and whatever the schema's text says. */
static Value lower_nhwc_conv(Call *c) {
  Value x = move_axis(c, input(c, 0), -1, 1), weights = move_axis(c, input(c, 1), -1, 1);
  return add_optional(c, move_axis(c, convolve(c, x, weights), 1, -1), optional_input(c, 2));
}

static Value lower_bias_split_gelu(Call *c) {
  Value x = input(c, 0), halves = split_axis(c, x, -1, 2), bias = split_axis(c, input_of_rank(c, 1, 1), 0, 2), parts[2];
  for (int i = 0; i < 2; i++) parts[i] = add_optional(c, widen(c, pick(c, halves, -2, i)), pick(c, bias, 0, i));
  return cast(c, multiply(c, parts[0], gelu(c, parts[1], false)), x->type);
}

static Value lower_bias_add(Call *c) { return add(c, add(c, input(c, 0), input(c, 1)), input(c, 2)); }

const Operator diffusion_operators[] = {
    {MICROSOFT "BiasAdd", "X bias skip", lower_bias_add},
    {MICROSOFT "BiasSplitGelu", "X bias", lower_bias_split_gelu},
    {MICROSOFT "GroupNorm", "X gamma beta; activation=0|1 channels_last epsilon groups", lower_group_norm},
    {MICROSOFT "NhwcConv", "X W B?; group " AUTO_WINDOW, lower_nhwc_conv},
    {MICROSOFT "SkipGroupNorm", "X gamma beta skip bias? -> Y S; activation=0|1 channels_last epsilon groups",
     lower_skip_group_norm},
    {0},
};
