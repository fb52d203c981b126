/* Einsum and the determinant. */
#include "onnx/compose.h"

#include <string.h>

/* A label is a bit: the axes of an ellipsis come first, then the capitals, then the small letters. */
typedef uint64_t Labels;
enum { LETTERS = 26, LABEL_COUNT = MAX_RANK + 2 * LETTERS };

typedef struct Term {
  Value x;
  int count, label[MAX_RANK];
} Term;

static Labels bit(int label) { return (Labels)1 << label; }

static Labels labels_of(const Term *term) {
  Labels set = 0;
  for (int i = 0; i < term->count; i++) set |= bit(term->label[i]);
  return set;
}

static void append_label(Call *c, Term *term, int label) {
  if (term->count == MAX_RANK) call_exceed(c, "a term has over %d axes, which is the limit", MAX_RANK);
  term->label[term->count++] = label;
}

static void append_labels(Call *c, Term *term, Labels set) {
  for (; set; set &= set - 1) append_label(c, term, trailing_zeros(set));
}

static int letter_label(char letter) {
  if (letter >= 'A' && letter <= 'Z') return MAX_RANK + letter - 'A';
  return letter >= 'a' && letter <= 'z' ? MAX_RANK + LETTERS + letter - 'a' : -1;
}

/* Reads the labels up to a comma, an arrow or the end, with `ellipsis` standing for the dots. */
static Term parse_term(Call *c, const char **text, Labels ellipsis) {
  Term term = {0};
  for (; **text && !strchr(",-", **text); ++*text) {
    if (!strncmp(*text, "...", 3)) {
      append_labels(c, &term, ellipsis);
      *text += 2;
    } else if (**text != ' ') {
      require(c, letter_label(**text) >= 0, "the equation is malformed");
      append_label(c, &term, letter_label(**text));
    }
  }
  return term;
}

static int axis_of(const Term *term, int label) {
  int axis = 0;
  while (axis < term->count && term->label[axis] != label) axis++;
  return axis;
}

static void remove_label(Term *term, int axis) {
  for (term->count--; axis < term->count; axis++) term->label[axis] = term->label[axis + 1];
}

static Term read_operand(Call *c, const char **text, Value x) {
  const char *start = *text;
  int letters = parse_term(c, &start, 0).count, spare = MAX(rank_of(x) - letters, 0);
  Term term = parse_term(c, text, axes_between(MAX_RANK - spare, MAX_RANK));
  require(c, term.count == rank_of(x), "a term has %d labels for the shape %s", term.count,
          shape_text(c->g, &x->shape));
  for (int axis = term.count; axis--;) {
    int first = axis_of(&term, term.label[axis]);
    if (first == axis) continue;
    x = graph_diagonal(c->g, x, first, axis);
    remove_label(&term, axis);
  }
  term.x = x;
  return term;
}

static void sum_all_but(Call *c, Term *term, Labels kept) {
  unsigned axes = 0;
  for (int axis = term->count; axis--;) {
    if (kept & bit(term->label[axis])) continue;
    axes |= 1u << axis;
    remove_label(term, axis);
  }
  if (axes) term->x = drop_axes(c, graph_reduce(c->g, OP_ADD, term->x, axes), axes);
}

/* The term's axes in the order of `wanted`'s labels, each at its full size. */
static Value arrange(Call *c, const Term *term, const Term *wanted, const Size *sizes) {
  int order[MAX_RANK];
  Shape shape = {wanted->count};
  for (int i = 0; i < wanted->count; i++) {
    order[i] = axis_of(term, wanted->label[i]);
    shape.dim[i] = sizes[wanted->label[i]];
  }
  return graph_expand(c->g, graph_permute(c->g, term->x, order), &shape);
}

/* As [batch..., rows, columns]. */
static Value as_matrices(Call *c, const Term *term, Labels batch, Labels rows, Labels columns, const Size *sizes) {
  Term order = {0};
  append_labels(c, &order, batch);
  int first = order.count;
  append_labels(c, &order, rows);
  int second = order.count;
  append_labels(c, &order, columns);
  return merge_axes(c, merge_axes(c, arrange(c, term, &order, sizes), second, order.count), first, second);
}

static Term contract(Call *c, Term a, Term b, Labels kept, const Size *sizes) {
  sum_all_but(c, &a, kept | labels_of(&b));
  sum_all_but(c, &b, kept | labels_of(&a));
  Labels shared = labels_of(&a) & labels_of(&b), batch = shared & kept, inner = shared & ~kept;
  Labels rows = labels_of(&a) & ~shared, columns = labels_of(&b) & ~shared;
  Value left = as_matrices(c, &a, batch, rows, inner, sizes), right = as_matrices(c, &b, batch, inner, columns, sizes);
  Term result = {inner ? graph_matmul(c->g, left, right) : multiply(c, left, right)};
  append_labels(c, &result, batch);
  append_labels(c, &result, rows);
  append_labels(c, &result, columns);
  Shape shape = {result.count};
  for (int i = 0; i < result.count; i++) shape.dim[i] = sizes[result.label[i]];
  result.x = reshape(c, result.x, &shape);
  return result;
}

