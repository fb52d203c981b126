/* The graph of primitives, as lowering builds it.
 *
 * Its sizes are expressions; see size/size.h. Builders check their arguments and unwind through the arena on a fault,
 * so they never return NULL. They are lazy and cheap: views cost nothing, unused results are dropped, and chains of
 * maps and reductions are fused, so an operator is best written as the plain composition of its parts. */
#ifndef INGOT_GRAPH_GRAPH_H
#define INGOT_GRAPH_GRAPH_H

#include "base/contents.h"
#include "base/type.h"
#include "size/size.h"

#include <ingot/device.h>

enum { MAX_RANK = INGOT_MAX_RANK, MAX_SPATIAL = 3 };

/* In a tensor's shape, each size is a size_dimension: size_is tells whether it is 0, and so for its count. It also
 * tells whether it is 1, unless it follows from a side; where results depend on that, size_equal has to ask. */
typedef struct Shape {
  int rank;
  Size dim[MAX_RANK];
} Shape;

#define SHAPE(...) (&(Shape){SIZE_COUNT_(__VA_ARGS__), {SIZE_LIST_(__VA_ARGS__)}})
#define SCALAR_SHAPE (&(Shape){0})

typedef struct Node Node;

/* An immutable view of a node's result. Lowering reads `type` and `shape`; the rest is the graph's business. */
typedef struct Tensor {
  Node *node;
  ingot_type type;
  Shape shape;
  Size stride[MAX_RANK];
  Size offset;
  bool windowed; /* has axes of taps */
} Tensor;

typedef const Tensor *Value;

/* Elementwise operations. Operands have one type, which is the result's unless noted. Integers wrap. */
typedef enum Op {
  OP_COPY,
  OP_CAST,    /* see graph_round_to */
  OP_BITCAST, /* see graph_bitcast */
  OP_NEG,
  OP_ABS,
  OP_SIGN,
  OP_NOT, /* logical for bool, else bitwise; so are AND, OR and XOR */
  OP_FLOOR,
  OP_CEIL,
  OP_ROUND, /* halves to even */
  OP_SQRT,
  OP_EXP,
  OP_EXPM1,
  OP_LOG,
  OP_LOG1P,
  OP_SIN,
  OP_COS,
  OP_TAN,
  OP_ASIN,
  OP_ACOS,
  OP_ATAN,
  OP_SINH,
  OP_COSH,
  OP_TANH,
  OP_ASINH,
  OP_ACOSH,
  OP_ATANH,
  OP_ERF,
  OP_SIGMOID,
  OP_IS_NAN, /* gives bool */
  OP_IS_INF, /* gives bool */
  OP_ADD,
  OP_SUB,
  OP_MUL,
  OP_DIV,  /* integers round towards zero; division by zero gives zero */
  OP_MOD,  /* takes the sign of the divisor */
  OP_FMOD, /* takes the sign of the dividend */
  OP_POW,
  OP_MIN, /* MIN and MAX pass a NaN on */
  OP_MAX,
  OP_AND,
  OP_OR,
  OP_XOR,
  OP_SHIFT_LEFT,
  OP_SHIFT_RIGHT,
  OP_WRAP_INDEX, /* (i, n): i, or i + n if negative; outside [-n, n) the run fails */
  OP_EQUAL,      /* comparisons give bool */
  OP_LESS,
  OP_LESS_EQUAL,
  OP_WHERE,   /* see graph_where */
  OP_ARG_MIN, /* these two only reduce; see graph_find_extreme */
  OP_ARG_MAX,
  OP_COUNT
} Op;

/* An initialiser or constant of the file. It outlives every graph. */
typedef struct Weight {
  ingot_type type;
  Shape shape;
  uint64_t hash;     /* of the contents */
  const void *host;  /* kept for small ones, else NULL */
  Contents contents; /* of those without `host`, which go to the device when a plan needs them */
} Weight;

typedef struct Graph Graph;

struct Graph {
  Arena *arena;
  const char *origin; /* the ONNX node being lowered, for profiles; it must outlive the graph */

