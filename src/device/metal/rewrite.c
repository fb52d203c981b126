/* Prepares SPIR-V for SPIRV-Cross.
 *
 * Names go, since MSL reserves many that GLSL does not. Specialisation constants, whose defaults are their values by
 * now, become plain ones. And a cooperative matrix becomes the vector of the two elements that one lane holds of a
 * simdgroup_matrix: arithmetic, conversions and indexing then translate as they do for any vector, and only loads,
 * stores and products are left, which become calls into fragment.metal.
 *
 * SPIRV-Cross also drops the hints of loops, ignores `precise` on a vector times a scalar, and makes an extended
 * product a call that is never optimised. Each of those becomes something that it translates well. */
#include "device/metal/metal.h"

#include <spirv_cross/spirv.h>
#include <string.h>

/* Numbers that the headers of older versions lack. */
/* clang-format off */
enum { OP_FRAGMENT_TYPE = 4456, OP_FRAGMENT_LOAD, OP_FRAGMENT_STORE, OP_FRAGMENT_PRODUCT, OP_FRAGMENT_LENGTH,
       OP_FRAGMENT_CONVERT = 5293 };
/* clang-format on */

enum { BOUND_WORD = 3, HEADER_WORDS = 5, LANE_ELEMENTS = FRAGMENT_SIDE * FRAGMENT_SIDE / SIMD_WIDTH };

enum { LOAD, STORE, PRODUCT, UNROLL, DONT_UNROLL, STUBS };
static const struct {
  char name[16];
  uint32_t parameters;
  bool has_result;
} stubs[STUBS] = {
    {"fragment_load", 4, true}, {"fragment_store", 4}, {"fragment_times", 3, true}, {"loop_unroll"}, {"loop_keep"}};

enum { MAX_COMPONENTS = 4 };

typedef struct Rewriter {
  Arena *arena;
  Words out;
  uint32_t bound;               /* of the original */
  const uint32_t **definitions; /* of types and constants */
  uint32_t *zeros;              /* for each type of fragment, a constant of it */
  uint32_t *loop_controls;      /* for each loop's header that is still ahead */
  bool *is_precise;
  uint32_t void_type, uint_type, long_types[MAX_COMPONENTS], word_shifts[MAX_COMPONENTS];
  uint32_t lane_elements, subgroup_scope, no_semantics, functions[STUBS], signatures[STUBS];
} Rewriter;

static uint32_t opcode(const uint32_t *instruction) { return instruction[0] & SpvOpCodeMask; }
static uint32_t length(const uint32_t *instruction) { return instruction[0] >> SpvWordCountShift; }
static uint32_t new_id(Rewriter *r) { return r->out.at[BOUND_WORD]++; }

static void emit(Rewriter *r, uint32_t op, const uint32_t *operands, size_t count) {
  *PUSH(r->arena, r->out) = (uint32_t)(count + 1) << SpvWordCountShift | op;
  for (size_t i = 0; i < count; i++) *PUSH(r->arena, r->out) = operands[i];
}
#define EMIT(r, op, ...)                                                                                               \
  do {                                                                                                                 \
    const uint32_t operands_[] = {__VA_ARGS__};                                                                        \
    emit(r, op, operands_, COUNT_OF(operands_));                                                                       \
  } while (0)

static uint32_t word(Rewriter *r, const uint32_t *instruction, uint32_t index) {
  if (index < length(instruction)) return instruction[index];
  arena_fail(r->arena, INGOT_ERROR_COMPILE, "the SPIR-V is malformed: an instruction is too short");
}

static uint32_t id_at(Rewriter *r, const uint32_t *instruction, uint32_t index) {
  if (word(r, instruction, index) < r->bound) return instruction[index];
  arena_fail(r->arena, INGOT_ERROR_COMPILE, "the SPIR-V is malformed: an id is out of range");
}

