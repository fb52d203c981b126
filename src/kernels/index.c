/* Symbolic indices. */
#include "kernels/emit.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TERMS = 48 };

/* A variable in [0, high]: one of the template's, or a quotient or remainder that does not simplify. */
typedef struct Atom {
  const char *text;
  Index dividend;
  Size divisor, high;
  struct Atom *quotient; /* set on a remainder */
  int id;
  int source; /* the template's variable that it comes from */
  bool fixed;
} Atom;

typedef struct Term {
  Size coefficient;
  Atom *atom;
} Term;

struct Terms {
  int count;
  Size low, high;
  int64_t divisor; /* of every coefficient */
  Term term[];
};

typedef struct Sum {
  int count;
  Term term[MAX_TERMS];
} Sum;

/* What a key of the emitter's memo stands for. The keys of texts have no such first byte. */
enum { KEY_TEXT = 1, KEY_ATOM, KEY_DIVISOR, KEY_GUARD, KEY_QUOTIENT };

typedef struct Key {
  int64_t what;
  const void *object;
  Size a, b;
} Key;

static bool goes_before(const Atom *a, const Atom *b) {
  return a->source != b->source ? a->source < b->source : a->id < b->id;
}

static void sum_add(Emitter *e, Sum *sum, Atom *atom, Size coefficient) {
  int at = 0;
  while (at < sum->count && goes_before(sum->term[at].atom, atom)) at++;
  if (at == sum->count || sum->term[at].atom != atom) {
    if (sum->count == MAX_TERMS) graph_refuse(e->g, "an index has over %d terms", MAX_TERMS);
    memmove(sum->term + at + 1, sum->term + at, (size_t)(sum->count++ - at) * sizeof(Term));
    sum->term[at] = (Term){{0}, atom};
  }
  sum->term[at].coefficient = size_add(sum->term[at].coefficient, coefficient);
  if (size_is(sum->term[at].coefficient, 0))
    memmove(sum->term + at, sum->term + at + 1, (size_t)(--sum->count - at) * sizeof(Term));
}

static Terms *intern_terms(Emitter *e, const Term *term, int count) {
  if (!count) return NULL;
  size_t size = (size_t)count * sizeof(Term);
  void **known = table_slot(e->arena, &e->terms, term, size);
  if (*known) return *known;
  Terms *terms = *known = arena_alloc(e->arena, 1, sizeof(Terms) + size);
  memcpy(terms->term, term, size);
  terms->count = count;
  for (int i = 0; i < count; i++) {
    Size *end = size_less(term[i].coefficient, 0) ? &terms->low : &terms->high;
    *end = size_add(*end, size_mul(term[i].coefficient, term[i].atom->high));
    terms->divisor = gcd(terms->divisor, size_factor(term[i].coefficient));
  }
  return terms;
}

static Terms *intern(Emitter *e, const Sum *sum) { return intern_terms(e, sum->term, sum->count); }

static Size lowest(Index x) { return x.terms ? size_add(x.constant, x.terms->low) : x.constant; }
static Size highest(Index x) { return x.terms ? size_add(x.constant, x.terms->high) : x.constant; }

static Index atom_index(Emitter *e, Atom *atom) { return (Index){intern_terms(e, &(Term){{1}, atom}, 1)}; }

Index(index_variable)(Emitter *e, const char *text, Size size, bool fixed) {
  if (!size.terms && size.constant <= 1) return (Index){0};
  int id = ++e->names;
  Atom atom = {.text = text, .high = size_sub(size, 1), .id = id, .source = id, .fixed = fixed};
  return atom_index(e, arena_copy(e->arena, &atom, sizeof atom));
}

Index(index_add)(Emitter *e, Index a, Index b, Size times) {
  a.constant = size_add(a.constant, size_mul(b.constant, times));
  if (!b.terms || size_is(times, 0)) return a;
  if (!a.terms && size_is(times, 1)) return (Index){b.terms, a.constant};
  Sum sum;
  sum.count = a.terms ? a.terms->count : 0;
  if (a.terms) memcpy(sum.term, a.terms->term, (size_t)sum.count * sizeof(Term));
  for (int i = 0; i < b.terms->count; i++)
    sum_add(e, &sum, b.terms->term[i].atom, size_mul(b.terms->term[i].coefficient, times));
  return (Index){intern(e, &sum), a.constant};
}

