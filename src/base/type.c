#include "base/type.h"

#include "base/error.h"

#include <math.h>
#include <string.h>

/* Which bit patterns of a small floating type are not numbers. */
typedef enum Specials { SPECIALS_IEEE, SPECIALS_ONES_NAN, SPECIALS_MINUS_ZERO_NAN, SPECIALS_NONE } Specials;

static const struct TypeRow {
  const char *name;
  int bits;
  TypeClass kind;
  int mantissa, bias;
  Specials specials;
} types[] = {
    [INGOT_BOOL] = {"bool", 8, CLASS_BOOL},
    [INGOT_INT2] = {"int2", 2, CLASS_SIGNED},
    [INGOT_INT4] = {"int4", 4, CLASS_SIGNED},
    [INGOT_INT8] = {"int8", 8, CLASS_SIGNED},
    [INGOT_INT16] = {"int16", 16, CLASS_SIGNED},
    [INGOT_INT32] = {"int32", 32, CLASS_SIGNED},
    [INGOT_INT64] = {"int64", 64, CLASS_SIGNED},
    [INGOT_UINT2] = {"uint2", 2, CLASS_UNSIGNED},
    [INGOT_UINT4] = {"uint4", 4, CLASS_UNSIGNED},
    [INGOT_UINT8] = {"uint8", 8, CLASS_UNSIGNED},
    [INGOT_UINT16] = {"uint16", 16, CLASS_UNSIGNED},
    [INGOT_UINT32] = {"uint32", 32, CLASS_UNSIGNED},
    [INGOT_UINT64] = {"uint64", 64, CLASS_UNSIGNED},
    [INGOT_FLOAT64] = {"float64", 64, CLASS_FLOAT},
    [INGOT_FLOAT32] = {"float32", 32, CLASS_FLOAT},
    [INGOT_FLOAT16] = {"float16", 16, CLASS_FLOAT, 10, 15, SPECIALS_IEEE},
    [INGOT_BFLOAT16] = {"bfloat16", 16, CLASS_FLOAT, 7, 127, SPECIALS_IEEE},
    [INGOT_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8, CLASS_FLOAT, 3, 7, SPECIALS_ONES_NAN},
    [INGOT_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 8, CLASS_FLOAT, 3, 8, SPECIALS_MINUS_ZERO_NAN},
    [INGOT_FLOAT8_E5M2] = {"float8_e5m2", 8, CLASS_FLOAT, 2, 15, SPECIALS_IEEE},
    [INGOT_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 8, CLASS_FLOAT, 2, 16, SPECIALS_MINUS_ZERO_NAN},
    [INGOT_FLOAT8_E8M0] = {"float8_e8m0fnu", 8, CLASS_FLOAT, 0, 127, SPECIALS_ONES_NAN},
    [INGOT_FLOAT4_E2M1] = {"float4_e2m1fn", 4, CLASS_FLOAT, 1, 1, SPECIALS_NONE},
};

static const struct TypeRow *row_of(ingot_type type) { return &types[(size_t)type < COUNT_OF(types) ? type : 0]; }

const char *ingot_type_name(ingot_type type) { return row_of(type)->name; }
int ingot_type_bits(ingot_type type) { return row_of(type)->bits; }
TypeClass type_class(ingot_type type) { return row_of(type)->kind; }

static double decode_small_float(const struct TypeRow *row, uint32_t bits) {
  if (!row->mantissa) return bits == 0xff ? NAN : ldexp(1, (int)bits - row->bias);
  uint32_t sign = 1u << (row->bits - 1), magnitude = bits & (sign - 1), one = 1u << row->mantissa;
  double value = magnitude < one ? ldexp(magnitude, 1 - row->bias - row->mantissa)
                                 : ldexp(one + magnitude % one, (int)(magnitude / one) - row->bias - row->mantissa);
  if (row->specials == SPECIALS_IEEE && magnitude >= sign - one) value = magnitude % one ? NAN : INFINITY;
  if (row->specials == SPECIALS_ONES_NAN && magnitude == sign - 1) value = NAN;
  if (row->specials == SPECIALS_MINUS_ZERO_NAN && bits == sign) value = NAN;
  return bits & sign ? -value : value;
}

Scalar scalar_load(ingot_type type, const void *data, int64_t index) {
  const struct TypeRow *row = row_of(type);
  const unsigned char *at = (const unsigned char *)data + index * row->bits / 8;
  uint64_t bits = 0;
  Scalar value;
  if (row->bits == 64) {
    memcpy(&value, at, sizeof value);
    return value;
  }
  if (type == INGOT_FLOAT32) {
    float single;
    memcpy(&single, at, sizeof single);
    return (Scalar){.f = single};
  }
  memcpy(&bits, at, (size_t)(row->bits + 7) / 8);
  bits = bits >> (index * row->bits % 8) & ((1ull << row->bits) - 1);
  if (row->kind == CLASS_FLOAT) return (Scalar){.f = decode_small_float(row, (uint32_t)bits)};
  if (row->kind == CLASS_BOOL) return (Scalar){.i = bits != 0};
  bool negative = row->kind == CLASS_SIGNED && 2 * bits >> row->bits;
  return (Scalar){.i = (int64_t)bits - (negative ? (int64_t)1 << row->bits : 0)};
}

void scalar_store(ingot_type type, void *data, int64_t index, Scalar value) {
  int bits = ingot_type_bits(type);
  unsigned char *at = (unsigned char *)data + index * bits / 8;
  if (type == INGOT_FLOAT32) {
    float single = (float)value.f;
    memcpy(at, &single, sizeof single);
  } else if (bits >= 8) {
    memcpy(at, &value, (size_t)bits / 8);
  } else {
    unsigned shift = (unsigned)(index * bits % 8), mask = ((1u << bits) - 1) << shift;
    *at = (unsigned char)((*at & ~mask) | ((unsigned)value.i << shift & mask));
  }
}