/* Whether an operand names a constant of this value. */
static bool holds(Rewriter *r, const uint32_t *instruction, uint32_t index, uint32_t value) {
  const uint32_t *constant = r->definitions[id_at(r, instruction, index)];
  return constant && (opcode(constant) == SpvOpConstant || opcode(constant) == SpvOpSpecConstant) &&
         word(r, constant, 3) == value;
}

/* The definition that an operand names, if it is of this kind. */
static const uint32_t *defined_as(Rewriter *r, const uint32_t *instruction, uint32_t index, uint32_t op) {
  const uint32_t *definition = r->definitions[id_at(r, instruction, index)];
  return definition && opcode(definition) == op ? definition : NULL;
}

static uint32_t component_count(Rewriter *r, const uint32_t *vector) {
  if (word(r, vector, 3) - 1 < MAX_COMPONENTS) return vector[3];
  arena_fail(r->arena, INGOT_ERROR_COMPILE, "the SPIR-V is malformed: a vector has %u components", vector[3]);
}

static void declare_fragment(Rewriter *r, const uint32_t *at) {
  if (!defined_as(r, at, 2, SpvOpTypeFloat) || !holds(r, at, 3, SpvScopeSubgroup) || !holds(r, at, 4, FRAGMENT_SIDE) ||
      !holds(r, at, 5, FRAGMENT_SIDE))
    arena_fail(r->arena, INGOT_ERROR_UNSUPPORTED, "Metal's matrices are 8 by 8 floats in one subgroup");
  uint32_t type = id_at(r, at, 1);
  r->zeros[type] = new_id(r);
  EMIT(r, SpvOpTypeVector, type, at[2], LANE_ELEMENTS);
  EMIT(r, SpvOpConstantNull, type, r->zeros[type]);
}

static uint32_t result_of(const Rewriter *r, int stub) { return stubs[stub].has_result ? r->uint_type : r->void_type; }

/* SPIRV-Cross minds neither the place of a name, nor a type that is declared twice. */
static void declare_stubs(Rewriter *r) {
  uint32_t number = r->uint_type = new_id(r);
  EMIT(r, SpvOpTypeVoid, r->void_type = new_id(r));
  EMIT(r, SpvOpTypeInt, number, 32, 0);
  EMIT(r, SpvOpConstant, number, r->lane_elements = new_id(r), LANE_ELEMENTS);
  EMIT(r, SpvOpConstant, number, r->subgroup_scope = new_id(r), SpvScopeSubgroup);
  EMIT(r, SpvOpConstant, number, r->no_semantics = new_id(r), SpvMemorySemanticsMaskNone);
  for (int i = 0; i < STUBS; i++) {
    uint32_t name[1 + sizeof stubs->name / sizeof(uint32_t)] = {r->functions[i] = new_id(r)};
    memcpy(name + 1, stubs[i].name, sizeof stubs->name);
    emit(r, SpvOpName, name, COUNT_OF(name));
    uint32_t signature[] = {r->signatures[i] = new_id(r), result_of(r, i), number, number, number, number};
    emit(r, SpvOpTypeFunction, signature, 2 + stubs[i].parameters);
  }
}

/* Unsigned integers of 64 bits in each size of vector, and the number 32 in each of those types. */
static void declare_longs(Rewriter *r) {
  EMIT(r, SpvOpTypeInt, r->long_types[0] = new_id(r), 64, 0);
  EMIT(r, SpvOpConstant, r->long_types[0], r->word_shifts[0] = new_id(r), 32, 0);
  for (uint32_t i = 1, shift = r->word_shifts[0]; i < MAX_COMPONENTS; i++) {
    EMIT(r, SpvOpTypeVector, r->long_types[i] = new_id(r), r->long_types[0], i + 1);
    r->word_shifts[i] = new_id(r);
    emit(r, SpvOpConstantComposite, (uint32_t[]){r->long_types[i], r->word_shifts[i], shift, shift, shift, shift},
         3 + i);
  }
}

