// Runs a grid, one threadgroup at a time. Threads that synchronise are fibres. Each runs as far as it can before the
// next starts, and so does each SIMD-group, so that a missing barrier gives a wrong result.
#include "standin.h"

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <sys/mman.h>

constexpr size_t STACK_BYTES = 256 << 10, SAVED_REGISTERS = 6;

// swapcontext would make a system call each time.
extern "C" void switch_stacks(void **save, void *load);
asm(R"(
  .pushsection .text
  switch_stacks:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .popsection
)");

enum State { READY, AT_MEETING, AT_BARRIER, DONE };

struct Fibre {
  Invocation invocation;
  State state;
  void *stack;
};

// Only the GPU's thread comes here.
static Fibre fibres[MAX_THREADS], *current;
static const Code *running;
static void *scheduler;
static Meeting meetings[2], *gathering = meetings;
static sigjmp_buf page_fault;

static void yield(State state) {
  current->state = state;
  switch_stacks(&current->stack, scheduler);
}

static void start() {
  running->entry(&current->invocation);
  yield(DONE);
}

EXPORT void standin_barrier() { yield(AT_BARRIER); }
EXPORT unsigned standin_lane() { return *current->invocation.thread_index_in_simdgroup; }

EXPORT unsigned long standin_meet(unsigned long value, unsigned bytes) {
  Meeting *meeting = gathering;
  memcpy(meeting->values[standin_lane()], (const void *)value, bytes);
  meeting->present |= 1u << standin_lane();
  yield(AT_MEETING);
  return (unsigned long)meeting;
}

// Until each lane has ended or is at the threadgroup's barrier.
static void run_simdgroup(Fibre *first, Fibre *end) {
  do {
    gathering = meetings + (gathering == meetings);
    gathering->present = 0;
    for (current = first; current < end; current++)
      if (current->state <= AT_MEETING) switch_stacks(&scheduler, current->stack);
  } while (gathering->present);
}

static void run_fibres(unsigned count) {
  static char *stacks = (char *)mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  for (unsigned i = 0; i < count; i++) {
    void **top = (void **)(stacks + (i + 1) * STACK_BYTES) - 2;
    *top = (void *)start;
    fibres[i].stack = top - SAVED_REGISTERS;
  }
  for (bool waiting = true; waiting;) {
    for (unsigned i = 0; i < count; i++)
      if (fibres[i].state == AT_BARRIER) fibres[i].state = READY;
    for (unsigned i = 0; i < count; i += LANES) run_simdgroup(fibres + i, fibres + std::min(i + LANES, count));
    waiting = false;
    for (unsigned i = 0; i < count; i++) waiting |= fibres[i].state == AT_BARRIER;
  }
}

static void run_group(Invocation group) {
  const unsigned *size = group.threads_per_threadgroup, count = size[0] * size[1] * size[2];
  *group.simdgroups_per_threadgroup = (count + LANES - 1) / LANES;
  *group.threads_per_simdgroup = *group.thread_execution_width = LANES;
  for (unsigned i = 0; i < count; i++) {
    Invocation &thread = (fibres[i] = {group, READY, nullptr}).invocation;
    for (unsigned axis = 0, rest = i; axis < 3; rest /= size[axis++]) {
      thread.thread_position_in_threadgroup[axis] = rest % size[axis];
      thread.thread_position_in_grid[axis] = group.threadgroup_position_in_grid[axis] * size[axis] + rest % size[axis];
    }
    *thread.thread_index_in_threadgroup = i;
    *thread.thread_index_in_simdgroup = i % LANES;
    *thread.simdgroup_index_in_threadgroup = i / LANES;
    if (!running->synchronises) running->entry(&thread);
  }
  if (running->synchronises) run_fibres(count);
}

static void run_groups(const Bindings &bindings, Size groups, Size threads) {
  Invocation group = {(unsigned long)&bindings};
  const uint64_t counts[] = {groups.width, groups.height, groups.depth};
  const uint64_t sizes[] = {threads.width, threads.height, threads.depth};
  for (uint64_t i = 0; i < counts[0] * counts[1] * counts[2]; i++) {
    for (uint64_t axis = 0, rest = i; axis < 3; rest /= counts[axis++]) {
      group.threadgroup_position_in_grid[axis] = rest % counts[axis];
      group.threadgroups_per_grid[axis] = counts[axis];
      group.threads_per_threadgroup[axis] = sizes[axis];
      group.threads_per_grid[axis] = counts[axis] * sizes[axis];
    }
    run_group(group);
  }
}

bool run_grid(const Code &code, const Bindings &bindings, Size groups, Size threads) {
  running = &code;
  sighandler_t before = signal(SIGSEGV, [](int) { siglongjmp(page_fault, 1); });
  bool faulted = sigsetjmp(page_fault, true);
  if (!faulted) run_groups(bindings, groups, threads);
  signal(SIGSEGV, before);
  return !faulted;
}
