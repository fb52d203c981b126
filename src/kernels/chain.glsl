// Levels of a plan that follow each other without a pipeline barrier; see plan/chain.c. A workgroup starts at once, asks
// for its weights, and only then waits until the counter of the level before shows that all its workgroups are done.
#if CHAINED
const int COUNTER_BYTES = 128;
const uint GAVE_UP = 1u << 30, MOST_POLLS = 1u << 18;
layout(buffer_reference, buffer_reference_align = 4) nonprivate buffer Counter { uint v; };
// The first word says whether the wait gave up, and the others are unused. A unit keeps its split between cache and shared
// memory while any workgroup is resident, so one that asked for little would leave the next kernel room for one at a time.
shared bool abandoned[SHARES_LITTLE != 0 ? 8 * min(THREADS, 256) : 1];
#define FIRST opaque(0u)

// Nothing but weights may be touched before this, and nothing at all if it gives false.
bool await() {
  if (AWAITED <= 0) return true;
  if (thread_index() == 0) {
    Counter before = Counter(at(COUNTER, -1, COUNTER_BYTES));
    uint done, polls = 0u;
    LOOP do done = atomicLoad(before.v, gl_ScopeQueueFamily, 0, 0);
    while (done < uint(AWAITED) && ++polls < MOST_POLLS);
    // Acquiring empties the unit's cache, which takes half as long as the rest of the wait. A kernel that STREAMS reads
    // past that cache, and rests on more than Vulkan promises: that no load is issued before the barrier below.
    if (STREAMS == 0) done = atomicLoad(before.v, gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsAcquire | gl_SemanticsMakeVisible);
    abandoned[FIRST] = done != uint(AWAITED);
  }
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
  return !subgroupAny(abandoned[FIRST]);
}

#define keep_loads_above() memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquire)

void signal() {
  // An early level clears the counters of those after it.
  if (AWAITED < 0 && group_index() == 0)
    LOOP for (int level = thread_index(); level < -AWAITED; level += THREADS) store32(at(COUNTER, level, COUNTER_BYTES), 0u);
  if (SIGNALS) controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable);
  if (thread_index() != 0) return;
  bool failed = AWAITED > 0 && abandoned[FIRST];
  if (failed) store32(at(STATUS, 4, 4), 1u);
  if (SIGNALS && failed) atomicOr(Counter(COUNTER).v, GAVE_UP, gl_ScopeQueueFamily, 0, 0);
  if (SIGNALS && !failed) atomicAdd(Counter(COUNTER).v, 1u, gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsRelease | gl_SemanticsMakeAvailable);
}
#else
#define await() true
#define signal()
#endif

void work(); // the template's, which calls await itself if it AWAITS

void work_in_turn() {
  if (AWAITS != 0 || await()) work();
  signal();
}
