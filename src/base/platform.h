/* The operating system, for POSIX and Windows. It uses nothing else of the library, so the clients link it too.
 *
 * Paths and all other text are UTF-8. A function that gives false or NULL leaves the cause in errno. */
#ifndef INGOT_BASE_PLATFORM_H
#define INGOT_BASE_PLATFORM_H

#include "base/builtins.h"

#include <stdlib.h>
#include <string.h>

enum { PATH_BYTES = 4096 };

#ifdef _WIN32
/* These stand for the system's types, so that <windows.h> and its macros stay out of the other sources. */
typedef struct Mutex {
  void *lock;
  volatile uint32_t owner;
  uint32_t depth;
} Mutex;
typedef void *Condition, *Once, *Thread;
typedef uint32_t ThreadKey;
typedef char *Folder;
#define MUTEX_INIT                                                                                                     \
  { 0 }
#define ONCE_INIT NULL
#define NO_FOLDER NULL
#define SEPARATORS "/\\"
#define UNFIT_FOR_NAMES "/\\:*?\"<>|"
#define strcasecmp _stricmp
#define strncasecmp _strnicmp

/* The variable's value or NULL, valid until the end of the block. */
#define environment(name) environment_into(name, (char[PATH_BYTES]){0})
const char *environment_into(const char *name, char value[PATH_BYTES]);
#else
#include <pthread.h>
#include <strings.h>

typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
typedef pthread_once_t Once;
typedef pthread_t Thread;
typedef pthread_key_t ThreadKey;
typedef int Folder;
#define MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define ONCE_INIT PTHREAD_ONCE_INIT
#define NO_FOLDER (-1)
#define SEPARATORS "/"
#define UNFIT_FOR_NAMES "/\\"
#define environment(name) getenv(name)
#endif

/* Threads */

void mutex_init(Mutex *mutex);
void mutex_init_recursive(Mutex *mutex);
void mutex_destroy(Mutex *mutex);
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);

void condition_init(Condition *condition);
void condition_destroy(Condition *condition);
void condition_wait(Condition *condition, Mutex *mutex);
void condition_broadcast(Condition *condition);

void call_only_once(Once *once, void (*body)(void));

/* Shader compilers recurse deeply, and macOS gives a thread only 512 KiB. */
enum { THREAD_STACK_BYTES = 8 << 20 };
bool thread_start(Thread *thread, void *(*body)(void *context), void *context);
void thread_join(Thread thread);
void thread_lower_priority(void); /* of the calling thread */

/* A pointer for each thread. `release` gets it when the thread ends, though not when the process does. */
typedef struct ThreadLocal {
  ThreadKey key;
  void (*release)(void *value);
} ThreadLocal;

void thread_local_init(ThreadLocal *local, void (*release)(void *value));
void *thread_local_get(const ThreadLocal *local);
bool thread_local_set(const ThreadLocal *local, void *value);

unsigned core_count(void);

/* Seconds on a clock that never goes back. */
double clock_seconds(void);
void sleep_seconds(double seconds);

/* Paths */

/* The last component, which is empty after a separator. */
const char *path_name(const char *path);

/* The absolute path with no links, and with slashes as separators. */
bool path_resolve(const char *path, char resolved[PATH_BYTES]);

typedef enum PathKind { PATH_MISSING, PATH_FILE, PATH_FOLDER, PATH_SPECIAL } PathKind;
PathKind path_kind(const char *path);
bool paths_are_one_file(const char *a, const char *b);

/* Whether a file of this name would be a device in any folder, as aux.npy is on Windows. */
bool name_is_device(const char *name);

/* Creates one folder, or a folder and its missing parents. One that exists is no failure for the latter. */
bool folder_create(const char *path, bool is_private);
bool folders_create(const char *path, bool is_private);

/* Files */

typedef enum FileMode { FILE_READ, FILE_WRITE, FILE_WRITE_NEW } FileMode;

/* The file is binary, and can be renamed or removed while it is open. */
FILE *file_open(const char *path, FileMode mode);
int64_t file_size(FILE *file); /* -1 for all but a regular file */
/* Any thread may call it. Gives the number of bytes, which is less only at the file's end, or -1. */
int64_t file_read_at(FILE *file, uint64_t offset, void *data, size_t size);
bool file_is_terminal(FILE *file);
bool file_sync(FILE *file);
void file_touch(FILE *file);
bool file_rename(const char *from, const char *to); /* replaces `to` in one step */
void file_remove(const char *path);
void descriptor_close(int descriptor);

/* Bytes in memory; all zeros is none. */
typedef struct Mapping {
  const unsigned char *data;
  size_t size;
} Mapping;

/* Maps a regular file for reading. */
bool file_map(const char *path, Mapping *mapping);
void file_unmap(Mapping *mapping);

/* Touching a large array's small pages for the first time takes several times as long as filling them. */
void prefer_large_pages(void *data, size_t size);

size_t page_bytes(void);

/* Puts new pages, which are the process's own, in the place of whatever is mapped there. For a forked child. */
bool pages_replace(void *data, size_t size);

/* Files by their names in a folder that stays the same, whatever becomes of the working directory. */

/* NO_FOLDER also if its mode lets others write to it. On Windows, a folder has the rights that it inherits. */
Folder folder_open_private(const char *path);
void folder_close(Folder folder);
FILE *folder_open_file(Folder folder, const char *name, FileMode mode);
bool folder_rename(Folder folder, const char *from, const char *to);
void folder_remove(Folder folder, const char *name);

/* `modified` is in seconds, from a start of the system's choice. */
void folder_list(Folder folder, void (*visit)(void *context, const char *name, int64_t size, int64_t modified),
                 void *context);

/* Shared libraries, which stay loaded. The cause of a failure is in shared_library_error(). */

typedef void (*EntryPoint)(void);

void *shared_library_open(const char *name);
EntryPoint shared_library_find(void *library, const char *name);
const char *shared_library_error(void);

/* The process */

/* For a command's main: gives its arguments in UTF-8, and prepares the standard streams. */
char **process_start(int *argc, char **argv);
_Noreturn void process_end(int status); /* runs no exit handler */
uint32_t process_id(void);

/* Such as "Linux 6.1.0 x86_64". */
void system_describe(char *text, size_t size);

/* Calls those that are not NULL at every later fork: the first before it, and the others after. */
bool around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Until interrupt_unwatch, the next Ctrl-C goes to the handler that it had, and then calls `body`. */
void interrupt_watch(void (*body)(void));
void interrupt_unwatch(void);

#endif
