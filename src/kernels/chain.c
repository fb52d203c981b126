/* Which kernels are made ready for a chain, and how they wait; see chain.glsl. */
#include "kernels/emit.h"

enum { CHAINED_GROUPS_PER_UNIT = 16, CHAINED_BARRIERS = 5, MOST_SOFTWARE_GROUPS = 256 };

bool kernel_suits_chain(const ingot_device_info *device, int64_t groups, double flops, bool matrix_units) {
  if (device->kind == INGOT_DEVICE_SOFTWARE) return groups <= MOST_SOFTWARE_GROUPS;
  const ingot_rates *cycle = &device->architecture.cycle;
  double cycles = flops / (matrix_units ? cycle->matrix : cycle->float32) / device->compute_units;
  return groups <= CHAINED_GROUPS_PER_UNIT * (int64_t)device->compute_units &&
         cycles < CHAINED_BARRIERS * cycle->barrier;
}

/* Whether the node reads elements of this input many times over. */
static bool rereads(const Emitter *e, const Node *node, int input) {
  Value x = node->input[input];
  if (node_role(node) == ROLE_TEMPLATE) return false;
  if (x->windowed || (node->kind == NODE_TAKE && !input)) return true;
  return tensor_is_broadcast(x) && x->node->plan.stored && x->node->plan.group != e->group;
}

/* Reading past the cache costs a `small` kernel less than emptying it does, and a large one only if it reads all once.
 */
static bool may_stream(const Emitter *e, bool small) {
  const Survey *survey = e->survey;
  bool may = e->target->device->features & INGOT_FEATURE_NARROW_STORAGE;
  for (size_t i = 0; i < survey->reads.count; i++)
    may &= survey->reads.at[i]->plan.fixed || ingot_type_bits(survey->reads.at[i]->plan.format) >= 8;
  for (size_t i = 0; i < survey->computed.count; i++) {
    const Node *node = survey->computed.at[i];
    if (node_is_matvec(node)) return false; /* all its subgroups read the same activations */
    /* Templates load a packed operand themselves. */
    if (node->kind == NODE_MATMUL) may &= node->input[1]->node->plan.fixed;
    for (int j = 0; j < node->input_count && !small; j++) may &= node->input[j]->node->constant || !rereads(e, node, j);
  }
  return may;
}

void emit_consider_chain(Emitter *e) {
  Kernel *kernel = e->kernel;
  /* A kernel for all sizes is ready, and each recording decides. */
  bool open = kernel->groups.terms || kernel->flops.terms || (e->target->generic && !kernel->sized);
  /* A routine takes any data, but trusts the positions that a sort gave. So a wait that gives up must not skip one. */
  bool is_routine = e->group->anchor && e->group->anchor->kind == NODE_ROUTINE;
  kernel->chained = e->target->chained && !is_routine &&
                    (open || kernel_suits_chain(e->target->device, kernel->groups.constant,
                                                (double)kernel->flops.constant, kernel->matrix_units));
  kernel->streams = kernel->chained && may_stream(e, !open || kernel->sized || kernel->small);
}

void emit_chain(Emitter *e) {
  emit_define(e, "CHAINED", e->kernel->chained);
  emit_define(e, "AWAITS", e->kernel->awaits);
  if (!e->kernel->chained) return;
  emit_define(e, "STREAMS", e->kernel->streams);
  emit_define(e, "SHARES_LITTLE", e->kernel->shares_little);
  emit_address(e, NULL);
  emit_define_address(e, "COUNTER", OPERAND_COUNTER);
  *PUSH(e->arena, e->kernel->addresses) = (AddressWord){(int)e->kernel->words.count, OPERAND_LINK};
  const char *awaited = emit_argument(e, (Size){0}), *signals = emit_argument(e, (Size){0});
  text_format(&e->kernel->defines, "#define AWAITED int(%s)\n#define SIGNALS (%s != 0u)\n", awaited, signals);
}
