#include "device/spirv.h"

#include "base/arena.h"
#include "base/type.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Numbers from the SPIR-V specification. */
/* clang-format off */
enum { MAGIC = 0x07230203, HEADER_WORDS = 5, MAX_IDS = 0x400000 };
enum {
  OP_NAME = 5, OP_MEMBER_NAME = 6, OP_ENTRY_POINT = 15, OP_EXECUTION_MODE = 16, OP_CAPABILITY = 17,
  OP_TYPE_BOOL = 20, OP_TYPE_INT = 21, OP_TYPE_FLOAT = 22, OP_TYPE_VECTOR = 23, OP_TYPE_MATRIX = 24, OP_TYPE_IMAGE = 25,
  OP_TYPE_SAMPLED_IMAGE = 27, OP_TYPE_ARRAY = 28, OP_TYPE_RUNTIME_ARRAY = 29, OP_TYPE_STRUCT = 30, OP_TYPE_POINTER = 32,
  OP_CONSTANT = 43, OP_CONSTANT_COMPOSITE = 44, OP_SPEC_TRUE = 48, OP_SPEC_FALSE = 49, OP_SPEC_CONSTANT = 50,
  OP_SPEC_COMPOSITE = 51, OP_SPEC_OPERATION = 52, OP_FUNCTION = 54, OP_VARIABLE = 59, OP_DECORATE = 71,
  OP_MEMBER_DECORATE = 72, OP_COMPOSITE_EXTRACT = 81, OP_ADD = 128, OP_SUBTRACT = 130, OP_MULTIPLY = 132,
  OP_DIVIDE = 134, OP_SIGNED_DIVIDE = 135, OP_EXECUTION_MODE_ID = 331, OP_FUNCTION_END = 56
};
enum { SPEC_ID = 1, BUFFER_BLOCK = 3, ARRAY_STRIDE = 6, MATRIX_STRIDE = 7, BUILT_IN = 11, NON_WRITABLE = 24,
       BINDING = 33, DESCRIPTOR_SET = 34, OFFSET = 35 };
enum { UNIFORM_CONSTANT = 0, UNIFORM = 2, WORKGROUP = 4, PUSH_CONSTANT = 9, STORAGE_BUFFER = 12 };
enum { MODEL_COMPUTE = 5, BUILT_IN_WORKGROUP_SIZE = 25, DIMENSION_2D = 1, FORMAT_RGBA32F = 1, FORMAT_RGBA16F = 2 };
enum { MODE_LOCAL_SIZE = 17, MODE_LOCAL_SIZE_ID = 38 };
enum { MODE_DENORMALS = 4459, MODE_FLUSH, MODE_SPECIAL_VALUES, MODE_TO_NEAREST, MODE_TO_ZERO };
enum { CAPABILITY_OF_MODE = 5 /* added to the number of one of those */, CAPABILITY_ADDRESSES = 5347 };
/* clang-format on */

/* The capabilities that kernels may have. A driver's behaviour is undefined for one that was not enabled. */
static const struct {
  uint32_t first, last, feature;
} capabilities[] = {
    {0, 1},                                        /* Matrix, Shader */
    {9, 9, INGOT_FEATURE_FLOAT16},                 /* Float16 */
    {10, 10, INGOT_FEATURE_FLOAT64},               /* Float64 */
    {11, 12, INGOT_FEATURE_INT64},                 /* Int64, Int64Atomics */
    {22, 22, INGOT_FEATURE_NARROW_STORAGE},        /* Int16 */
    {25, 25},                                      /* ImageGatherExtended */
    {39, 39, INGOT_FEATURE_NARROW_STORAGE},        /* Int8 */
    {50, 50},                                      /* ImageQuery */
    {55, 56},                                      /* StorageImage*WithoutFormat */
    {61, 61},                                      /* GroupNonUniform */
    {62, 62, INGOT_FEATURE_SHUFFLES},              /* GroupNonUniformVote */
    {63, 64, INGOT_FEATURE_SUBGROUPS},             /* GroupNonUniformArithmetic, GroupNonUniformBallot */
    {65, 65, INGOT_FEATURE_SHUFFLES},              /* GroupNonUniformShuffle */
    {66, 68, INGOT_FEATURE_SUBGROUPS},             /* the other GroupNonUniform* */
    {4433, 4435, INGOT_FEATURE_NARROW_STORAGE},    /* 16-bit storage */
    {4441, 4442},                                  /* VariablePointers* */
    {4448, 4450, INGOT_FEATURE_NARROW_STORAGE},    /* 8-bit storage */
    {4464, 4468},                                  /* float controls */
    {5116, 5118, INGOT_FEATURE_MATRIX_BFLOAT16},   /* BFloat16* */
    {5345, 5347},                                  /* VulkanMemoryModel*, PhysicalStorageBufferAddresses */
    {5430, 5434, INGOT_FEATURE_MATRIX_CONVERSION}, /* CooperativeMatrix*NV */
    {5439, 5439, INGOT_FEATURE_MATRIX_CONVERSION}, /* TensorAddressingNV */
    {6016, 6019},                                  /* DotProduct* */
    {6022, 6022, INGOT_FEATURE_MATRIX},            /* CooperativeMatrixKHR */
    {6033, 6033, INGOT_FEATURE_FLOAT_ATOMICS},     /* AtomicFloat32AddEXT */
};

