/* The first use of a driver's matrix units tries the real templates on known answers. They take more for granted than
 * Vulkan promises: that fragments of one type share a layout, and that it is the same in every kernel. */
#include "base/memory.h"
#include "embedded.h"
#include "plan/plan.h"

#include <math.h>

/* Neither the rows nor the keys are a whole number of tiles. */
enum { ROWS = 40, KEYS = 72, WIDTH = 32, MOST_SLOTS = 16 };
/* For the templates that fill fragments themselves. */
enum { FEW_ROWS = 5, MANY_KEYS = 600, WIDE = 128, WEIGHT_WIDTH = 224 };
enum { QUERY, KEY, MASK, VALUE };

typedef struct Probe {
  Runtime runtime;
  Arena arena;
  Planner planner;
  Plan plan;
  Context context;
  Graph graph;
  GraphState state;
  NodeKind kind;
  NodeList outputs;
  Binding slots[MOST_SLOTS];
  const float *expected[MOST_SLOTS];
  int slot_count;
  bool agrees;
} Probe;

static int new_slot(Probe *p, size_t size) {
  Binding *slot = &p->slots[p->slot_count++];
  slot->size = size;
  arena_check(&p->arena, runtime_reserve(&p->runtime, &slot->buffer, size, INGOT_MEMORY_HOST));
  memset(ingot_buffer_data(slot->buffer), 0, size);
  return SLOT_FIRST_FREE + p->slot_count - 1;
}

/* Eighths from -1 to 1, whose products are exact. */
static float element(int input, int row, int column) {
  return (float)((int)(hash_number(hash_number((uint64_t)input + 1, row), column) % 17) - 8) / 8;
}

/* Input `number` as a matrix, which is stored by columns if `flipped`. */
static Value input(Probe *p, int number, int rows, int columns, bool flipped) {
  int slot = new_slot(p, type_bytes(INGOT_FLOAT32, (int64_t)rows * columns));
  float *data = ingot_buffer_data(p->slots[slot - SLOT_FIRST_FREE].buffer);
  for (int i = 0; i < rows * columns; i++)
    data[i] = flipped ? element(number, i % rows, i / rows) : element(number, i / columns, i % columns);
  Value x = graph_input(&p->graph, INGOT_FLOAT32, flipped ? SHAPE(columns, rows) : SHAPE(rows, columns), slot, false,
                        NULL, 0);
  x = graph_cast(&p->graph, x, INGOT_FLOAT16);
  return flipped ? graph_move_axis(&p->graph, x, 0, 1) : x;
}

static void expect(Probe *p, Value y, const float *values) {
  int slot = new_slot(p, type_bytes(INGOT_FLOAT32, size_fix(tensor_count(y))));
  p->expected[slot - SLOT_FIRST_FREE] = values;
  *PUSH(&p->arena, p->outputs) = graph_output(&p->graph, graph_cast(&p->graph, y, INGOT_FLOAT32), slot, false);
}

static const float *known_scores(Probe *p, int rows, int keys, int width) {
  float *scores = NEW(&p->arena, float, (size_t)rows *keys);
  for (int i = 0; i < rows * keys; i++)
    for (int d = 0; d < width; d++) scores[i] += element(QUERY, i / keys, d) * element(KEY, d, i % keys);
  return scores;
}

/* With `held`, the keys and values are in memory as fp16. */
static void build_attention(Probe *p, int rows, int keys, int width, bool held) {
  Graph *g = &p->graph;
  const float *scores = known_scores(p, rows, keys, width);
  float *results = NEW(&p->arena, float, (size_t)rows *width);
  for (int row = 0; row < rows; row++) {
    float total = 0, *sums = results + (size_t)row * width;
    for (int key = 0; key < keys; key++) {
      float weight = expf(scores[row * keys + key] + element(MASK, row, key));
      total += weight;
      for (int d = 0; d < width; d++) sums[d] += weight * element(VALUE, key, d);
    }
    for (int d = 0; d < width; d++) sums[d] /= total;
  }
  Value k = input(p, KEY, width, keys, true), v = input(p, VALUE, keys, width, false);
  if (held) k = graph_copy(g, k, (int[]){1, 0}, true), v = graph_copy(g, v, NULL, true);
  Value product = graph_matmul(g, input(p, QUERY, rows, width, false), k);
  Value masked = graph_binary(g, OP_ADD, product, input(p, MASK, rows, keys, false));
  expect(p, graph_matmul(g, graph_softmax(g, masked, -1), v), results);
}

static void build_product(Probe *p, int rows, Value weights) {
  int width = (int)size_fix(weights->shape.dim[0]);
  expect(p, graph_matmul(&p->graph, input(p, QUERY, rows, width, false), weights), known_scores(p, rows, KEYS, width));
}

