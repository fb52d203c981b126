/* Symbolic indices. */
#include "kernels/emit.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TERMS = 48 };

/* A variable in [0, high]: one of the template's, or a quotient or remainder that does not simplify. */
typedef struct Atom {
  const char *text;
  Index dividend;
  int64_t divisor, high;
  struct Atom *quotient; /* set on a remainder */
  int id;
  int source; /* the template's variable that it comes from */
  bool fixed;
} Atom;

typedef struct Term {
  int64_t coefficient;
  Atom *atom;
} Term;

struct Terms {
  int count;
  int64_t low, high, divisor; /* `divisor` divides every coefficient */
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
  int64_t a, b;
} Key;

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static bool goes_before(const Atom *a, const Atom *b) {
  return a->source != b->source ? a->source < b->source : a->id < b->id;
}

static void sum_add(Emitter *e, Sum *sum, Atom *atom, int64_t coefficient) {
  int at = 0;
  while (at < sum->count && goes_before(sum->term[at].atom, atom)) at++;
  if (at == sum->count || sum->term[at].atom != atom) {
    if (sum->count == MAX_TERMS) graph_refuse(e->g, "an index has over %d terms", MAX_TERMS);
    memmove(sum->term + at + 1, sum->term + at, (size_t)(sum->count++ - at) * sizeof(Term));
    sum->term[at] = (Term){0, atom};
  }
  sum->term[at].coefficient += coefficient;
  if (!sum->term[at].coefficient)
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
    int64_t reach = term[i].coefficient * term[i].atom->high;
    *(reach < 0 ? &terms->low : &terms->high) += reach;
    terms->divisor = gcd(terms->divisor, term[i].coefficient);
  }
  return terms;
}

static Terms *intern(Emitter *e, const Sum *sum) { return intern_terms(e, sum->term, sum->count); }

static int64_t lowest(Index x) { return x.constant + (x.terms ? x.terms->low : 0); }
static int64_t highest(Index x) { return x.constant + (x.terms ? x.terms->high : 0); }

static Index atom_index(Emitter *e, Atom *atom) { return (Index){intern_terms(e, &(Term){1, atom}, 1)}; }

Index index_variable(Emitter *e, const char *text, int64_t size, bool fixed) {
  if (size <= 1) return (Index){0};
  int id = ++e->names;
  Atom atom = {.text = text, .high = size - 1, .id = id, .source = id, .fixed = fixed};
  return atom_index(e, arena_copy(e->arena, &atom, sizeof atom));
}

Index index_add(Emitter *e, Index a, Index b, int64_t times) {
  a.constant += b.constant * times;
  if (!b.terms || !times) return a;
  if (!a.terms && times == 1) return (Index){b.terms, a.constant};
  Sum sum;
  sum.count = a.terms ? a.terms->count : 0;
  if (a.terms) memcpy(sum.term, a.terms->term, (size_t)sum.count * sizeof(Term));
  for (int i = 0; i < b.terms->count; i++)
    sum_add(e, &sum, b.terms->term[i].atom, b.terms->term[i].coefficient * times);
  return (Index){intern(e, &sum), a.constant};
}

/* The atom for x % divisor, where x is not negative. Its `quotient` is the one for x / divisor. */
static Atom *remainder_atom(Emitter *e, Index x, int64_t divisor) {
  Key key = {KEY_QUOTIENT, x.terms, x.constant, divisor};
  void **known = table_slot(e->arena, &e->terms, &key, sizeof key);
  if (*known) return *known;
  if (highest(x) > UINT32_MAX) graph_refuse(e->g, "a tensor has over 2^31 elements, which is the limit");
  Atom *pair = *known = NEW(e->arena, Atom, 2);
  pair[0] = (Atom){.dividend = x, .divisor = divisor, .high = divisor - 1, .quotient = pair + 1, .fixed = true};
  for (int i = 0; i < x.terms->count; i++) {
    pair->fixed &= x.terms->term[i].atom->fixed;
    pair->source = x.terms->term[i].atom->source;
  }
  pair[1] = pair[0];
  pair[1].quotient = NULL;
  pair[1].high = highest(x) / divisor;
  pair[0].id = ++e->names;
  pair[1].id = ++e->names;
  return pair;
}

Index index_divide(Emitter *e, Index x, int64_t divisor, Index *remainder) {
  Sum whole, rest, large;
  whole.count = rest.count = large.count = 0;
  for (int i = 0; x.terms && i < x.terms->count; i++) {
    Term term = x.terms->term[i];
    if (term.coefficient % divisor)
      rest.term[rest.count++] = term;
    else
      whole.term[whole.count++] = (Term){term.coefficient / divisor, term.atom};
  }
  /* Find the largest unit for which the rest is unit * large + small, with small in [0, unit). Only `large` is divided
   * at run time, and lanes that differ in `small` alone stay neighbours. */
  int64_t unit = divisor;
  Index quotient = {intern(e, &whole)}, small = {intern(e, &rest), x.constant};
  while (rest.count && floor_div(lowest(small), unit) != floor_div(highest(small), unit)) {
    int top = 0;
    for (int i = 1; i < rest.count; i++)
      if (llabs(rest.term[i].coefficient) > llabs(rest.term[top].coefficient)) top = i;
    Term term = rest.term[top];
    unit = gcd(unit, term.coefficient);
    sum_add(e, &large, term.atom, term.coefficient);
    sum_add(e, &rest, term.atom, -term.coefficient);
    small.terms = intern(e, &rest);
  }
  for (int i = 0; i < large.count; i++) large.term[i].coefficient /= unit;
  Index units = {intern(e, &large), floor_div(lowest(small), unit)};
  small.constant -= units.constant * unit;
  divisor /= unit;
  quotient.constant = floor_div(lowest(units), divisor);
  units.constant -= quotient.constant * divisor;
  if (!units.terms) {
    *remainder = small;
    return quotient;
  }
  Atom *atom = remainder_atom(e, units, divisor);
  *remainder = index_add(e, small, atom_index(e, atom), unit);
  return index_add(e, quotient, atom_index(e, atom->quotient), 1);
}

