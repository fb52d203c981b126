/* Resize, one axis at a time. Which inputs each output reads, and with what weights, depends on sizes alone, and is
 * worked out on the host: a device's division may be inexact, which would pick other neighbours at a tie. */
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
  int64_t from, to;
  float scale, start, end;
} Axis;

/* In float32, as ONNX Runtime computes it, so that ties fall the same way. */
static float source_of(Transform transform, const Axis *a, int64_t index) {
  float x = (float)index, from = (float)a->from, to = (float)a->to, centred = (x + 0.5f) / a->scale;
  switch (transform) {
  case HALF_PIXEL: return centred - 0.5f;
  case SYMMETRIC: return from / 2 * (1 - to / (a->scale * from)) + centred - 0.5f;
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

static Value resize_nearest(Call *c, const Method *m, Value x, int axis, const Axis *a) {
  int32_t *indices = NEW(c->g->arena, int32_t, (size_t)a->to);
  bool repeats = a->to % a->from == 0;
  for (int64_t i = 0; i < a->to; i++) {
    indices[i] = clamp_index(nearest_to(m->rounding, source_of(m->transform, a, i)), a->from);
    repeats = repeats && indices[i] == i / (a->to / a->from);
  }
  if (repeats) return repeat_each(c, x, axis, a->to / a->from);
  return graph_take(c->g, x, axis, graph_constant(c->g, INGOT_INT32, SHAPE(a->to), indices));
}

static Value resize_filtered(Call *c, const Method *m, Value x, int axis, const Axis *a) {
  double stretch = m->antialias ? fmin(a->scale, 1) : 1;
  int64_t taps = 2 * (int64_t)ceil(m->filter / stretch), count = checked_product(c, a->to, taps);
  int32_t *indices = NEW(c->g->arena, int32_t, (size_t)count);
  double *weights = NEW(c->g->arena, double, (size_t)count);
  bool *unused = NEW(c->g->arena, bool, (size_t)taps); /* by some output */
  for (int64_t i = 0; i < a->to; i++) {
    double source = source_of(m->transform, a, i), first = floor(source) + 1 - (double)taps / 2, total = 0;
    for (int64_t t = 0; t < taps; t++) {
      double at = first + (double)t;
      int32_t index = indices[t * a->to + i] = clamp_index(at, a->from);
      total += weights[t * a->to + i] =
          m->exclude_outside && index != at ? 0 : filter_weight(m, (at - source) * stretch);
      unused[t] |= weights[t * a->to + i] == 0;
    }
    for (int64_t t = 0; t < taps && total != 0; t++) weights[t * a->to + i] /= total;
  }

  Value at = graph_constant(c->g, INGOT_INT32, SHAPE(taps, a->to), indices);
  Value by = host_table(c, x->type, SHAPE(taps, a->to), weights), sum = NULL;
  for (int i = axis + 1; i < rank_of(x); i++) by = unsqueeze(c, by, -1);
  if (taps > UNROLLED_TAPS) return reduce_axis(c, OP_ADD, weighted(c, graph_take(c->g, x, axis, at), by), axis);
  for (int64_t t = 0; t < taps; t++) {
    Value tap = graph_take(c->g, x, axis, pick(c, at, 0, t));
    sum = add_optional(c, (unused[t] ? weighted : multiply)(c, tap, pick(c, by, 0, t)), sum);
  }
  return sum;
}

static Value is_inside_crop(Call *c, const Axis *a, int axis, int rank) {
  uint8_t *inside = NEW(c->g->arena, uint8_t, (size_t)a->to);
  for (int64_t i = 0; i < a->to; i++)
    inside[i] = source_of(CROP, a, i) >= 0 && source_of(CROP, a, i) <= (float)(a->from - 1);
  return along(c, graph_constant(c->g, INGOT_BOOL, SHAPE(a->to), inside), axis, rank);
}

/* The `count` numbers of a floating input; NULL if it is omitted or empty. */
static const Scalar *read_floats(Call *c, Value x, size_t count) {
  if (!x || !tensor_count(x)) return NULL;
  require(c, type_is_float(x->type) && tensor_count(x) == (int64_t)count, "%s must hold %zu floats", value_text(c, x),
          count);
  return read_values(c, x);
}

/* Sets `to` and `scale` of the named axes from the sizes wanted. */
static void fit_sizes(Call *c, Axis *const *named, Ints sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy = attr_choice(c, "keep_aspect_ratio_policy");
  float common = NAN;
  for (size_t i = 0; i < sizes.count; i++) {
    named[i]->to = checked_size(c, "sizes", sizes.at[i], 0);
    named[i]->scale = named[i]->from ? (float)named[i]->to / (float)named[i]->from : 1;
    common = policy == NOT_LARGER ? fminf(common, named[i]->scale) : fmaxf(common, named[i]->scale);
  }
  for (size_t i = 0; i < sizes.count && policy != STRETCH; i++) {
    named[i]->scale = common;
    named[i]->to = checked_size(c, "sizes", (int64_t)fminf(roundf(common * (float)named[i]->from), 0x1p31f), 0);
  }
}

static void read_axes(Call *c, const Method *m, Value x, Axis *axes) {
  Ints given = attr_ints(c, "axes"), sizes = read_ints(c, optional_input(c, 3));
  size_t count = given.count ? (size_t)count_ones(axes_mask(c, given, rank_of(x))) : (size_t)rank_of(x);
  Axis **named = NEW(c->g->arena, Axis *, count);
  for (int i = 0; i < rank_of(x); i++) axes[i] = (Axis){x->shape.dim[i], x->shape.dim[i], 1, 0, 1};
  for (size_t i = 0; i < count; i++) named[i] = &axes[given.count ? graph_axis(c->g, given.at[i], rank_of(x)) : (int)i];

  const Scalar *roi = m->transform == CROP ? read_floats(c, optional_input(c, 1), 2 * count) : NULL;
  for (size_t i = 0; roi && i < count; i++) {
    named[i]->start = (float)roi[i].f;
    named[i]->end = (float)roi[count + i].f;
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
  const Scalar *scales = read_floats(c, list, count);
  require(c, scales, "neither scales nor sizes are given");
  for (size_t i = 0; i < count; i++) {
    float size = (float)scales[i].f * (float)named[i]->from;
    require(c, scales[i].f > 0 && size < 0x1p31f, "the scale %g is out of range", scales[i].f);
    named[i]->scale = (float)scales[i].f;
    named[i]->to = scales[i].f == 1 ? named[i]->from : (int64_t)size;
  }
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
    if (a->to == a->from && a->scale == 1 && a->start == 0 && a->end == 1) continue;
    checked_size(c, "a resized axis", a->from, a->to ? 1 : 0);
    if (m.filter != NEAREST) y = as_finest_real(c, y);
    if (early) m.rounding = a->scale < 1 ? CEIL : FLOOR;
    y = !a->to ? slice(c, y, axis, 0, 0) : (m.filter == NEAREST ? resize_nearest : resize_filtered)(c, &m, y, axis, a);
    if (m.transform == CROP) inside = both(c, inside, is_inside_crop(c, a, axis, rank_of(x)));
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
