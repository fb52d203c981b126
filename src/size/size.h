/* Sizes that are expressions of a model's free dimensions.
 *
 * A model is lowered for an example, but computes with symbols. A question about a size has the example's answer, and
 * leaves a guard behind. What was built is right for all values of the symbols that pass its guards, and is what would
 * have been built for them. So nothing but a message may depend on size_example.
 *
 * Every function that takes a Size takes an integer too. Arithmetic saturates. */
#ifndef INGOT_SIZE_SIZE_H
#define INGOT_SIZE_SIZE_H

#include "base/table.h"

typedef struct Polynomial Polynomial;

/* All zeros is 0. Equal polynomials are one object. */
typedef struct Size {
  int64_t constant;
  Polynomial *terms;
} Size;

/* The symbols and guards of one lowering. Set `arena` and leave the rest zero. */
typedef struct Sizes {
  Arena *arena;
  Table atoms, polynomials;
  LIST(Polynomial *) narrowed; /* by guards that sizes_take_guards has yet to take */
  int symbol_count;
  uint64_t pinned; /* a bit for each symbol that a guard has made a constant */
  int equations;   /* that guards have solved for one of their terms */
  uint64_t sides;  /* a bit for each symbol that is a side of a picture */
  int side_count;
  LIST(Size) ones; /* the dimensions that are 1 in the example, and have to stay expressions */
} Sizes;

static inline Size size_constant(int64_t value) { return (Size){value, NULL}; }
static inline Size size_itself(Size x) { return x; }
#define SIZE(x) _Generic((x), Size : size_itself, default : size_constant)(x)

/* Symbol number `index` of a run. The name is for dumps; it may be NULL, and must outlive the sizes. */
Size size_symbol(Sizes *sizes, int index, int64_t example, const char *name);

/* Arithmetic, which leaves no guard. Quotients round down, and their divisors are positive. */

Size size_add(Size a, Size b);
Size size_sub(Size a, Size b);
Size size_mul(Size a, Size b);
Size size_div(Size a, Size b);
Size size_mod(Size a, Size b);
Size size_ceil_div(Size a, Size b);
Size size_round_up(Size a, Size b);

/* function(how, a, b), of which nothing else is known. It must be pure, and take any arguments. */
typedef int64_t (*SizeFunction)(int64_t how, int64_t a, int64_t b);
Size size_call(SizeFunction function, int64_t how, Size a, Size b);

/* Questions that leave a guard. Each answer that can go both ways makes another executable, so these are for what the
 * result depends on, and for classes of size. */

bool size_less(Size a, Size b);
bool size_equal(Size a, Size b); /* if so, the two are size_same from then on, where one can be solved for */
bool size_divides(Size divisor, Size x);
Size size_min(Size a, Size b);
Size size_max(Size a, Size b);
Size size_abs(Size x);

/* What to ask in the place of x where only speed depends on the answer. That is x itself, or in a model with pictures
 * a constant for a whole class of their sizes, which may be above or below x. */
Size size_estimate(Size x);

/* Whether x is at least `least`, where "no" costs only speed. It may be the answer for a narrow picture. */
bool size_reaches(Size x, int64_t least);

/* The same for at most `most`. It may be the answer for a product of sides, which each layer rounds in its own way. */
bool size_stays_within(Size x, int64_t most);

/* The top of the class that x's estimate is in, or x if it is a constant. The tops are its constant factor times the
 * powers of `ratio`, so that multiples of one expression share their guards. The first class reaches at least to
 * `least`. The one whose top is over `most` has no end. */
int64_t size_class(Size x, int ratio, int64_t least, int64_t most);

/* The value, which ties the executable to it. Free for a constant. */
int64_t size_fix(Size x);

/* x as the size of an axis: a constant if it is under 2. So whether an axis is empty or broadcast needs no guard. One
 * that follows from a side is a constant only if it is 0, and no equation makes it the constant 1 later. */
Size size_dimension(Size x);

/* Says that windows slide along axes of these sizes. */
void size_mark_picture(Size batch, const Size *sides, int count);

/* Questions about the expression alone. They leave no guard, and "no" means "not known". */

bool size_same(Size a, Size b);
bool size_surely_less(Size a, Size b);
bool size_is_multiple(Size x, Size of);
Size size_gcd(Size a, Size b); /* some common divisor, the greatest for constants; it does guard their signs */
bool size_is_linear(Size x);   /* in one symbol or quotient, which an equation can then be solved for */
uint64_t size_symbols(Size x); /* a bit for each symbol that it depends on; the last stands for many */
int64_t size_factor(Size x);   /* the largest constant that divides it; zero for zero */
Size size_simplify(Size x);    /* with all that guards have settled */
static inline bool size_is(Size x, int64_t n) {
  return !x.terms && x.constant == n;
} /* exact for a dimension's 0 and 1 */
static inline bool size_is_constant(Size x) { return !x.terms || !size_simplify(x).terms; }

/* The value if every symbol were moderately large, for choices that only affect speed. */
int64_t size_typical(Size x);

/* For messages and dumps. */
int64_t size_example(Size x);
const char *size_text(Arena *arena, Size x);

#define size_add(a, b) size_add(SIZE(a), SIZE(b))
#define size_sub(a, b) size_sub(SIZE(a), SIZE(b))
#define size_mul(a, b) size_mul(SIZE(a), SIZE(b))
#define size_div(a, b) size_div(SIZE(a), SIZE(b))
#define size_mod(a, b) size_mod(SIZE(a), SIZE(b))
#define size_ceil_div(a, b) size_ceil_div(SIZE(a), SIZE(b))
#define size_round_up(a, b) size_round_up(SIZE(a), SIZE(b))
#define size_less(a, b) size_less(SIZE(a), SIZE(b))
#define size_equal(a, b) size_equal(SIZE(a), SIZE(b))
#define size_divides(a, b) size_divides(SIZE(a), SIZE(b))
#define size_min(a, b) size_min(SIZE(a), SIZE(b))
#define size_max(a, b) size_max(SIZE(a), SIZE(b))
#define size_same(a, b) size_same(SIZE(a), SIZE(b))
#define size_surely_less(a, b) size_surely_less(SIZE(a), SIZE(b))
#define size_is_multiple(a, b) size_is_multiple(SIZE(a), SIZE(b))
#define size_gcd(a, b) size_gcd(SIZE(a), SIZE(b))

/* An array of up to eight sizes or integers. */
/* clang-format off */
#define SIZES(...) (Size[]){SIZE_LIST_(__VA_ARGS__)}
#define SIZE_COUNT_(...) SIZE_PICK_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define SIZE_PICK_(a, b, c, d, e, f, g, h, picked, ...) picked
#define SIZE_LIST_(...) SIZE_PICK_(__VA_ARGS__, SIZE8_, SIZE7_, SIZE6_, SIZE5_, SIZE4_, SIZE3_, SIZE2_, SIZE, 0)(__VA_ARGS__)
#define SIZE2_(x, ...) SIZE(x), SIZE(__VA_ARGS__)
#define SIZE3_(x, ...) SIZE(x), SIZE2_(__VA_ARGS__)
#define SIZE4_(x, ...) SIZE(x), SIZE3_(__VA_ARGS__)
#define SIZE5_(x, ...) SIZE(x), SIZE4_(__VA_ARGS__)
#define SIZE6_(x, ...) SIZE(x), SIZE5_(__VA_ARGS__)
#define SIZE7_(x, ...) SIZE(x), SIZE6_(__VA_ARGS__)
#define SIZE8_(x, ...) SIZE(x), SIZE7_(__VA_ARGS__)
/* clang-format on */

#endif