void index_walk(Emitter *e, const Walk *walk, int64_t offset, Index *index, int count) {
  Index previous = {0};
  int64_t room = 0; /* steps that the previous lane can take without leaving the innermost axis */
  for (int lane = 0; lane < count; lane++) {
    Index flat = index[lane], at = {.constant = offset}, coordinate;
    if (room > 0 && flat.terms == previous.terms && flat.constant == previous.constant + 1) {
      index[lane] = (Index){index[lane - 1].terms, index[lane - 1].constant + walk->stride[walk->rank - 1]};
      previous = flat;
      room--;
      continue;
    }
    previous = flat;
    room = walk->rank == 1 ? INT64_MAX : 0;
    for (int axis = walk->rank - 1; axis > 0; axis--) {
      flat = index_divide(e, flat, walk->dim[axis], &coordinate);
      if (axis == walk->rank - 1) room = walk->dim[axis] - 1 - highest(coordinate);
      at = index_add(e, at, coordinate, walk->stride[axis]);
    }
    index[lane] = walk->rank ? index_add(e, at, flat, walk->stride[0]) : at;
  }
}

typedef struct Divisor {
  const char *value, *multiplier; /* the second is memory.glsl's, for a divisor that is an argument */
} Divisor;

static const Divisor *divisor_of(Emitter *e, const Atom *quotient) {
  Key key = {KEY_DIVISOR, quotient};
  Divisor *divisor = emit_recall(e, &key, sizeof key);
  if (divisor) return divisor;
  divisor = NEW(e->arena, Divisor, 1);
  divisor->value = emit_size(e, quotient->divisor, quotient->fixed);
  if (e->target->generic && !quotient->fixed && highest(quotient->dividend) <= INT32_MAX) {
    int bits = 0;
    while ((int64_t)1 << bits < quotient->divisor) bits++;
    divisor->multiplier = emit_argument(e, (uint32_t)(((int64_t)1 << (31 + bits)) / quotient->divisor + 1));
  }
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
    return last.coefficient == 1 ? atom : emit_let(e, "int", "%s * %s", atom, emit_size(e, last.coefficient, false));
  }
  int cut = terms->count - 1;
  while (terms->term[0].atom->source != last.atom->source && terms->term[cut - 1].atom->source == last.atom->source)
    cut--;
  const char *a = index_text(e, (Index){intern_terms(e, terms->term, cut)});
  const char *b = index_text(e, (Index){intern_terms(e, terms->term + cut, terms->count - cut)});
  return emit_let(e, "int", "%s + %s", a, b);
}

const char *index_text(Emitter *e, Index x) {
  if (!x.terms && !x.constant) return "0";
  Key key = {KEY_TEXT, x.terms, x.constant}, before = {KEY_TEXT, x.terms, x.constant - 1};
  const char *text = emit_recall(e, &key, sizeof key);
  if (text) return text;
  const char *neighbour = x.constant && x.constant != 1 ? emit_recall(e, &before, sizeof before) : NULL;
  if (!x.constant) {
    text = terms_text(e, x.terms);
  } else if (neighbour) {
    text = emit_let(e, "int", "%s + 1", neighbour);
  } else {
    const char *base = index_text(e, (Index){x.terms});
    text = emit_let(e, "int", "%s + %s", base, emit_size(e, x.constant, false));
  }
  emit_remember(e, &key, sizeof key, (void *)text);
  return text;
}

int64_t index_alignment(Index x) { return x.terms ? x.terms->divisor & -x.terms->divisor : MAX_LANES; }

Guard index_within(Emitter *e, Index x, int64_t size) {
  if (lowest(x) >= 0 && highest(x) < size) return NULL;
  if (lowest(x) >= size || highest(x) < 0) return "false";
  int64_t unit = gcd(x.terms->divisor, size);
  x.constant = floor_div(x.constant, unit) * unit;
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

Lanes *lanes_along(Emitter *e, const char *text, int count, int64_t size, bool fixed, bool overrun) {
  /* Lanes that are inside or outside the axis together share a variable. */
  int unit = (int)gcd(size, count);
  if (unit < count && e->target->generic && !fixed) unit = 1;
  Lanes *lanes = NEW(e->arena, Lanes, 1);
  lanes->count = count;
  const char *limit = overrun || unit < count ? emit_size(e, size, fixed) : NULL;
  for (int first = 0; first < count; first += unit) {
    const char *variable = emit_let(e, "int", "int(uint(%s) / %du) + %d", text, unit, first / unit);
    Index at = index_add(e, (Index){0}, index_variable(e, variable, size / unit, fixed), unit);
    Guard guard = limit ? emit_let(e, "bool", "%s + %d < %s", text, first, limit) : NULL;
    for (int lane = first; lane < first + unit; lane++, at.constant++) {
      lanes->index[lane] = at;
      lanes->guard[lane] = guard;
    }
  }
  return lanes;
}

void lanes_walk(Emitter *e, Lanes *lanes, Value x, int from, int to, Index base) {
  Walk walk = tensor_walk(x, from, to);
  index_walk(e, &walk, 0, lanes->index, lanes->count);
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
  index_walk(e, &walk, 0, &at, 1);
  return index_add(e, at, base, 1);
}
