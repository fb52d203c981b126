/* The nodes behind graph.h, for the builders, the passes and the layers that turn a graph into kernels.
 *
 * A node's result is a dense array, addressed by a flat index. `shape` is the node's domain in storage order, so a
 * layout such as channels-last is nothing but the strides of the tensor that a builder returns. */
#ifndef INGOT_GRAPH_NODE_H
#define INGOT_GRAPH_NODE_H

#include "graph/graph.h"

#include <stdatomic.h>

typedef enum NodeKind {
  NODE_EXTERNAL,    /* memory bound for each run or trip: an input, or a result of an earlier segment */
  NODE_WEIGHT,      /* a constant */
  NODE_SIZE,        /* a scalar that follows from the free sizes */
  NODE_IOTA,        /* its own flat index */
  NODE_PLACEHOLDER, /* what only a template has: the query-key product in a score, or a state in a recurrent cell */
  NODE_MAP,         /* `op` over inputs of the domain's shape */
  NODE_PAD,         /* input 0 at `before`, and around it input 1, which has the domain's shape */
  NODE_TAKE,        /* input 0, moved by input 1 times `take.stride` */
  NODE_FOLD,        /* a short reduction that one thread does alone: the taps of a window */
  NODE_REDUCE,      /* a reduction that threads share */
  NODE_MATMUL,      /* [batch..., m..., k...] by [batch..., k..., n] */
  NODE_PACK,        /* [batch..., k..., n] in the order in which matrix units read it */
  NODE_ATTENTION,   /* queries [batch..., m..., d], keys [batch..., n, d], values [batch..., n, v], scores */
  NODE_RECURRENCE,  /* packed weights, a step's result, its next states, the first states */
  NODE_UPDATE,      /* an input's memory, in which input 0 is written at input 1 times `take.stride` */
  NODE_CACHE,       /* storage that the attention which has it as an input writes */
  NODE_ROUTINE,     /* a fixed kernel over its inputs' flat indices */
  NODE_CONCAT,      /* storage that its inputs' producers write */
  NODE_RESULT,      /* part of the storage of one of the next two, from byte `value` on */
  NODE_CUSTOM,      /* a user's kernel; its shape has the bytes of each result */
  NODE_LOOP,        /* a plan that runs once for each trip; its shape has the bytes of all results */
  NODE_KIND_COUNT
} NodeKind;

/* How a primitive gets computed. */
typedef enum Role {
  ROLE_LEAF,
  ROLE_ELEMENTWISE, /* by any kernel that reads it */
  ROLE_REDUCTION,   /* by a row program */
  ROLE_TEMPLATE,    /* by a kernel of its own kind, whose anchor it is */
  ROLE_MEMORY,      /* by the nodes behind it */
  ROLE_OPAQUE       /* by a step that the generator has no part in */
} Role;

typedef struct KindTraits {
  const char *name;
  Role role;
  size_t parameter_bytes;
} KindTraits;

enum {
  OP_CONVERTS = 1 << 0, /* does no arithmetic */
  OP_ROUNDS = 1 << 1,   /* to a whole number */
  OP_TESTS = 1 << 2,    /* gives bool */
  OP_TAKES_FLOATS = 1 << 3,
  OP_TAKES_BITS = 1 << 4,
  OP_TAKES_BOOL = 1 << 5,
  OP_ON_HOST = 1 << 6,
  OP_IS_CHEAP = 1 << 7,
  OP_IS_LONG = 1 << 8, /* for floats it is in functions.glsl */
  OP_IS_LONG_IN_FLOAT64 = 1 << 9,
  OP_NEEDS_DIGITS = 1 << 10 /* a small error in the operand can be a large one in the result */
};

typedef struct OpTraits {
  const char *name;
  unsigned flags;
} OpTraits;

extern const KindTraits kind_traits[NODE_KIND_COUNT];
extern const OpTraits op_traits[OP_COUNT];

