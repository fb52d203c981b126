/* Resize, one axis at a time. Which inputs each output reads, and with what weights, depends on sizes alone. That is a
 * constant table for an axis of known sizes, and a small map for a free one. */
#include "onnx/compose.h"

typedef enum Filter { NEAREST, LINEAR, CUBIC } Filter; /* numbered by their radius */
typedef enum Transform { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, SHIFTED, CROP } Transform;
typedef enum Rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } Rounding;

/* Up to this many taps are written out as a sum, which fuses like any map. */
enum { UNROLLED_TAPS = 4 };

typedef struct Method {
  Filter filter;
  Transform transform;
  Rounding rounding;
  bool antialias, exclude_outside;
  double cubic_a;
} Method;

typedef struct Axis {
  Size from, to;
  Size scale; /* the bits of a float32 */
  float start, end;
} Axis;

/* An axis whose numbers are all known. */
typedef struct FixedAxis {
  int64_t from, to;
  float scale, start, end;
} FixedAxis;

static FixedAxis fix_axis(const Axis *a) {
  return (FixedAxis){size_fix(a->from), size_fix(a->to), float_of_bits(size_fix(a->scale)), a->start, a->end};
}

/* The inputs that each output reads, [taps, outputs], and their weights. */
typedef struct Taps {
  Value at, by;
  const bool *all_count; /* for each tap: no output gives it the weight zero; NULL if that is not known */
} Taps;

static int64_t tap_count(int64_t filter, int64_t scale, int64_t antialias) {
  double stretch = antialias ? fmin(float_of_bits(scale), 1) : 1;
  return 2 * (int64_t)fmin(fabs(ceil((double)filter / stretch)), 0x1p60);
}

/* Axes of known sizes */

static float symmetric_shift(float from, float to, float scale) { return from / 2 * (1 - to / (scale * from)); }

/* In float32, as ONNX Runtime computes it, so that ties fall the same way. */
static float source_of(Transform transform, const FixedAxis *a, int64_t index) {
  float x = (float)index, from = (float)a->from, to = (float)a->to, centred = (x + 0.5f) / a->scale;
  switch (transform) {
  case HALF_PIXEL: return centred - 0.5f;
  case SYMMETRIC: return symmetric_shift(from, to, a->scale) + centred - 0.5f;
  case PYTORCH: return a->to > 1 ? centred - 0.5f : 0;
  case ALIGN_CORNERS: return a->to > 1 ? x * (from - 1) / (to - 1) : 0;
  case ASYMMETRIC: return x / a->scale;
  case SHIFTED: return centred;
  default:
    return a->to > 1 ? a->start * (from - 1) + x * (a->end - a->start) * (from - 1) / (to - 1)
                     : 0.5f * (a->start + a->end) * (from - 1);
  }
}

static double nearest_to(Rounding rounding, double x) {
  const double choices[] = {ceil(x - 0.5), floor(x + 0.5), floor(x), ceil(x)};
  return choices[rounding];
}