/* The atom for x % divisor, where x is not negative. Its `quotient` is the one for x / divisor. */
static Atom *remainder_atom(Emitter *e, Index x, Size divisor) {
  Key key = {KEY_QUOTIENT, x.terms, x.constant, divisor};
  void **known = table_slot(e->arena, &e->terms, &key, sizeof key);
  if (*known) return *known;
  if (size_less(UINT32_MAX, highest(x))) graph_refuse(e->g, "a tensor has over 2^31 elements, which is the limit");
  Atom *pair = *known = NEW(e->arena, Atom, 2);
  pair[0] =
      (Atom){.dividend = x, .divisor = divisor, .high = size_sub(divisor, 1), .quotient = pair + 1, .fixed = true};
  for (int i = 0; i < x.terms->count; i++) {
    pair->fixed &= x.terms->term[i].atom->fixed;
    pair->source = x.terms->term[i].atom->source;
  }
  pair[1] = pair[0];
  pair[1].quotient = NULL;
  pair[1].high = size_div(highest(x), divisor);
  pair[0].id = ++e->names;
  pair[1].id = ++e->names;
  return pair;
}

/* Whether all values of x are known to have one quotient. */
static bool has_one_quotient(Index x, Size divisor) {
  Size end = size_mul(size_add(size_div(lowest(x), divisor), 1), divisor);
  /* Windows end within their picture at every size, which only a guard can tell. What holds only for a tiny one is not
   * worth an executable. */
  bool asks = size_symbols(end) == size_symbols(highest(x)) && size_typical(highest(x)) < size_typical(end);
  return asks ? size_less(highest(x), end) : size_surely_less(highest(x), end);
}

Index index_divide(Emitter *e, Index x, Size divisor, Index *remainder) {
  Sum whole, rest, large;
  whole.count = rest.count = large.count = 0;
  for (int i = 0; x.terms && i < x.terms->count; i++) {
    Term term = x.terms->term[i];
    if (size_is_multiple(term.coefficient, divisor))
      whole.term[whole.count++] = (Term){size_div(term.coefficient, divisor), term.atom};
    else
      rest.term[rest.count++] = term;
  }
  /* Find the largest unit for which the rest is unit * large + small, with small in [0, unit). Only `large` is divided
   * at run time, and lanes that differ in `small` alone stay neighbours. */
  Size unit = divisor;
  Index quotient = {intern(e, &whole)}, small = {intern(e, &rest), x.constant};
  while (rest.count && !has_one_quotient(small, unit)) {
    int top = 0;
    for (int i = 1; i < rest.count; i++)
      if (llabs(size_typical(rest.term[i].coefficient)) > llabs(size_typical(rest.term[top].coefficient))) top = i;
    Term term = rest.term[top];
    unit = size_gcd(unit, term.coefficient);
    sum_add(e, &large, term.atom, term.coefficient);
    sum_add(e, &rest, term.atom, size_mul(term.coefficient, -1));
    small.terms = intern(e, &rest);
  }
  for (int i = 0; i < large.count; i++) large.term[i].coefficient = size_div(large.term[i].coefficient, unit);
  Index units = {intern(e, &large), size_div(lowest(small), unit)};
  small.constant = size_sub(small.constant, size_mul(units.constant, unit));
  divisor = size_div(divisor, unit);
  quotient.constant = size_div(lowest(units), divisor);
  if (quotient.constant.terms && units.terms && !lowest(units).terms && lowest(units).constant >= 0)
    quotient.constant = (Size){0};
  units.constant = size_sub(units.constant, size_mul(quotient.constant, divisor));
  if (!units.terms) {
    *remainder = small;
    return quotient;
  }
  Atom *atom = remainder_atom(e, units, divisor);
  *remainder = index_add(e, small, atom_index(e, atom), unit);
  return index_add(e, quotient, atom_index(e, atom->quotient), 1);
}

