#include "base/workers.h"

#include <stdatomic.h>
#include <stdio.h>

enum { MAX_WORKERS = 32, THREAD_BYTES = 1 << 20, COPY_THREADS = 8, PIECE_BYTES = 256 << 10, MOST_PIECES = 256 };

typedef struct Crew {
  const Work *work;
  atomic_size_t next, done;
  atomic_int status;
  char message[4096];
} Crew;

static bool run_next(Crew *crew) {
  size_t index = crew->next++;
  if (index >= crew->work->count || crew->status) return false;
  ingot_status status = crew->work->job(crew->work->context, index);
  if (status && atomic_compare_exchange_strong(&crew->status, &(int){INGOT_OK}, (int)status))
    snprintf(crew->message, sizeof crew->message, "%s", ingot_last_error());
  crew->done++;
  return !status;
}

static void *worker(void *crew) {
  while (run_next(crew)) continue;
  return NULL;
}

ingot_status workers_run(const Work *work) {
  Crew crew = {.work = work};
  Thread threads[MAX_WORKERS];
  size_t started = 0, reported = 0, wanted = work->count > 1 ? MIN(work->count, core_count()) - 1 : 0;
  if (work->most_threads) wanted = MIN(wanted, work->most_threads - 1);
  /* The caller works too, so a thread that cannot start costs only time. */
  while (started < MIN(wanted, MAX_WORKERS) && thread_start(&threads[started], worker, &crew)) started++;
  while (run_next(&crew))
    if (work->finished) work->finished(work->context, reported = crew.done);
  while (started) thread_join(threads[--started]);
  if (crew.status) return fail((ingot_status)crew.status, "%s", crew.message);
  if (work->finished && reported < work->count) work->finished(work->context, work->count);
  return INGOT_OK;
}

typedef struct Copy {
  char *to;
  const char *from;
  size_t size, piece;
  void (*arrived)(void *context, size_t bytes);
  void *context;
  size_t reported; /* pieces */
  atomic_bool is_done[MOST_PIECES + 1];
} Copy;

static ingot_status copy_piece(void *context, size_t index) {
  Copy *copy = context;
  size_t start = index * copy->piece;
  memcpy(copy->to + start, copy->from + start, MIN(copy->piece, copy->size - start));
  copy->is_done[index] = true;
  return INGOT_OK;
}

static void report_pieces(void *context, size_t done) {
  (void)done;
  Copy *copy = context;
  size_t before = copy->reported;
  while (copy->is_done[copy->reported]) copy->reported++;
  if (copy->reported > before) copy->arrived(copy->context, MIN(copy->reported * copy->piece, copy->size));
}

void workers_stream(void *to, const void *from, size_t size, void (*arrived)(void *context, size_t bytes),
                    void *context) {
  if (!size) return;
  size_t threads = MIN(MAX(size / THREAD_BYTES, 1), COPY_THREADS);
  /* Threads that share a new large page wait for each other's faults, so pieces are small only where that helps. */
  Copy copy = {to,      from,   size, arrived ? MAX(size / MOST_PIECES + 1, PIECE_BYTES) : size / threads + 1,
               arrived, context};
  workers_run(&(Work){copy_piece, arrived ? report_pieces : NULL, &copy, (size - 1) / copy.piece + 1, threads});
}

void workers_copy(void *to, const void *from, size_t size) {
  /* In a virtual machine, starting a thread can take as long as copying 3 MiB. */
  if (size >= 4 * (size_t)THREAD_BYTES)
    workers_stream(to, from, size, NULL, NULL);
  else if (size)
    memcpy(to, from, size);
}
