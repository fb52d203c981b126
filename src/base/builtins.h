/* What C11 lacks and each compiler spells in its own way. */
#ifndef INGOT_BASE_BUILTINS_H
#define INGOT_BASE_BUILTINS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifndef M_PI
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT1_2 0.70710678118654752440
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* The functions named `overflows` store the result, wrapped, and say whether it did not fit. No count of zeros takes 0.
 */
#if defined(__GNUC__) || defined(__clang__)

#ifdef __MINGW32__
#define PRINTF_LIKE(index) __attribute__((format(__MINGW_PRINTF_FORMAT, index, (index) + 1)))
#else
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#endif
#define NEVER_NULL __attribute__((returns_nonnull))
/* Through the type, since a linter takes the size of a pointer for a slip. */
#define ITEM_SIZE(pointer) sizeof(__typeof__(*(pointer)))

static inline bool mul_overflows(int64_t a, int64_t b, int64_t *product) {
  return __builtin_mul_overflow(a, b, product);
}
static inline bool size_mul_overflows(size_t a, size_t b, size_t *product) {
  return __builtin_mul_overflow(a, b, product);
}
static inline int leading_zeros(uint64_t bits) { return __builtin_clzll(bits); }

#else

#include <intrin.h>

#define PRINTF_LIKE(index)
#define NEVER_NULL
#define ITEM_SIZE(pointer) sizeof *(pointer)

static inline bool mul_overflows(int64_t a, int64_t b, int64_t *product) {
  *product = (int64_t)((uint64_t)a * (uint64_t)b);
  return __mulh(a, b) != *product >> 63;
}

static inline bool size_mul_overflows(size_t a, size_t b, size_t *product) {
  *product = a * b;
  return __umulh(a, b) != 0;
}

static inline int leading_zeros(uint64_t bits) {
  unsigned long top;
  _BitScanReverse64(&top, bits);
  return 63 - (int)top;
}

#endif

static inline int trailing_zeros(uint64_t bits) { return 63 - leading_zeros(bits & (~bits + 1)); }

static inline int count_ones(uint64_t bits) {
  int count = 0;
  for (; bits; bits &= bits - 1) count++;
  return count;
}

static inline bool size_add_overflows(size_t a, size_t b, size_t *sum) { return (*sum = a + b) < a; }

static inline bool sub_overflows(int64_t a, int64_t b, int64_t *difference) {
  *difference = (int64_t)((uint64_t)a - (uint64_t)b);
  return (*difference > a) != (b < 0);
}

#endif