static inline bool op_has(Op op, unsigned flags) { return op_traits[op].flags & flags; }

/* How a product is spread over a workgroup; see kernels/matmul.glsl. */
typedef struct Tiling {
  bool matrix; /* teams are subgroups on matrix units, else single threads */
  bool direct; /* see kernels/matmul_direct.glsl */
  bool planes; /* fp32 operands go to the matrix units as two planes of fp16; see kernels/matrix.glsl */
  bool pairs;  /* single threads multiply and add two fp16 at a time */
  int subgroup_size;
  int rows, cols, steps; /* fragments of one team along m and n, and along k in one stage */
  int teams_m, teams_n, teams_k;
  int depth;          /* stages of a that are loaded ahead */
  int ring;           /* steps of b that are loaded ahead */
  int split;          /* workgroups that share the k of one tile */
  int thrift;         /* saves shared memory: 1 with more passes of the epilogue, 2 also with one buffer for a */
  int taps, dilation; /* of a window that slides along m; see Product */
} Tiling;

/* Element (b, m, n) lies at b * batch_stride + m * row_stride + n. */
typedef struct Product {
  Size batch, m, n, k, batch_stride, row_stride;
  /* With several taps in the tiling, k covers one of them, and tap t reads the left operand t * dilation rows further
   * on. That operand then has `read_width` rows for every `width` rows of the result. */
  Size width, read_width;
  int batch_rank, m_rank;
  bool quantised; /* the operands are float16 that hold small integers */
  bool dots;      /* k counts words of four bytes, and a third input shifts the left operand; see kernels/dots.c */
  bool fixed;     /* n and k come from a weight, so no input can change them */
  bool open;      /* the tiling is for any k */
  Tiling tiling;
  uint64_t subject; /* of the choice that gave it */
} Product;

typedef struct Reduction {
  unsigned axes;   /* of the domain, which the result lacks */
  bool may_split;  /* into two stages */
  bool is_product; /* of few rows and a matrix of weights */
} Reduction;

/* Which rows of a softmax give zeros: none, those with every key masked, or all that would hold NaN. */
typedef enum ZeroRows { ZERO_NO_ROWS, ZERO_EMPTY_ROWS, ZERO_NAN_ROWS } ZeroRows;

/* An attention can add a token to its caches itself. Its keys and values are then the old ones, which may hold anything
 * at the new place, and it has these inputs too. The caches have the shapes of the old ones. Of the others only the
 * order of elements counts: [batch, width] for the new, [batch, n] for which keys are not taken as zeros, and [batch].
 */
typedef enum Appending { APPENDS_NOTHING, APPENDS_IN_PLACE, APPENDS_TO_COPY } Appending;
enum { INPUT_NEW_K = 4, INPUT_NEW_V, INPUT_USED, INPUT_PLACE, INPUT_K_CACHE, INPUT_V_CACHE };

/* The node's shape is [batch..., m..., v], with n keys of width d. */
typedef struct Attention {
  Size batch, m, n;
  int64_t d, v;
  Size stride[MAX_RANK]; /* of the result, along the node's shape */
  /* If not 0, the keys go in parts of this many to different workgroups. The node then holds every part's sums, laid
   * out as a result is, then every part's references for its rows, and then its totals. */
  Size span, parts;
  int batch_rank;
  ZeroRows zero_rows;
  Appending appends;
} Attention;

/* The node's shape is the cell's domain. It holds the steps' results, and then one row of that for each last state. */
typedef struct Recurrence {
  int64_t width;
  int gates, states;
  int units, sharers; /* the width with its padding, and the threads of each */
} Recurrence;

/* What a loop binds at one of its body's slots. */
typedef enum PortKind {
  PORT_INVARIANT, /* the loop's `input` */
  PORT_ITEM,      /* the same, `pitch` bytes further on in each trip */
  PORT_STATE,     /* the same in the first trip, and then what port `next` was in the trip before */
  PORT_SERIES,    /* the loop's storage from `start`, `pitch` bytes further on in each trip */
  PORT_NEXT       /* the same, but two places in turn, of which the last trip has the first */
} PortKind;