static Value quantised_weights(Probe *p) {
  Graph *g = &p->graph;
  uint8_t *codes = NEW(&p->arena, uint8_t, (size_t)KEYS * WEIGHT_WIDTH);
  for (int i = 0; i < KEYS * WEIGHT_WIDTH; i++)
    codes[i] = (uint8_t)(8 * element(KEY, i % WEIGHT_WIDTH, i / WEIGHT_WIDTH) + 8);
  Value x = graph_cast(g, graph_constant(g, INGOT_UINT8, SHAPE(KEYS, WEIGHT_WIDTH), codes), INGOT_FLOAT32);
  x = graph_binary(g, OP_SUB, x, graph_number(g, INGOT_FLOAT32, 8));
  x = graph_binary(g, OP_MUL, x, graph_number(g, INGOT_FLOAT32, 0.125));
  return graph_move_axis(g, graph_cast(g, x, INGOT_FLOAT16), 0, 1);
}

static void build(Probe *p) {
  if (p->kind == NODE_MATMUL) {
    build_product(p, ROWS, input(p, KEY, WIDTH, KEYS, true));
  } else if (p->kind == NODE_ATTENTION) {
    build_attention(p, ROWS, KEYS, WIDTH, false);
  } else {
    build_product(p, FEW_ROWS, quantised_weights(p));
    build_product(p, ROWS, quantised_weights(p));
    build_attention(p, FEW_ROWS, MANY_KEYS, WIDE, true);
  }
}

static void run(void *context) {
  Probe *p = context;
  build(p);
  plan_build(&p->planner, &p->plan, &p->arena, p->outputs);
  plan_run(&p->context, &p->plan, &p->arena, NULL, p->slots);
  p->agrees = true;
  for (int slot = 0; slot < p->slot_count; slot++) {
    const float *got = ingot_buffer_data(p->slots[slot].buffer), *expected = p->expected[slot];
    /* Rounding to fp16 is within this, and a misplaced element far beyond it. */
    for (size_t i = 0; expected && i < p->slots[slot].size / sizeof *got; i++)
      p->agrees &= fabsf(got[i] - expected[i]) < 1e-2F;
  }
}

static ingot_status try_template(ingot_device *device, NodeKind kind, bool *agrees) {
  Probe *p;
  TRY(ALLOCATE(p, 1));
  p->kind = kind;
  p->graph = (Graph){&p->arena, .state = &p->state};
  p->runtime.products = p->runtime.row_products = p->runtime.attention = VERDICT_PASSED;
  p->runtime.takes_spills = true;
  p->state.sizes.arena = &p->arena;
  p->planner.g = &p->graph;
  p->planner.runtime = p->context.runtime = &p->runtime;
  runtime_open(&p->runtime, device);
  ingot_status status = ingot_stream_create(device, &p->context.stream);
  if (!status) status = arena_try(&p->arena, run, p);
  *agrees = !status && p->agrees;
  plan_clear(&p->plan);
  context_clear(&p->context);
  ingot_stream_release(p->context.stream);
  for (int slot = 0; slot < p->slot_count; slot++) ingot_buffer_release(p->slots[slot].buffer);
  runtime_close(&p->runtime);
  arena_free(&p->arena);
  free(p);
  return status;
}

ingot_status probe_template(ingot_device *device, NodeKind kind, Verdict *verdict) {
  const ingot_device_info *info = ingot_device_describe(device);
  const struct {
    const char *name, *texts[4];
  } kinds[] = {[NODE_REDUCE] = {"quantised weights and long caches",
                                {matrix_glsl, matvec_matrix_glsl, matmul_quantised_glsl, attention_few_matrix_glsl}},
               [NODE_MATMUL] = {"products", {matrix_glsl, matmul_glsl, pack_glsl}},
               [NODE_ATTENTION] = {"attention", {matrix_glsl, attention_matrix_glsl, attention_rows_glsl}}};
  const char *const *texts = kinds[kind].texts;
  uint64_t subject = info->features;
  for (size_t i = 0; i < COUNT_OF(kinds->texts) && texts[i]; i++)
    subject = hash_bytes(subject, texts[i], strlen(texts[i]));
  ingot_status status = INGOT_OK;
  if (!(*verdict = verdict_recall(device, subject))) {
    bool agrees = false;
    status = try_template(device, kind, &agrees);
    if (status == INGOT_ERROR_MEMORY) return status;
    *verdict = agrees ? VERDICT_PASSED : VERDICT_FAILED;
    /* A driver that cannot compile a template has failed too, but perhaps not for good. */
    if (!status || status == INGOT_ERROR_DEVICE_LOST)
      verdict_remember(device, subject, *verdict);
    else
      log_message(INGOT_LOG_WARNING, "%s", ingot_last_error());
  }
  if (*verdict == VERDICT_FAILED)
    log_message(INGOT_LOG_WARNING, "%s failed the check of %s on matrix units, which is switched off", info->name,
                kinds[kind].name);
  return status == INGOT_ERROR_DEVICE_LOST ? status : INGOT_OK;
}
