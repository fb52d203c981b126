/* The search tries random points and the surroundings of each region, and then every point if there are few. Trying a
 * point costs only some guards. Dimensions often have to be related, so a point among refused ones is moved out. */
#include "model/space.h"

#include <math.h>

enum { SAMPLES = 8192, MOST_SWEPT = 1 << 17, SWEEP_STRIDE = 1000003, LONGEST_PROBE = 128, UNEXPECTED_TRIPS = 2 };
enum { TIES_PER_LOOSE = 6, SMALL_SIZE = 32 };

static int64_t *copy_point(Space *space, const int64_t *point) {
  return arena_copy(space->arena, point, space->axes.count * sizeof *point);
}

void scalars_fill(ingot_type type, void *data, int64_t count, int64_t number) {
  memset(data, 0, type_bytes(type, count));
  for (int64_t i = 0; scalar_can_store(type) && i < count; i++)
    scalar_store(type, data, i, type_is_float(type) ? (Scalar){.f = (double)number} : (Scalar){.i = number});
}

void space_invent(const Space *space, const int64_t *point, size_t depth, const Segment *segment, void *data) {
  ingot_type type = segment->read.type;
  const Expectation *expected = depth < space->expected.count ? &space->expected.at[depth] : NULL;
  int64_t number = point[space->axes.count - 1];
  /* A condition is false from some depth on, which ends a loop. */
  if (type == INGOT_BOOL) number = depth < space->expected.count + UNEXPECTED_TRIPS && number % 2;
  scalars_fill(type, data, segment->read.count, number);
  if (!expected || expected->type != type || expected->count != segment->read.count || !scalar_can_store(type)) return;
  for (int64_t i = 0; i < expected->count; i++) {
    const int *axes = expected->guesses[i].axes;
    number = axes[0] < 0 ? 0 : point[axes[0]] * (axes[1] < 0 ? 1 : point[axes[1]]);
    scalar_store(type, data, i,
                 axes[0] < 0 ? expected->guesses[i].constant : (Scalar){.i = type == INGOT_BOOL ? number % 2 : number});
  }
}

static bool passes(Space *space, const Formulas *guards) {
  space->values.at = arena_grow(space->arena, space->values.at, 0, &space->values.capacity,
                                formulas_value_count(guards), sizeof(int64_t));
  return formulas_evaluate(guards, space->symbols, space->values.at);
}

static bool contains(Space *space, const Region *region, const int64_t *point) {
  for (size_t i = 0; i < space->dimension_symbols; i++) space->symbols[i] = point[space->axis_of_symbol[i]];
  size_t count = space->input_symbols;
  for (size_t depth = 0; depth < region->length; depth++) {
    const Segment *segment = region->path[depth];
    if (!passes(space, &segment->guards)) return false;
    if (segment->results || space->is_shallow || segment->read.count > MOST_READ_ELEMENTS) return true;
    int64_t data[MOST_READ_ELEMENTS];
    space_invent(space, point, depth, segment, data);
    space->symbols =
        arena_grow(space->arena, space->symbols, count, &space->symbol_capacity, MOST_READ_ELEMENTS, sizeof(int64_t));
    for (int64_t i = 0; i < segment->read.count; i++)
      space->symbols[count++] = scalar_load(segment->read.type, data, i).i;
  }
  return region->failure && passes(space, &region->failure->refused);
}

static Region *find_region(Space *space, const int64_t *point) {
  for (Region **link = &space->regions, *found; (found = *link); link = &found->next) {
    if (!contains(space, found, point)) continue;
    *link = found->next;
    found->next = space->regions;
    return space->regions = found;
  }
  return NULL;
}

static int64_t clamp(const Axis *axis, int64_t value) { return MIN(MAX(value, axis->least), axis->most); }

/* Moves the point along an axis to just beyond the region. Gives false, and leaves it, if the range ends first. */
static bool leave(Space *space, const Region *region, int64_t *point, size_t axis, int direction) {
  int64_t start = point[axis], inside = start, outside;
  for (int64_t step = 1;; step *= 2, inside = outside) {
    point[axis] = outside = clamp(&space->axes.at[axis], start + direction * step);
    if (outside == inside) {
      point[axis] = start;
      return false;
    }
    if (!contains(space, region, point)) break;
  }
  while (llabs(outside - inside) > 1) {
    point[axis] = inside + (outside - inside) / 2;
    *(contains(space, region, point) ? &inside : &outside) = point[axis];
  }
  point[axis] = outside;
  return true;
}

/* Moves a refused point along one axis but `kept`, to where lowering gets further. */
static bool step_out(Space *space, const Region **region, int64_t *point, int kept) {
  size_t count = space->axes.count;
  for (size_t i = 0; i < 2 * count; i++) {
    size_t axis = (i / 2 + space->sampled) % count;
    int64_t start = point[axis];
    if ((int)axis == kept || !leave(space, *region, point, axis, i % 2 ? -1 : 1)) continue;
    const Region *beyond = find_region(space, point);
    if (!beyond || !beyond->failure || beyond->failure->node_count > (*region)->failure->node_count) {
      *region = beyond;
      return true;
    }
    point[axis] = start;
  }
  return false;
}

static bool leads_to_unknown(Space *space, int64_t *point, int kept) {
  const Region *region = find_region(space, point);
  while (region && region->failure && step_out(space, &region, point, kept)) continue;
  return !region;
}

/* Each order of magnitude is as likely as another. Classes of size end at round numbers, and some models take only
 * those. */
