/* Sizes in a model with pictures: batches of anything that windows slide over.
 *
 * Each layer has its own quotients of the sides. If each of those had its own classes, and became a constant where it
 * is 1, the model would need an executable for every combination. So all choices of speed are made for a stand-in: a
 * batch of square pictures, which depends only on the class of the batch and that of all its pixels. */
#include "size/internal.h"

/* The tops of the first classes, and of the last that have an end. */
enum {
  LEAST_BATCH = 4,
  MOST_BATCH = 64,
  LEAST_PIXELS = 16,
  MOST_PIXELS = 1 << 24,
  LEAST_OTHER = 16,
  MOST_OTHER = 1024
};

/* Finds the one symbol that x is made of by sums, products and quotients by constants. */
static bool find_symbol(Size x, Atom **symbol) {
  for (int i = 0; x.terms && i < x.terms->count; i++)
    for (int j = monomial_degree(&x.terms->term[i]); j--;) {
      Atom *atom = x.terms->term[i].factor[j];
      bool divides = atom->function == floor_quotient && !atom->b.terms;
      if (atom->function ? !divides || !find_symbol(atom->a, symbol) : *symbol && *symbol != atom) return false;
      if (!atom->function) *symbol = atom;
    }
  return *symbol;
}

void size_mark_picture(Size batch, const Size *sides, int count) {
  Picture *picture = NULL;
  for (int i = 0; i < count; i++) {
    Atom *side = NULL;
    if (!find_symbol(size_simplify(sides[i]), &side) || side->picture || side->is_batch) continue;
    Sizes *sizes = side->alone->sizes;
    if (!picture) picture = NEW(sizes->arena, Picture, 1);
    side->picture = picture;
    *PUSH(sizes->arena, picture->sides) = side;
    sizes->sides |= side->symbols;
    sizes->side_count++;
  }
  Atom *symbol = NULL;
  if (!picture || !find_symbol(size_simplify(batch), &symbol) || symbol->picture) return;
  symbol->is_batch = true;
  picture->batch = symbol;
}

static bool follows_sides(Size x) { return x.terms && size_symbols(x) & x.terms->sizes->sides; }

Size size_dimension(Size x) {
  if (!follows_sides(x) || size_less(x, 1)) return size_less(x, 2) ? (Size){size_fix(x)} : size_simplify(x);
  x = size_simplify(x);
  if (size_example(x) > 1) return x;
  Sizes *sizes = x.terms->sizes;
  size_t at = 0;
  while (at < sizes->ones.count && sizes->ones.at[at].terms != x.terms) at++;
  if (at == sizes->ones.count) *PUSH(sizes->arena, sizes->ones) = x;
  return x;
}

static Size atom_size(const Atom *atom) { return size_simplify((Size){0, atom->alone}); }

/* Equations change a size's factor, and must not move the ends of its classes. */
static int64_t power_above(Size x, int ratio, int64_t least, int64_t most) {
  if (!x.terms) return x.constant;
  int64_t top = least;
  while (top <= most && size_less(top, x)) top *= ratio;
  return top;
}

static int64_t batch_stand_in(const Atom *batch) { return power_above(atom_size(batch), 2, LEAST_BATCH, MOST_BATCH); }

/* The free sides share the doublings of the pixels, the last side first. */
static int64_t side_stand_in(const Atom *side) {
  const Picture *picture = side->picture;
  Size pixels = picture->batch ? atom_size(picture->batch) : (Size){1};
  int free_sides = 0, later = 0;
  for (size_t i = 0; i < picture->sides.count; i++) {
    Size other = atom_size(picture->sides.at[i]);
    if (!other.terms) continue;
    pixels = size_mul(pixels, other);
    free_sides++;
    later = picture->sides.at[i] == side ? 0 : later + 1;
  }
  if (!free_sides || !atom_size(side).terms) return side->example;
  int64_t area = power_above(pixels, 2, free_sides > 1 ? LEAST_PIXELS * LEAST_PIXELS : LEAST_PIXELS, MOST_PIXELS);
  area /= picture->batch ? MAX(batch_stand_in(picture->batch), 1) : 1;
  int doublings = 63 - leading_zeros((uint64_t)MAX(area, 1));
  return INT64_C(1) << (doublings + free_sides - 1 - later) / free_sides;
}

static int64_t stand_in(Size x);

static int64_t atom_stand_in(const Atom *atom) {
  if (atom->picture) return side_stand_in(atom);
  if (atom->is_batch) return batch_stand_in(atom);
  /* The arguments of other functions need not be sizes. */
  if (atom->function == floor_quotient || (atom->function && !(atom->symbols & ~atom->alone->sizes->sides)))
    return atom->function(atom->how, stand_in(atom->a), stand_in(atom->b));
  return power_above(atom_size(atom), 4, LEAST_OTHER, MOST_OTHER);
}

static int64_t stand_in(Size x) {
  int64_t sum = x.constant;
  for (int i = 0; x.terms && i < x.terms->count; i++) {
    const Monomial *m = &x.terms->term[i];
    int64_t product = m->coefficient;
    int edition = x.terms->sizes->equations + x.terms->sizes->side_count;
    for (int j = monomial_degree(m); j--;) {
      Atom *atom = m->factor[j];
      if (atom->estimated_at != edition) atom->estimate = atom_stand_in(atom);
      atom->estimated_at = edition;
      product = saturating_mul(0, product, MAX(atom->estimate, 1));
    }
    sum = saturating_add(0, sum, product);
  }
  return sum;
}

Size size_estimate(Size x) {
  x = size_simplify(x);
  return x.terms && x.terms->sizes->sides ? (Size){MAX(stand_in(x), 1)} : x;
}

int64_t size_class(Size x, int ratio, int64_t least, int64_t most) {
  if (size_is_constant(x)) return size_example(x);
  Size estimate = size_estimate(x);
  /* The stand-in's own classes are that fine. */
  if (ratio == 2 && !estimate.terms && least <= estimate.constant && estimate.constant <= most)
    return estimate.constant;
  int64_t top = size_factor(x);
  while (top < least || (top <= most && size_less(top, estimate))) top *= ratio;
  return top;
}

bool size_reaches(Size x, int64_t least) {
  Atom *side = NULL;
  if (find_symbol(size_simplify(x), &side) && side->picture &&
      (size_estimate(x).constant < 2 * least || size_less(atom_size(side), side_stand_in(side) / 2)))
    return false;
  return !size_less(x, least);
}

bool size_stays_within(Size x, int64_t most) {
  return size_is_linear(x) ? !size_less(most, x) : size_surely_less(x, most + 1);
}