typedef struct Member {
  struct Member *next;
  const uint32_t *instruction; /* a name or a decoration */
} Member;

/* What is known of one result. */
typedef struct Id {
  uint32_t *definition;
  const uint32_t *name;
  Member *members;
  uint32_t binding, spec_id, stride; /* the first two are one more than their values, so that zero is none */
  uint32_t set;
  uint32_t value; /* of an integer constant; of a type, its size, which saturates */
  bool buffer_block, read_only, given;
} Id;

typedef struct Reader {
  Arena arena;
  const void *source;
  size_t count;
  const SpirvEdits *edits;
  Reflection *out;
  Blob *edited;
  uint32_t *words;
  Id **ids;
  uint32_t bound, entry, float_widths;
  FloatControls own_floats;
  uint32_t size_ids[3], size_composite;
  size_t modes_at; /* where execution modes may be inserted */
  const Id *constant_block;
} Reader;

static uint32_t opcode(const uint32_t *instruction) { return instruction[0] & 0xffff; }
static uint32_t length(const uint32_t *instruction) { return instruction[0] >> 16; }
static uint32_t saturate(uint64_t size) { return (uint32_t)MIN(size, UINT32_MAX); }

static _Noreturn void malformed(Reader *r, const char *why) {
  arena_fail(&r->arena, INGOT_ERROR_COMPILE, "the SPIR-V is malformed: %s", why);
}

static uint32_t word(Reader *r, const uint32_t *instruction, uint32_t index) {
  if (index >= length(instruction)) malformed(r, "an instruction is too short");
  return instruction[index];
}

static Id *id_of(Reader *r, uint32_t id) {
  if (id >= r->bound) malformed(r, "an id is out of range");
  if (!r->ids[id]) r->ids[id] = NEW(&r->arena, Id, 1);
  return r->ids[id];
}

/* The result that an operand names, which must have been defined. */
static Id *operand(Reader *r, const uint32_t *instruction, uint32_t index) {
  Id *id = id_of(r, word(r, instruction, index));
  if (!id->definition) malformed(r, "an id is not defined");
  return id;
}

static bool is(const Id *id, uint32_t op) { return id->definition && opcode(id->definition) == op; }

static void copy_name(ingot_parameter *parameter, const uint32_t *instruction, uint32_t index) {
  if (*parameter->name || !instruction || index >= length(instruction)) return;
  snprintf(parameter->name, sizeof parameter->name, "%.*s", (int)(4 * (length(instruction) - index)),
           (const char *)(instruction + index));
}

static ingot_type scalar_type(Reader *r, const Id *type) {
  bool is_float = is(type, OP_TYPE_FLOAT);
  if (!is_float && !is(type, OP_TYPE_INT)) return INGOT_TYPE_NONE;
  /* A float with a further operand has an encoding other than IEEE's. */
  if (is_float && length(type->definition) > 3) return type->value == 2 ? INGOT_BFLOAT16 : INGOT_TYPE_NONE;
  TypeClass kind = is_float ? CLASS_FLOAT : word(r, type->definition, 3) ? CLASS_SIGNED : CLASS_UNSIGNED;
  for (ingot_type found = INGOT_FLOAT32; found <= INGOT_UINT64; found++)
    if (type_class(found) == kind && (uint32_t)ingot_type_bits(found) == type->definition[2]) return found;
  return INGOT_TYPE_NONE;
}

/* Types */

