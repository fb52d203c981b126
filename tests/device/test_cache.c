/* Whatever is wrong with the disk cache costs only time. */
#include "device/cache.h"
#include "support.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[32], kernels[64];

static int make_folder(void **state) {
  (void)state;
  snprintf(folder, sizeof folder, "cache-XXXXXX");
  assert_non_null(mkdtemp(folder));
  snprintf(kernels, sizeof kernels, "%s/kernels", folder);
  return 0;
}

static int drop_folder(void **state) {
  (void)state;
  chmod(kernels, 0700);
  remove_folder(folder);
  return 0;
}

#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, drop_folder)

/* Runs a kernel on a new device, checks its result, and returns whether it had to be compiled. */
static bool compiles(void) {
  OK(ingot_device_open(&(ingot_device_options){.cache_dir = folder, .disable = UINT32_MAX}, &device));
  OK(ingot_stream_create(device, &stream));
  ingot_kernel *kernel = make_kernel(step_glsl);
  ingot_buffer *buffer = counting_buffer(device, 10);
  OK(ingot_launch(stream, kernel, ingot_grid_flat(10), buffer, 4, 10));
  expect_words(stream, buffer, 3, 4);
  ingot_buffer_release(buffer);
  ingot_kernel_release(kernel);
  bool compiled = ingot_device_statistics(device).kernels_compiled;
  close_device(NULL);
  return compiled;
}

/* Calls `visit`, if given, on each file of the cache, and returns their number. */
static size_t each_entry(void (*visit)(const char *path, off_t size)) {
  char pattern[80];
  snprintf(pattern, sizeof pattern, "%s/*", kernels);
  glob_t found;
  if (glob(pattern, 0, NULL, &found)) return 0;
  size_t count = found.gl_pathc;
  for (size_t i = 0; i < count && visit; i++) {
    struct stat status;
    assert_int_equal(stat(found.gl_pathv[i], &status), 0);
    visit(found.gl_pathv[i], status.st_size);
  }
  globfree(&found);
  return count;
}

static void halve(const char *path, off_t size) { assert_int_equal(truncate(path, size / 2), 0); }
static void empty(const char *path, off_t size) { halve(path, 0 * size); }

static void flip_a_bit(const char *path, off_t size) {
  int file = open(path, O_RDWR);
  char byte;
  assert_int_equal(pread(file, &byte, 1, size / 2), 1);
  byte ^= 1;
  assert_int_equal(pwrite(file, &byte, 1, size / 2), 1);
  close(file);
}

/* An intact entry that was written for another key, as one of another driver is. */
static void replace_by_foreign(const char *path, off_t size) {
  Cache cache = {0};
  cache_open(&cache, folder);
  cache_store(&cache, (Key){0}, (Blob){&size, sizeof size});
  assert_int_equal(renameat(cache.folder, "00000000000000000000000000000000", AT_FDCWD, path), 0);
  cache_close(&cache);
}

DEFINE_TEST(damaged_entries_are_made_again) {
  void (*const damages[])(const char *, off_t) = {halve, empty, flip_a_bit, replace_by_foreign};
  assert_true(compiles());
  assert_false(compiles());
  for (size_t i = 0; i < LENGTH(damages); i++) {
    assert_true(each_entry(damages[i]) > 0);
    assert_true(compiles());
    assert_false(compiles());
  }
}

DEFINE_TEST(a_read_only_cache_is_still_read) {
  assert_int_equal(mkdir(kernels, 0500), 0);
  assert_true(compiles());
  assert_int_equal(chmod(kernels, 0700), 0);
  compiles();
  assert_int_equal(chmod(kernels, 0500), 0);
  assert_false(compiles());
}

DEFINE_TEST(a_file_in_place_of_the_folder_does_no_harm) {
  close(open(kernels, O_CREAT | O_WRONLY, 0600));
  assert_true(compiles() && compiles());
}

DEFINE_TEST(a_full_disk_is_left_without_fragments) {
  static char data[4096];
  Cache cache = {0};
  cache_open(&cache, folder);
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  signal(SIGXFSZ, SIG_IGN);
  /* Room for none of the data, for part of it, and for part of the checksum. */
  for (rlim_t room = 0; room < sizeof data + 16; room += sizeof data / 2 + 4) {
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, before.rlim_max});
    cache_store(&cache, (Key){1}, (Blob){data, sizeof data});
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(each_entry(NULL), 0);
  }
  cache_close(&cache);
}

static void expect_private(const char *path, off_t size) {
  struct stat status;
  assert_true(size > 0 && !stat(path, &status) && !(status.st_mode & 077));
}

