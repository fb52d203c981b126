/* After a model's first run, one thread of low priority prepares the sizes around it.
 *
 * It can stop between two nodes or kernels. It has to be gone before the compiler and the driver are, so an exit
 * handler stops it too. A forked child has no such thread, and must not wait for it. */
#include "base/memory.h"
#include "model/preparation.h"

enum { MOST_BYTES = 128 << 20, CONSTANT_BYTES = 8 << 20, PAUSES = 100 };

/* The pauses come first, so that a program which runs a model once never has to wait for a kernel. */
static const double pause_seconds = 0.002;

typedef struct Background {
  Preparation preparation;
  int64_t allowance;
  atomic_bool stop, has_ended;
  Thread thread;
  uint32_t process;
  struct Background *next;
} Background;

static Mutex all_lock = MUTEX_INIT;
static Background *all; /* those that have not been joined */
static _Atomic uint32_t exit_process;

static void *work(void *context) {
  Background *b = context;
  thread_lower_priority();
  for (int i = 0; i < PAUSES && !b->stop; i++) sleep_seconds(pause_seconds);
  preparation_work(&b->preparation);
  preparation_close(&b->preparation);
  b->has_ended = true;
  return NULL;
}

static void stop_all(void) {
  if (exit_process != process_id()) return;
  mutex_lock(&all_lock);
  exit_process = 0;
  for (Background *b = all; b; b = b->next) b->stop = true;
  for (; all; all = all->next) thread_join(all->thread);
  mutex_unlock(&all_lock);
}

static void watch_exit(void) { exit_process = atexit(stop_all) ? 0 : process_id(); }

static void dispose(Background *b) {
  if (!b || b->process != process_id()) return;
  b->stop = true;
  mutex_lock(&all_lock);
  Background **link = &all;
  while (*link && *link != b) link = &(*link)->next;
  if (*link) {
    *link = b->next;
    thread_join(b->thread);
  }
  mutex_unlock(&all_lock);
  free(b);
}

/* Nothing depends on it, so a failure only gives NULL. */
static Background *start(const Run *run) {
  static Once once = ONCE_INIT;
  call_only_once(&once, watch_exit);
  Background *b = calloc(1, sizeof *b);
  if (!b) return NULL;
  b->preparation = (Preparation){&b->stop, &b->allowance, MOST_BYTES};
  b->allowance = CONSTANT_BYTES;
  b->process = process_id();
  bool started = !preparation_open(&b->preparation, run, NULL, 0);
  mutex_lock(&all_lock);
  if ((started = started && exit_process == b->process && thread_start(&b->thread, work, b))) {
    b->next = all;
    all = b;
  }
  mutex_unlock(&all_lock);
  if (started) return b;
  preparation_close(&b->preparation);
  free(b);
  return NULL;
}

/* Needs the lock. Says whether the key is new, and has room. */
static bool add_key(ingot_model *model, uint64_t key) {
  for (int i = 0; i < model->background.key_count; i++)
    if (model->background.keys[i] == key) return false;
  if (model->background.key_count == BACKGROUND_KEYS) return false;
  model->background.keys[model->background.key_count++] = key;
  return true;
}

static bool can_vary(const Run *run) {
  bool varies = run->readings.count;
  for (size_t i = 0; !varies && i < run->pieces.count; i++)
    for (int axis = 0; axis < run->pieces.at[i].tensor->rank; axis++)
      varies |= dimension_is_free(run->pieces.at[i].port, axis);
  return varies;
}

void background_consider(const Run *run) {
  ingot_model *model = run->model;
  if (!model->background.enabled || !can_vary(run)) return;
  mutex_lock(&model->lock);
  Background *latest = model->background.latest;
  bool starts = !model->background.is_starting && (!latest || latest->has_ended) && add_key(model, run->key);
  if (starts) {
    model->background.is_starting = true;
    model->background.latest = NULL;
  }
  mutex_unlock(&model->lock);
  if (!starts) return;
  dispose(latest);
  latest = start(run);
  mutex_lock(&model->lock);
  model->background.latest = latest;
  model->background.is_starting = false;
  mutex_unlock(&model->lock);
}

void background_forgo(const Run *run) {
  ingot_model *model = run->model;
  mutex_lock(&model->lock);
  add_key(model, run->key);
  if (model->background.latest) model->background.latest->stop = true;
  mutex_unlock(&model->lock);
}

void background_stop(ingot_model *model) { dispose(model->background.latest); }
