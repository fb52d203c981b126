/* Turns a fused group into the source of a kernel, its arguments and its grid. */
#ifndef INGOT_KERNELS_KERNEL_H
#define INGOT_KERNELS_KERNEL_H

#include "base/text.h"
#include "kernels/choice.h"

/* The words of the status that kernels set, and the host reads after a run. */
enum { STATUS_INDEX, STATUS_OVERFLOW, STATUS_RANGE, STATUS_WITNESSED, STATUS_STALLED, STATUS_WORDS };

/* What a kernel's sampled workgroups saw of the tensors that it rounds to fp16; see watch.glsl. */
enum { WATCH_SITES = 4, WITNESSES = 16, WATCH_SHARED_BYTES = 8 * WATCH_SITES + 16 };
enum { SAW_ENOUGH, SAW_ZEROS, SAW_TINY };
typedef struct Witnesses {
  uint32_t saw[WATCH_SITES][WITNESSES];
} Witnesses;

/* What kernels are generated for. */
typedef struct Target {
  const ingot_device_info *device;
  ingot_matrix_shape fragment;        /* all zeros where matrix units are not to be used */
  ingot_matrix_shape narrow_fragment; /* the same for templates that fill fragments; see matvec_matrix.glsl */
  uint32_t subgroup_size;             /* of kernels that need no other */
  bool knows_places; /* of the elements that a lane holds of a fragment of sums; see attention_rows.glsl */
  bool generic;      /* constant sizes are arguments too, so that other places can use the same kernel */
  bool chained;      /* kernels can wait for each other; see chain.glsl */
  bool planes;       /* fp32 products may use the matrix units */
  bool pairs;        /* fp16 products without them may be summed in fp16 */
  bool dots;         /* 8-bit products without them may take integer dot products */
  bool scalar;       /* this and the next are the graph's */
  int pick;
  bool plain_products, plain_attention;            /* their templates failed a check on the matrix units */
  int setback;                                     /* schedules to pass over, since the driver found them too large */
  Choice *(*choice)(void *user, uint64_t subject); /* the same one for a subject, all through a lowering */
  void *user;
} Target;

Target kernel_target(const ingot_device_info *device, const GraphState *state);

/* Whether so many workgroups, with so much to compute, gain by being chained. Each pays for its own wait, and those
 * that start early are spread unevenly over the units. */
bool kernel_suits_chain(const ingot_device_info *device, int64_t groups, double flops, bool matrix_units);

static inline int kernel_most_threads(const ingot_device_info *device) {
  return (int)MIN(device->max_threads, device->max_group_size[0]);
}

/* The registers that a thread can count on, in a workgroup of `threads`. */
double kernel_registers(const ingot_device_info *device, uint32_t subgroup_size, int threads);

/* Whether threads have too few of them to load far ahead. */
bool kernel_is_cramped(const Target *target);

/* Whether the threads of half as wide a subgroup would have more of them. */
bool kernel_gains_by_narrowing(const ingot_device_info *device, uint32_t subgroup_size);

/* The size for a kernel whose threads need `registers` and can do with any size, or zero if there is no choice. */
uint32_t kernel_subgroup_size(const Target *target, double registers, int threads);

/* Whether shared memory lets a compute unit hold the threads that it needs. */
bool kernel_fills_unit(const ingot_device_info *device, int threads, int64_t shared_bytes);

/* What a group touches. Within one lowering, groups with one signature share a kernel, and differ only in their
 * operands' addresses. */
typedef struct Survey {
  uint64_t signature;
  NodeList computed;
  NodeList reads;    /* stored nodes that other kernels wrote */
  NodeList operands; /* the owners of all memory that is read or written */
} Survey;

Survey kernel_survey(Graph *g, const Group *group, const Target *target);

/* Two words of a kernel's arguments that hold the address of an operand, or of one of these. */
enum {
  OPERAND_STATUS = -1,
  OPERAND_WITNESSES = -2,
  OPERAND_COUNTER = -3,
  OPERAND_LINK = -4 /* no address, but a Link */
};
typedef struct AddressWord {
  int word, operand;
} AddressWord;

typedef struct Kernel {
  const char *name;
  const char *template, *prelude; /* the second is what several templates share, or NULL */
  Text defines;                   /* go before the template */
  Text globals, functions;        /* and these after it */
  uint32_t subgroup_size;         /* of full subgroups; zero leaves them to the driver */
  bool matrix_units;
  bool sized;         /* its schedule is for one size, or one class of them, even where sizes are arguments */
  bool shares_little; /* of memory, among the threads of a workgroup */
  bool small;         /* even the largest of its class of sizes mostly waits */
  bool chained;       /* it can wait for the level before, and be waited for */
  bool awaits;        /* the template calls chain.glsl's await itself */
  bool streams;       /* it reads what others wrote past its unit's cache, which a wait then need not empty */
  bool has_next;      /* another setback would give a smaller schedule */
  uint64_t subject;   /* of the choice of its schedule, or zero */
  Size groups;
  LIST(Size) words; /* the low 32 bits of each */
  LIST(AddressWord) addresses;
  Size flops;
} Kernel;

/* A pass that makes an attention of one token add that to its caches, in the place of a kernel before it. */
void kernel_append_in_attention(Schedule *s, const Target *target);

/* A pass that gives the keys of an attention with too few queries to fill the device to several workgroups. */
void kernel_split_attention(Schedule *s, const Target *target);

/* Makes 8-bit products that are not for the matrix units take four terms at a time, where they can. */
void kernel_use_dots(Schedule *s, const Target *target);

/* A pass that picks the tiling of each product, and adds the nodes that it needs: packed weights and partial sums. */
void kernel_tile_products(Schedule *s, const Target *target);

/* The right operand of such a product, in the order in which matrix units take it. */
Value kernel_pack(Graph *g, const Product *p, Value b, bool planes, const Target *target);

/* Whether an embedding looks rows up in the weights. They then need a form that keeps their values as they are. */
bool kernel_is_tied(Value weights);

/* Makes an embedding read its table in the form that a prepared product has of it. */
void kernel_tie_tables(Schedule *s, const Target *target);

Kernel kernel_generate(Graph *g, const Group *group, const Survey *survey, const Target *target);

/* The words that fit in push constants. If there are more, two further words hold the address of the rest. */
static inline size_t kernel_push_words(const ingot_device_info *device) {
  return MIN(device->max_constant_bytes, 256) / 4 - 2;
}

uint64_t kernel_hash(const Kernel *kernel);
const char *kernel_source(Arena *arena, const Kernel *kernel, const Target *target);

#endif
