/* Element types on the host. */
#ifndef INGOT_BASE_TYPE_H
#define INGOT_BASE_TYPE_H

#include <ingot/base.h>

typedef enum TypeClass { CLASS_NONE, CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } TypeClass;

TypeClass type_class(ingot_type type);
static inline bool type_is_float(ingot_type type) { return type_class(type) == CLASS_FLOAT; }
static inline bool type_is_integer(ingot_type type) {
  return type_class(type) == CLASS_SIGNED || type_class(type) == CLASS_UNSIGNED;
}

static inline size_t type_bytes(ingot_type type, int64_t count) {
  return ((size_t)count * (size_t)ingot_type_bits(type) + 7) / 8;
}

/* One element: `f` for a floating type, else `i`. */
typedef union Scalar {
  double f;
  int64_t i;
} Scalar;

/* Element `index` of a packed array of any type. */
Scalar scalar_load(ingot_type type, const void *data, int64_t index);

static inline double scalar_number(ingot_type type, Scalar x) { return type_is_float(type) ? x.f : (double)x.i; }

/* Whether scalar_store can write the type: all but the floating types under 32 bits. */
static inline bool scalar_can_store(ingot_type type) { return !type_is_float(type) || ingot_type_bits(type) >= 32; }
void scalar_store(ingot_type type, void *data, int64_t index, Scalar value);

#endif
