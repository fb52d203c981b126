/* The kernels of a model. Groups that are alike share a recipe, and recipes with one source share a kernel. */
#include "base/workers.h"
#include "plan/plan.h"

enum { MAX_RECIPE_BYTES = 4 << 20 };

typedef struct Addition {
  Library *library;
  const Kernel *kernel;
  uint64_t signature;
  Recipe *recipe;
} Addition;

static void add_kernel(void *context) {
  Addition *a = context;
  Library *library = a->library;
  uint64_t hash = kernel_hash(a->kernel);
  Compiled *compiled = table_find(&library->kernels, &hash, sizeof hash);
  if (!compiled) {
    compiled = NEW(&library->kernel_arena, Compiled, 1);
    *PUSH(&library->kernel_arena, library->all) = compiled;
    *table_slot(&library->kernel_arena, &library->kernels, &hash, sizeof hash) = compiled;
  }
  a->recipe->compiled = compiled;
}

static void add_recipe(void *context) {
  Addition *a = context;
  Arena *arena = &a->library->recipe_arena;
  a->recipe = arena_copy(arena, a->recipe, sizeof *a->recipe);
  recipe_own(a->recipe, arena);
  *table_slot(arena, &a->library->recipes, &a->signature, sizeof a->signature) = a->recipe;
}

void recipe_own(Recipe *recipe, Arena *arena) {
  recipe->name = arena_string(arena, recipe->name);
  recipe->words = arena_copy(arena, recipe->words, recipe->word_count * sizeof *recipe->words);
  recipe->addresses = arena_copy(arena, recipe->addresses, recipe->address_count * sizeof *recipe->addresses);
}

/* By how much a kernel is too large: its spills, and one if a single wave of it leaves no room for another. */
static int64_t excess(const Compiled *compiled) {
  const ingot_kernel_stats *stats = &ingot_kernel_describe(compiled->kernel)->stats;
  return (int64_t)MAX(stats->spills, 0) + (stats->waves == 1);
}

/* The recipe, in the graph's arena. Its kernel is pending if it is new. */
static Recipe draft(Library *library, Graph *g, const Group *group, const Survey *survey, const Target *target) {
  Kernel kernel = kernel_generate(g, group, survey, target);
  Recipe recipe = {.name = kernel.name,
                   .matrix_units = kernel.matrix_units,
                   .provisional = kernel.has_next && target->device->counts_spills && !library->takes_spills,
                   .chained = kernel.chained,
                   .groups = kernel.groups,
                   .words = kernel.words.at,
                   .addresses = kernel.addresses.at,
                   .word_count = kernel.words.count,
                   .address_count = kernel.addresses.count,
                   .flops = kernel.flops};
  arena_check(g->arena, arena_try(&library->kernel_arena, add_kernel, &(Addition){library, &kernel, 0, &recipe}));
  if (!recipe.compiled->kernel && !recipe.compiled->pending) {
    ingot_kernel_desc desc = {.name = kernel.name, .glsl = kernel_source(g->arena, &kernel, target)};
    desc.full_subgroups = kernel.subgroup_size;
    desc.subgroup_size = kernel.subgroup_size;
    desc.strict_floats = true;
    desc.keeps_denormals = !group->anchor || group->anchor->kind == NODE_ROUTINE;
    *PUSH(g->arena, library->pending) = (Pending){recipe.compiled, desc};
    recipe.compiled->pending = true;
  }
  return recipe;
}

/* The first schedule that is not too large, or else the one that is least so. That depends on the driver's compiler
 * alone, and not on which kernels there were before. The search stops at a kernel that has yet to be compiled. */
static Recipe settle(Library *library, Graph *g, const Group *group, const Survey *survey, Target target) {
  Recipe best = {0};
  for (;; target.setback++) {
    Recipe recipe = draft(library, g, group, survey, &target);
    if (!recipe.compiled->kernel) {
      recipe.provisional |= target.setback > 0;
      return recipe;
    }
    if (!best.compiled || excess(recipe.compiled) < excess(best.compiled)) best = recipe;
    if (!recipe.provisional || !excess(best.compiled)) break;
  }
  best.provisional = false;
  return best;
}

const Recipe *library_recipe(Library *library, Graph *g, const Group *group, const Survey *survey,
                             const Target *target) {
  const Recipe *known = table_find(&library->recipes, &survey->signature, sizeof survey->signature);
  if (known && (known->compiled->kernel ? !known->provisional || !excess(known->compiled) : known->compiled->pending))
    return known;
  Recipe recipe = settle(library, g, group, survey, *target);
  Addition addition = {library, NULL, survey->signature, &recipe};
  arena_check(g->arena, arena_try(&library->recipe_arena, add_recipe, &addition));
  return addition.recipe;
}

void library_begin(Library *library) {
  if (library->pending.count)
    for (size_t i = 0; i < library->all.count; i++) library->all.at[i]->pending = false;
  library->pending.at = NULL;
  library->pending.count = library->pending.capacity = 0;
  if (library->recipe_arena.used > MAX_RECIPE_BYTES) {
    arena_reset(&library->recipe_arena);
    library->recipes = (Table){0};
  }
}

void library_compile(Runtime *runtime, Arena *arena) {
  Library *library = &runtime->library;
  size_t count = library->pending.count;
  if (!count) return;
  ingot_kernel_desc *descs = NEW(arena, ingot_kernel_desc, count);
  ingot_kernel **kernels = NEW(arena, ingot_kernel *, count);
  for (size_t i = 0; i < count; i++) descs[i] = library->pending.at[i].desc;
  double start = clock_seconds();
  arena_check(arena, kernels_create(runtime->device, descs, count, runtime->progress, runtime->progress_user, kernels));
  runtime->compile_seconds += clock_seconds() - start;
  for (size_t i = 0; i < count; i++) *library->pending.at[i].compiled = (Compiled){kernels[i]};
  library->pending.count = 0;
}

void library_clear(Library *library) {
  for (size_t i = 0; i < library->all.count; i++) ingot_kernel_release(library->all.at[i]->kernel);
  arena_free(&library->kernel_arena);
  arena_free(&library->recipe_arena);
  *library = (Library){0};
}
