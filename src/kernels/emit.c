/* The text of generated functions: scopes, variables and arguments. */
#include "kernels/emit.h"

enum { LINE_BYTES = 4096 };

static char *format_number(char *end, int number) {
  *--end = 0;
  unsigned rest = number < 0 ? 0 - (unsigned)number : (unsigned)number;
  do *--end = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--end = '-';
  return end;
}

/* As vsnprintf for %s, %d, %c and %%. With vsnprintf itself, printing was a third of the time that a new shape takes.
 */
static size_t format_line(Emitter *e, char *line, const char *format, va_list args) {
  size_t length = 0;
  for (; *format; format++) {
    char digits[12] = {*format};
    const char *part = digits;
    char conversion = 0;
    if (*format == '%') conversion = *++format;
    if (conversion == 's') part = va_arg(args, const char *);
    if (conversion == 'd') part = format_number(digits + sizeof digits, va_arg(args, int));
    if (conversion == 'c') digits[0] = (char)va_arg(args, int);
    for (; *part; part++) {
      if (length + 1 == LINE_BYTES) graph_refuse(e->g, "a generated line is over %d bytes", LINE_BYTES);
      line[length++] = *part;
    }
  }
  line[length] = 0;
  return length;
}

const char *emit_text(Emitter *e, const char *format, ...) {
  char line[LINE_BYTES];
  va_list args;
  va_start(args, format);
  size_t length = format_line(e, line, format, args);
  va_end(args);
  return arena_copy(e->arena, line, length + 1);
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
  const char *name = emit_recall(e, line, length);
  if (name) return name;
  name = emit_text(e, "v%d", ++e->names);
  emit_remember(e, line, length, (void *)name);
  const char *parts[] = {"  ", type, " ", name, " = ", line, ";\n"};
  for (size_t i = 0; i < COUNT_OF(parts); i++) text_add(&e->kernel->functions, parts[i]);
  return name;
}

const char *emit_argument(Emitter *e, Size value) {
  const char *text = value.terms ? table_find(&e->arguments, &value, sizeof value) : NULL;
  if (text) return text;
  int word = (int)e->kernel->words.count, pushed = (int)kernel_push_words(e->target->device);
  *PUSH(e->arena, e->kernel->words) = value;
  text = emit_text(e, word < pushed ? "push.word[%d]" : "spilled(%d)", word < pushed ? word : word - pushed);
  if (value.terms) *table_slot(e->arena, &e->arguments, &value, sizeof value) = (void *)text;
  return text;
}

const char *emit_size(Emitter *e, Size value, bool fixed) {
  if (size_less(INT32_MAX, value) || !size_less(INT32_MIN, value))
    graph_refuse(e->g, "a tensor has over 2^31 elements, which is the limit");
  if (!value.terms && (fixed || !e->target->generic))
    return emit_text(e, value.constant < 0 ? "(%d)" : "%d", (int)value.constant);
  return emit_text(e, "int(%s)", emit_argument(e, value));
}

void emit_define(Emitter *e, const char *name, int64_t value) { emit_define_size(e, name, (Size){value}, true); }

void emit_define_size(Emitter *e, const char *name, Size value, bool fixed) {
  text_add(&e->kernel->defines, emit_text(e, "#define %s %s\n", name, emit_size(e, value, fixed)));
}

void emit_grid(Emitter *e, Size groups, int threads) {
  const ingot_device_info *device = e->target->device;
  emit_define(e, "THREADS", threads);
  e->kernel->groups = groups;
  emit_consider_chain(e);
  emit_define_size(e, "GROUPS", groups, false);
  emit_define(e, "FLAT_GRID", (is_open(e, groups) ? INT32_MAX : groups.constant) <= device->max_groups[0]);
}

void emit_loop_steps(Emitter *e, Size steps) {
  const ingot_device_info *device = e->target->device;
  if (device->max_loop_steps && size_less(device->max_loop_steps, steps))
    graph_refuse(e->g, "%s needs a loop of %lld steps, and this driver cuts loops short at %u; a newer one does not",
                 e->group->root->origin ? e->group->root->origin : "the model", (long long)size_example(steps),
                 device->max_loop_steps);
}

void emit_define_address(Emitter *e, const char *name, int operand) {
  *PUSH(e->arena, e->kernel->addresses) = (AddressWord){(int)e->kernel->words.count, operand};
  const char *low = emit_argument(e, (Size){0}), *high = emit_argument(e, (Size){0});
  text_format(&e->kernel->defines, "#define %s address(%s, %s)\n", name, low, high);
}

int emit_watch_site(Emitter *e, const Node *node) {
  if (!e->watched.count) {
    emit_address(e, NULL);
    emit_define_address(e, "WITNESSES", OPERAND_WITNESSES);
  }
  size_t site = 0;
  while (site < e->watched.count && e->watched.at[site] != node) site++;
  if (site == e->watched.count) *PUSH(e->arena, e->watched) = node;
  return (int)(site % WATCH_SITES);
}

const char *emit_address(Emitter *e, const Node *owner) {
  size_t operand = 0, count = e->survey->operands.count;
  while (operand < count && e->survey->operands.at[operand] != owner) operand++;
  if (e->operands[operand]) return e->operands[operand];
  const char *name = owner ? emit_text(e, "OPERAND_%d", (int)operand) : "STATUS";
  emit_define_address(e, name, owner ? (int)operand : OPERAND_STATUS);
  return e->operands[operand] = name;
}