  /* Set by lowering: calls graph_keep on each tensor that later operators may use. graph_read calls it before it runs
   * what has been built so far, so that those are not computed twice. */
  void (*list_live)(Graph *g, void *lowering);
  void *lowering;

  bool repeats; /* see graph_expect_repeats; lowering restores it after each operator */

  struct GraphState *state;
};

/* A shape or type that the operation cannot take. The caller of the lowering adds the node's name to the message. */
#define graph_fail(g, ...) arena_fail((g)->arena, INGOT_ERROR_MODEL, __VA_ARGS__)
#define graph_refuse(g, ...) arena_fail((g)->arena, INGOT_ERROR_UNSUPPORTED, __VA_ARGS__)

/* Shapes */

Size shape_count(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b); /* by size_equal */
bool shape_same(const Shape *a, const Shape *b);  /* by size_same */
bool shape_is_constant(const Shape *shape);
Shape shape_of(int rank, const int64_t *dims);
void shape_fix(const Shape *shape, int64_t *dims); /* by size_fix */
Shape shape_broadcast(Graph *g, const Shape *a, const Shape *b);
const char *shape_text(Graph *g, const Shape *shape); /* the example's, as "[2, 3]" */
static inline Size tensor_count(Value x) { return shape_count(&x->shape); }
static inline bool tensor_is_empty(Value x) { return size_is(tensor_count(x), 0); }
static inline bool tensor_is_single(Value x) { return size_is(tensor_count(x), 1); }

/* `axis` counted from the front; a negative one counts from the back. Fails outside [-rank, rank). Every builder that
 * takes an axis passes it through here. */
int graph_axis(Graph *g, int64_t axis, int rank);

/* Constants. Small ones, and what is computed from them alone, stay on the host. */

Value graph_weight(Graph *g, const Weight *weight);
Value graph_constant(Graph *g, ingot_type type, const Shape *shape, const void *data); /* copies `data` */
Value graph_number(Graph *g, ingot_type type, double value);                           /* a scalar of any type */
Value graph_integer(Graph *g, ingot_type type, int64_t value);                         /* the same, exact for int64 */
Value graph_iota(Graph *g, ingot_type type, Size count);                               /* 0, 1, ... count - 1 */

/* A size as a scalar of any type, and a list of them as int64. Kernels get them as arguments, and arithmetic on them
 * stays on the host. */
Value graph_size(Graph *g, ingot_type type, Size value);
Value graph_sizes(Graph *g, const Size *values, size_t count);

/* The scalar that leaves the other operand of `op` unchanged. */
Value graph_identity(Graph *g, Op op, ingot_type type);

/* A uint32 scalar that counts the model's runs. */
Value graph_seed(Graph *g);

/* The elements in row-major order, on the host, converted as a Cast to int64 does. Their number gets fixed. This is
 * free for constants, shapes and small host inputs. For anything else every run waits here for the graph built so far,
 * and the elements are new symbols: use it only where a shape or a branch depends on the values. */
const Size *graph_read_sizes(Graph *g, Value x);

/* The same in their own type, which ties the executable to their values. */
const Scalar *graph_read(Graph *g, Value x);
bool graph_is_constant(Value x); /* depends on no input's values or sizes */
bool graph_is_on_host(Value x);  /* graph_read needs no device */
void graph_keep(Graph *g, Value x);

/* Says that the same work will be built `count` times at different places. Beyond a few, kernels then take even
 * constant sizes and offsets as arguments, so that one serves all. */
void graph_expect_repeats(Graph *g, int64_t count);

/* A software device runs threads as the lanes of a CPU's vectors, and wants other kernels than a GPU. When a schedule
 * is picked, it gets a GPU's all the same, so that those can be tested on it. */
bool graph_is_scalar(const Graph *g);

bool graph_has_float64(const Graph *g); /* and casts between it and every integer type */

/* Views */

