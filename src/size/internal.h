/* A size is a polynomial with integer coefficients, over symbols and over calls that do not simplify. */
#ifndef INGOT_SIZE_INTERNAL_H
#define INGOT_SIZE_INTERNAL_H

#include "size/size.h"

/* A result beyond these becomes a call. */
enum { MAX_DEGREE = 8, MAX_MONOMIALS = 32 };

/* The symbols behind the batch, which may be NULL, and the sides of what windows slide over. */
typedef struct Picture {
  struct Atom *batch;
  LIST(struct Atom *) sides;
} Picture;

/* A symbol, whose index is `how`, or a call. */
typedef struct Atom {
  SizeFunction function;
  int64_t how;
  Size a, b;

  const char *name;
  int id;
  int64_t example, typical;
  uint64_t symbols;
  Polynomial *alone; /* 1 times the atom */
  bool solved;       /* a guard says that it equals `solution` */
  Size solution;

  const Picture *picture; /* of which the symbol is a side */
  bool is_batch;
  int estimated_at; /* the number of equations and sides for which the next field holds */
  int64_t estimate;
} Atom;

typedef struct Monomial {
  int64_t coefficient;
  Atom *factor[MAX_DEGREE]; /* by falling id, and then NULL */
} Monomial;

/* It has no constant term. */
struct Polynomial {
  Sizes *sizes;
  int64_t example, typical;
  uint64_t symbols;
  int64_t content;       /* divides all coefficients, and has the sign of the first */
  Polynomial *primitive; /* this over its content */
  int64_t low, high;     /* of a primitive: what guards have left of its range */
  bool narrowed;
  int simplified_at; /* the number of equations for which the next field holds */
  Size simplified;
  int count;
  Monomial term[];
};

/* A polynomial in the making, with its constant term. Higher degrees come first. */
typedef struct Sum {
  int count;
  bool overflows;
  Monomial term[MAX_MONOMIALS];
} Sum;

static inline int monomial_degree(const Monomial *m) {
  int degree = 0;
  while (degree < MAX_DEGREE && m->factor[degree]) degree++;
  return degree;
}

void sum_add(Sum *sum, const Monomial *m);

/* The product of the atoms that every term of x has, and that are known to be positive. */
Size size_common_atoms(Size x);

int64_t saturating_add(int64_t how, int64_t a, int64_t b);
int64_t saturating_mul(int64_t how, int64_t a, int64_t b);
int64_t floor_quotient(int64_t how, int64_t a, int64_t b);

#endif