static Value lower_einsum(Call *c) {
  const char *text = attr_string(c, "equation", "");
  ingot_type type = input(c, 0)->type;
  ingot_type computed = type_is_float(type) || ingot_type_bits(type) >= 32 ? type : INGOT_INT32;
  size_t count = input_count(c);
  Term *terms = NEW(c->g->arena, Term, count);
  Size sizes[LABEL_COUNT] = {0};
  Labels seen = 0, repeated = 0;
  for (size_t i = 0; i < count; i++) {
    require(c, !i || *text++ == ',', "the equation has too few terms");
    const char *start = text;
    terms[i] = read_operand(c, &text, cast(c, input(c, i), computed));
    Term letters = parse_term(c, &start, 0);
    for (int axis = 0; axis < letters.count; axis++)
      if ((seen & bit(letters.label[axis])) || axis_of(&letters, letters.label[axis]) < axis)
        repeated |= bit(letters.label[axis]);
    for (int axis = 0; axis < terms[i].count; axis++) {
      int label = terms[i].label[axis];
      if (!(seen & bit(label)) || size_equal(sizes[label], 1)) sizes[label] = terms[i].x->shape.dim[axis];
    }
    seen |= labels_of(&terms[i]);
  }

  Term output = {0};
  if (!strncmp(text, "->", 2)) {
    text += 2;
    output = parse_term(c, &text, seen & axes_between(0, MAX_RANK));
  } else {
    append_labels(c, &output, seen & ~repeated);
  }
  require(c, !*text && count_ones(labels_of(&output) & seen) == output.count, "the equation is malformed");

  Labels *later = NEW(c->g->arena, Labels, count);
  later[count - 1] = labels_of(&output);
  for (size_t i = count - 1; i; i--) later[i - 1] = later[i] | labels_of(&terms[i]);
  Term result = terms[0];
  for (size_t i = 1; i < count; i++) result = contract(c, result, terms[i], later[i], sizes);
  sum_all_but(c, &result, labels_of(&output));
  return cast(c, arrange(c, &result, &output, sizes), type);
}

/* A round of Gaussian elimination with the largest pivot. The states are the product of the pivots, and a matrix whose
 * top left corner of `left` rows and columns is still to do. */
static void eliminate(void *user, Value *states, const Value *left, Value *results) {
  (void)results;
  Call *c = user;
  Value a = states[1], rows = positions(c, INGOT_INT32, size_of(c, a, -2), 0, 2);
  Value sizes = keep_where(c, less(c, rows, *left), unary(c, OP_ABS, slice(c, a, -1, 0, 1)), 0);
  Value best = position_of_extreme(c, OP_MAX, sizes, -2, false);
  Value row = graph_take_along(c->g, a, -2, best), pivot = slice(c, row, -1, 0, 1);
  states[0] = multiply(c, states[0], where(c, with(c, OP_EQUAL, best, 0), pivot, unary(c, OP_NEG, pivot)));
  a = where(c, equal(c, rows, best), slice(c, a, -2, 0, 1), a);
  Value factors = divide(c, slice(c, a, -1, 0, 1), where(c, with(c, OP_EQUAL, pivot, 0), number(c, a, 1), pivot));
  a = subtract(c, a, multiply(c, factors, row));
  states[1] = pad_axis(c, pad_axis(c, a, -2, -1, 1, NULL), -1, -1, 1, NULL);
}

static Value lower_det(Call *c) {
  Value x = input(c, 0), a = widen(c, x);
  Size size = size_of(c, x, -1);
  require(c, size_equal(size, size_of(c, x, -2)), "the matrices %s are not square", shape_text(c->g, &x->shape));
  Shape batch = shape_between(&x->shape, 0, rank_of(x) - 2), units = shape_join(c, batch, SHAPE(1, 1));
  Value states[] = {filled(c, a->type, &units, 1), a}, rounds = graph_iota(c->g, INGOT_INT32, size);
  Value left = subtract(c, number(c, rounds, size), rounds);
  if (!tensor_is_empty(x)) run_loop(c, &(Loop){size, states, &left, NULL, 2, 1, 0, eliminate, c});
  return cast(c, reshape(c, states[0], &batch), x->type);
}

const Operator algebra_operators[] = {
    {"Det", "X", lower_det},
    {"Einsum", "Inputs*; equation", lower_einsum},
    {0},
};