static double filter_weight(const Method *m, double distance) {
  double d = fabs(distance), a = m->cubic_a;
  if (d >= m->filter) return 0;
  if (m->filter == LINEAR) return 1 - d;
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

static int32_t clamp_index(double index, int64_t size) { return (int32_t)fmin(fmax(index, 0), (double)size - 1); }

static int32_t nearest_index(const Method *m, const FixedAxis *a, int64_t index) {
  return clamp_index(nearest_to(m->rounding, source_of(m->transform, a, index)), a->from);
}

/* Whether the nearest neighbours are each input in turn, equally often. */
static bool only_repeats(const Method *m, const FixedAxis *a) {
  bool repeats = a->to % a->from == 0;
  for (int64_t i = 0; repeats && i < a->to; i++) repeats = nearest_index(m, a, i) == i / (a->to / a->from);
  return repeats;
}

static Value fixed_nearest(Call *c, const Method *m, Value x, int axis, const FixedAxis *a) {
  int32_t *indices = NEW(c->g->arena, int32_t, (size_t)a->to);
  if (only_repeats(m, a)) return repeat_each(c, x, axis, a->to / a->from);
  for (int64_t i = 0; i < a->to; i++) indices[i] = nearest_index(m, a, i);
  return graph_take(c->g, x, axis, graph_constant(c->g, INGOT_INT32, SHAPE(a->to), indices));
}

static Taps fixed_taps(Call *c, const Method *m, const FixedAxis *a, ingot_type type) {
  double stretch = m->antialias ? fmin(a->scale, 1) : 1;
  int64_t taps = tap_count(m->filter, bits_of_float(a->scale), m->antialias);
  int64_t count = size_fix(checked_product(c, a->to, taps));
  int32_t *indices = NEW(c->g->arena, int32_t, (size_t)count);
  double *weights = NEW(c->g->arena, double, (size_t)count);
  bool *all_count = memset(NEW(c->g->arena, bool, (size_t)taps), true, (size_t)taps);
  for (int64_t i = 0; i < a->to; i++) {
    double source = source_of(m->transform, a, i), first = floor(source) + 1 - (double)taps / 2, total = 0;
    for (int64_t t = 0; t < taps; t++) {
      double at = first + (double)t;
      int32_t index = indices[t * a->to + i] = clamp_index(at, a->from);
      total += weights[t * a->to + i] =
          m->exclude_outside && index != at ? 0 : filter_weight(m, (at - source) * stretch);
      all_count[t] &= weights[t * a->to + i] != 0;
    }
    for (int64_t t = 0; t < taps && total != 0; t++) weights[t * a->to + i] /= total;
  }
  return (Taps){graph_constant(c->g, INGOT_INT32, SHAPE(taps, a->to), indices),
                host_table(c, type, SHAPE(taps, a->to), weights), all_count};
}

static Value is_inside_crop(Call *c, FixedAxis a, int axis, int rank) {
  uint8_t *inside = NEW(c->g->arena, uint8_t, (size_t)a.to);
  for (int64_t i = 0; i < a.to; i++)
    inside[i] = source_of(CROP, &a, i) >= 0 && source_of(CROP, &a, i) <= (float)(a.from - 1);
  return along(c, graph_constant(c->g, INGOT_BOOL, SHAPE(a.to), inside), axis, rank);
}

/* Free axes */

static Value float_from_bits(Call *c, Size bits) {
  return graph_bitcast(c->g, graph_size(c->g, INGOT_INT32, bits), INGOT_FLOAT32);
}

/* a / b for float32s with a >= 0 and b > 0, rounded correctly: a device's own division would pick other neighbours at
 * a tie. That gives an estimate of the mantissas' quotient, whose remainder is small enough to be exact in 32 bits. */
static Value exact_ratio(Call *c, Value a, Value b) {
  enum { ONE = 1 << 23, EXPONENT = 0xff << 23, SHIFT = 26 };
  Value mantissa[2], exponent[2];
  for (int i = 0; i < 2; i++) {
    Value bits = graph_bitcast(c->g, i ? b : a, INGOT_INT32);
    mantissa[i] = with(c, OP_OR, with(c, OP_AND, bits, ONE - 1), ONE);
    exponent[i] = with(c, OP_AND, bits, EXPONENT);
  }
  Value estimate =
      cast(c, times(c, divide(c, as_real(c, mantissa[0]), as_real(c, mantissa[1])), 1 << SHIFT), INGOT_INT32);
  Value error = subtract(c, with(c, OP_SHIFT_LEFT, mantissa[0], SHIFT), multiply(c, estimate, mantissa[1]));
  Value rest = binary(c, OP_MOD, error, mantissa[1]);
  Value whole = add(c, estimate, divide(c, subtract(c, error, rest), mantissa[1]));
  Value bits = graph_bitcast(c->g, as_real(c, binary(c, OP_OR, whole, with(c, OP_MIN, rest, 1))), INGOT_INT32);
  bits = add(c, plus(c, bits, -SHIFT * ONE), subtract(c, exponent[0], exponent[1]));
  return keep_where(c, cast(c, exponent[0], INGOT_BOOL), graph_bitcast(c->g, bits, INGOT_FLOAT32), 0);
}

static int64_t symmetric_shift_bits(int64_t unused, int64_t sizes, int64_t scale) {
  (void)unused;
  return bits_of_float(symmetric_shift((float)(sizes >> 31), (float)(sizes & INT32_MAX), float_of_bits(scale)));
}

/* source_of for every output. */
static Value sources_of(Call *c, Transform transform, const Axis *a) {
  Value x = graph_iota(c->g, INGOT_FLOAT32, a->to), scale = float_from_bits(c, a->scale);
  if ((transform == PYTORCH || transform == ALIGN_CORNERS) && size_less(a->to, 2)) return x;
  if (transform == ALIGN_CORNERS)
    return exact_ratio(c, times(c, x, size_sub(a->from, 1)), number(c, x, size_sub(a->to, 1)));
  if (transform == ASYMMETRIC) return exact_ratio(c, x, scale);
  Value centred = exact_ratio(c, plus(c, x, 0.5), scale);
  if (transform == SYMMETRIC) {
    Size both_sizes = size_add(size_mul(a->from, INT64_C(1) << 31), a->to);
    centred = add(c, centred, float_from_bits(c, size_call(symmetric_shift_bits, 0, both_sizes, a->scale)));
  }
  return plus(c, centred, transform == SHIFTED ? 0 : -0.5);
}

/* With a whole scale, all inputs between the first and the last fare alike, until float32 runs out of digits. */
static bool always_repeats(const Method *m, const Axis *a) {
  float scale = size_is_constant(a->scale) ? float_of_bits(size_fix(a->scale)) : 0;
  if (!(scale >= 1 && scale <= 1024) || m->transform == ALIGN_CORNERS) return false;
  return scale == floorf(scale) && size_same(a->to, size_mul(a->from, (int64_t)scale)) &&
         only_repeats(m, &(FixedAxis){3, 3 * (int64_t)scale, scale}) && size_less(a->to, 1 << 21);
}

static Value free_nearest(Call *c, const Method *m, Value x, int axis, const Axis *a) {
  if (always_repeats(m, a)) return repeat_each(c, x, axis, size_div(a->to, a->from));
  Value source = sources_of(c, m->transform, a), at = unary(c, m->rounding == CEIL ? OP_CEIL : OP_FLOOR, source);
  if (m->rounding < FLOOR)
    at = add_optional(c, at,
                      (m->rounding == PREFER_CEIL ? at_most : less)(c, number(c, at, 0.5), subtract(c, source, at)));
  return graph_take(c->g, x, axis, clamp(c, cast(c, at, INGOT_INT32), 0, size_sub(a->from, 1)));
}

/* filter_weight for a tensor. */
static Value filter_weights(Call *c, const Method *m, Value distance) {
  Value d = unary(c, OP_ABS, distance), weight = subtract(c, number(c, d, 1), d);
  if (m->filter == CUBIC) { /* in factors, since float32 would lose the small weights otherwise */
    Value rest = plus(c, d, -2), inner = plus(c, multiply(c, plus(c, times(c, d, -(m->cubic_a + 2)), 1), d), 1);
    weight = multiply(c, weight, where(c, with(c, OP_LESS_EQUAL, d, 1), inner, times(c, square(c, rest), -m->cubic_a)));
  }
  return keep_where(c, with(c, OP_LESS, d, m->filter), weight, 0);
}

static Taps free_taps(Call *c, const Method *m, const Axis *a, ingot_type type) {
  bool stretches = m->antialias && size_less(a->scale, bits_of_float(1));
  Size taps = stretches ? size_call(tap_count, m->filter, a->scale, SIZE(1)) : SIZE(2 * m->filter);
  Value source = sources_of(c, m->transform, a), base = unary(c, OP_FLOOR, source);
  Value offsets = plus(c, positions(c, INGOT_INT32, taps, 0, 2), size_sub(1, size_div(taps, 2)));
  Value at = add(c, cast(c, base, INGOT_INT32), offsets), index = clamp(c, at, 0, size_sub(a->from, 1));
  Value distance = subtract(c, cast(c, offsets, type), subtract(c, cast(c, source, type), cast(c, base, type)));
  Value by = filter_weights(c, m, scale_optional(c, distance, stretches ? float_from_bits(c, a->scale) : NULL));
  if (m->exclude_outside) by = keep_where(c, equal(c, at, index), by, 0);
  if (stretches || m->exclude_outside) { /* the others add up to one */
    Value total = graph_reduce(c->g, OP_ADD, by, 1);
    by = where(c, with(c, OP_EQUAL, total, 0), by, divide(c, by, total));
  }
  return (Taps){index, by};
}

/* The operator */

static Value apply_taps(Call *c, Value x, int axis, Taps taps) {
  Value by = taps.by, sum = NULL;
  for (int i = axis + 1; i < rank_of(x); i++) by = unsqueeze(c, by, -1);
  if (size_less(UNROLLED_TAPS, size_of(c, by, 0)))
    return reduce_axis(c, OP_ADD, weighted(c, graph_take(c->g, x, axis, taps.at), by), axis);
  for (int64_t t = 0; t < fixed_size(c, by, 0); t++) {
    Value tap = graph_take(c->g, x, axis, pick(c, taps.at, 0, t));
    sum = add_optional(c, (taps.all_count && taps.all_count[t] ? multiply : weighted)(c, tap, pick(c, by, 0, t)), sum);
  }
  return sum;
}

static Value resize_axis(Call *c, const Method *m, Value x, int axis, const Axis *a) {
  if (size_same(a->to, 0)) return slice(c, x, axis, 0, 0);
  if (m->transform != CROP && size_is(a->from, 1)) return repeat_each(c, x, axis, a->to);
  if (m->transform != CROP && !(size_is_constant(a->from) && size_is_constant(a->to) && size_is_constant(a->scale)))
    return m->filter == NEAREST ? free_nearest(c, m, x, axis, a) : apply_taps(c, x, axis, free_taps(c, m, a, x->type));
  FixedAxis fixed = fix_axis(a);
  return m->filter == NEAREST ? fixed_nearest(c, m, x, axis, &fixed)
                              : apply_taps(c, x, axis, fixed_taps(c, m, &fixed, x->type));
}

/* The bits of the `count` numbers of a floating input; NULL if it is omitted or empty. */
static const Size *read_floats(Call *c, Value x, size_t count) {
  if (!x || tensor_is_empty(x)) return NULL;
  require(c, type_is_float(x->type) && fixed_count(x) == (int64_t)count, "%s must hold %zu floats", value_text(c, x),
          count);
  return read_float_bits(c, x).at;
}

static int64_t ratio_bits(int64_t unused, int64_t to, int64_t from) {
  (void)unused;
  return bits_of_float(from ? (float)to / (float)from : 1);
}

static Size scale_between(Size from, Size to) {
  if (size_same(from, 0) || !size_is_multiple(to, from) || !size_is_constant(size_div(to, from)) ||
      size_is_constant(to) || !size_less(to, 1 << 24))
    return size_call(ratio_bits, 0, to, from);
  return SIZE(bits_of_float((float)size_fix(size_div(to, from))));
}

static int64_t scaled_size(int64_t rounds, int64_t scale, int64_t from) {
  float size = float_of_bits(scale) * (float)from;
  return (int64_t)fmaxf(fminf(rounds ? roundf(size) : size, 0x1p31f), 0);
}

/* Where float32 has room for the product, it is plain arithmetic, so that halving and doubling cancel. */
static Size size_by_scale(Size scale, Size from) {
  if (size_same(scale, bits_of_float(1))) return from;
  float known = size_is_constant(scale) ? float_of_bits(size_fix(scale)) : INFINITY;
  for (int parts = 1; parts <= 1024 && known * (float)parts <= 1024; parts *= 2) {
    if (known * (float)parts != floorf(known * (float)parts)) continue;
    Size product = size_mul(from, (int64_t)(known * (float)parts));
    if (size_less(product, 1 << 24)) return size_div(product, parts);
  }
  return size_call(scaled_size, false, scale, from);
}

/* Sets `to` and `scale` of the named axes from the sizes wanted. Positive floats are ordered like their bits. */
static void fit_sizes(Call *c, Axis *const *named, SizeList sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy = attr_choice(c, "keep_aspect_ratio_policy");
  for (size_t i = 0; i < sizes.count; i++) {
    named[i]->to = size_dimension(checked_size(c, "sizes", sizes.at[i], 0));
    named[i]->scale = scale_between(named[i]->from, named[i]->to);
  }
  if (policy == STRETCH) return;
  Size common = named[0]->scale;
  for (size_t i = 1; i < sizes.count; i++)
    common = policy == NOT_LARGER ? size_min(common, named[i]->scale) : size_max(common, named[i]->scale);
  for (size_t i = 0; i < sizes.count; i++) {
    named[i]->scale = common;
    named[i]->to = size_dimension(checked_size(c, "sizes", size_call(scaled_size, true, common, named[i]->from), 0));
  }
}

static void read_axes(Call *c, const Method *m, Value x, Axis *axes) {
  Ints given = attr_ints(c, "axes");
  SizeList sizes = read_sizes(c, optional_input(c, 3));
  size_t count = given.count ? (size_t)count_ones(axes_mask(c, given, rank_of(x))) : (size_t)rank_of(x);
  Axis **named = NEW(c->g->arena, Axis *, count);
  for (int i = 0; i < rank_of(x); i++) axes[i] = (Axis){x->shape.dim[i], x->shape.dim[i], SIZE(bits_of_float(1)), 0, 1};
  for (size_t i = 0; i < count; i++) named[i] = &axes[given.count ? graph_axis(c->g, given.at[i], rank_of(x)) : (int)i];

  const Size *roi = m->transform == CROP ? read_floats(c, optional_input(c, 1), 2 * count) : NULL;
  for (size_t i = 0; roi && i < count; i++) {
    named[i]->start = float_of_bits(size_fix(roi[i]));
    named[i]->end = float_of_bits(size_fix(roi[count + i]));
  }
  if (sizes.count) {
    require(c, sizes.count == count, "there are %zu sizes for %zu axes", sizes.count, count);
    fit_sizes(c, named, sizes);
    return;
  }
  const Attribute *old = attr_floats(c, "scales");
  Value list = old ? graph_constant(c->g, INGOT_FLOAT32, SHAPE((int64_t)old->count), old->floats)
                   : optional_input(c, c->opset < 11 || c->variant ? 1 : 2);
  if (attribute(c, "height_scale") || attribute(c, "width_scale")) {
    double first[] = {1, 1, attr_float(c, "height_scale", 1), attr_float(c, "width_scale", 1)};
    list = host_table(c, INGOT_FLOAT32, SHAPE(4), first);
  }
  const Size *scales = read_floats(c, list, count);
  require(c, scales, "neither scales nor sizes are given");
  for (size_t i = 0; i < count; i++) {
    Axis *a = named[i];
    bool valid = size_less(0, scales[i]) && size_less(scales[i], bits_of_float(INFINITY));
    a->scale = scales[i];
    a->to = valid ? size_dimension(size_by_scale(a->scale, a->from)) : a->from;
    require(c, valid && !size_less(INT32_MAX, a->to), "the scale %g is out of range",
            float_of_bits(size_example(a->scale)));
  }
}

/* Resizing to the same size changes nothing, mostly. So only the leading axes, which seldom change, are worth a guard.
 */
static bool stays(const Method *m, Value x, int axis, const Axis *a) {
  Size one = SIZE(bits_of_float(1));
  if (a->start != 0 || a->end != 1) return false;
  if (axis < rank_of(x) - 2 || m->transform >= SHIFTED || (m->filter && !type_is_float(x->type)) ||
      size_same(a->from, 0))
    return size_equal(a->to, a->from) && size_equal(a->scale, one);
  return size_same(a->to, a->from) && size_same(a->scale, one);
}

static Method read_method(Call *c) {
  static const Filter filters[] = {NEAREST, LINEAR, CUBIC, LINEAR};
  return (Method){
      .filter = filters[attr_choice(c, "mode")],
      .transform = attr_choice(c, "coordinate_transformation_mode"),
      .rounding = attr_choice(c, "nearest_mode"),
      .antialias = attr_int(c, "antialias", 0),
      .exclude_outside = attr_int(c, "exclude_outside", 0),
      .cubic_a = attr_float(c, "cubic_coeff_a", -0.75),
  };
}

enum { RESIZE, UPSAMPLE };

static Value lower_resize(Call *c) {
  Value x = input(c, 0), inside = NULL;
  bool early = c->opset < 11 || c->variant == UPSAMPLE;
  Method m = read_method(c);
  if (early) m.transform = ASYMMETRIC;
  Axis axes[MAX_RANK];
  read_axes(c, &m, x, axes);
  Value y = x;
  for (int axis = rank_of(x); axis--;) {
    const Axis *a = &axes[axis];
    if (stays(&m, x, axis, a)) continue;
    checked_size(c, "a resized axis", a->from, !size_same(a->to, 0));
    if (m.filter != NEAREST) y = as_finest_real(c, y);
    if (early && m.filter == NEAREST) m.rounding = size_less(a->scale, bits_of_float(1)) ? CEIL : FLOOR;
    y = resize_axis(c, &m, y, axis, a);
    if (m.transform == CROP) inside = both(c, inside, is_inside_crop(c, fix_axis(a), axis, rank_of(x)));
  }
  y = keep_where(c, inside, y, attr_float(c, "extrapolation_value", 0));
  return y->type != x->type && type_is_integer(x->type) ? round_into(c, y, x->type) : cast(c, y, x->type);
}

const Operator resize_operators[] = {
    {"Resize",
     "X roi? scales? sizes?; antialias axes cubic_coeff_a exclude_outside extrapolation_value "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
     "tf_half_pixel_for_nn|tf_crop_and_resize keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "mode=nearest|linear|cubic nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     lower_resize, RESIZE},
    {"Upsample", "X scales?; height_scale mode=nearest|linear|cubic|bilinear scales width_scale", lower_resize,
     UPSAMPLE},
    {0},
};