/* A stub gives calls a name to use. A barrier makes those on fragments impure, so that each call stays where it is. */
static void define_stub(Rewriter *r, int stub) {
  EMIT(r, SpvOpFunction, result_of(r, stub), r->functions[stub], SpvFunctionControlMaskNone, r->signatures[stub]);
  for (uint32_t i = 0; i < stubs[stub].parameters; i++) EMIT(r, SpvOpFunctionParameter, r->uint_type, new_id(r));
  EMIT(r, SpvOpLabel, new_id(r));
  if (stubs[stub].parameters) EMIT(r, SpvOpControlBarrier, r->subgroup_scope, r->subgroup_scope, r->no_semantics);
  emit(r, stubs[stub].has_result ? SpvOpReturnValue : SpvOpReturn, &r->no_semantics, stubs[stub].has_result);
  emit(r, SpvOpFunctionEnd, NULL, 0);
}

/* A call before a loop stands for its hint, until translate.c makes a pragma of it. */
static void mark_loop(Rewriter *r, const uint32_t *branch) {
  uint32_t control = r->loop_controls[id_at(r, branch, 1)];
  if (control & (SpvLoopControlUnrollMask | SpvLoopControlDontUnrollMask))
    EMIT(r, SpvOpFunctionCall, r->void_type, new_id(r),
         r->functions[control & SpvLoopControlUnrollMask ? UNROLL : DONT_UNROLL]);
}

/* A vector or a fragment times a scalar. */
static void scale(Rewriter *r, const uint32_t *at, uint32_t count) {
  uint32_t scalar = word(r, at, 4), vector = new_id(r);
  if (r->is_precise[id_at(r, at, 2)]) {
    emit(r, SpvOpCompositeConstruct, (uint32_t[]){at[1], vector, scalar, scalar, scalar, scalar}, 2 + count);
    EMIT(r, SpvOpFMul, at[1], at[2], at[3], vector);
  } else {
    EMIT(r, SpvOpVectorTimesScalar, at[1], at[2], at[3], scalar);
  }
}

/* Through 64 bits and not `mulhi`, which is what SPIRV-Cross keeps away from Apple's optimiser. */
static bool multiply_extended(Rewriter *r, const uint32_t *at, uint32_t widen) {
  const uint32_t *halves = defined_as(r, at, 1, SpvOpTypeStruct);
  const uint32_t *vector = halves ? defined_as(r, halves, 2, SpvOpTypeVector) : NULL;
  const uint32_t *integer = halves ? defined_as(r, vector ? vector : halves, 2, SpvOpTypeInt) : NULL;
  if (!integer || word(r, integer, 2) != 32) return false;
  uint32_t size = vector ? component_count(r, vector) - 1 : 0, type = r->long_types[size];
  uint32_t a = new_id(r), b = new_id(r), product = new_id(r), shifted = new_id(r), low = new_id(r), high = new_id(r);
  EMIT(r, widen, type, a, word(r, at, 3));
  EMIT(r, widen, type, b, word(r, at, 4));
  EMIT(r, SpvOpIMul, type, product, a, b);
  EMIT(r, SpvOpShiftRightLogical, type, shifted, product, r->word_shifts[size]);
  EMIT(r, SpvOpUConvert, halves[2], low, product);
  EMIT(r, SpvOpUConvert, halves[2], high, shifted);
  EMIT(r, SpvOpCompositeConstruct, at[1], at[2], low, high);
  return true;
}

