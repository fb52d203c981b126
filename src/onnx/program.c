/* Turns parsed graphs and functions into a program: resolves names and operators, and sorts the nodes. */
#include "onnx/reader.h"

#include <string.h>

/* The attribute types that hold numbers and text. */
enum { ONE_FLOAT = 1, ONE_INT, ONE_STRING, FLOATS = 6, INTS, STRINGS };

/* What an operator's name stands for. */
typedef struct Callee {
  const Operator *op; /* NULL: not supported */
  const ingot_operator *custom;
  const IngotPb__Function *definition;
  const Function *function; /* once it has been read */
  bool being_read;
  size_t use; /* one more than its place in the info */
} Callee;

typedef struct Name {
  Slot slot;
  size_t producer; /* one more than the node's place, or zero */
} Name;

/* A graph that is being read. */
typedef struct Scope {
  struct Scope *outer;
  Function *function;
  Table names, constants;
  LIST(Name *) reads; /* of this graph's names, by the node being read and the graphs inside it */
} Scope;

static void read_graph(Reader *r, Scope *scope, const IngotPb__Graph *graph, Body *body);
static const Function *read_function(Reader *r, Callee *callee);

static const char *domain_of(const char *domain) { return domain && strcmp(domain, "ai.onnx") != 0 ? domain : ""; }

static Callee *find_callee(Reader *r, const char *domain, const char *name, const char *overload) {
  domain = domain_of(domain);
  if (*domain || *overload) name = arena_format(&r->scratch, "%s:%s%s%s", domain, name, *overload ? ":" : "", overload);
  void **known = table_slot(&r->scratch, &r->callees, name, strlen(name));
  if (!*known) *known = arena_copy(&r->scratch, &(Callee){operator_find(name)}, sizeof(Callee));
  return *known;
}

static int read_opset(Reader *r, IngotPb__Opset *const *imports, size_t count, int fallback) {
  for (size_t i = 0; i < count; i++) {
    int64_t version = imports[i]->version;
    if (*domain_of(imports[i]->domain)) continue;
    if (version < 1) refuse_opset(r, version);
    r->newest_opset = MAX(r->newest_opset, version);
    return (int)MIN(version, INT32_MAX);
  }
  return fallback;
}

static Slot new_slot(Reader *r, Scope *scope, const Weight *weight) {
  Function *function = scope->function;
  *PUSH(r->arena, function->weights) = weight;
  return (Slot)(function->weights.count - 1);
}

static Slot define(Reader *r, Scope *scope, const char *text, Name name) {
  void **known = table_slot(&r->scratch, &scope->names, text, strlen(text));
  /* Some tools repeat an initialiser. As in ONNX Runtime, the last one counts. */
  const Weight **weights = scope->function->weights.at;
  if (*known && !(weights[((Name *)*known)->slot] && weights[name.slot]))
    reader_fail(r, "the tensor '%s' is defined twice", text);
  *known = arena_copy(&r->scratch, &name, sizeof name);
  return name.slot;
}

/* Exporters repeat a few small constants hundreds of times. With one slot for each, lowering meets it once. */
static void define_constant(Reader *r, Scope *scope, const char *text, const Weight *weight) {
  size_t shape_size = (size_t)weight->shape.rank * sizeof(Size);
  uint64_t key = hash_bytes(hash_number(weight->hash, weight->type), weight->shape.dim, shape_size);
  Name *same = weight->host ? table_find(&scope->constants, &key, sizeof key) : NULL;
  define(r, scope, text, (Name){same ? same->slot : new_slot(r, scope, weight)});
  if (weight->host && !same)
    *table_slot(&r->scratch, &scope->constants, &key, sizeof key) = table_find(&scope->names, text, strlen(text));
}

static void define_initialiser(Reader *r, Scope *scope, const char *text, const Weight *weight) {
  const Name *input = table_find(&scope->names, text, strlen(text));
  if (!input || scope->function->weights.at[input->slot])
    define_constant(r, scope, text, weight);
  else
    scope->function->weights.at[input->slot] = weight;
}

static Slots define_inputs(Reader *r, Scope *scope, char *const *names, size_t count) {
  Slots slots = {NEW(r->arena, Slot, count), count};
  for (size_t i = 0; i < count; i++) slots.at[i] = define(r, scope, names[i], (Name){new_slot(r, scope, NULL)});
  return slots;
}

static Slot resolve(Reader *r, Scope *scope, const char *text) {
  if (!*text) return SLOT_OMITTED_INPUT;
  for (; scope; scope = scope->outer) {
    Name *name = table_find(&scope->names, text, strlen(text));
    if (name) return (*PUSH(&r->scratch, scope->reads) = name)->slot;
  }
  reader_fail(r, "the tensor '%s' is used, and nothing defines it", text);
}

