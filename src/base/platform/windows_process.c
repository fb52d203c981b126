/* Threads, clocks, shared libraries and the process, on Windows. */
#include "base/platform/win32.h"

#include <process.h>
#include <shellapi.h>
#include <signal.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(void *) && sizeof(CONDITION_VARIABLE) == sizeof(Condition) &&
                   sizeof(INIT_ONCE) == sizeof(Once),
               "each is one pointer, and starts as NULL");

bool with_errno(bool succeeded) {
  static const struct {
    DWORD error;
    int number;
  } causes[] = {
      {ERROR_FILE_NOT_FOUND, ENOENT},
      {ERROR_PATH_NOT_FOUND, ENOENT},
      {ERROR_INVALID_DRIVE, ENOENT},
      {ERROR_BAD_NETPATH, ENOENT},
      {ERROR_BAD_NET_NAME, ENOENT},
      {ERROR_INVALID_NAME, EINVAL},
      {ERROR_DIRECTORY, ENOTDIR},
      {ERROR_ACCESS_DENIED, EACCES},
      {ERROR_WRITE_PROTECT, EROFS},
      {ERROR_SHARING_VIOLATION, EBUSY},
      {ERROR_FILE_EXISTS, EEXIST},
      {ERROR_ALREADY_EXISTS, EEXIST},
      {ERROR_DISK_FULL, ENOSPC},
      {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
      {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG},
      {ERROR_INSUFFICIENT_BUFFER, ENAMETOOLONG},
      {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
  };
  if (succeeded) return true;
  DWORD error = GetLastError();
  errno = EIO;
  for (size_t i = 0; i < COUNT_OF(causes); i++)
    if (causes[i].error == error) errno = causes[i].number;
  return false;
}

bool to_utf16(const char *text, wchar_t wide[PATH_BYTES]) {
  return with_errno(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, PATH_BYTES));
}

bool to_utf8(const wchar_t *wide, char *text, size_t size) {
  return with_errno(WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, (int)size, NULL, NULL));
}

const char *environment_into(const char *name, char value[PATH_BYTES]) {
  wchar_t wide_name[PATH_BYTES], wide[PATH_BYTES];
  DWORD length = to_utf16(name, wide_name) ? GetEnvironmentVariableW(wide_name, wide, PATH_BYTES) : 0;
  return length && length < PATH_BYTES && to_utf8(wide, value, PATH_BYTES) ? value : NULL;
}

/* Every mutex is recursive here. Only a thread itself stores its id in `owner`, so it may read that without the lock.
 */

void mutex_init(Mutex *mutex) { *mutex = (Mutex)MUTEX_INIT; }
void mutex_init_recursive(Mutex *mutex) { mutex_init(mutex); }
void mutex_destroy(Mutex *mutex) { (void)mutex; }

void mutex_lock(Mutex *mutex) {
  if (mutex->owner != GetCurrentThreadId()) AcquireSRWLockExclusive((SRWLOCK *)&mutex->lock);
  mutex->owner = GetCurrentThreadId();
  mutex->depth++;
}

void mutex_unlock(Mutex *mutex) {
  if (--mutex->depth) return;
  mutex->owner = 0;
  ReleaseSRWLockExclusive((SRWLOCK *)&mutex->lock);
}

void condition_init(Condition *condition) { *condition = NULL; }
void condition_destroy(Condition *condition) { (void)condition; }
void condition_broadcast(Condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void condition_wait(Condition *condition, Mutex *mutex) {
  mutex->owner = mutex->depth = 0;
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)&mutex->lock, INFINITE, 0);
  mutex->owner = GetCurrentThreadId();
  mutex->depth = 1;
}

void call_only_once(Once *once, void (*body)(void)) {
  BOOL is_first;
  if (!InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL) || !is_first) return;
  body();
  InitOnceComplete((INIT_ONCE *)once, 0, NULL);
}

typedef struct Start {
  void *(*body)(void *context);
  void *context;
} Start;

static unsigned __stdcall run_thread(void *argument) {
  Start start = *(Start *)argument;
  free(argument);
  start.body(start.context);
  return 0;
}

