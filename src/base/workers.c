#include "base/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Shader compilers recurse deeply, and macOS gives a thread only 512 KiB. */
enum { MAX_WORKERS = 32, STACK_BYTES = 8 << 20 };

typedef struct Crew {
  const Work *work;
  atomic_size_t next, done;
  atomic_int status;
  char message[4096];
} Crew;

unsigned core_count(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return (unsigned)MAX(count, 1);
}

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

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

bool worker_start(pthread_t *thread, void *(*body)(void *context), void *context) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  bool started = !pthread_create(thread, &attributes, body, context);
  pthread_attr_destroy(&attributes);
  return started;
}

ingot_status workers_run(const Work *work) {
  Crew crew = {.work = work};
  pthread_t threads[MAX_WORKERS];
  size_t started = 0, reported = 0, wanted = work->count > 1 ? MIN(work->count, core_count()) - 1 : 0;
  /* The caller works too, so a thread that cannot start costs only time. */
  while (started < MIN(wanted, MAX_WORKERS) && worker_start(&threads[started], worker, &crew)) started++;
  while (run_next(&crew))
    if (work->finished) work->finished(work->context, reported = crew.done);
  while (started) pthread_join(threads[--started], NULL);
  if (crew.status) return fail((ingot_status)crew.status, "%s", crew.message);
  if (work->finished && reported < work->count) work->finished(work->context, work->count);
  return INGOT_OK;
}