typedef struct Field {
  const Id *type;
  const uint32_t *name;
  uint32_t offset, bytes;
  bool placed, read_only;
} Field;

static Field *fields_of(Reader *r, const Id *structure) {
  uint32_t count = length(structure->definition) - 2;
  Field *fields = NEW(&r->arena, Field, count);
  for (uint32_t i = 0; i < count; i++) {
    fields[i].type = id_of(r, structure->definition[2 + i]);
    fields[i].bytes = fields[i].type->value;
  }
  for (const Member *member = structure->members; member; member = member->next) {
    const uint32_t *at = member->instruction;
    if (word(r, at, 2) >= count) malformed(r, "a member is out of range");
    Field *field = &fields[at[2]];
    uint32_t decoration = opcode(at) == OP_MEMBER_DECORATE ? word(r, at, 3) : 0;
    if (opcode(at) == OP_MEMBER_NAME) field->name = at;
    if (decoration == OFFSET) field->offset = word(r, at, 4), field->placed = true;
    if (decoration == NON_WRITABLE) field->read_only = true;
    if (decoration == MATRIX_STRIDE && is(field->type, OP_TYPE_MATRIX))
      field->bytes = saturate((uint64_t)word(r, at, 4) * field->type->definition[3]);
  }
  return fields;
}

static uint64_t type_size(Reader *r, const Id *type) {
  const uint32_t *at = type->definition;
  switch (opcode(at)) {
  case OP_TYPE_BOOL: return 4;
  case OP_TYPE_INT:
  case OP_TYPE_FLOAT: return word(r, at, 2) / 8;
  case OP_TYPE_POINTER: return sizeof(uint64_t);
  case OP_TYPE_VECTOR:
  case OP_TYPE_MATRIX: return (uint64_t)operand(r, at, 2)->value * word(r, at, 3);
  case OP_TYPE_ARRAY:
    return (uint64_t)(type->stride ? type->stride : id_of(r, word(r, at, 2))->value) * id_of(r, word(r, at, 3))->value;
  case OP_TYPE_STRUCT: {
    uint64_t size = 0;
    const Field *fields = fields_of(r, type);
    for (uint32_t i = 0; i + 2 < length(at); i++)
      size = fields[i].placed ? MAX(size, (uint64_t)fields[i].offset + fields[i].bytes) : size + fields[i].bytes;
    return size;
  }
  default: return 0;
  }
}

/* Constants */

static void specialise(Reader *r, Id *constant, double value) {
  uint32_t *at = constant->definition;
  ingot_type type = scalar_type(r, operand(r, at, 1));
  int bits = ingot_type_bits(type);
  bool is_signed = type_class(type) == CLASS_SIGNED, is_bool = opcode(at) != OP_SPEC_CONSTANT;
  double top = ldexp(1, is_bool ? 1 : bits - is_signed);
  bool fits = type_is_float(type) && !is_bool
                  ? bits == 64 || (bits == 32 && !(isfinite(value) && fabs(value) > FLT_MAX))
                  : (is_bool || bits) && value == floor(value) && value < top && value >= (is_signed ? -top : 0);
  if (!fits)
    arena_fail(&r->arena, INGOT_ERROR_ARGUMENT, "constant %u is %s, and cannot be given the value %.17g",
               constant->spec_id - 1, type ? ingot_type_name(type) : "bool", value);
  constant->given = true;
  if (is_bool) {
    at[0] = length(at) << 16 | (value ? OP_SPEC_TRUE : OP_SPEC_FALSE);
    return;
  }
  word(r, at, bits > 32 ? 4 : 3);
  Scalar scalar = {.f = value};
  if (!type_is_float(type)) scalar.i = is_signed ? (int64_t)value : (int64_t)(uint64_t)value;
  scalar_store(bits >= 32 ? type : INGOT_INT32, at + 3, 0, scalar);
}

/* Enough of the operations on constants to size ordinary arrays; the rest count as zero. */
static uint32_t evaluate(Reader *r, const uint32_t *at) {
  if (opcode(at) == OP_CONSTANT || opcode(at) == OP_SPEC_CONSTANT) return word(r, at, 3);
  if (opcode(at) != OP_SPEC_OPERATION || length(at) != 6) return 0;
  const Id *first = id_of(r, at[4]);
  if (at[3] == OP_COMPOSITE_EXTRACT)
    return is(first, OP_SPEC_COMPOSITE) && at[5] < 4 ? operand(r, first->definition, 3 + at[5])->value : 0;
  if (at[3] < OP_ADD || at[3] > OP_SIGNED_DIVIDE) return 0;
  uint32_t a = first->value, b = id_of(r, at[5])->value;
  if (at[3] >= OP_DIVIDE) return b ? a / b : 0;
  return at[3] == OP_ADD ? a + b : at[3] == OP_SUBTRACT ? a - b : at[3] == OP_MULTIPLY ? a * b : 0;
}

