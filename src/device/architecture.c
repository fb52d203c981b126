/* What schedules need to know of a GPU, and no driver tells. Hopper's row was measured. In the others, the reserve is
 * what Mesa's compilers showed, and the rest is the makers' round figures for a common model. */
#include "device/internal.h"

#include <string.h>

enum { AMD = 0x1002, APPLE = 0x106b, ARM = 0x13b5, INTEL = 0x8086, NVIDIA = 0x10de, QUALCOMM = 0x5143, KIB = 1024 };

/* An fp32 product is four of fp16. Splitting the operands costs about as much again. */
enum { PLANES_BREAK_EVEN = 8 };

static bool is_software(const Adapter *a) { return a->info.kind == INGOT_DEVICE_SOFTWARE; }
static bool is_geforce(const Adapter *a) { return strstr(a->info.name, "GeForce"); }
static bool is_turing_geforce(const Adapter *a) { return a->product < 0x2200 && is_geforce(a); }
static bool is_ga100(const Adapter *a) { return a->product >> 7 == 0x2080 >> 7; }
static bool is_hopper(const Adapter *a) { return a->product >> 8 == 0x23; }
static bool is_gb100(const Adapter *a) { return a->product >> 8 == 0x29 || a->product >> 8 == 0x31; }
static bool is_before_ampere(const Adapter *a) { return a->product < 0x2200; }
static bool is_gcn(const Adapter *a) { return a->info.least_subgroup_size == 64; }
static bool is_rdna4(const Adapter *a) { return a->product >> 8 == 0x75; }
static bool has_subgroups_of_8(const Adapter *a) { return a->info.least_subgroup_size == 8; }

/* A subgroup size or shared memory of zero stands for the device's own. */
/* clang-format off */
#define HOPPER 0, 255, 0, 0, 65536, 2048, 0, 100 * KIB, 32, {256, 512, 4096, 16, 4850}
static const struct Row {
  uint32_t vendor; /* zero for any */
  bool (*applies)(const Adapter *adapter);
  ingot_architecture is;
} rows[] = {
  /*                                           registers:           of a unit:                  in a cycle:
   *                                 subgroup, thread, subgroup,    registers, threads,         cache, fp32, fp16,
   *                                           reserve              least threads, shared       matrix, memory; barrier; operand lanes */
  /* Tests give it a GPU's schedules. */
  {0,        is_software,        {"software",   HOPPER, .chains = true}},
  {NVIDIA,   is_hopper,          {"Hopper",     HOPPER, .chains = true}},
  {NVIDIA,   is_gb100,           {"Blackwell",  HOPPER}},
  {NVIDIA,   is_ga100,           {"Ampere A100", 0, 255, 0,    0,   65536,  2048, 0,   100 * KIB, 32, {128, 512, 2048, 12, 4000}}},
  {NVIDIA,   is_turing_geforce,  {"older GeForce", 0, 255, 0,  0,   65536,  1024, 0,   64 * KIB,  24, {128, 256, 512,  6,  4000}}},
  {NVIDIA,   is_before_ampere,   {"Turing",     0,  255, 0,    0,   65536,  1024, 0,   64 * KIB,  24, {128, 256, 1024, 6,  4000}}},
  {NVIDIA,   is_geforce,         {"GeForce",    0,  255, 0,    0,   65536,  1536, 0,   100 * KIB, 24, {256, 256, 512,  4,  4850}}},
  {NVIDIA,   NULL,               {"RTX",        0,  255, 0,    0,   65536,  1536, 0,   100 * KIB, 24, {256, 256, 1024, 4,  4850}}},
  {AMD,      is_gcn,             {"GCN",        64, 256, 0,    0,   65536,  2560, 512, 64 * KIB,  20, {128, 128, 0,    5,  4000}}},
  {AMD,      is_rdna4,           {"RDNA4",      32, 256, 0,    0,   98304,  1024, 128, 64 * KIB,  24, {128, 256, 1024, 4,  4000}}},
  {AMD,      NULL,               {"RDNA",       32, 256, 0,    0,   65536,  1024, 128, 64 * KIB,  24, {128, 256, 512,  4,  4000}, 16}},
  {INTEL,    has_subgroups_of_8, {"Xe",         16, 128, 1024, 48,  114688, 1792, 0,   64 * KIB,  32, {256, 512, 0,    8,  6000}}},
  {INTEL,    NULL,               {"Xe2",        16, 128, 2048, 48,  131072, 1024, 0,   128 * KIB, 32, {256, 512, 2048, 8,  6000}}},
  {APPLE,    NULL,               {"Apple",      0,  128, 0,    0,   53248,  1024, 0,   60 * KIB,  16, {256, 256, 256,  8,  4000}}},
  {QUALCOMM, NULL,               {"Adreno",     64, 192, 0,    24,  32768,  1024, 0,   0,         16, {256, 512, 0,    8,  6000}}},
  {ARM,      NULL,               {"Mali",       0,  64,  0,    0,   32768,  1024, 0,   0,         16, {128, 256, 0,    4,  6000}}},
  {0,        NULL,               {"unknown",    0,  96,  0,    0,   32768,  1024, 0,   0,         16, {128, 128, 256,  4,  6000}}},
};
/* clang-format on */

void describe_architecture(Adapter *adapter) {
  ingot_device_info *info = &adapter->info;
  if (!info->least_subgroup_size) info->least_subgroup_size = info->most_subgroup_size = info->subgroup_size;
  const struct Row *row = rows;
  while ((row->vendor && row->vendor != info->vendor) || (row->applies && !row->applies(adapter))) row++;
  ingot_architecture *is = &info->architecture;
  *is = row->is;
  if (is->subgroup_size < info->least_subgroup_size || is->subgroup_size > info->most_subgroup_size)
    is->subgroup_size = info->subgroup_size;
  if (!is->chains) info->features &= ~(uint32_t)INGOT_FEATURE_CHAINING;
  if (!is->unit_shared_bytes) is->unit_shared_bytes = MIN(info->max_shared_bytes, 48 * KIB);
  /* Small products would vanish in fp16 without its denormals. */
  if (!(adapter->floats.denormals & 16) && !is_software(adapter)) is->cycle.float16 = is->cycle.float32;
  if (info->features & INGOT_FEATURE_MATRIX && is->cycle.matrix > PLANES_BREAK_EVEN * is->cycle.float32)
    info->features |= INGOT_FEATURE_MATRIX_FLOAT32;
}
