/* Pinned memory that the caller keeps as a result, for as long as it likes.
 *
 * A driver's mapping is missing in a forked child, or else shared with a parent that will write it again. So the child
 * gets a copy of each loan at the same address, and a loan has its pages to itself. */
#include "device/internal.h"

#include <string.h>

/* The system cannot page it out, so a caller that keeps more gets ordinary memory. */
enum { MOST_BYTES = 512 << 20, LOANS_IN_BUDGET = 16 };

typedef struct Loan {
  ingot_buffer *buffer;
  void *data, *copy;
  size_t size;
} Loan;

static Mutex lock = MUTEX_INIT;
static struct {
  Loan *at;
  size_t count, capacity;
} loans;
static size_t lent_bytes;
static bool sees_forks;

static void before_fork(void) {
  mutex_lock(&lock);
  for (size_t i = 0; i < loans.count; i++) {
    Loan *loan = &loans.at[i];
    if ((loan->copy = malloc(loan->size))) memcpy(loan->copy, loan->data, loan->size);
  }
}

static void in_parent(void) {
  for (size_t i = 0; i < loans.count; i++) free(loans.at[i].copy);
  mutex_unlock(&lock);
}

static void in_child(void) {
  for (; loans.count; loans.count--) {
    const Loan *loan = &loans.at[loans.count - 1];
    if (loan->copy && pages_replace(loan->data, loan->size)) memcpy(loan->data, loan->copy, loan->size);
    free(loan->copy);
  }
  mutex_unlock(&lock);
}

static void watch_forks(void) { sees_forks = around_fork(before_fork, in_parent, in_child); }

static bool add_loan(Loan loan, uint64_t most) {
  mutex_lock(&lock);
  bool fits = lent_bytes + loan.size <= most && (!loan.buffer || !RESERVE(loans, 1));
  if (fits && loan.buffer) {
    loans.at[loans.count++] = loan;
    lent_bytes += loan.size;
  }
  mutex_unlock(&lock);
  return fits;
}

void *loan_take(ingot_device *device, size_t size, bool is_only_read, ingot_buffer **holder) {
  static Once once = ONCE_INIT;
  call_only_once(&once, watch_forks);
  uint64_t most = device->pool.budget ? MIN(device->pool.budget / LOANS_IN_BUDGET, MOST_BYTES) : MOST_BYTES;
  size_t page = page_bytes();
  Loan loan = {.size = (MIN(size, MOST_BYTES + 1) + page - 1) / page * page};
  if (!sees_forks || (device->adapter.has_readback && !is_only_read) || !add_loan(loan, most) ||
      pool_take(device, loan.size + page, 0, MEMORY_READBACK, &loan.buffer))
    return NULL;
  char *start = ingot_buffer_data(loan.buffer);
  loan.data = start + (page - (uintptr_t)start % page) % page;
  if (!add_loan(loan, most)) {
    ingot_buffer_release(loan.buffer);
    return NULL;
  }
  *holder = loan.buffer;
  return loan.data;
}

void loan_end(ingot_buffer *holder) {
  mutex_lock(&lock);
  size_t at = loans.count;
  while (at && loans.at[at - 1].buffer != holder) at--;
  if (at) {
    lent_bytes -= loans.at[at - 1].size;
    loans.at[at - 1] = loans.at[--loans.count];
  }
  mutex_unlock(&lock);
  /* A forked child has no loans, and must not call the driver. */
  if (at) ingot_buffer_release(holder);
}
