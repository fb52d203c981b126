/* Writes sizes and guards as instructions, evaluates those, and prints them. */
#include "size/formula.h"

#include "base/text.h"
#include "size/internal.h"

/* The values that come before those of the instructions. */
enum { ZERO, ONE, FIRST_VALUE };

typedef enum Code {
  CODE_SYMBOL,   /* symbols[number] */
  CODE_MULTIPLY, /* a * b */
  CODE_ADD,      /* a + number * b */
  CODE_CALL,     /* function(number, a, b) */
  CODE_GUARD     /* a must be in [number, high] */
} Code;

struct Instruction {
  int64_t code;
  size_t a, b;
  int64_t number, high;
  SizeFunction function;
  const char *name;
};

static size_t put(FormulaWriter *w, Instruction instruction) {
  const size_t *known = table_find(&w->known, &instruction, sizeof instruction);
  if (known) return *known;
  size_t value = FIRST_VALUE + w->code.count;
  *PUSH(w->arena, w->code) = instruction;
  void *kept = arena_copy(w->arena, &value, sizeof value);
  *table_slot(w->arena, &w->known, &instruction, sizeof instruction) = kept;
  return value;
}

static size_t write_sum(FormulaWriter *w, size_t a, int64_t times, size_t b) {
  return !times ? a : a == ZERO && times == 1 ? b : put(w, (Instruction){CODE_ADD, a, b, times});
}

static size_t write_polynomial(FormulaWriter *w, const Polynomial *p);

static size_t write_size(FormulaWriter *w, Size x) {
  return write_sum(w, write_polynomial(w, x.terms), x.constant, ONE);
}

static size_t write_atom(FormulaWriter *w, const Atom *atom) {
  if (!atom->function) return put(w, (Instruction){CODE_SYMBOL, .number = atom->how, .name = atom->name});
  size_t a = write_size(w, atom->a), b = write_size(w, atom->b);
  return put(w, (Instruction){CODE_CALL, a, b, atom->how, .function = atom->function});
}

static size_t write_polynomial(FormulaWriter *w, const Polynomial *p) {
  if (!p) return ZERO;
  const size_t *known = table_find(&w->known, &p, sizeof(void *));
  if (known) return *known;
  size_t sum = ZERO;
  for (const Monomial *m = p->term; m < p->term + p->count; m++) {
    size_t product = ONE;
    for (int i = monomial_degree(m); i--;) {
      const Atom *atom = m->factor[i];
      size_t factor = atom->alone == p ? write_atom(w, atom) : write_polynomial(w, atom->alone);
      product = product == ONE ? factor : put(w, (Instruction){CODE_MULTIPLY, product, factor});
    }
    sum = write_sum(w, sum, m->coefficient, product);
  }
  void *kept = arena_copy(w->arena, &sum, sizeof sum);
  *table_slot(w->arena, &w->known, &p, sizeof(void *)) = kept;
  return sum;
}

Formula formula_write(FormulaWriter *writer, Size x) {
  x = size_simplify(x);
  return (Formula){x.constant, write_polynomial(writer, x.terms)};
}

Formulas formulas_finish(const FormulaWriter *writer, Arena *arena) {
  Instruction *code = arena_copy(arena, writer->code.at, writer->code.count * sizeof *code);
  for (size_t i = 0; i < writer->code.count; i++)
    if (code[i].name) code[i].name = arena_string(arena, code[i].name);
  return (Formulas){code, writer->code.count};
}

/* Most guards only keep sizes positive and within the limits, and few sizes fail those. */
static bool is_tight(const Polynomial *p) { return p->low > 2 || p->high / 4 <= p->example; }

Formulas sizes_take_guards(Sizes *sizes, Arena *arena) {
  FormulaWriter writer = {sizes->arena};
  /* A search tries the guards of many executables, so those that tell them apart come first. */
  for (int pass = 0; pass < 2; pass++)
    for (size_t i = 0; i < sizes->narrowed.count; i++) {
      Polynomial *p = sizes->narrowed.at[i];
      if (!p->narrowed || (!pass && !is_tight(p))) continue;
      put(&writer, (Instruction){CODE_GUARD, write_polynomial(&writer, p), ZERO, p->low, p->high});
      p->narrowed = false;
    }
  sizes->narrowed.count = 0;
  return formulas_finish(&writer, arena);
}