Value graph_reshape(Graph *g, Value x, const Shape *shape);
Value graph_before_reshape(Value x); /* the tensor that a reshape had to copy to give x, or else x */
Value graph_permute(Graph *g, Value x, const int *order); /* axis i of the result is axis order[i] of x */
Value graph_move_axis(Graph *g, Value x, int from, int to);
Value graph_unsqueeze(Graph *g, Value x, int axis);
Value graph_squeeze(Graph *g, Value x, int axis);
Value graph_expand(Graph *g, Value x, const Shape *shape); /* x must broadcast to exactly `shape` */
Value graph_slice(Graph *g, Value x, int axis, Size start, Size count, int64_t step); /* all within the axis */
Value graph_diagonal(Graph *g, Value x, int axis, int other); /* `axis` becomes the diagonal and `other` is removed */

/* Appends an axis of `size` taps, `dilation` apart; `axis` then counts the windows that fit, `step` apart. */
Value graph_unfold(Graph *g, Value x, int axis, int64_t size, int64_t step, int64_t dilation);

/* Maps. Operands broadcast as in NumPy. Types under 32 bits are computed in 32; floats are rounded only when stored. */

Value graph_unary(Graph *g, Op op, Value x);
Value graph_binary(Graph *g, Op op, Value a, Value b);
Value graph_where(Graph *g, Value condition, Value a, Value b);

/* Rounds to nearest even, or towards zero into an integer. Beyond a floating type's range it gives infinity, or NaN
 * where the type has none (float4 saturates). */
Value graph_round_to(Graph *g, Value x, ingot_type type);

/* The same, except that a float32 becomes a float16 without being rounded, like any other intermediate result. */
Value graph_cast(Graph *g, Value x, ingot_type type);
Value graph_bitcast(Graph *g, Value x, ingot_type type); /* between types of one width */

/* `x` as float32 if it is a narrower float, so that sums and constants keep their range and precision. */
Value graph_widen(Graph *g, Value x);

/* Adds before[i] and after[i] elements of the scalar `fill` (NULL: zero) on each axis. Negative amounts crop. */
Value graph_pad(Graph *g, Value x, const Size *before, const Size *after, Value fill);
Value graph_concat(Graph *g, const Value *parts, size_t count, int axis);

/* ONNX's Gather and GatherElements. Indices of any integer type pass through OP_WRAP_INDEX. In graph_take_along, x and
 * `indices` have one rank and broadcast against each other off `axis`. */
Value graph_take(Graph *g, Value x, int axis, Value indices);
Value graph_take_along(Graph *g, Value x, int axis, Value indices);

/* graph_take on the first axis, for whole matrices of weights. The result, and what maps make of such results and of
 * constants, is never stored: the kernel that reads it looks it up. */
Value graph_choose(Graph *g, Value x, Value indices);

/* Gives `result`, which is `base` with `rows` in it along `axis`, from the int32 `starts` that broadcast against them.
 * If it becomes an output that shares its memory with the input `base`, then only the rows are written. */
Value graph_note_update(Graph *g, Value result, Value base, Value rows, int axis, Value starts);

/* Reductions. `axes` has a bit for each axis to reduce, which stays with size 1. `op` is ADD, MUL, MIN or MAX. */

Value graph_reduce(Graph *g, Op op, Value x, unsigned axes);
Value graph_mean(Graph *g, Value x, unsigned axes);
Value graph_variance(Graph *g, Value x, unsigned axes, Value *mean); /* of float32 or float64 */
Value graph_softmax(Graph *g, Value x, int axis);
Value graph_masked_softmax(Graph *g, Value x, int axis); /* a row that is all -infinity gives zeros */

/* The least of the int32 `labels`, which broadcast to x, among the places where x has its MIN or MAX. A NaN wins. */
Value graph_find_extreme(Graph *g, Op op, Value x, Value labels, unsigned axes);

/* Products. Integer operands must be 32 or 64 bits wide. */

/* [..., M, K] by [..., K, N], with the leading axes broadcast. matmul(softmax(f(matmul(q, k))), v), for any chain of
 * maps f, becomes one attention kernel. */
Value graph_matmul(Graph *g, Value a, Value b);

/* A sliding window over the axes after the first two. */
typedef struct Window {
  int64_t size[MAX_SPATIAL], step[MAX_SPATIAL], dilation[MAX_SPATIAL];
  Size before[MAX_SPATIAL], after[MAX_SPATIAL];
} Window;

