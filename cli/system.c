/* Messages, memory and files. */
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool progress_shown;
static const char *volatile partial_path;
static const char *output_path;

void clear_progress(void) {
  if (progress_shown) fputs("\r\33[K", stderr);
  progress_shown = false;
}

void show_progress(void *user, const char *stage, size_t done, size_t total) {
  (void)user;
  clear_progress();
  progress_shown = (done < total || !total) && file_is_terminal(stderr);
  if (progress_shown && total) fprintf(stderr, "%s: %zu%%", stage, 100 * done / total);
  if (progress_shown && !total) fprintf(stderr, "%s...", stage);
}

static void disarm(char *text, bool keep_lines) {
  for (; *text; text++)
    if (((unsigned char)*text < ' ' || *text == 0x7f) && !(keep_lines && *text == '\n')) *text = '?';
}

void note(const char *format, ...) {
  char message[16384];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  disarm(message, true);
  clear_progress();
  fprintf(stderr, "ingot: %s\n", message);
  fflush(stderr); /* Windows buffers it for a pipe. */
}

/* With the device still open, a driver's exit handlers could race its own threads, so none of them runs. */
void quit(int status) {
  if (partial_path) file_remove(partial_path);
  fflush(stdout);
  process_end(status);
}

void must(ingot_status status) {
  if (status) die(EXIT_FAILURE, "%s", ingot_last_error());
}

/* Links every block, so that a leak checker reports the library's leaks alone. */
typedef union Block {
  union Block *next;
  _Alignas(16) char alignment;
} Block;

void *allocate(size_t count, size_t size) {
  static Block *volatile blocks;
  Block *block = size && count > (SIZE_MAX / 2) / size ? NULL : calloc(1, sizeof *block + count * size);
  if (!block) die(EXIT_FAILURE, "out of host memory: %.0f bytes needed", (double)count * (double)size);
  block->next = blocks;
  blocks = block;
  return block + 1;
}

char *formatted(const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
  va_end(args);
  char *text = allocate(size, 1);
  va_start(args, format);
  vsnprintf(text, size, format, args);
  va_end(args);
  return text;
}

const char *printable(const char *text) {
  char *copy = formatted("%s", text ? text : "");
  disarm(copy, false);
  return copy;
}

unsigned char *read_file(const char *path, size_t *size) {
  const size_t pipe_limit = (size_t)1 << 30;
  FILE *file = file_open(path, FILE_READ);
  if (!file) die(EXIT_FAILURE, "cannot read %s: %s", path, strerror(errno));
  int64_t known = file_size(file);
  /* A pipe has no size. Pages that it does not fill cost nothing. */
  size_t capacity = known < 0 ? pipe_limit : (size_t)known;
  unsigned char *data = allocate(capacity + 1, 1);
  *size = fread(data, 1, capacity, file);
  if (ferror(file)) die(EXIT_FAILURE, "cannot read %s: %s", path, strerror(errno));
  if (getc(file) != EOF) die(EXIT_FAILURE, "cannot read %s: it goes on past %zu bytes", path, capacity);
  fclose(file);
  return data;
}

void make_folders(const char *path) {
  if (!folders_create(path, false)) die(EXIT_FAILURE, "cannot create %s: %s", path, strerror(errno));
}

static void discard_output(int number) {
  if (partial_path) file_remove(partial_path); /* NOLINT(bugprone-signal-handler): on POSIX it is unlink */
  signal(number, SIG_DFL);
  raise(number);
}

FILE *output_open(const char *path) {
  static const int endings[] = {
      SIGINT,
      SIGTERM,
#ifdef SIGHUP
      SIGHUP,
#endif
  };
  for (size_t i = 0; i < COUNT_OF(endings); i++)
    if (signal(endings[i], discard_output) == SIG_IGN) signal(endings[i], SIG_IGN);
  output_path = path;

  /* A rename would replace a pipe or a device such as /dev/stdout. */
  PathKind kind = path_kind(path);
  bool in_place = kind != PATH_MISSING && kind != PATH_FILE;
  char *partial = formatted("%s.%" PRIu32 ".partial", path, process_id());
  FILE *file = in_place ? file_open(path, FILE_WRITE) : file_open(partial, FILE_WRITE_NEW);
  if (!file) die(EXIT_FAILURE, "cannot write %s: %s", path, strerror(errno));
  partial_path = in_place ? NULL : partial;
  return file;
}

void output_close(FILE *file) {
  if (fflush(file) || ferror(file) || (partial_path && !(file_sync(file) && file_rename(partial_path, output_path))))
    die(EXIT_FAILURE, "cannot write %s: %s", output_path, strerror(errno));
  partial_path = NULL;
  fclose(file);
}

static int compare_doubles(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

double quantile(double *values, size_t count, double fraction) {
  qsort(values, count, sizeof *values, compare_doubles);
  double place = fraction * (double)(count - 1);
  size_t below = (size_t)place, above = below + (below + 1 < count);
  return values[below] + (values[above] - values[below]) * (place - (double)below);
}