void index_walk(Emitter *e, const Walk *walk, Size offset, Index *index, int count) {
  Index previous = {0};
  int64_t room = 0; /* steps that the previous lane can take without leaving the innermost axis */
  for (int lane = 0; lane < count; lane++) {
    Index flat = index[lane], at = {.constant = offset}, coordinate;
    bool follows = room > 0 && index_follows(previous, flat, 1);
    previous = flat;
    if (follows) {
      index[lane] = (Index){index[lane - 1].terms, size_add(index[lane - 1].constant, walk->stride[walk->rank - 1])};
      room--;
      continue;
    }
    room = walk->rank == 1 ? INT64_MAX : 0;
    for (int axis = walk->rank - 1; axis > 0; axis--) {
      flat = index_divide(e, flat, walk->dim[axis], &coordinate);
      Size left = axis == walk->rank - 1 ? size_sub(walk->dim[axis], highest(coordinate)) : (Size){room + 1};
      room = left.terms ? 0 : left.constant - 1;
      at = index_add(e, at, coordinate, walk->stride[axis]);
    }
    index[lane] = walk->rank ? index_add(e, at, flat, walk->stride[0]) : at;
  }
}

typedef struct Divisor {
  const char *value, *multiplier; /* the second is memory.glsl's, for a divisor that is an argument */
} Divisor;

static int64_t multiplier_of(int64_t top_bit, int64_t divisor, int64_t unused) {
  (void)unused;
  if (divisor < 1 || divisor > INT32_MAX) return 0;
  return ((int64_t)1 << (top_bit + (divisor > 1 ? 64 - leading_zeros((uint64_t)divisor - 1) : 0))) / divisor + 1;
}

static const Divisor *divisor_of(Emitter *e, const Atom *quotient) {
  Key key = {KEY_DIVISOR, quotient};
  Divisor *divisor = emit_recall(e, &key, sizeof key);
  if (divisor) return divisor;
  divisor = NEW(e->arena, Divisor, 1);
  divisor->value = emit_size(e, quotient->divisor, quotient->fixed);
  if ((quotient->divisor.terms || (e->target->generic && !quotient->fixed)) &&
      !size_less(INT32_MAX, highest(quotient->dividend)))
    divisor->multiplier = emit_argument(e, size_call(multiplier_of, 31, quotient->divisor, (Size){0}));
  emit_remember(e, &key, sizeof key, divisor);
  return divisor;
}

static const char *atom_text(Emitter *e, Atom *atom) {
  if (atom->text) return atom->text;
  Key key = {KEY_ATOM, atom};
  const char *text = emit_recall(e, &key, sizeof key);
  if (text) return text;
  const char *dividend = index_text(e, atom->dividend);
  const Divisor *divisor = divisor_of(e, atom->quotient ? atom->quotient : atom);
  if (atom->quotient)
    text = emit_let(e, "int", "%s - %s * %s", dividend, atom_text(e, atom->quotient), divisor->value);
  else if (divisor->multiplier)
    text = emit_let(e, "int", "quotient(%s, %s, %s)", dividend, divisor->value, divisor->multiplier);
  else
    text = emit_let(e, "int", "quotient(%s, %s)", dividend, divisor->value);
  emit_remember(e, &key, sizeof key, (void *)text);
  return text;
}

/* Terms of one source are summed first, so that the compiler can hoist them out of another's loop. */
static const char *terms_text(Emitter *e, Terms *terms) {
  Term last = terms->term[terms->count - 1];
  if (terms->count == 1) {
    const char *atom = atom_text(e, last.atom);
    return size_is(last.coefficient, 1) ? atom
                                        : emit_let(e, "int", "%s * %s", atom, emit_size(e, last.coefficient, false));
  }
  int cut = terms->count - 1;
  while (terms->term[0].atom->source != last.atom->source && terms->term[cut - 1].atom->source == last.atom->source)
    cut--;
  const char *a = index_text(e, (Index){intern_terms(e, terms->term, cut)});
  const char *b = index_text(e, (Index){intern_terms(e, terms->term + cut, terms->count - cut)});
  return emit_let(e, "int", "%s + %s", a, b);
}