static Slots resolve_all(Reader *r, Scope *scope, char *const *names, size_t count) {
  Slots slots = {NEW(r->arena, Slot, count), count};
  for (size_t i = 0; i < count; i++) slots.at[i] = resolve(r, scope, names[i]);
  return slots;
}

static const Body *read_nested(Reader *r, Scope *scope, const IngotPb__Graph *graph) {
  Body *body = NEW(r->arena, Body, 1);
  body->ports = reader_ports(r, graph->output, graph->n_output);
  read_graph(r, &(Scope){scope, scope->function}, graph, body);
  return body;
}

static Attribute read_attribute(Reader *r, Scope *scope, IngotPb__Attribute *a, bool on_host) {
  Attribute out = {arena_string(r->arena, a->name), .count = 1};
  if (*a->ref_attr_name) {
    out.reference = arena_string(r->arena, a->ref_attr_name);
  } else if (a->t || a->sparse_tensor) {
    out.tensor = weight_declare(r, a->t, a->sparse_tensor, on_host);
  } else if (a->g) {
    out.graph = read_nested(r, scope, a->g);
  } else if (a->type == ONE_FLOAT || a->type == FLOATS) {
    if (a->type == FLOATS) out.count = a->n_floats;
    out.floats = arena_copy(r->arena, a->type == FLOATS ? a->floats : &a->f, out.count * sizeof(float));
  } else if (a->type == ONE_INT || a->type == INTS) {
    if (a->type == INTS) out.count = a->n_ints;
    out.ints = arena_copy(r->arena, a->type == INTS ? a->ints : &a->i, out.count * sizeof(int64_t));
  } else if (a->type == ONE_STRING || a->type == STRINGS) {
    if (a->type == STRINGS) out.count = a->n_strings;
    const char **strings = NEW(r->arena, const char *, out.count);
    for (size_t i = 0; i < out.count; i++)
      strings[i] = arena_string(r->arena, a->type == STRINGS ? a->strings[i] : a->s);
    out.strings = strings;
  }
  return out;
}

static Attributes read_attributes(Reader *r, Scope *scope, IngotPb__Attribute *const *attributes, size_t count,
                                  bool on_host) {
  Attribute *out = NEW(r->arena, Attribute, count);
  for (size_t i = 0; i < count; i++) out[i] = read_attribute(r, scope, attributes[i], on_host);
  return (Attributes){out, count};
}

/* The row that lowers the node, and its entry in the info. */
static void bind_operator(Reader *r, const IngotPb__Node *node, Statement *step) {
  Callee *callee = find_callee(r, node->domain, node->op_type, node->overload);
  step->op = callee->op;
  step->custom = callee->custom;
  if (callee->op == &function_operator) {
    step->function = read_function(r, callee);
    step->type = arena_string(r->arena, node->op_type);
    return;
  }
  if (!callee->use) {
    *PUSH(r->arena, r->uses) = (ingot_operator_use){arena_string(r->arena, domain_of(node->domain)),
                                                    arena_string(r->arena, node->op_type), 0, callee->op};
    callee->use = r->uses.count;
  }
  r->uses.at[callee->use - 1].count++;
  step->type = r->uses.at[callee->use - 1].name;
}

static bool is_plain_constant(const IngotPb__Node *node) {
  return !strcmp(node->op_type, "Constant") && !*domain_of(node->domain) && node->n_output == 1 &&
         node->n_attribute == 1 && node->attribute[0]->t;
}

/* A node on its way to its place in the order. */
typedef struct Unsorted {
  Statement step;
  Name **reads;
  size_t visited; /* of `reads` */
  enum { WAITING, OPEN, PLACED } state;
} Unsorted;

static const char *const *keep_names(Reader *r, char *const *names, size_t count) {
  const char **kept = NEW(r->arena, const char *, count);
  for (size_t i = 0; i < count; i++) kept[i] = arena_string(r->arena, names[i]);
  return kept;
}

