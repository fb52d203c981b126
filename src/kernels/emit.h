/* The code generator behind every template.
 *
 * A template leaves its loads and stores to generated functions. These compute several lanes at once, each at its own
 * symbolic index. Indices are sums with known ranges, so that most divisions cancel, and lanes whose indices turn out
 * to be neighbours share one wide access. */
#ifndef INGOT_KERNELS_EMIT_H
#define INGOT_KERNELS_EMIT_H

#include "kernels/kernel.h"

enum { MAX_LANES = 64 };

/* A sum of variables with coefficients. Equal sums are one object; NULL is the empty one. */
typedef struct Terms Terms;

typedef struct Index {
  Terms *terms;
  Size constant;
} Index;

static inline Index index_plus(Index x, int64_t number) { return (Index){x.terms, size_add(x.constant, number)}; }

/* Whether b is the index `distance` after a. */
static inline bool index_follows(Index a, Index b, int64_t distance) {
  return a.terms == b.terms && a.constant.terms == b.constant.terms &&
         a.constant.constant + distance == b.constant.constant;
}

/* A GLSL condition; NULL always holds. Nothing is loaded or stored where it is false. */
typedef const char *Guard;

typedef struct Lanes {
  int count;
  Index index[MAX_LANES];
  Guard guard[MAX_LANES];
} Lanes;

/* Bits of a word as an unsigned number, less a whole `zero`. */
typedef struct Field {
  const char *word, *zero;
  int shift, width;
} Field;

/* One lane's value. */
typedef struct Reg {
  const char *text;
  const char *word; /* if it was loaded as it is: the word that holds it, its place there, and its type there */
  int part;
  ingot_type format;
  bool zero_unless_guard;
  const char *unrounded; /* if it was rounded to fp16: what from, which a store in fp16 can round itself */
  const Field *field;    /* if that is what it is */
} Reg;

/* A function can be generated twice: first to load into globals, ahead of time, and then to use those. The globals are
 * arrays of the template's ITEMS, and the function's parameter `item` picks one. */
typedef struct Early {
  enum { EARLY_NONE, EARLY_FETCH, EARLY_USE } phase;
  int next;
  const char *items; /* another name than ITEMS, for a second set of globals */
} Early;

typedef struct Emitter {
  Graph *g;
  Arena *arena;
  const Target *target;
  const Group *group;
  const Survey *survey;
  Kernel *kernel;
  Table terms, memo, arguments;
  LIST(int) scopes; /* the open ones */
  int names;
  Early early;
  const char **operands;      /* the text of each one's address, and the status's last */
  LIST(const Node *) watched; /* whose values are rounded to fp16 by choice */
  LIST(struct Known {
    const Node *node;
    const Reg *lanes;
  })
  known; /* nodes that the template computes */
} Emitter;

/* Text (emit.c). Formats take %s, %d, %c and %% alone. */

const char *emit_text(Emitter *e, const char *format, ...) PRINTF_LIKE(2);
void emit_line(Emitter *e, const char *format, ...) PRINTF_LIKE(2);
void emit_open(Emitter *e, const char *format, ...) PRINTF_LIKE(2); /* a function or loop, up to emit_close */
void emit_close(Emitter *e);
void emit_define(Emitter *e, const char *name, int64_t value);

/* Whether the kernel must serve other values of the size: it is an expression, or the kernel is generic. */
static inline bool is_open(const Emitter *e, Size size) { return size.terms || e->target->generic; }

/* Whether the size is a multiple of `unit` wherever the kernel runs. */
static inline bool is_whole(const Emitter *e, Size size, int64_t unit) {
  return !e->target->generic && size_is_multiple(size, unit);
}

/* A size as a GLSL int. An expression is an argument, and so is a generic kernel's constant unless it is `fixed`. */
void emit_define_size(Emitter *e, const char *name, Size value, bool fixed);
const char *emit_size(Emitter *e, Size value, bool fixed);
const char *emit_argument(Emitter *e, Size value);

/* A variable that holds the expression; one for each distinct text in a scope. */
const char *emit_let(Emitter *e, const char *type, const char *format, ...) PRINTF_LIKE(3);

/* The address of the memory that `owner` has; NULL for the status. */
const char *emit_address(Emitter *e, const Node *owner);

void emit_define_address(Emitter *e, const char *name, int operand); /* of an AddressWord */

/* The number by which watch.glsl knows the node. */
int emit_watch_site(Emitter *e, const Node *node);

/* What was remembered under the key in a scope that is still open, or NULL. */
void *emit_recall(const Emitter *e, const void *key, size_t size);
void emit_remember(Emitter *e, const void *key, size_t size, void *value);

/* Sets the number of workgroups and their size, which the template reads as GROUPS and THREADS. */
void emit_grid(Emitter *e, Size groups, int threads);

/* Refuses a kernel in which a thread takes more steps, in all its loops, than the driver runs. */
void emit_loop_steps(Emitter *e, Size steps);

/* Chaining (chain.c) */

/* Decides whether the kernel is ready for a chain, once its grid is known and before it has any loads. */
void emit_consider_chain(Emitter *e);

/* Defines what chain.glsl needs. */
void emit_chain(Emitter *e);

/* Indices (index.c) */

/* The GLSL int `text`, in [0, size). Divisors of a `fixed` one are baked in. */
Index index_variable(Emitter *e, const char *text, Size size, bool fixed);

Index index_add(Emitter *e, Index a, Index b, Size times);
Index index_divide(Emitter *e, Index x, Size divisor, Index *remainder);

