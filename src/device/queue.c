/* The device's one queue. Each submission has a ticket, and keeps its sequence alive until that ticket is reached. */
#include "base/workers.h"
#include "device/internal.h"

#include <math.h>
#include <stdio.h>

enum { MAX_STAGED_BYTES = 8 << 20, DRAIN_ATTEMPTS = 8 };

/* Waking from a sleep costs several microseconds, which matter only to short work. */
static const double spin_seconds = 2e-3;

static ingot_status fail_lost(const char *cause) {
  return fail(INGOT_ERROR_DEVICE_LOST, "the device was lost (%s); release it and open it again", cause);
}

/* The cause is kept, since the first to learn of it may be a call that only looks, and reports nothing. */
static ingot_status note_loss(Queue *queue, ingot_status status) {
  if (status != INGOT_ERROR_DEVICE_LOST) return status;
  if (!atomic_exchange(&queue->loss_noted, true)) {
    snprintf(queue->loss, sizeof queue->loss, "%s", ingot_last_error());
    queue->lost = true;
  }
  return fail_lost(ingot_last_error());
}

static void note_reached(Queue *queue, uint64_t ticket) {
  uint64_t known = queue->reached;
  while (known < ticket && !atomic_compare_exchange_weak(&queue->reached, &known, ticket)) continue;
}

static ingot_status poll_device(ingot_device *device) {
  uint64_t ticket = 0;
  TRY(BACKEND(device, poll, &ticket));
  note_reached(&device->queue, MIN(ticket, device->queue.submitted));
  return INGOT_OK;
}

static void retire(Queue *queue) {
  while (queue->retired < queue->reached) {
    mutex_lock(&queue->lock);
    ingot_sequence *sequence = queue->retired < queue->reached ? queue->running[++queue->retired % MAX_RUNNING] : NULL;
    mutex_unlock(&queue->lock);
    if (!sequence) return;
    queue->staged_bytes -= sequence->staged_bytes;
    object_release(&sequence->object);
  }
}

static ingot_status reach(ingot_device *device, uint64_t ticket, double seconds) {
  /* Spinning would take a core from a software device's own threads. */
  double spin = device->adapter.info.kind == INGOT_DEVICE_SOFTWARE ? 0 : fmin(seconds, spin_seconds);
  for (double end = spin > 0 ? clock_seconds() + spin : 0;;) {
    TRY(poll_device(device));
    if (device->queue.reached >= ticket) return INGOT_OK;
    if (spin <= 0 || clock_seconds() > end) break;
  }
  if (seconds <= spin) return INGOT_TIMEOUT;
  TRY(BACKEND(device, wait, ticket, seconds < 1e9 ? (uint64_t)((seconds - spin) * 1e9) : UINT64_MAX));
  note_reached(&device->queue, ticket);
  return INGOT_OK;
}

ingot_status queue_wait(ingot_device *device, uint64_t ticket, double seconds) {
  Queue *queue = &device->queue;
  if (queue->lost) return fail_lost(queue->loss);
  if (queue->reached < ticket) {
    ingot_status status = note_loss(queue, reach(device, ticket, seconds));
    if (status && status != INGOT_TIMEOUT) return status;
  }
  retire(queue);
  return queue->reached < ticket ? INGOT_TIMEOUT : INGOT_OK;
}

ingot_status queue_read_stamps(ingot_device *device, Stamps *stamps, uint64_t *nanoseconds) {
  return note_loss(&device->queue, BACKEND(device, stamps_read, stamps, nanoseconds));
}

void queue_collect(ingot_device *device) {
  if (!device->queue.lost) queue_wait(device, device->queue.submitted, 0);
}

void queue_drain(ingot_device *device) {
  Queue *queue = &device->queue;
  uint64_t ticket = queue->submitted;
  /* Even a lost device ends a wait in finite time, and only then may its memory be freed. */
  for (int failures = 0; queue->reached < ticket && note_loss(queue, BACKEND(device, wait, ticket, UINT64_MAX));)
    if (++failures == DRAIN_ATTEMPTS) {
      note_loss(queue, INGOT_ERROR_DEVICE_LOST);
      break;
    }
  note_reached(queue, ticket);
  retire(queue);
}

ingot_status queue_submit(ingot_sequence *sequence, size_t batch, uint64_t *ticket) {
  ingot_device *device = sequence->object.device;
  Queue *queue = &device->queue;
  mutex_lock(&queue->lock);
  while (queue->submitted - queue->retired == MAX_RUNNING ||
         (sequence->staged_bytes && queue->staged_bytes >= MAX_STAGED_BYTES && queue->retired < queue->submitted)) {
    uint64_t oldest = queue->retired + 1;
    mutex_unlock(&queue->lock);
    TRY(queue_wait(device, oldest, INFINITY));
    mutex_lock(&queue->lock);
  }
  uint64_t next = queue->submitted + 1;
  ingot_status status = queue->lost ? fail_lost(queue->loss)
                                    : note_loss(queue, BACKEND(device, submit, sequence->batches.at[batch], next));
  if (!status) {
    queue->running[next % MAX_RUNNING] = object_retain(&sequence->object);
    queue->staged_bytes += sequence->staged_bytes;
    queue->submitted = *ticket = next;
    device->totals.submissions++;
  }
  mutex_unlock(&queue->lock);
  return status;
}