bool thread_start(Thread *thread, void *(*body)(void *context), void *context) {
  Start *start = malloc(sizeof *start);
  if (!start) return false;
  *start = (Start){body, context};
  *thread =
      (Thread)_beginthreadex(NULL, THREAD_STACK_BYTES, run_thread, start, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (!*thread) free(start);
  return *thread;
}

void thread_join(Thread thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

void thread_lower_priority(void) { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL); }

static EntryPoint find_in_ntdll(const char *name) { return shared_library_find(GetModuleHandleW(L"ntdll"), name); }

typedef struct Slot {
  const ThreadLocal *local;
  void *value;
} Slot;

/* Windows calls this at the end of the process too, when a driver's threads are already gone. */
static void WINAPI release_slot(void *argument) {
  Slot *slot = argument;
  BOOLEAN(NTAPI * is_exiting)(void) = (BOOLEAN(NTAPI *)(void))find_in_ntdll("RtlDllShutdownInProgress");
  if (slot && slot->value && !is_exiting()) slot->local->release(slot->value);
  free(slot);
}

void thread_local_init(ThreadLocal *local, void (*release)(void *value)) {
  *local = (ThreadLocal){FlsAlloc(release_slot), release};
}

void *thread_local_get(const ThreadLocal *local) {
  const Slot *slot = FlsGetValue(local->key);
  return slot ? slot->value : NULL;
}

bool thread_local_set(const ThreadLocal *local, void *value) {
  Slot *slot = FlsGetValue(local->key);
  if (!slot && (!(slot = malloc(sizeof *slot)) || !FlsSetValue(local->key, slot))) {
    free(slot);
    return false;
  }
  *slot = (Slot){local, value};
  return true;
}

unsigned core_count(void) { return max(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1); }

double clock_seconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (double)ticks.QuadPart / (double)rate.QuadPart;
}

void sleep_seconds(double seconds) { Sleep((DWORD)ceil(1e3 * seconds)); }

/* The program's folder and the system's, but neither the working directory nor PATH. */
void *shared_library_open(const char *name) {
  wchar_t wide[PATH_BYTES];
  return to_utf16(name, wide) ? LoadLibraryExW(wide, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) : NULL;
}

EntryPoint shared_library_find(void *library, const char *name) { return (EntryPoint)GetProcAddress(library, name); }

const char *shared_library_error(void) {
  static _Thread_local char text[1024];
  wchar_t wide[256] = {0};
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK, NULL,
                 GetLastError(), 0, wide, COUNT_OF(wide), NULL);
  to_utf8(wide, text, sizeof text);
  return text;
}

static UINT console_code_page;
static void restore_console(void) { SetConsoleOutputCP(console_code_page); }

char **process_start(int *argc, char **argv) {
  /* The console is shared with the shell, so it gets its code page back. */
  console_code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) atexit(restore_console);
  DWORD mode;
  HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
  if (GetConsoleMode(errors, &mode)) SetConsoleMode(errors, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);

  int count;
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
  size_t bytes = 3 * wcslen(GetCommandLineW()) + 1 + PATH_BYTES;
  char **words = wide ? calloc(1, ((size_t)count + 1) * sizeof *words + bytes) : NULL;
  if (!words) return argv;
  char *next = (char *)(words + count + 1), *end = next + bytes;
  for (int i = 0; i < count; i++, next += strlen(next) + 1) to_utf8(wide[i], words[i] = next, (size_t)(end - next));
  LocalFree(wide);
  *argc = count;
  return words;
}

/* _Exit would still run the handlers of every DLL. */
void process_end(int status) {
  restore_console();
  TerminateProcess(GetCurrentProcess(), (UINT)status);
  _Exit(status);
}

uint32_t process_id(void) { return GetCurrentProcessId(); }

/* GetVersionEx would tell a program without a manifest that this is Windows 8. */
void system_describe(char *text, size_t size) {
  OSVERSIONINFOW version = {.dwOSVersionInfoSize = sizeof version};
  ((LONG(NTAPI *)(OSVERSIONINFOW *))find_in_ntdll("RtlGetVersion"))(&version);
  const char *machine = environment("PROCESSOR_ARCHITECTURE");
  snprintf(text, size, "Windows %lu.%lu.%lu %s", version.dwMajorVersion, version.dwMinorVersion, version.dwBuildNumber,
           machine ? machine : "");
}

bool around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return true;
}

static void (*volatile earlier_handler)(int);
static void (*volatile interrupt_body)(void);

/* Runs on a thread of its own. */
static void interrupt(int number) {
  interrupt_unwatch();
  raise(number);
  interrupt_body();
}

void interrupt_watch(void (*body)(void)) {
  interrupt_body = body;
  earlier_handler = signal(SIGINT, interrupt);
}

void interrupt_unwatch(void) { signal(SIGINT, earlier_handler); }
