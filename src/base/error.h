/* Failures and log messages. */
#ifndef INGOT_BASE_ERROR_H
#define INGOT_BASE_ERROR_H

#include "base/platform.h"

#include <ingot/base.h>
#include <stdarg.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Returns from the caller when `call` fails. */
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    ingot_status tried_ = (call);                                                                                      \
    if (tried_) return tried_;                                                                                         \
  } while (0)

/* Sets this thread's message. The arguments may include ingot_last_error(). */
void error_set(const char *format, ...) PRINTF_LIKE(1);
void error_set_list(const char *format, va_list args);

/* Sets the message and yields `status`. */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))
#define fail_memory(bytes) fail(INGOT_ERROR_MEMORY, "out of host memory: %zu bytes needed", (size_t)(bytes))

void log_message(ingot_log_level level, const char *format, ...) PRINTF_LIKE(2);

static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a < 0 ? -a : a; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

#endif