static bool is_open(Reader *r, uint32_t size_id) {
  const Id *id = id_of(r, size_id);
  return is(id, OP_SPEC_CONSTANT) && id->spec_id && !id->given && word(r, id->definition, 3) == 1;
}

/* Compilers may declare one constant several times, so each value goes to all results of its number. */
static void give(Reader *r, ingot_constant constant) {
  bool found = false;
  for (uint32_t i = 0; i < r->bound; i++) {
    Id *id = r->ids[i];
    if (!id || !id->spec_id || id->spec_id - 1 != constant.id) continue;
    if (!is(id, OP_SPEC_CONSTANT) && !is(id, OP_SPEC_TRUE) && !is(id, OP_SPEC_FALSE)) continue;
    specialise(r, id, constant.value);
    found = true;
  }
  if (!found) arena_fail(&r->arena, INGOT_ERROR_ARGUMENT, "it has no constant with the id %u", constant.id);
}

static void settle_constants(Reader *r) {
  uint32_t *size = r->out->info.group_size, *ids = r->size_ids;
  for (size_t i = 0; i < r->edits->constant_count; i++) give(r, r->edits->constants[i]);
  for (uint32_t axis = 0; axis < 3 && r->size_composite; axis++) {
    const Id *composite = id_of(r, r->size_composite);
    if (!composite->definition) malformed(r, "the workgroup size is not defined");
    ids[axis] = word(r, composite->definition, 3 + axis);
  }
  if (!ids[0]) return;
  bool open[3];
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++) {
    const Id *id = id_of(r, ids[axis]);
    if (!is(id, OP_CONSTANT) && !is(id, OP_SPEC_CONSTANT)) malformed(r, "a workgroup size is not a plain constant");
    open[axis] = is_open(r, ids[axis]);
    size[axis] = word(r, id->definition, 3);
    threads = saturate(threads * size[axis]);
  }
  /* Width and height take turns to double; slices share nothing, so depth stays at one. */
  for (int turn = 0; (open[0] || open[1]) && threads && 2 * threads <= r->edits->threads; turn ^= 1)
    if (open[turn]) size[turn] *= 2, threads *= 2;
  for (int axis = 0; axis < 2; axis++)
    if (open[axis]) give(r, (ingot_constant){id_of(r, ids[axis])->spec_id - 1, size[axis]});
  for (int axis = 0; axis < 3; axis++) size[axis] = id_of(r, ids[axis])->definition[3];
}

/* Parameters */

static _Noreturn void refuse(Reader *r, const ingot_parameter *parameter, const char *why) {
  arena_fail(&r->arena, INGOT_ERROR_UNSUPPORTED, "binding %u (%s) %s", parameter->place, parameter->name, why);
}

static void describe_block(Reader *r, const Id *type, bool is_storage, ingot_parameter *parameter) {
  uint32_t count = length(type->definition) - 2;
  const Field *fields = fields_of(r, type);
  if (count == 1) copy_name(parameter, fields->name, 3);
  copy_name(parameter, type->name, 2);
  parameter->kind = is_storage ? INGOT_PARAMETER_BUFFER : INGOT_PARAMETER_UNIFORM;
  parameter->bytes = type->value;
  bool read_only = true;
  for (uint32_t i = 0; i < count; i++) read_only &= fields[i].read_only;
  parameter->written &= is_storage && !read_only;
  if (count != 1 || !is(fields->type, OP_TYPE_RUNTIME_ARRAY)) return;
  const Id *element = id_of(r, word(r, fields->type->definition, 2));
  parameter->type = scalar_type(r, is(element, OP_TYPE_VECTOR) ? operand(r, element->definition, 2) : element);
}