DEFINE_TEST(the_folder_is_private_or_not_used) {
  assert_true(compiles());
  expect_private(kernels, 1);
  each_entry(expect_private);
  assert_int_equal(chmod(kernels, 0777), 0);
  assert_true(compiles());
}

DEFINE_TEST(the_oldest_entries_go_when_the_cache_is_too_large) {
  enum { ENTRIES = 40, BYTES = 10 << 20 };
  Cache cache = {0};
  cache_open(&cache, folder);
  char names[ENTRIES + 1][48] = {"notes.txt"};
  for (int i = 0; i <= ENTRIES; i++) {
    if (i) snprintf(names[i], sizeof names[i], i % 2 ? "%032x" : "%032x.123.4", i);
    int file = openat(cache.folder, names[i], O_CREAT | O_WRONLY, 0600);
    assert_true(!ftruncate(file, BYTES) && !futimens(file, (struct timespec[]){{i}, {i}}));
    close(file);
  }
  assert_true(compiles());
  assert_false(compiles());
  /* 22 of them fit in 256 MiB, less an eighth that is kept for growth. A file that is not Ingot's stays. */
  for (int i = 0; i <= ENTRIES; i++)
    assert_int_equal(!faccessat(cache.folder, names[i], F_OK, 0), !i || i > ENTRIES - 22);
  cache_close(&cache);
}

/* Each entry is one byte, repeated a number of times that follows from it. */
static bool store_and_check(Cache *cache, unsigned step) {
  static unsigned char data[256 * 64 + 1];
  memset(data, (int)step, sizeof data);
  cache_store(cache, (Key){step % 3}, (Blob){data, *data * 64u + 1});
  Blob blob = cache_load(cache, (Key){step % 3});
  const unsigned char *got = blob.data;
  bool whole = got && blob.size == *got * 64u + 1 && !memcmp(got, got + 1, blob.size - 1);
  free(blob.data);
  return whole;
}

DEFINE_TEST(concurrent_and_killed_writers_leave_whole_entries) {
  Cache cache = {0};
  cache_open(&cache, folder);
  for (unsigned round = 0; round < 5; round++) {
    pid_t writers[3];
    for (size_t i = 0; i < LENGTH(writers); i++) {
      if ((writers[i] = fork())) continue;
      alarm(20);
      for (unsigned step = 0; store_and_check(&cache, step);) step++;
      _exit(1);
    }
    bool whole = true;
    for (unsigned step = 0; step < 100; step++) whole &= store_and_check(&cache, step);
    for (size_t i = 0; i < LENGTH(writers); i++) {
      int status = 0;
      whole &= writers[i] > 0 && !kill(writers[i], SIGKILL) && waitpid(writers[i], &status, 0) && WIFSIGNALED(status);
    }
    assert_true(whole);
  }
  cache_close(&cache);
}

DEFINE_TEST(a_device_is_timed_once_and_its_architecture_never_varies) {
  char own[] = "timed-XXXXXX";
  assert_non_null(mkdtemp(own));
  ingot_device *opened[3];
  const ingot_device_info *info[LENGTH(opened)];
  for (size_t i = 0; i < LENGTH(opened); i++) {
    if (i == 2) remove_folder(own);
    OK(ingot_device_open(&(ingot_device_options){.cache_dir = own}, &opened[i]));
    info[i] = ingot_device_describe(opened[i]);
  }
  assert_true(info[0]->second.float32 > 1e7 && info[0]->second.bytes > 1e7 && info[0]->second.barrier < 1);
  assert_memory_equal(&info[0]->second, &info[1]->second, sizeof(ingot_rates));
  assert_memory_equal(&info[0]->architecture, &info[2]->architecture, sizeof(ingot_architecture));
  for (size_t i = 0; i < LENGTH(opened); i++) ingot_device_release(opened[i]);
  remove_folder(own);
}

int main(void) {
  const struct CMUnitTest cache[] = {CACHE_TEST(concurrent_and_killed_writers_leave_whole_entries),
                                     CACHE_TEST(damaged_entries_are_made_again),
                                     CACHE_TEST(a_read_only_cache_is_still_read),
                                     CACHE_TEST(a_file_in_place_of_the_folder_does_no_harm),
                                     CACHE_TEST(a_full_disk_is_left_without_fragments),
                                     CACHE_TEST(the_folder_is_private_or_not_used),
                                     CACHE_TEST(the_oldest_entries_go_when_the_cache_is_too_large),
                                     cmocka_unit_test(a_device_is_timed_once_and_its_architecture_never_varies)};
  return cmocka_run_group_tests(cache, NULL, NULL);
}