/* [N, C, spatial...] to [N, C, windows..., taps...], padded with `fill`. Pooling is a reduction over the taps. */
Value graph_windows(Graph *g, Value x, const Window *window, Value fill);

/* [N, C, spatial...] with weights [M, C / groups, taps...] gives [N, M, windows...]. */
Value graph_conv(Graph *g, Value x, Value weights, const Window *window, int64_t groups);

/* The same two for quantised operands, which are float16 and hold integers of at most 255 in magnitude. They give exact
 * int32. Cast to float32 at once, they are summed in float32, on the matrix units. */
Value graph_integer_matmul(Graph *g, Value a, Value b);
Value graph_integer_conv(Graph *g, Value x, Value weights, const Window *window, int64_t groups);

/* Loops */

typedef struct Loop {
  Size trips;
  Value *states;      /* the first, and afterwards the last */
  const Value *items; /* [trips, ...]: a trip gets one entry of each */
  Value *series;      /* afterwards [trips, ...]: each trip's results */
  size_t state_count, item_count, series_count;
  void (*body)(void *user, Value *states, const Value *items, Value *results); /* replaces the states by the next */
  void *user;
} Loop;

/* Calls the body once, for all trips. Gives false, with nothing changed, if the loop has to be unrolled instead: the
 * body fails, changes a state's shape, draws random numbers, or has the host read what differs from trip to trip. */
bool graph_loop(Graph *g, const Loop *loop);

enum { MAX_GATES = 4, MAX_STATES = 2 };

/* One step of a recurrent layer, as maps over the domain [time, D, batch, H]. */
typedef struct Cell {
  Value *states; /* [D, batch, H]: the first, and afterwards the last */
  int state_count;
  /* `fed` has the first state's product with the weights, for each gate. Replaces the states, and gives the result. */
  Value (*step)(void *user, const Value *fed, Value *states);
  void *user;
} Cell;

/* All the steps' results from one kernel, where the float32 `weights` [D, H, gates * H] are few enough for that. */
bool graph_can_recur(const Graph *g, Value weights, const Shape *domain);
Value graph_recur(Graph *g, Value weights, const Shape *domain, const Cell *cell);

/* Routines: primitives that fuse with nothing. */

/* The inclusive running ADD or MUL along `axis`. */
Value graph_scan(Graph *g, Op op, Value x, int axis);

/* The int32 positions of the first `count` elements along `axis` in sorted order. Stable; NaN is the largest. */
Value graph_argsort(Graph *g, Value x, int axis, bool descending, Size count);

/* `data` [rows, width] with row indices[i] (int32, in range) combined with row i of `updates` [n, width], in the order
 * of i. `op` is COPY to replace, or ADD, MUL, MIN or MAX. */
Value graph_scatter(Graph *g, Op op, Value data, Value indices, Value updates);

/* Greedy suppression in each list of `boxes` [lists, n, 4] (float32 low y, low x, high y, high x), best first. Gives
 * bool [lists, n]: the first `limit` boxes that are `eligible` [lists, n] and overlap no earlier kept box by an
 * intersection over union above the scalar `threshold`. */
Value graph_suppress(Graph *g, Value boxes, Value eligible, Value threshold, Size limit);

/* A user's kernel over dense `inputs`, whose shapes have been fixed. `results` gives the type and shape of each output.
 */
typedef struct CustomCall {
  ingot_kernel *kernel;
  uint64_t threads[3];
  unsigned char constants[128];
} CustomCall;

void graph_custom(Graph *g, const CustomCall *call, const Value *inputs, size_t input_count,
                  const ingot_tensor *results, size_t result_count, Value *outputs);

/* These take integers too. */
#define graph_iota(g, type, count) graph_iota(g, type, SIZE(count))
#define graph_size(g, type, value) graph_size(g, type, SIZE(value))
#define graph_slice(g, x, axis, start, count, step) graph_slice(g, x, axis, SIZE(start), SIZE(count), step)

#endif