typedef struct Port {
  PortKind kind;
  int input, next;
  Size start, pitch;
} Port;

typedef LIST(Node *) NodeList;

typedef struct LoopBody {
  Size trips;
  LIST(Port) ports; /* from SLOT_FIRST_FREE on */
  NodeList outputs;
} LoopBody;

typedef enum RoutineKind { ROUTINE_SCAN, ROUTINE_MERGE, ROUTINE_SCATTER, ROUTINE_SUPPRESS } RoutineKind;

/* What every device offers a workgroup: 128 threads, and 16 KiB to hold a bit for each box. */
enum { ROUTINE_THREADS = 128, MAX_SUPPRESSED_BOXES = 8 * (16 << 10) };

typedef struct Group Group;
typedef struct Use Use;

struct Use {
  Node *node;
  Use *next;
};

/* What the passes know of a node. graph_order clears it. */
typedef struct Placement {
  Use *uses;
  int use_count, order, depth;
  bool fixed;        /* computed once, ahead of the runs, and kept with the model */
  bool literal;      /* a scalar that the host knows */
  bool wanted;       /* one of the schedule's outputs */
  bool remote;       /* lies in host memory */
  bool stored;       /* has memory; any other node is computed where it is read */
  bool prologue;     /* part of a normalisation that each matvec which reads it computes for itself */
  bool bare;         /* a user's kernel or a loop reads it, so it is dense, alone and of its declared type */
  ingot_type format; /* of its memory, and of what every reader sees */
  bool watched;      /* the format is fp16 by choice, which a value out of its range undoes */
  bool pinned;       /* several readers see it, so a compiler may not merge its arithmetic into any of them */
  bool quick;        /* may use functions that are only as good as fp16 can show */
  Value within;      /* its place in a NODE_CONCAT, if it has no memory of its own */
  Group *group;      /* the kernel that writes it, or of which it is the anchor */
  struct Demand *demand;
  const Group *visitor; /* the latest group to number the node, and that number */
  int ordinal;
  struct Storage *storage;
  const struct Constant *constant;
} Placement;

typedef struct Take {
  Size stride, extent;
} Take;

typedef struct Routine {
  RoutineKind which;
  Size threads, size[6];
} Routine;

/* What is particular to each primitive. */
typedef union Parameters {
  Size before[MAX_RANK];  /* PAD */
  int first_symbol;       /* EXTERNAL: the elements of a small one are the symbols from this one on */
  const Weight *weight;   /* WEIGHT */
  Size value;             /* SIZE: the bits of its Scalar; RESULT: its first byte */
  int placeholder;        /* PLACEHOLDER: tells apart those of one template */
  Take take;              /* TAKE and UPDATE */
  Reduction reduction;    /* FOLD and REDUCE */
  Product product;        /* MATMUL and PACK */
  Attention attention;    /* ATTENTION */
  Recurrence recurrence;  /* RECURRENCE */
  Routine routine;        /* ROUTINE */
  int concat_axis;        /* CONCAT */
  const CustomCall *call; /* CUSTOM */
  const LoopBody *body;   /* LOOP */
} Parameters;

struct Node {
  NodeKind kind;
  Op op;
  ingot_type type;
  Shape shape;
  Size count; /* elements of the result */
  int input_count;
  Value *input;
  bool keep;     /* must be stored: a copy made for its layout */
  bool remote;   /* reads or is host memory, which is too slow to read twice */
  int slot;      /* the binding that holds the result; 0 for none */
  uint64_t salt; /* tells apart copies of one tensor that go to different places */
  Parameters u;

