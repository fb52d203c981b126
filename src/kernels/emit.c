/* The text of generated functions: scopes, variables and arguments. */
#include "kernels/emit.h"

#include <stdio.h>
#include <string.h>

enum { LINE_BYTES = 4096 };

static size_t format_line(Emitter *e, char *line, const char *format, va_list args) {
  int length = vsnprintf(line, LINE_BYTES, format, args);
  if (length >= LINE_BYTES) graph_refuse(e->g, "a generated line is over %d bytes", LINE_BYTES);
  return (size_t)length;
}

static void add_line(Emitter *e, const char *end, const char *format, va_list args) {
  char line[LINE_BYTES];
  text_append(&e->kernel->functions, line, format_line(e, line, format, args));
  text_add(&e->kernel->functions, end);
}

void emit_line(Emitter *e, const char *format, ...) {
  va_list args;
  va_start(args, format);
  add_line(e, "\n", format, args);
  va_end(args);
}

void emit_open(Emitter *e, const char *format, ...) {
  va_list args;
  va_start(args, format);
  add_line(e, " {\n", format, args);
  va_end(args);
  *PUSH(e->arena, e->scopes) = ++e->names;
}

void emit_close(Emitter *e) {
  text_add(&e->kernel->functions, "}\n");
  e->scopes.count--;
}

typedef struct Memory {
  int scope;
  void *value;
} Memory;

void *emit_recall(const Emitter *e, const void *key, size_t size) {
  const Memory *memory = table_find(&e->memo, key, size);
  for (size_t i = 0; memory && i < e->scopes.count; i++)
    if (e->scopes.at[i] == memory->scope) return memory->value;
  return NULL;
}

void emit_remember(Emitter *e, const void *key, size_t size, void *value) {
  Memory memory = {e->scopes.at[e->scopes.count - 1], value};
  void *copy = arena_copy(e->arena, &memory, sizeof memory);
  *table_slot(e->arena, &e->memo, key, size) = copy;
}

const char *emit_let(Emitter *e, const char *type, const char *format, ...) {
  char line[LINE_BYTES];
  va_list args;
  va_start(args, format);
  size_t length = format_line(e, line, format, args);
  va_end(args);
  char *name = emit_recall(e, line, length);
  if (name) return name;
  name = NEW(e->arena, char, 16);
  snprintf(name, 16, "v%d", ++e->names);
  emit_remember(e, line, length, name);
  const char *parts[] = {"  ", type, " ", name, " = ", line, ";\n"};
  for (size_t i = 0; i < COUNT_OF(parts); i++) text_add(&e->kernel->functions, parts[i]);
  return name;
}

const char *emit_argument(Emitter *e, uint32_t value) {
  size_t word = e->kernel->words.count, pushed = kernel_push_words(e->target->device);
  *PUSH(e->arena, e->kernel->words) = value;
  return arena_format(e->arena, word < pushed ? "push.word[%zu]" : "spilled(%zu)",
                      word < pushed ? word : word - pushed);
}

const char *emit_size(Emitter *e, int64_t value, bool fixed) {
  if (value > INT32_MAX || value <= INT32_MIN)
    graph_refuse(e->g, "a tensor has over 2^31 elements, which is the limit");
  if (fixed || !e->target->generic) return arena_format(e->arena, value < 0 ? "(%d)" : "%d", (int)value);
  return arena_format(e->arena, "int(%s)", emit_argument(e, (uint32_t)value));
}

void emit_define(Emitter *e, const char *name, int64_t value) { emit_define_size(e, name, value, true); }

void emit_define_size(Emitter *e, const char *name, int64_t value, bool fixed) {
  text_format(&e->kernel->defines, "#define %s %s\n", name, emit_size(e, value, fixed));
}

void emit_grid(Emitter *e, int64_t groups, int threads) {
  emit_define(e, "THREADS", threads);
  e->kernel->groups = groups;
  emit_define_size(e, "GROUPS", groups, false);
  emit_define(e, "FLAT_GRID", !e->target->generic && groups <= e->target->device->max_groups[0]);
}

const char *emit_address(Emitter *e, const Node *owner) {
  size_t operand = 0, count = e->survey->operands.count;
  while (operand < count && e->survey->operands.at[operand] != owner) operand++;
  if (e->operands[operand]) return e->operands[operand];
  *PUSH(e->arena, e->kernel->addresses) = (AddressWord){(int)e->kernel->words.count, owner ? (int)operand : -1};
  const char *low = emit_argument(e, 0), *high = emit_argument(e, 0);
  const char *name = owner ? arena_format(e->arena, "OPERAND_%zu", e->kernel->addresses.count) : "STATUS";
  text_format(&e->kernel->defines, "#define %s address(%s, %s)\n", name, low, high);
  return e->operands[operand] = name;
}
