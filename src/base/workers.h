/* Work spread over the machine's cores. */
#ifndef INGOT_BASE_WORKERS_H
#define INGOT_BASE_WORKERS_H

#include "base/error.h"

#include <pthread.h>

unsigned core_count(void);

/* Seconds on a clock that never goes back. */
double clock_seconds(void);

/* Starts a thread with a stack for deep recursion, and says whether it could. */
bool worker_start(pthread_t *thread, void *(*body)(void *context), void *context);

typedef struct Work {
  ingot_status (*job)(void *context, size_t index);
  void (*finished)(void *context, size_t done); /* optional; called on the caller's thread alone */
  void *context;
  size_t count;
} Work;

/* Runs each job once, or stops at the first that fails and returns its status and message. */
ingot_status workers_run(const Work *work);

#endif