static void describe_image(Reader *r, const Id *type, ingot_parameter *parameter) {
  bool has_sampler = is(type, OP_TYPE_SAMPLED_IMAGE);
  if (has_sampler) type = operand(r, type->definition, 2);
  if (!is(type, OP_TYPE_IMAGE)) refuse(r, parameter, "is not one buffer or one image");
  const uint32_t *at = type->definition;
  uint32_t format = word(r, at, 8);
  if (at[3] != DIMENSION_2D || at[6] || !is(operand(r, at, 2), OP_TYPE_FLOAT) || format > FORMAT_RGBA16F)
    refuse(r, parameter, "is not a 2-D image, or array of slices, of rgba16f or rgba32f");
  parameter->kind = has_sampler  ? INGOT_PARAMETER_SAMPLER
                    : at[7] == 2 ? INGOT_PARAMETER_IMAGE
                                 : INGOT_PARAMETER_TEXTURE;
  parameter->type = format == FORMAT_RGBA32F ? INGOT_FLOAT32 : format ? INGOT_FLOAT16 : INGOT_TYPE_NONE;
  parameter->is_array = at[5];
  parameter->written &= parameter->kind == INGOT_PARAMETER_IMAGE;
}

static void add_binding(Reader *r, const Id *variable, const Id *type, uint32_t storage) {
  ingot_parameter parameter = {.place = variable->binding - 1, .written = !variable->read_only};
  copy_name(&parameter, variable->name, 2);
  if (is(type, OP_TYPE_STRUCT))
    describe_block(r, type, storage == STORAGE_BUFFER || type->buffer_block, &parameter);
  else
    describe_image(r, type, &parameter);
  if (variable->set) refuse(r, &parameter, "is not in set 0");
  if (parameter.place >= MAX_BINDINGS) refuse(r, &parameter, "is past the last, which is 31");
  ingot_parameter *at = r->out->parameters, *end = at + r->out->info.binding_count;
  while (at < end && at->place < parameter.place) at++;
  if (at < end && at->place == parameter.place) {
    /* Several blocks may view one buffer as different types. */
    if (at->kind != parameter.kind || at->is_array != parameter.is_array) refuse(r, &parameter, "has two kinds");
    if (at->type != parameter.type) at->type = INGOT_TYPE_NONE;
    at->bytes = MAX(at->bytes, parameter.bytes);
    at->written |= parameter.written;
    return;
  }
  memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
  *at = parameter;
  r->out->info.binding_count++;
}

static void add_variable(Reader *r, const Id *variable) {
  uint32_t storage = word(r, variable->definition, 3);
  const Id *type = id_of(r, word(r, operand(r, variable->definition, 1)->definition, 3));
  ingot_kernel_info *info = &r->out->info;
  if (storage == WORKGROUP) info->shared_bytes = saturate((uint64_t)info->shared_bytes + type->value);
  if (storage == PUSH_CONSTANT && is(type, OP_TYPE_STRUCT)) r->constant_block = type;
  if (storage != UNIFORM_CONSTANT && storage != UNIFORM && storage != STORAGE_BUFFER) return;
  if (!variable->binding) malformed(r, "a resource has no binding");
  add_binding(r, variable, type, storage);
}

static void add_constants(Reader *r) {
  ingot_kernel_info *info = &r->out->info;
  info->parameter_count = info->binding_count;
  if (!r->constant_block) return;
  uint32_t count = length(r->constant_block->definition) - 2;
  if (r->constant_block->value > MAX_CONSTANT_BYTES || count > MAX_PARAMETERS - MAX_BINDINGS)
    arena_fail(&r->arena, INGOT_ERROR_UNSUPPORTED, "it has %u push constants in %u bytes; the limits are %d and %d",
               count, r->constant_block->value, MAX_PARAMETERS - MAX_BINDINGS, MAX_CONSTANT_BYTES);
  info->constant_bytes = (uint32_t)round_up(r->constant_block->value, 4);
  const Field *fields = fields_of(r, r->constant_block);
  for (const Field *field = fields; field < fields + count; field++) {
    ingot_parameter *parameter = &r->out->parameters[info->parameter_count++];
    *parameter = (ingot_parameter){.type = scalar_type(r, field->type), .place = field->offset, .bytes = field->bytes};
    if ((uint64_t)field->offset + field->bytes > info->constant_bytes) malformed(r, "a push constant is misplaced");
    copy_name(parameter, field->name, 3);
    parameter->written = is(field->type, OP_TYPE_POINTER);
    parameter->kind = parameter->written ? INGOT_PARAMETER_ADDRESS
                      : parameter->type  ? INGOT_PARAMETER_SCALAR
                                         : INGOT_PARAMETER_BYTES;
  }
}

