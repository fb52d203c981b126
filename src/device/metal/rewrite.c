/* Prepares SPIR-V for SPIRV-Cross.
 *
 * Names go, since MSL reserves many that GLSL does not. Specialisation constants, whose defaults are their values by
 * now, become plain ones. And a cooperative matrix becomes the vector of the two elements that one lane holds of a
 * simdgroup_matrix: arithmetic, conversions and indexing then translate as they do for any vector, and only loads,
 * stores and products are left, which become calls into fragment.metal. */
#include "device/metal/metal.h"

#include <spirv_cross/spirv.h>
#include <string.h>

/* Numbers that the headers of older versions lack. */
/* clang-format off */
enum { OP_FRAGMENT_TYPE = 4456, OP_FRAGMENT_LOAD, OP_FRAGMENT_STORE, OP_FRAGMENT_PRODUCT, OP_FRAGMENT_LENGTH,
       OP_FRAGMENT_CONVERT = 5293, CAPABILITY_FRAGMENTS = 6022 };
/* clang-format on */

enum { BOUND_WORD = 3, HEADER_WORDS = 5, LANE_ELEMENTS = FRAGMENT_SIDE * FRAGMENT_SIDE / SIMD_WIDTH };

enum { LOAD, STORE, PRODUCT, STUBS };
static const struct {
  char name[16];
  uint32_t parameters;
} stubs[STUBS] = {{"fragment_load", 4}, {"fragment_store", 4}, {"fragment_times", 3}};

typedef struct Rewriter {
  Arena *arena;
  Words out;
  uint32_t bound;                /* of the original */
  const uint32_t **definitions;  /* of types and constants */
  uint32_t *zeros;               /* for each type of fragment, a constant of it */
  uint32_t void_type, uint_type; /* this and the rest are zero without fragments */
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
  return constant && word(r, constant, 3) == value;
}

static void declare_fragment(Rewriter *r, const uint32_t *at) {
  const uint32_t *element = r->definitions[id_at(r, at, 2)];
  if (!r->uint_type || !element || opcode(element) != SpvOpTypeFloat || !holds(r, at, 3, SpvScopeSubgroup) ||
      !holds(r, at, 4, FRAGMENT_SIDE) || !holds(r, at, 5, FRAGMENT_SIDE))
    arena_fail(r->arena, INGOT_ERROR_UNSUPPORTED, "Metal's matrices are 8 by 8 floats in one subgroup");
  uint32_t type = id_at(r, at, 1);
  r->zeros[type] = new_id(r);
  EMIT(r, SpvOpTypeVector, type, at[2], LANE_ELEMENTS);
  EMIT(r, SpvOpConstantNull, type, r->zeros[type]);
}

static uint32_t result_of(const Rewriter *r, int stub) { return stub == STORE ? r->void_type : r->uint_type; }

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

/* A stub gives calls a name to use. Its barrier makes it impure, so that each call stays where it is. */
static void define_stub(Rewriter *r, int stub) {
  EMIT(r, SpvOpFunction, result_of(r, stub), r->functions[stub], SpvFunctionControlMaskNone, r->signatures[stub]);
  for (uint32_t i = 0; i < stubs[stub].parameters; i++) EMIT(r, SpvOpFunctionParameter, r->uint_type, new_id(r));
  EMIT(r, SpvOpLabel, new_id(r));
  EMIT(r, SpvOpControlBarrier, r->subgroup_scope, r->subgroup_scope, r->no_semantics);
  emit(r, stub == STORE ? SpvOpReturn : SpvOpReturnValue, &r->no_semantics, stub != STORE);
  emit(r, SpvOpFunctionEnd, NULL, 0);
}

/* Whether the instruction was replaced or dropped. */
static bool replace(Rewriter *r, const uint32_t *at) {
  switch (opcode(at)) {
  case SpvOpName:
  case SpvOpMemberName: return true;
  case SpvOpDecorate: return word(r, at, 2) == SpvDecorationSpecId;
  case SpvOpCapability:
    if (word(r, at, 1) == CAPABILITY_FRAGMENTS && !r->uint_type) declare_stubs(r);
    return false;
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
    emit(r, SpvOpVectorTimesScalar, at + 1, length(at) - 1);
    return true;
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

/* The front end has checked the header, and that the instructions fill the module exactly. */
Words metal_rewrite(Arena *arena, const Program *program) {
  const uint32_t *words = program->spirv, *end = words + program->spirv_bytes / sizeof *words;
  Rewriter r = {.arena = arena, .bound = words[BOUND_WORD]};
  r.definitions = NEW(arena, const uint32_t *, r.bound);
  r.zeros = NEW(arena, uint32_t, r.bound);
  for (int i = 0; i < HEADER_WORDS; i++) *PUSH(arena, r.out) = words[i];
  for (const uint32_t *at = words + HEADER_WORDS; at < end; at += length(at))
    if (!replace(&r, at)) emit(&r, opcode(at), at + 1, length(at) - 1);
  for (int stub = 0; stub < STUBS && r.uint_type; stub++) define_stub(&r, stub);
  return r.out;
}
