/* Work spread over the machine's cores. */
#ifndef INGOT_BASE_WORKERS_H
#define INGOT_BASE_WORKERS_H

#include "base/error.h"

typedef struct Work {
  ingot_status (*job)(void *context, size_t index);
  void (*finished)(void *context, size_t done); /* optional; called on the caller's thread alone */
  void *context;
  size_t count;
  size_t most_threads; /* zero for one on each core */
} Work;

/* Runs each job once, or stops at the first that fails and returns its status and message. */
ingot_status workers_run(const Work *work);

/* As memcpy. One core copies at a fraction of what the link to a GPU carries, and less still into new pages. */
void workers_copy(void *to, const void *from, size_t size);

/* The same, but tells `arrived` on the caller's thread whenever more of the first bytes are there. */
void workers_stream(void *to, const void *from, size_t size, void (*arrived)(void *context, size_t bytes),
                    void *context);

#endif