/* Replaces each flat index over the walk's dims by its offset along the walk's strides, plus `offset`. */
void index_walk(Emitter *e, const Walk *walk, Size offset, Index *index, int count);

const char *index_text(Emitter *e, Index x);

int64_t index_alignment(Index x); /* the largest power of two, up to MAX_LANES, that always divides it */
Guard index_within(Emitter *e, Index x, Size size);
Guard guard_both(Emitter *e, Guard a, Guard b);

/* `count` lanes from the GLSL int `text`, a multiple of `count`, along an axis of `size`. With `overrun` they may lie
 * beyond it, and are guarded. */
Lanes *lanes_along(Emitter *e, const char *text, int count, Size size, bool fixed, bool overrun);
Lanes *lanes_copy(Emitter *e, const Lanes *lanes);

/* Replaces each lane's flat index over axes [from, to) of x by its offset in x's node, plus `base`. */
void lanes_walk(Emitter *e, Lanes *lanes, Value x, int from, int to, Index base);

/* The same over all of x, for a copy of the lanes. */
Lanes *lanes_through(Emitter *e, const Lanes *lanes, Value x);

/* The offset in x's node of the flat index `at` over axes [from, to), plus `base`. */
Index index_into(Emitter *e, Index at, Value x, int from, int to, Index base);

/* a + b * times, for a `times` that may be an integer */
#define index_add(e, a, b, times) index_add(e, a, b, SIZE(times))
#define index_variable(e, text, size, fixed) index_variable(e, text, SIZE(size), fixed)

/* Memory (access.c) */

/* Whether the type is computed with pair.glsl. */
static inline bool type_is_pair(const Emitter *e, ingot_type type) {
  return type == INGOT_INT64 && !(e->target->device->features & INGOT_FEATURE_INT64);
}

const char *type_register(Emitter *e, ingot_type type);                  /* the GLSL type in which it is computed */
const char *emit_literal(Emitter *e, ingot_type type, Size bits);        /* of a Scalar */
const char *emit_encode(Emitter *e, ingot_type type, const char *value); /* to bits, which emit_decode reverses */
const char *emit_decode(Emitter *e, ingot_type type, const char *bits);
void emit_load(Emitter *e, Node *node, const Lanes *lanes, Reg *values);
void emit_store(Emitter *e, Node *node, const Lanes *lanes, const Reg *values);

/* Eight values of the anchor's `operand` as matrix.glsl's Eight: whole for two `planes`, and else as fp16. */
const char *emit_eight(Emitter *e, const Node *operand, const Reg *values, bool planes);

/* Values (value.c) */

/* The node's elements at the lanes' flat indices: loaded, or computed from what is. */
Reg *emit_value(Emitter *e, Node *node, const Lanes *lanes);

/* The elements of x at the lanes' flat indices over its shape. */
Reg *emit_input(Emitter *e, Value x, const Lanes *lanes);

/* lanes_through, and then as far as the indices of a NODE_TAKE or a NODE_UPDATE say. */
Lanes *lanes_moved(Emitter *e, const Node *node, const Lanes *lanes, Value x);

/* Issues now the loads that the node's value will need, looking through at most `*budget` nodes. */
enum { MAX_PRELOADS = 8 };
void emit_preload(Emitter *e, Node *node, const Lanes *lanes, int *budget);

/* As emit_value, and zero where the guard is false. */
Reg *emit_value_or_zero(Emitter *e, Node *node, const Lanes *lanes);

const char *emit_op(Emitter *e, Op op, ingot_type type, const char *a, const char *b);

/* Whether pair.glsl has what the node does to int64. */
bool pairs_can_compute(const Node *node);

/* What a reduction starts from. */
const char *emit_identity(Emitter *e, const Node *node);

/* Makes the values just computed for the node those that every reader of it sees, in this kernel and in others. */
void emit_settle(Emitter *e, const Node *node, Reg *values, int count);

/* Gives the lanes of a node that the template computes. */
void emit_know(Emitter *e, const Node *node, const Reg *lanes);

/* Computes and stores all that the group stores. */
void emit_results(Emitter *e, const Lanes *lanes);

/* The same from the group's anchor, whose lanes are the components of the GLSL vectors `name`[]. */
void emit_epilogue(Emitter *e, const Lanes *lanes, const char *name);

/* Computes the root alone, and stores nothing. With no name the anchor is zero. */
Reg *emit_anchored(Emitter *e, const Lanes *lanes, const char *name);

/* Templates: each fills in the kernel. */

void generate_map(Emitter *e);
void generate_update(Emitter *e);
void generate_reduce(Emitter *e);
void generate_matvec(Emitter *e);
void generate_matmul(Emitter *e);
void generate_pack(Emitter *e);
void generate_attention(Emitter *e);
void generate_recurrence(Emitter *e);
void generate_routine(Emitter *e);

/* Picks reduce.glsl, for threads that each hold `width` totals. With `across`, neighbours take neighbouring rows. */
void emit_row_program(Emitter *e, Size rows, int sharers, int threads, bool across, int width);

/* Four values as the template's Quad. */
const char *emit_quad(Emitter *e, const Reg *values);

/* Defines the shape of a fragment for matrix.glsl, and whether operands have two planes. */
void emit_fragments(Emitter *e, ingot_matrix_shape fragment, bool planes);

/* The lanes that a thread should take along the innermost axis of `count` elements. */
int vector_lanes(const Emitter *e, Size count);

#endif
