/* Questions about sizes: what the example answers, the guards that this leaves, and what follows from those. */
#include "size/internal.h"

#include <stdlib.h>

static bool is_identical(Size a, Size b) { return a.constant == b.constant && a.terms == b.terms; }

static Size simplify_atom(const Atom *atom) {
  if (atom->solved) return size_simplify(atom->solution);
  return atom->symbols & ~atom->alone->sizes->pinned ? (Size){0, atom->alone} : (Size){atom->example};
}

Size size_simplify(Size x) {
  Polynomial *p = x.terms;
  if (!p || !p->sizes->equations) return x;
  if (p->simplified_at != p->sizes->equations) {
    /* A sum that overflows becomes a call, which is simplified in turn. */
    p->simplified_at = p->sizes->equations;
    p->simplified = (Size){0, p};
    Size sum = {0};
    for (const Monomial *m = p->term; m < p->term + p->count; m++) {
      Size product = {m->coefficient};
      for (int i = monomial_degree(m); i--;) product = size_mul(product, simplify_atom(m->factor[i]));
      sum = size_add(sum, product);
    }
    p->simplified = sum;
  }
  return p->simplified.terms == p ? x : size_add(p->simplified, x.constant);
}

bool(size_same)(Size a, Size b) {
  if (a.terms == b.terms) return a.constant == b.constant;
  return size_example(a) == size_example(b) && is_identical(size_simplify(a), size_simplify(b));
}

bool size_is_linear(Size x) {
  x = size_simplify(x);
  return x.terms && x.terms->count == 1 && monomial_degree(x.terms->term) == 1;
}

uint64_t size_symbols(Size x) {
  x = size_simplify(x);
  return x.terms ? x.terms->symbols & ~x.terms->sizes->pinned : 0;
}

/* Whether the primitive p is under `limit`. */
static bool is_below(Polynomial *p, int64_t limit) {
  bool below = p->example < limit;
  if (below ? p->high < limit : p->low >= limit) return below;
  *(below ? &p->high : &p->low) = limit - below;
  if (!p->narrowed) *PUSH(p->sizes->arena, p->sizes->narrowed) = p;
  p->narrowed = true;
  return below;
}

bool(size_less)(Size a, Size b) {
  if (a.terms == b.terms) return a.constant < b.constant;
  Size difference = size_simplify(size_sub(((Size){0, a.terms}), ((Size){0, b.terms})));
  int64_t room = size_sub(size_sub(b.constant, a.constant), difference.constant).constant;
  const Polynomial *p = difference.terms;
  if (!p) return room > 0;
  if (p->content > 0) return is_below(p->primitive, size_ceil_div(room, p->content).constant);
  return !is_below(p->primitive, saturating_add(0, floor_quotient(0, room, p->content), 1));
}

/* Whether the term is an atom that occurs nowhere else in p, with a coefficient that divides the others. */
static bool stands_alone(const Polynomial *p, const Monomial *term) {
  if (term->factor[1] || (term->coefficient != 1 && term->coefficient != -1)) return false;
  for (const Monomial *m = p->term; m < p->term + p->count; m++)
    for (int i = monomial_degree(m); m != term && i--;)
      if (m->factor[i] == term->factor[0]) return false;
  return true;
}

static bool has_constant_ones(const Sizes *sizes) {
  for (size_t i = 0; i < sizes->ones.count; i++)
    if (size_is_constant(sizes->ones.at[i])) return true;
  return false;
}

/* Solves `zero` = 0 for its latest atom, or rather for one that is then a sum of the others. */
static void solve(Size zero) {
  if (!zero.terms) return;
  zero = size_div(zero, size_mul(size_common_atoms(zero), size_factor(zero)));
  const Polynomial *p = zero.terms;
  const Monomial *best = NULL;
  int positive = 0;
  for (int i = 0; p && i < p->count; i++) positive += p->term[i].coefficient > 0;
  for (int i = 0; p && i < p->count; i++) {
    if (!stands_alone(p, &p->term[i])) continue;
    bool is_sum = (p->term[i].coefficient > 0 ? positive : p->count - positive) == 1;
    if (!best || is_sum) best = &p->term[i];
    if (is_sum) break;
  }
  if (!best) return;
  Atom *atom = best->factor[0];
  size_t atoms = p->sizes->atoms.count;
  Size solution = size_sub(((Size){0, atom->alone}), size_mul(zero, best->coefficient));
  if (p->sizes->atoms.count != atoms) return; /* something overflowed into a call, which may hide the atom */
  Sizes *sizes = p->sizes;
  uint64_t pinned = sizes->pinned;
  atom->solution = solution;
  atom->solved = true;
  if (!atom->function && !solution.terms) sizes->pinned |= atom->symbols & UINT64_MAX >> 1;
  sizes->equations++;
  if (has_constant_ones(sizes)) {
    atom->solved = false;
    sizes->pinned = pinned;
    sizes->equations++;
  } else if (atom->alone->low > INT64_MIN) {
    size_less(solution, atom->alone->low);
  }
}

bool(size_equal)(Size a, Size b) {
  if (a.terms == b.terms) return a.constant == b.constant;
  Size difference = size_simplify(size_sub(a, b));
  if (difference.terms && difference.constant % llabs(difference.terms->content)) return false;
  if (size_less(a, b) || size_less(b, a)) return false;
  solve(difference);
  return true;
}

bool(size_divides)(Size divisor, Size x) {
  if (size_is_multiple(x, divisor)) return true;
  return !size_equal(divisor, 0) && size_equal(x, size_mul(size_div(x, divisor), divisor));
}

Size(size_min)(Size a, Size b) { return size_less(b, a) ? b : a; }
Size(size_max)(Size a, Size b) { return size_less(a, b) ? b : a; }
Size size_abs(Size x) { return size_less(x, 0) ? size_mul(x, -1) : x; }

int64_t size_fix(Size x) {
  int64_t value = size_example(x);
  size_equal(x, value);
  return value;
}

/* Adds m, with each of its factors from `at` on written as its least value plus something that is not negative. */
static void add_shifted(Sum *sum, const Monomial *m, int at, Monomial made, int degree) {
  if (at == MAX_DEGREE || !m->factor[at]) {
    sum_add(sum, &made);
    return;
  }
  Monomial scaled = made;
  sum->overflows |= m->factor[at]->alone->low < 0;
  scaled.coefficient = saturating_mul(0, made.coefficient, m->factor[at]->alone->low);
  made.factor[degree] = m->factor[at];
  if (!sum->overflows) add_shifted(sum, m, at + 1, scaled, degree);
  if (!sum->overflows) add_shifted(sum, m, at + 1, made, degree + 1);
}

bool(size_surely_less)(Size a, Size b) {
  if (a.terms == b.terms) return a.constant < b.constant;
  if (size_example(a) >= size_example(b)) return false;
  Size margin = size_simplify(size_sub(size_sub(b, a), 1));
  const Polynomial *p = margin.terms;
  if (!p) return true;
  int64_t least = saturating_mul(0, p->content, p->content > 0 ? p->primitive->low : p->primitive->high);
  if (least > -INT64_MAX && saturating_add(0, least, margin.constant) >= 0) return true;
  Sum sum;
  sum.count = 0;
  sum.overflows = false;
  sum_add(&sum, &(Monomial){margin.constant});
  for (int i = 0; i < p->count; i++) add_shifted(&sum, &p->term[i], 0, (Monomial){p->term[i].coefficient}, 0);
  for (int i = 0; i < sum.count; i++) sum.overflows |= sum.term[i].coefficient < 0;
  return !sum.overflows;
}
