#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 4096 };

static _Thread_local char last_error[MESSAGE_BYTES];

static Mutex log_lock = MUTEX_INIT;
static ingot_log_fn log_sink;
static void *log_user;

const char *ingot_last_error(void) { return last_error; }

const char *ingot_version(void) { return INGOT_VERSION; }

void error_set_list(const char *format, va_list args) {
  char message[MESSAGE_BYTES];
  vsnprintf(message, sizeof message, format, args);
  memcpy(last_error, message, strlen(message) + 1);
}

void error_set(const char *format, ...) {
  va_list args;
  va_start(args, format);
  error_set_list(format, args);
  va_end(args);
}

void ingot_set_log(ingot_log_fn log, void *user) {
  mutex_lock(&log_lock);
  log_sink = log;
  log_user = user;
  mutex_unlock(&log_lock);
}

void log_message(ingot_log_level level, const char *format, ...) {
  mutex_lock(&log_lock);
  ingot_log_fn sink = log_sink;
  void *user = log_user;
  mutex_unlock(&log_lock);
  if (!sink) return;
  char message[MESSAGE_BYTES];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  sink(user, level, message);
}