  /* The rest is derived when the node is added. */
  uint64_t signature; /* of the node and of how it reads its inputs */
  uint64_t hash;      /* of the signature and of all that it is computed from */
  int id;
  const char *origin;
  bool constant;
  bool of_sizes;        /* follows from the free sizes and constants alone */
  bool repeated;        /* its like recurs with other constant sizes, so its kernel takes those as arguments too */
  bool unbound;         /* depends on a NODE_PLACEHOLDER, so it exists only inside a template */
  int loop_depth;       /* of the innermost loop from whose trip to trip it changes */
  bool quantised;       /* made from weights of 8 bits or less */
  bool is_inflated;     /* a constant much larger than the weights behind it, such as a dequantised one */
  bool chosen;          /* from graph_choose, or a map of such nodes and constants */
  bool is_activation;   /* it comes from a product, an embedding or a float16 input */
  int64_t source_bytes; /* of the weights behind a constant */
  int choices;          /* pads between two tensors that a reader would see through; each can double its loads */
  int host_depth;       /* unevaluated nodes on the way to host data; negative if the host cannot evaluate it */
  const void *host;     /* a weight's or a small input's elements */
  const Size *values;   /* the bits of each element's Scalar, once the host has them */

  unsigned epoch;
  Placement plan;
};

/* Slots below this one belong to the plan. */
enum { SLOT_ARENA = 1, SLOT_STATUS, SLOT_SEED, SLOT_FIRST_FREE };

typedef struct GraphState {
  Sizes sizes;
  bool fp16;              /* float32 activations are held as fp16 */
  bool wide;              /* a value did not fit fp16, so even float16 intermediate results are held as float32 */
  bool unfused;           /* the model option `plain` */
  bool has_free_sizes;    /* even if the guards of this lowering fix them all */
  int pick;               /* if not 0, picks other schedules than the best: for tests and for tuning */
  bool scalar;            /* see graph_is_scalar */
  bool has_link;          /* the device reaches host memory over a bus */
  bool has_float64;       /* see graph_has_float64 */
  bool full_range;        /* products keep off planes and pairs, whose range is less than fp32's */
  int64_t max_loop_steps; /* the device's; zero for no limit */
  int max_threads;        /* of its workgroups */

  const atomic_bool *cancel; /* if set, ends the lowering, which takes long for a long loop */

  /* Runs the graph so far, and returns the contents of the dense `x`, whose count is a constant. It may turn the `kept`
   * nodes into externals. Unless x is a constant, the elements are the symbols from `*first_symbol` on; each holds the
   * bits of its Scalar. */
  const void *(*evaluate)(Graph *g, Value x, int *first_symbol, void *user);
  void *user;
  NodeList kept;

  Table nodes, joined, updates;
  int node_count, loop_depth;
  unsigned epoch;
} GraphState;

/* Adds a copy of `node`, or returns an equal node that is there already. */
Node *graph_add(Graph *g, const Node *node);

/* The same for a node that has been added, with other inputs. */
Node *graph_rebuild(Graph *g, const Node *node, Value *inputs);

/* The same for a node whose shape says nothing but its count. */
Value graph_leaf(Graph *g, Node *node, const Shape *shape);
Value graph_placeholder(Graph *g, ingot_type type, const Shape *shape, int index);

/* Makes `node` compute something else of the same size, for all its readers. */
void graph_replace(Graph *g, Node *node, const Node *with);

/* Memory bound at `slot`. With `host`, which has the example's elements, graph_read need not wait for the device: the
 * elements are the symbols from `first_symbol` on, as for `evaluate`. It is ignored beyond HOST_INPUT_ELEMENTS. */
enum { HOST_INPUT_ELEMENTS = 64 };
Value graph_input(Graph *g, ingot_type type, const Shape *shape, int slot, bool remote, const void *host,
                  int first_symbol);

/* A node that puts x, in row-major order, into the memory bound at `slot`. */
Node *graph_output(Graph *g, Value x, int slot, bool remote);