static int64_t sample(const Axis *axis, uint64_t random, int64_t grain) {
  double low = (double)axis->least + 1, high = (double)axis->most + 2;
  int64_t value = (int64_t)(low * pow(high / low, (double)(random >> 32) / 0x1p32)) - 1;
  return clamp(axis, value > grain ? value / grain * grain : value);
}

static uint64_t sweep_count(const Space *space) {
  uint64_t count = 1;
  for (size_t i = 0; i < space->dimension_count && count <= MOST_SWEPT; i++)
    count *= (uint64_t)MIN(space->axes.at[i].most - space->axes.at[i].least + 1, MOST_SWEPT + 1);
  return count <= MOST_SWEPT ? count : 0;
}

static bool try_nearby(Space *space, int64_t *point) {
  Candidate candidate = space->nearby.at[space->tried++];
  for (size_t i = 0; i < space->axes.count; i++) point[i] = clamp(&space->axes.at[i], candidate.point[i]);
  return leads_to_unknown(space, point, candidate.axis);
}

static bool try_random(Space *space, int64_t *point) {
  uint64_t seed = ++space->sampled;
  int64_t grain = seed % 2 ? 1 : INT64_C(2) << hash_number(seed, -1) % 7;
  for (size_t i = 0; i < space->axes.count; i++)
    point[i] = sample(&space->axes.at[i], hash_number(seed, (int64_t)i), grain);
  return leads_to_unknown(space, point, -1);
}

/* In strides, so that the threads do not all lower for one region. */
static bool try_in_turn(Space *space, int64_t *point) {
  uint64_t index = space->swept++ * SWEEP_STRIDE % sweep_count(space);
  for (size_t i = 0; i < space->axes.count; i++) {
    const Axis *axis = &space->axes.at[i];
    uint64_t extent = i < space->dimension_count ? (uint64_t)(axis->most - axis->least + 1) : 1;
    point[i] =
        extent > 1 ? axis->least + (int64_t)(index % extent) : sample(axis, hash_number(space->swept, (int64_t)i), 1);
    index /= extent;
  }
  return !find_region(space, point);
}

/* A model can have more regions than the search has room for. Random points find the large ones first. */
const int64_t *space_next(Space *space, const atomic_bool *cancel) {
  int64_t *point = NEW(space->arena, int64_t, space->axes.count);
  while (!*cancel) {
    bool has_nearby = space->tried < space->nearby.count, has_random = space->sampled < SAMPLES;
    if (has_nearby && (!space->tried || space->stays_near || !has_random)) {
      if (try_nearby(space, point)) return point;
    } else if (has_random) {
      if (try_random(space, point)) return point;
    } else if (space->swept < sweep_count(space)) {
      if (try_in_turn(space, point)) return point;
    } else {
      break;
    }
  }
  return NULL;
}

void space_suggest(Space *space, const int64_t *point, int axis) {
  *PUSH(space->arena, space->nearby) = (Candidate){copy_point(space, point), axis};
}

/* Whether the region has no other value on the axis, even if a related axis moves along. */
static bool is_tied(Space *space, const Region *region, int64_t *point, size_t axis) {
  bool moves = false;
  for (int64_t step = 1; !moves && step <= LONGEST_PROBE; step = step > 0 ? -step : -2 * step)
    for (size_t i = 0; !moves && i < 2 * space->axes.count; i++) {
      int64_t other_step = i / 2 == axis ? 0 : i % 2 ? -step : step;
      point[axis] += step;
      point[i / 2] += other_step;
      moves = contains(space, region, point);
      point[axis] -= step;
      point[i / 2] -= other_step;
    }
  return !moves;
}

/* A model that fixes a size needs an executable for each value, which is worth it only for a range that was asked for.
 * Other models have a few classes of one value too, mostly small ones. */
static void watch_ties(Space *space, const Region *region, int64_t *point, size_t index) {
  Axis *axis = &space->axes.at[index];
  int64_t value = point[index];
  if (axis->is_stated || value < 2) return;
  if (!is_tied(space, region, point, index)) {
    axis->untied++;
    return;
  }
  axis->least_tie = axis->tied++ ? MIN(axis->least_tie, value) : value;
  axis->largest_tie = MAX(axis->largest_tie, value);
  if (axis->tied > TIES_PER_LOOSE * (axis->untied + 1) && axis->largest_tie > MAX(axis->least_tie, SMALL_SIZE))
    axis->least = axis->most = axis->least_tie;
}

static void suggest_surroundings(Space *space, const Region *region, int64_t *point) {
  size_t count = region->length > 1 ? space->axes.count : space->dimension_count;
  for (size_t i = 0; i < 2 * count; i++) {
    int64_t start = point[i / 2];
    if (leave(space, region, point, i / 2, i % 2 ? -1 : 1)) space_suggest(space, point, (int)(i / 2));
    /* Where dimensions are related, the point just beyond is refused, and is moved back into the same region. */
    for (int64_t times = 2; times <= 4; times *= 2) {
      point[i / 2] = i % 2 ? start / times : start * times;
      space_suggest(space, point, (int)(i / 2));
    }
    point[i / 2] = start;
  }
}

bool space_add(Space *space, const int64_t *point, Region region) {
  if (find_region(space, point)) return false;
  region.path = arena_copy(space->arena, region.path, region.length * sizeof(Segment *));
  region.next = space->regions;
  space->regions = arena_copy(space->arena, &region, sizeof region);
  int64_t *moving = copy_point(space, point);
  /* Guards that overflow at their own example describe nothing. */
  if (!contains(space, &region, point)) return true;
  if (region.failure) {
    space_suggest(space, point, -1);
    return true;
  }
  for (size_t i = 0; i < space->axes.count; i++) watch_ties(space, &region, moving, i);
  suggest_surroundings(space, &region, moving);
  return true;
}