/* The module */

static void read_decoration(Reader *r, const uint32_t *at) {
  Id *id = id_of(r, word(r, at, 1));
  switch (word(r, at, 2)) {
  case SPEC_ID: id->spec_id = word(r, at, 3) + 1; break;
  case BINDING: id->binding = word(r, at, 3) + 1; break;
  case DESCRIPTOR_SET: id->set = word(r, at, 3); break;
  case ARRAY_STRIDE: id->stride = word(r, at, 3); break;
  case BUFFER_BLOCK: id->buffer_block = true; break;
  case NON_WRITABLE: id->read_only = true; break;
  case BUILT_IN:
    if (word(r, at, 3) == BUILT_IN_WORKGROUP_SIZE) r->size_composite = at[1];
    break;
  default: break;
  }
}

static void read_capability(Reader *r, uint32_t capability) {
  size_t row = 0;
  while (row < COUNT_OF(capabilities) && capability > capabilities[row].last) row++;
  if (row == COUNT_OF(capabilities) || capability < capabilities[row].first)
    arena_fail(&r->arena, INGOT_ERROR_UNSUPPORTED, "it needs SPIR-V capability %u, which Ingot does not offer",
               capability);
  r->out->features |= capabilities[row].feature;
  r->out->uses_addresses |= capability == CAPABILITY_ADDRESSES;
}

static void read_mode(Reader *r, const uint32_t *at) {
  if (word(r, at, 1) != r->entry) return;
  if (word(r, at, 2) == MODE_SPECIAL_VALUES) r->own_floats.special_values |= word(r, at, 3);
  /* A device may need one of these for all widths, so a kernel that sets any is left alone. */
  if (at[2] == MODE_DENORMALS || at[2] == MODE_FLUSH) r->own_floats.denormals = ~0u;
  if (at[2] == MODE_TO_NEAREST || at[2] == MODE_TO_ZERO) r->own_floats.round_to_nearest = ~0u;
  for (uint32_t axis = 0; axis < 3; axis++) {
    if (at[2] == MODE_LOCAL_SIZE) r->out->info.group_size[axis] = word(r, at, 3 + axis);
    if (at[2] == MODE_LOCAL_SIZE_ID) r->size_ids[axis] = word(r, at, 3 + axis);
  }
}

static bool is_type(uint32_t op) { return op >= OP_TYPE_BOOL && op <= OP_TYPE_POINTER; }
static bool is_value(uint32_t op) { return (op >= OP_CONSTANT && op <= OP_SPEC_OPERATION) || op == OP_VARIABLE; }
static Id *result_of(Reader *r, const uint32_t *at) { return id_of(r, word(r, at, is_type(opcode(at)) ? 1 : 2)); }

static void read_declaration(Reader *r, uint32_t *at) {
  uint32_t op = opcode(at);
  if (is_type(op) || is_value(op)) {
    Id *id = result_of(r, at);
    if (id->definition) malformed(r, "an id is defined twice");
    id->definition = at;
    if (op == OP_TYPE_MATRIX) word(r, at, 3);
    /* An address may be used ahead of its definition. */
    if (op == OP_TYPE_POINTER) id->value = sizeof(uint64_t);
    if (op == OP_TYPE_FLOAT && length(at) == 3) r->float_widths |= at[2];
  } else if (op == OP_CAPABILITY) {
    read_capability(r, word(r, at, 1));
  } else if (op == OP_ENTRY_POINT) {
    if (word(r, at, 1) == MODEL_COMPUTE && length(at) > 4 && !memcmp(at + 3, "main", sizeof "main")) r->entry = at[2];
    r->modes_at = (size_t)(at - r->words) + length(at);
  } else if (op == OP_EXECUTION_MODE || op == OP_EXECUTION_MODE_ID) {
    read_mode(r, at);
  } else if (op == OP_NAME) {
    id_of(r, word(r, at, 1))->name = at;
  } else if (op == OP_DECORATE) {
    read_decoration(r, at);
  } else if (op == OP_MEMBER_NAME || op == OP_MEMBER_DECORATE) {
    Id *id = id_of(r, word(r, at, 1));
    id->members = arena_copy(&r->arena, &(Member){id->members, at}, sizeof(Member));
  }
}