/* Replaces by a NODE_UPDATE each of the outputs that can be written over the input at its `shared_slots` entry. */
void graph_update_in_place(Graph *g, NodeList outputs, const int *shared_slots);

/* Makes an attention add the one new key and value to its caches, if it is their only reader. */
bool graph_append_in_attention(Graph *g, Node *node);

/* Makes a node that an earlier segment has stored at its slot a leaf. */
void graph_settle(Node *node);

/* The `values` of a node that the host can evaluate, and those of a constant one as they lie in memory. */
const Size *host_evaluate(Graph *g, Node *node);
const void *host_bytes(Graph *g, Node *node);
bool host_can_evaluate(const Node *node);

/* x, or if it is arithmetic on sizes, the constant or the NODE_SIZE that it comes to. */
Value host_fold(Graph *g, Value x);

/* A scalar with the bits of a Scalar that follows from the sizes. */
Value graph_size_bits(Graph *g, ingot_type type, Size bits);

void node_sign(Node *node); /* sets the signature */

/* Layout. An `order` lists a tensor's axes from the outermost in memory to the innermost. */

Shape shape_check(Graph *g, const Shape *shape); /* as a tensor can have it */
Tensor *tensor_copy(Graph *g, Value x);
void tensor_order(Value x, int *order);
Shape shape_permute(const Shape *shape, const int *order);

/* The node's dense result as a tensor of `shape`, laid out in `order` (NULL: row-major). */
Tensor *tensor_over(Graph *g, Node *node, const Shape *shape, const int *order);

/* A copy of x laid out in `order` (NULL: row-major). Unless it is to be kept, readers may see through it. */
Value graph_copy(Graph *g, Value x, const int *order, bool keep);

/* The second part of a concatenation that is a pad, whose input 0 is the first; NULL for any other node. */
Value graph_joined_lazily(const Node *node);

/* x, which is an inflated constant, computed in `order` from a copy in that order of the weights behind it. */
Value graph_reorder(Graph *g, Value x, const int *order);

/* Axes [from, to) of x, less those of size 1 and with neighbours merged where the strides allow. */
typedef struct Walk {
  int rank;
  Size dim[MAX_RANK], stride[MAX_RANK];
} Walk;

Walk tensor_walk(Value x, int from, int to);

static inline bool walk_ends_dense(const Walk *walk) { return walk->rank && size_is(walk->stride[walk->rank - 1], 1); }

/* The elements of `inner` at the flat indices that `outer` has, perhaps with its axes split. NULL if `outer` is, or if
 * that is no view. */
Value tensor_through(Graph *g, Value outer, Value inner);

/* The flat indices of `permutation`, a view of all of x's node, at which it has x's elements. NULL as above. */
Value tensor_undo(Graph *g, Value x, Value permutation);

/* Whether both are known to have the same elements in row-major order. Either may be NULL. */
bool tensor_same(Value a, Value b);

/* Makes the node of an ordered graph a copy of x, and has those of its readers that can read x itself. */
void graph_forward(Graph *g, Node *node, Value x);

/* Extends a hash by what x holds. */
uint64_t tensor_hash(uint64_t seed, Value x);

/* Whether no size of the view is an expression. */
bool tensor_is_static(Value x);

/* The product of the sizes of axes [from, to). */
Size tensor_span(Value x, int from, int to);

/* Whether a step along the axis leads to another element. */
static inline bool tensor_varies(Value x, int axis) {
  return !size_is(x->shape.dim[axis], 1) && !size_is(x->stride[axis], 0);
}

/* Whether x reads all of its node, in storage order. */
bool tensor_is_identity(Value x);

/* The elements of x, not counting those that a broadcast repeats. */
Size tensor_distinct(Value x);

/* Whether x leaves out elements of its node, and whether it has some several times. */
static inline bool tensor_is_partial(Value x) { return size_less(tensor_distinct(x), x->node->count); }
/* Whether the view has more elements than its node, by estimate. */
static inline bool tensor_rereads(Value x) {
  return size_less(size_estimate(x->node->count), size_estimate(tensor_count(x)));
}