static void define_outputs(Reader *r, Scope *scope, const IngotPb__Node *node, size_t place, Unsorted *u) {
  bind_operator(r, node, &u->step);
  /* Operators mean different things in different opsets, and a file cut short loses its imports first. */
  if (!scope->function->opset && !*domain_of(node->domain))
    reader_fail(r, "the model names no opset for its operators: it is truncated or damaged");
  if (is_plain_constant(node)) {
    define_constant(r, scope, node->output[0], weight_declare(r, node->attribute[0]->t, NULL, false));
    u->state = PLACED;
    return;
  }
  u->step.name = arena_string(r->arena, *node->name || !node->n_output ? node->name : node->output[0]);
  u->step.input_names = keep_names(r, node->input, node->n_input);
  u->step.output_names = keep_names(r, node->output, node->n_output);
  u->step.outputs = (Slots){NEW(r->arena, Slot, node->n_output), node->n_output};
  for (size_t i = 0; i < node->n_output; i++)
    u->step.outputs.at[i] = *node->output[i]
                                ? define(r, scope, node->output[i], (Name){new_slot(r, scope, NULL), place + 1})
                                : SLOT_OMITTED_OUTPUT;
}

static void resolve_inputs(Reader *r, Scope *scope, const IngotPb__Node *node, Unsorted *u) {
  scope->reads.count = 0;
  u->step.inputs = resolve_all(r, scope, node->input, node->n_input);
  /* Lowering reads the tensors of these operators, as it does their lists. */
  bool on_host = !strcmp(node->domain, "ai.onnx.ml");
  u->step.attributes = read_attributes(r, scope, node->attribute, node->n_attribute, on_host);
  size_t count = scope->reads.count;
  u->reads = arena_copy(&r->scratch, (void *)scope->reads.at, count * sizeof(Name *));
  u->step.reads = (Slots){NEW(r->arena, Slot, count), count};
  for (size_t i = 0; i < count; i++) u->step.reads.at[i] = u->reads[i]->slot;
}

/* Depth first, so that a file in order keeps its order; on a stack of its own, as a chain can be very long. */
static void sort_steps(Reader *r, Unsorted *nodes, size_t count, Body *body) {
  Unsorted **stack = NEW(&r->scratch, Unsorted *, count);
  body->steps = NEW(r->arena, Statement, count);
  for (size_t root = 0, depth = 0; root < count; root++) {
    if (nodes[root].state == WAITING) stack[depth++] = &nodes[root];
    while (depth) {
      Unsorted *u = stack[depth - 1];
      u->state = OPEN;
      if (u->visited == u->step.reads.count) {
        body->steps[body->step_count++] = u->step;
        stack[--depth]->state = PLACED;
        continue;
      }
      size_t producer = u->reads[u->visited++]->producer;
      if (!producer || nodes[producer - 1].state == PLACED) continue;
      if (nodes[producer - 1].state == OPEN) reader_fail(r, "the graph has a cycle through node '%s'", u->step.name);
      stack[depth++] = &nodes[producer - 1];
    }
  }
}

static void read_nodes(Reader *r, Scope *scope, IngotPb__Node *const *nodes, size_t count, Body *body) {
  if (++r->depth > MAX_NESTING) refuse_nesting(r->arena);
  Unsorted *unsorted = NEW(&r->scratch, Unsorted, count);
  for (size_t i = 0; i < count; i++) define_outputs(r, scope, nodes[i], i, &unsorted[i]);
  for (size_t i = 0; i < count; i++)
    if (unsorted[i].state == WAITING) resolve_inputs(r, scope, nodes[i], &unsorted[i]);
  sort_steps(r, unsorted, count, body);
  *PUSH(&r->scratch, r->bodies) = body;
  r->depth--;
}

static char **port_names(Reader *r, IngotPb__Port *const *ports, size_t count) {
  char **names = NEW(&r->scratch, char *, count);
  for (size_t i = 0; i < count; i++) names[i] = ports[i]->name;
  return names;
}

static void read_graph(Reader *r, Scope *scope, const IngotPb__Graph *graph, Body *body) {
  body->inputs = define_inputs(r, scope, port_names(r, graph->input, graph->n_input), graph->n_input);
  for (size_t i = 0; i < graph->n_initializer; i++)
    define_initialiser(r, scope, graph->initializer[i]->name, weight_declare(r, graph->initializer[i], NULL, false));
  for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
    const Weight *weight = weight_declare(r, NULL, graph->sparse_initializer[i], false);
    define_initialiser(r, scope, graph->sparse_initializer[i]->values->name, weight);
  }
  read_nodes(r, scope, graph->node, graph->n_node, body);
  body->outputs = resolve_all(r, scope, port_names(r, graph->output, graph->n_output), graph->n_output);
}

static Scope open_function(Reader *r, Function *function, int opset) {
  function->opset = opset;
  for (int i = 0; i < FIRST_SLOT; i++) *PUSH(r->arena, function->weights) = NULL;
  return (Scope){.function = function};
}

