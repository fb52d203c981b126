/* Threads, clocks, shared libraries and the process, on Linux, Android and macOS. */
#define _GNU_SOURCE
#include "base/platform.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

void mutex_init(Mutex *mutex) { pthread_mutex_init(mutex, NULL); }

void mutex_init_recursive(Mutex *mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

void mutex_destroy(Mutex *mutex) { pthread_mutex_destroy(mutex); }
void mutex_lock(Mutex *mutex) { pthread_mutex_lock(mutex); }
void mutex_unlock(Mutex *mutex) { pthread_mutex_unlock(mutex); }

void condition_init(Condition *condition) { pthread_cond_init(condition, NULL); }
void condition_destroy(Condition *condition) { pthread_cond_destroy(condition); }
void condition_wait(Condition *condition, Mutex *mutex) { pthread_cond_wait(condition, mutex); }
void condition_broadcast(Condition *condition) { pthread_cond_broadcast(condition); }

void call_only_once(Once *once, void (*body)(void)) { pthread_once(once, body); }

bool thread_start(Thread *thread, void *(*body)(void *context), void *context) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  bool started = !pthread_create(thread, &attributes, body, context);
  pthread_attr_destroy(&attributes);
  return started;
}

void thread_join(Thread thread) { pthread_join(thread, NULL); }

void thread_lower_priority(void) {
#ifdef __APPLE__
  pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0);
#else
  /* On Linux each thread has its own. */
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 10);
#endif
}

void thread_local_init(ThreadLocal *local, void (*release)(void *value)) {
  local->release = release;
  pthread_key_create(&local->key, release);
}

void *thread_local_get(const ThreadLocal *local) { return pthread_getspecific(local->key); }
bool thread_local_set(const ThreadLocal *local, void *value) { return !pthread_setspecific(local->key, value); }

unsigned core_count(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 1 ? (unsigned)count : 1;
}

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void sleep_seconds(double seconds) {
  time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){.tv_sec = whole, .tv_nsec = (long)(1e9 * (seconds - (double)whole))}, NULL);
}

void *shared_library_open(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

EntryPoint shared_library_find(void *library, const char *name) {
  union {
    void *address;
    EntryPoint function;
  } found = {dlsym(library, name)};
  return found.function;
}

const char *shared_library_error(void) { return dlerror(); }

char **process_start(int *argc, char **argv) {
  (void)argc;
  signal(SIGXFSZ, SIG_IGN); /* A write past the limit on file sizes then fails with a message. */
  return argv;
}

void process_end(int status) { _Exit(status); }

uint32_t process_id(void) { return (uint32_t)getpid(); }

void system_describe(char *text, size_t size) {
  struct utsname host = {0};
  uname(&host);
  snprintf(text, size, "%s %s %s", host.sysname, host.release, host.machine);
}

bool around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  return !pthread_atfork(before, in_parent, in_child);
}

static struct sigaction earlier_action;
static void (*volatile interrupt_body)(void);

static void interrupt(int number) {
  interrupt_unwatch();
  raise(number);
  interrupt_body();
}

void interrupt_watch(void (*body)(void)) {
  interrupt_body = body;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_NODEFER}, &earlier_action);
}

void interrupt_unwatch(void) { sigaction(SIGINT, &earlier_action, NULL); }