static inline bool tensor_is_broadcast(Value x) { return !size_same(tensor_distinct(x), tensor_count(x)); }

/* The view through which a FOLD's or REDUCE's domain reads its result. */
Tensor node_spread(Node *node);

/* The reduction of a window's taps, or of a few partial results, by one thread. */
Value graph_fold(Graph *g, Op op, Value x, unsigned axes);

/* A reduction by one row program, however long or short its rows. */
Value graph_reduce_at_once(Graph *g, Op op, Value x, unsigned axes);

/* Makes an attention take its keys in `parts` of `span`, and join their results with a row program. */
void graph_split_attention(Graph *g, Node *node, Size span, Size parts);

/* The product of `a` [batch..., m..., k...] and `b` [batch..., k..., n], stored as [m, batch, n] or [batch, m, n]. */
Node *graph_product(Graph *g, ingot_type type, Value a, Value b, int batch_rank, int m_rank, bool rows_outermost);

/* For ROLE_OPAQUE: x as an input, the room that a result takes in the storage, and the result at `start`. */
Value opaque_input(Graph *g, Value x);
Size opaque_room(Size bytes);
Value opaque_result(Graph *g, Node *owner, Size start, ingot_type type, const Shape *shape);

static inline Size tensor_bytes(ingot_type type, Size count) {
  int bits = ingot_type_bits(type);
  return bits % 8 ? size_ceil_div(size_mul(count, bits), 8) : size_mul(count, bits / 8);
}

static inline Role node_role(const Node *node) { return kind_traits[node->kind].role; }

/* Whether each element of the result comes from elements of the inputs, by the node's `op` alone. */
static inline bool node_applies_op(const Node *node) {
  return node_role(node) == ROLE_ELEMENTWISE || node_role(node) == ROLE_REDUCTION;
}

static inline bool node_converts(const Node *node) { return node->kind == NODE_MAP && op_has(node->op, OP_CONVERTS); }

static inline bool node_is_map(const Node *node, Op op) { return node->kind == NODE_MAP && node->op == op; }

/* A sum for kernels/matvec.c, of activations [m, 1, k] times weights [n, k], both broadcast. k is a multiple of this.
 */
enum { PRODUCT_LANES = 8 };
static inline bool node_is_matvec(const Node *node) {
  return node->kind == NODE_REDUCE && node->op == OP_ADD && node->input_count == 2;
}

static inline bool node_is_row_product(const Node *node) {
  return node->kind == NODE_REDUCE && node->u.reduction.is_product;
}

/* Whether the node is a scalar that the host knows, and so its value; that of an integer is converted. */
bool node_is_number(const Node *node, double *number);

/* Whether `op` compares positions with a result that is the same everywhere and at every size, and that result. */
bool comparison_is_settled(Op op, Value a, Value b, bool *holds);

static inline bool node_widens_half(const Node *node) {
  return node_is_map(node, OP_CAST) && node->type == INGOT_FLOAT32 && node->input[0]->type == INGOT_FLOAT16;
}

static inline bool op_finds_extreme(Op op) { return op == OP_ARG_MIN || op == OP_ARG_MAX; }

/* Whether a product rounds its operands to fp16. Quantised ones are exact in it. */
static inline bool product_takes_halves(const GraphState *state, const Node *node) {
  ingot_type operands = node->input[0]->type;
  if (node->kind == NODE_MATMUL && node->u.product.quantised) return type_is_float(node->type);
  if (operands == INGOT_FLOAT16) return !state->wide;
  return operands == INGOT_FLOAT32 && state->fp16 && node->is_activation;
}

/* x with `axis` as [groups, the rest]. */
Value tensor_split(Graph *g, Value x, int axis, Size groups);

/* x without its axes [from, to), along which it must not vary. */
Value tensor_drop(Graph *g, Value x, int from, int to);

#endif