static void write_edited(Reader *r) {
  const FloatControls *wanted = &r->edits->floats, *own = &r->own_floats;
  const uint32_t controls[][2] = {{MODE_SPECIAL_VALUES, wanted->special_values & ~own->special_values},
                                  {MODE_TO_NEAREST, wanted->round_to_nearest & ~own->round_to_nearest},
                                  {MODE_DENORMALS, wanted->denormals & ~own->denormals}};
  uint32_t needs[COUNT_OF(controls)][2], modes[3 * COUNT_OF(controls)][4];
  size_t need_count = 0, mode_count = 0;
  /* The modes are part of SPIR-V from 1.4. */
  for (size_t i = 0; i < COUNT_OF(controls) && r->out->minor >= 4; i++) {
    uint32_t mode = controls[i][0], widths = controls[i][1] & r->float_widths;
    if (widths)
      memcpy(needs[need_count++], (uint32_t[]){2 << 16 | OP_CAPABILITY, mode + CAPABILITY_OF_MODE}, sizeof *needs);
    for (uint32_t width = 16; width <= 64; width *= 2)
      if (widths & width)
        memcpy(modes[mode_count++], (uint32_t[]){4 << 16 | OP_EXECUTION_MODE, r->entry, mode, width}, sizeof *modes);
  }
  const Blob parts[] = {{r->words, sizeof(uint32_t) * HEADER_WORDS},
                        {needs, need_count * sizeof *needs},
                        {r->words + HEADER_WORDS, sizeof(uint32_t) * (r->modes_at - HEADER_WORDS)},
                        {modes, mode_count * sizeof *modes},
                        {r->words + r->modes_at, sizeof(uint32_t) * (r->count - r->modes_at)}};
  arena_check(&r->arena, blob_allocate(r->edited, sizeof(uint32_t) * r->count + sizeof needs + sizeof modes));
  r->edited->size = 0;
  for (size_t i = 0; i < COUNT_OF(parts); r->edited->size += parts[i++].size)
    memcpy((char *)r->edited->data + r->edited->size, parts[i].data, parts[i].size);
}

static void read_module(void *reader) {
  Reader *r = reader;
  r->words = arena_copy(&r->arena, r->source, r->count * sizeof(uint32_t));
  if (r->count < HEADER_WORDS || r->words[0] != MAGIC) malformed(r, "it does not start as SPIR-V does");
  r->out->minor = r->words[1] >> 8 & 0xff;
  r->bound = r->words[3];
  if (r->bound > MAX_IDS) malformed(r, "it has too many ids");
  r->ids = NEW(&r->arena, Id *, r->bound);
  uint32_t *first = r->words + HEADER_WORDS, *end = r->words + r->count, *code = NULL, *last = first;
  for (uint32_t *at = first; at < end; at += length(last = at)) {
    if (!length(at) || length(at) > (size_t)(end - at)) malformed(r, "it is cut short");
    if (!code && opcode(at) == OP_FUNCTION) code = at;
    if (!code) read_declaration(r, at);
  }
  if (!code || opcode(last) != OP_FUNCTION_END) malformed(r, "it is cut short");
  if (!r->entry) arena_fail(&r->arena, INGOT_ERROR_COMPILE, "the SPIR-V has no compute entry point named main");
  settle_constants(r);
  /* Whatever a declaration uses comes before it, so one pass in order needs no recursion. */
  for (const uint32_t *at = first; at < code; at += length(at)) {
    if (!is_type(opcode(at)) && !is_value(opcode(at))) continue;
    Id *id = result_of(r, at);
    id->value = is_type(opcode(at)) ? saturate(type_size(r, id)) : evaluate(r, at);
    if (opcode(at) == OP_VARIABLE) add_variable(r, id);
  }
  add_constants(r);
  write_edited(r);
}

ingot_status spirv_reflect(const void *spirv, size_t bytes, const SpirvEdits *edits, Reflection *reflection,
                           Blob *edited) {
  *reflection = (Reflection){0};
  *edited = (Blob){0};
  if (bytes % sizeof(uint32_t)) return fail(INGOT_ERROR_COMPILE, "%zu bytes are not whole words of SPIR-V", bytes);
  Reader reader = {.arena.limit = 256 << 20,
                   .source = spirv,
                   .count = bytes / sizeof(uint32_t),
                   .edits = edits,
                   .out = reflection,
                   .edited = edited};
  ingot_status status = arena_try(&reader.arena, read_module, &reader);
  arena_free(&reader.arena);
  return status;
}