/* Whether the instruction was replaced or dropped. */
static bool replace(Rewriter *r, const uint32_t *at, const uint32_t *previous) {
  switch (opcode(at)) {
  case SpvOpName:
  case SpvOpMemberName: return true;
  case SpvOpDecorate:
    if (word(r, at, 2) == SpvDecorationNoContraction) r->is_precise[id_at(r, at, 1)] = true;
    return at[2] == SpvDecorationSpecId;
  case SpvOpLabel: r->loop_controls[id_at(r, at, 1)] = 0; return false;
  /* Nothing may come between a loop's merge and its branch. */
  case SpvOpBranch:
    if (opcode(previous) != SpvOpLoopMerge) mark_loop(r, at);
    return false;
  case SpvOpUMulExtended: return multiply_extended(r, at, SpvOpUConvert);
  case SpvOpSMulExtended: return multiply_extended(r, at, SpvOpSConvert);
  case SpvOpTypeInt:
  case SpvOpTypeVector:
  case SpvOpTypeStruct:
  case SpvOpTypeFloat: r->definitions[id_at(r, at, 1)] = at; return false;
  case SpvOpConstant:
  case SpvOpSpecConstant: r->definitions[id_at(r, at, 2)] = at; return false;
  case SpvOpConstantComposite:
  case SpvOpSpecConstantComposite:
  case SpvOpCompositeConstruct:
    if (!r->zeros[id_at(r, at, 1)]) return false;
    EMIT(r, opcode(at), at[1], word(r, at, 2), word(r, at, 3), word(r, at, 3));
    return true;
  case SpvOpMatrixTimesScalar:
    if (!r->zeros[id_at(r, at, 1)]) return false;
    scale(r, at, LANE_ELEMENTS);
    return true;
  case SpvOpVectorTimesScalar: {
    const uint32_t *vector = defined_as(r, at, 1, SpvOpTypeVector);
    if (vector) scale(r, at, component_count(r, vector));
    return vector;
  }
  case OP_FRAGMENT_TYPE: declare_fragment(r, at); return true;
  case OP_FRAGMENT_LENGTH: EMIT(r, SpvOpCopyObject, word(r, at, 1), word(r, at, 2), r->lane_elements); return true;
  /* Operands and accumulators are spread over the lanes alike. */
  case OP_FRAGMENT_CONVERT: emit(r, SpvOpCopyObject, at + 1, length(at) - 1); return true;
  case OP_FRAGMENT_LOAD:
    EMIT(r, SpvOpFunctionCall, word(r, at, 1), word(r, at, 2), r->functions[LOAD], r->zeros[id_at(r, at, 1)],
         word(r, at, 3), word(r, at, 4), word(r, at, 5));
    return true;
  case OP_FRAGMENT_STORE:
    EMIT(r, SpvOpFunctionCall, r->void_type, new_id(r), r->functions[STORE], word(r, at, 2), word(r, at, 1),
         word(r, at, 3), word(r, at, 4));
    return true;
  case OP_FRAGMENT_PRODUCT:
    EMIT(r, SpvOpFunctionCall, word(r, at, 1), word(r, at, 2), r->functions[PRODUCT], word(r, at, 3), word(r, at, 4),
         word(r, at, 5));
    return true;
  default: return false;
  }
}

static void find_loops(Rewriter *r, const uint32_t *at, const uint32_t *end) {
  for (uint32_t block = 0; at < end; at += length(at)) {
    if (opcode(at) == SpvOpLabel) block = id_at(r, at, 1);
    if (opcode(at) == SpvOpLoopMerge && block) r->loop_controls[block] = word(r, at, 3);
  }
}

/* The front end has checked the header, and that the instructions fill the module exactly. */
Words metal_rewrite(Arena *arena, const Program *program) {
  const uint32_t *words = program->spirv, *end = words + program->spirv_bytes / sizeof *words;
  Rewriter r = {.arena = arena, .bound = words[BOUND_WORD]};
  r.definitions = NEW(arena, const uint32_t *, r.bound);
  r.zeros = NEW(arena, uint32_t, r.bound);
  r.loop_controls = NEW(arena, uint32_t, r.bound);
  r.is_precise = NEW(arena, bool, r.bound);
  for (int i = 0; i < HEADER_WORDS; i++) *PUSH(arena, r.out) = words[i];
  declare_stubs(&r);
  declare_longs(&r);
  find_loops(&r, words + HEADER_WORDS, end);
  for (const uint32_t *at = words + HEADER_WORDS, *previous = at; at < end; previous = at, at += length(at))
    if (!replace(&r, at, previous)) emit(&r, opcode(at), at + 1, length(at) - 1);
  for (int stub = 0; stub < STUBS; stub++) define_stub(&r, stub);
  return r.out;
}