bool formulas_evaluate(const Formulas *formulas, const int64_t *symbols, int64_t *values) {
  values[ZERO] = 0;
  values[ONE] = 1;
  for (size_t i = 0; i < formulas->count; i++) {
    const Instruction *in = &formulas->code[i];
    int64_t a = values[in->a], b = values[in->b], *value = &values[FIRST_VALUE + i];
    bool fails = false;
    switch (in->code) {
    case CODE_SYMBOL: *value = symbols[in->number]; break;
    case CODE_MULTIPLY: fails = mul_overflows(a, b, value); break;
    case CODE_ADD: fails = mul_overflows(b, -in->number, &b) || sub_overflows(a, b, value); break;
    case CODE_CALL: *value = in->function(in->number, a, b); break;
    default: fails = a < in->number || a > in->high, *value = a;
    }
    if (fails) return false;
  }
  return true;
}

static void print_value(Text *text, const Formulas *formulas, size_t value, bool enclosed);

static void print_term(Text *text, const Formulas *formulas, int64_t times, size_t value, bool first) {
  if (!first || times < 0) text_add(text, first ? "-" : times < 0 ? " - " : " + ");
  uint64_t magnitude = times < 0 ? 0 - (uint64_t)times : (uint64_t)times;
  if (magnitude != 1 || value == ONE)
    text_format(text, "%llu%s", (unsigned long long)magnitude, value == ONE ? "" : "*");
  if (value != ONE) print_value(text, formulas, value, true);
}

/* A chain of calls can be as long as the model, so what lies deep in a long text is left out. */
enum { LONGEST_TEXT = 400 };

static void print_value(Text *text, const Formulas *formulas, size_t value, bool enclosed) {
  if (value < FIRST_VALUE || text->length > LONGEST_TEXT) {
    text_add(text, value == ZERO ? "0" : value == ONE ? "1" : "...");
    return;
  }
  const Instruction *in = &formulas->code[value - FIRST_VALUE];
  if (in->code == CODE_SYMBOL) {
    text_add(text, in->name ? in->name : arena_format(text->arena, "s%d", (int)in->number));
  } else if (in->code == CODE_ADD) {
    enclosed &= in->a != ZERO;
    text_add(text, enclosed ? "(" : "");
    if (in->a != ZERO) print_value(text, formulas, in->a, false);
    print_term(text, formulas, in->number, in->b, in->a == ZERO);
    text_add(text, enclosed ? ")" : "");
  } else {
    bool divides = in->function == floor_quotient, calls = in->function && !divides;
    text_add(text, calls ? "f(" : divides ? "(" : "");
    print_value(text, formulas, in->a, !calls);
    text_add(text, calls ? ", " : divides ? "/" : "*");
    print_value(text, formulas, in->b, !calls);
    text_add(text, in->function ? ")" : "");
  }
}

const char *formula_text(Arena *arena, const Formulas *formulas, Formula formula) {
  Text text = {.arena = arena};
  if (formula.value) print_value(&text, formulas, formula.value, false);
  if (formula.constant || !formula.value) print_term(&text, formulas, formula.constant, ONE, !formula.value);
  return text.data;
}

const char *size_text(Arena *arena, Size x) {
  FormulaWriter writer = {arena};
  Formula formula = formula_write(&writer, x);
  return formula_text(arena, &(Formulas){writer.code.at, writer.code.count}, formula);
}

const char *guards_text(Arena *arena, const Formulas *guards) {
  Text text = {.arena = arena};
  for (const Instruction *in = guards->code; in < guards->code + guards->count; in++) {
    if (in->code != CODE_GUARD) continue;
    if (in->number > INT64_MIN && in->number < in->high) text_format(&text, "%lld <= ", (long long)in->number);
    text_add(&text, formula_text(arena, guards, (Formula){0, in->a}));
    if (in->high < INT64_MAX) text_format(&text, " %s %lld", in->number < in->high ? "<=" : "=", (long long)in->high);
    text_add(&text, "\n");
  }
  return text_string(&text);
}