const char *index_text(Emitter *e, Index x) {
  if (!x.terms && size_is(x.constant, 0)) return "0";
  Key key = {KEY_TEXT, x.terms, x.constant}, before = {KEY_TEXT, x.terms, size_sub(x.constant, 1)};
  const char *text = emit_recall(e, &key, sizeof key);
  if (text) return text;
  bool is_first = size_is(x.constant, 0) || size_is(x.constant, 1);
  const char *neighbour = is_first ? NULL : emit_recall(e, &before, sizeof before);
  if (size_is(x.constant, 0)) {
    text = terms_text(e, x.terms);
  } else if (neighbour) {
    text = emit_let(e, "int", "%s + 1", neighbour);
  } else {
    Size last = x.constant.terms && x.constant.constant ? (Size){x.constant.constant} : x.constant;
    const char *base = index_text(e, (Index){x.terms, size_sub(x.constant, last)});
    text = emit_let(e, "int", "%s + %s", base, emit_size(e, last, false));
  }
  emit_remember(e, &key, sizeof key, (void *)text);
  return text;
}

int64_t index_alignment(Index x) {
  int64_t bits = (x.terms ? x.terms->divisor : 0) | size_factor(x.constant) | MAX_LANES;
  return bits & -bits;
}

Guard index_within(Emitter *e, Index x, Size size) {
  if (size_surely_less(-1, lowest(x)) && size_surely_less(highest(x), size)) return NULL;
  if (size_surely_less(size_sub(size, 1), lowest(x)) || size_surely_less(highest(x), 0)) return "false";
  int64_t unit = gcd(gcd(x.terms ? x.terms->divisor : 1, size_factor(size)), size_factor((Size){0, x.constant.terms}));
  x.constant = size_mul(size_div(x.constant, unit), unit);
  Key key = {KEY_GUARD, x.terms, x.constant, size};
  const char *guard = emit_recall(e, &key, sizeof key);
  if (guard) return guard;
  const char *text = index_text(e, x);
  guard = emit_let(e, "bool", "uint(%s) < uint(%s)", text, emit_size(e, size, false));
  emit_remember(e, &key, sizeof key, (void *)guard);
  return guard;
}

Guard guard_both(Emitter *e, Guard a, Guard b) {
  return !a || a == b ? b : !b ? a : emit_let(e, "bool", "%s && %s", a, b);
}

Lanes *lanes_copy(Emitter *e, const Lanes *lanes) { return arena_copy(e->arena, lanes, sizeof *lanes); }

Lanes *lanes_along(Emitter *e, const char *text, int count, Size size, bool fixed, bool overrun) {
  /* Lanes that are inside or outside the axis together share a variable. */
  int unit = (int)gcd(size_factor(size), count);
  if (unit < count && e->target->generic && !fixed) unit = 1;
  Lanes *lanes = NEW(e->arena, Lanes, 1);
  lanes->count = count;
  const char *limit = overrun || unit < count ? emit_size(e, size, fixed) : NULL;
  for (int first = 0; first < count; first += unit) {
    const char *variable = emit_let(e, "int", "int(uint(%s) / %du) + %d", text, unit, first / unit);
    Index at = index_add(e, (Index){0}, index_variable(e, variable, size_div(size, unit), fixed), unit);
    Guard guard = limit ? emit_let(e, "bool", "%s + %d < %s", text, first, limit) : NULL;
    for (int lane = first; lane < first + unit; lane++, at.constant.constant++) {
      lanes->index[lane] = at;
      lanes->guard[lane] = guard;
    }
  }
  return lanes;
}

void lanes_walk(Emitter *e, Lanes *lanes, Value x, int from, int to, Index base) {
  Walk walk = tensor_walk(x, from, to);
  index_walk(e, &walk, (Size){0}, lanes->index, lanes->count);
  for (int lane = 0; lane < lanes->count; lane++) lanes->index[lane] = index_add(e, lanes->index[lane], base, 1);
}

Lanes *lanes_through(Emitter *e, const Lanes *lanes, Value x) {
  Lanes *moved = lanes_copy(e, lanes);
  Walk walk = tensor_walk(x, 0, x->shape.rank);
  index_walk(e, &walk, x->offset, moved->index, moved->count);
  return moved;
}

Index index_into(Emitter *e, Index at, Value x, int from, int to, Index base) {
  Walk walk = tensor_walk(x, from, to);
  index_walk(e, &walk, (Size){0}, &at, 1);
  return index_add(e, at, base, 1);
}