/* Functions are read when first called, so that an unused one cannot get a model refused. */
static const Function *read_function(Reader *r, Callee *callee) {
  const IngotPb__Function *f = callee->definition;
  if (callee->function) return callee->function;
  if (callee->being_read) reader_fail(r, "the function '%s' calls itself", f->name);
  callee->being_read = true;
  Function *function = NEW(r->arena, Function, 1);
  Scope scope = open_function(r, function, read_opset(r, f->opset_import, f->n_opset_import, r->model->main.opset));
  for (size_t i = 0; i < f->n_attribute_proto; i++)
    if (f->attribute_proto[i]->g) reader_refuse(r, "the function '%s' has a graph as a default", f->name);
  function->defaults = read_attributes(r, &scope, f->attribute_proto, f->n_attribute_proto, false);
  function->body.inputs = define_inputs(r, &scope, f->input, f->n_input);
  read_nodes(r, &scope, f->node, f->n_node, &function->body);
  function->body.outputs = resolve_all(r, &scope, f->output, f->n_output);
  return callee->function = function;
}

/* Lists the results of the main graph's nodes, which a run can ask for as well as for the outputs. */
static void list_values(Reader *r) {
  OnnxModel *model = r->model;
  const Body *body = &model->main.body;
  size_t slots = model->main.weights.count, count = 0;
  ingot_value *values = NEW(r->arena, ingot_value, slots);
  model->results = (Slots){NEW(r->arena, Slot, body->outputs.count + slots), body->outputs.count};
  memcpy(model->results.at, body->outputs.at, body->outputs.count * sizeof(Slot));
  for (const Statement *step = body->steps; step < body->steps + body->step_count; step++)
    for (size_t i = 0; i < step->outputs.count; i++) {
      Slot slot = step->outputs.at[i];
      if (slot == SLOT_OMITTED_OUTPUT) continue;
      values[count++] = (ingot_value){step->output_names[i], step->name, step->type};
      model->results.at[model->results.count++] = slot;
    }
  model->info.values = values;
  model->info.value_count = count;
}

static ingot_keys keys_of(const Statement *step) {
  for (const Attribute *a = step->attributes.at; a < step->attributes.at + step->attributes.count; a++)
    if (a->count && !strncmp(a->name, "classlabels_", strlen("classlabels_")))
      return (ingot_keys){a->ints, a->strings, a->ints || a->strings ? a->count : 0};
  return (ingot_keys){0};
}

/* Describes each output that a ZipMap gives as the matrix of its values. */
static void list_maps(Reader *r) {
  ingot_model_info *info = &r->model->info;
  const Body *body = &r->model->main.body;
  const Operator *zip_map = operator_find(ML "ZipMap");
  ingot_keys *of_slot = NEW(&r->scratch, ingot_keys, r->model->main.weights.count);
  for (const Statement *step = body->steps; step < body->steps + body->step_count; step++)
    if (step->op == zip_map && step->outputs.count) of_slot[step->outputs.at[0]] = keys_of(step);
  ingot_keys *keys = NEW(r->arena, ingot_keys, info->output_count);
  ingot_port *ports = arena_copy(r->arena, info->outputs, info->output_count * sizeof *ports);
  for (size_t i = 0; i < info->output_count; i++) {
    keys[i] = of_slot[body->outputs.at[i]];
    if (keys[i].count) ports[i] = (ingot_port){ports[i].name, INGOT_FLOAT32, 2, {-1, (int64_t)keys[i].count}};
  }
  info->outputs = ports;
  info->output_keys = keys;
}

void program_read(Reader *r, const IngotPb__Model *file) {
  for (size_t i = 0; i < file->n_functions; i++) {
    const IngotPb__Function *f = file->functions[i];
    *find_callee(r, f->domain, f->name, f->overload) = (Callee){&function_operator, .definition = f};
  }
  for (size_t i = 0; i < r->source->operator_count; i++) {
    const ingot_operator *custom = &r->source->operators[i];
    if (!custom->name || !custom->kernel || !custom->plan)
      arena_fail(r->arena, INGOT_ERROR_ARGUMENT, "custom operator %zu needs a name, a kernel and a plan", i);
    *find_callee(r, custom->domain, custom->name, "") =
        (Callee){&custom_operator, arena_copy(r->arena, custom, sizeof *custom)};
  }
  OnnxModel *model = r->model;
  Scope scope = open_function(r, &model->main, read_opset(r, file->opset_import, file->n_opset_import, 0));
  read_graph(r, &scope, file->graph, &model->main.body);

  list_values(r);
  list_maps(r);
  model->info.opset = model->main.opset;
  model->info.operators = r->uses.at;
  model->info.operator_count = r->uses.count;
}
