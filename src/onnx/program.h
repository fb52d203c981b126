/* A model as the reader leaves it and the lowering walks it: names are slots, and operators are rows of a table. */
#ifndef INGOT_ONNX_PROGRAM_H
#define INGOT_ONNX_PROGRAM_H

#include "onnx/onnx.h"

enum {
  NEWEST_OPSET = 29,
  MAX_NESTING = 64,   /* of graphs and function calls */
  MAX_STEPS = 1 << 20 /* nodes lowered, with calls inlined and loops unrolled */
};

#define refuse_nesting(arena)                                                                                          \
  arena_fail(arena, INGOT_ERROR_UNSUPPORTED, "graphs and functions nest over %d deep, which is the limit", MAX_NESTING)

/* The place of a value. The main graph and each function number their own, nested graphs included. */
typedef uint32_t Slot;
enum { SLOT_OMITTED_INPUT, SLOT_OMITTED_OUTPUT, FIRST_SLOT };

typedef struct Slots {
  Slot *at;
  size_t count;
} Slots;

typedef struct Call Call;

typedef struct Operator {
  const char *name;        /* with "domain:" in front outside the default domain */
  const char *signature;   /* see signature.h; NULL for what the model or the user defines */
  Value (*lower)(Call *c); /* returns the first output, or NULL after setting it */
  int variant;             /* tells apart the operators that share a function */
  /* Optional: turns large attributes into tables once, at load. It sees no inputs, and builds nothing in the graph. */
  const void *(*prepare)(Call *c, Arena *scratch);
} Operator;

#define MICROSOFT "com.microsoft:"
#define ML "ai.onnx.ml:"

/* The built-in operator of that name, or NULL. */
const Operator *operator_find(const char *name);

/* What lowers a call of a model's function, and a user's operator. */
extern const Operator function_operator, custom_operator;

typedef struct Body Body;

/* A single number or string is a list of one. The pointers of the other kinds are NULL. */
typedef struct Attribute {
  const char *name;
  const char *reference; /* stands for this attribute of the function's caller */
  size_t count;
  const int64_t *ints;
  const float *floats;
  const char *const *strings;
  const Weight *tensor;
  const Body *graph;
} Attribute;

typedef struct Attributes {
  const Attribute *at;
  size_t count;
} Attributes;

typedef struct Function Function;

/* One node of the file. */
typedef struct Statement {
  const Operator *op;
  const char *name, *type;
  Slots inputs, outputs;
  const char *const *input_names, *const *output_names;
  Slots reads; /* the slots of its own graph that it, or a graph inside it, reads */
  Attributes attributes;
  const Function *function;
  const ingot_operator *custom;
  const void *prepared; /* NULL if an attribute comes from the caller of a function */
} Statement;

/* Puts the node's name before the latest error's message. */
void blame_step(const Statement *step);

/* The word for an element type of ONNX that Ingot lacks, as in "has string type". */
const char *unsupported_type_name(int64_t type);

struct Body {
  Slots inputs, outputs;
  const ingot_port *ports; /* the outputs as a nested graph declares them */
  Statement *steps;        /* each after those that it reads */
  size_t step_count;
};

struct Function {
  Body body;
  int opset;                    /* of the default domain */
  LIST(const Weight *) weights; /* for each slot: its constant, or NULL */
  Attributes defaults;
};

struct OnnxModel {
  Arena arena;
  ingot_model_info info;
  double seed; /* of the random operators that have none */
  Function main;
  Slots results;          /* of the info's outputs, then of its values */
  LIST(DataFile *) files; /* in which weights lie */
};

#endif
