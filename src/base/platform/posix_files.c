/* Paths, files and folders, on Linux, Android and macOS. */
#define _GNU_SOURCE
#include "base/platform.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(PATH_MAX <= PATH_BYTES, "realpath fills up to PATH_MAX bytes");

bool path_resolve(const char *path, char resolved[PATH_BYTES]) { return realpath(path, resolved); }

PathKind path_kind(const char *path) {
  struct stat status;
  if (stat(path, &status)) return PATH_MISSING;
  return S_ISREG(status.st_mode) ? PATH_FILE : S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_SPECIAL;
}

bool paths_are_one_file(const char *a, const char *b) {
  struct stat first, second;
  return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool name_is_device(const char *name) {
  (void)name;
  return false;
}

bool folder_create(const char *path, bool is_private) { return !mkdir(path, is_private ? 0700 : 0777); }

static FILE *open_stream(Folder folder, const char *path, FileMode mode, int more_flags, mode_t rights) {
  static const int flags[] = {[FILE_READ] = O_RDONLY,
                              [FILE_WRITE] = O_WRONLY | O_CREAT | O_TRUNC,
                              [FILE_WRITE_NEW] = O_WRONLY | O_CREAT | O_EXCL};
  int descriptor = openat(folder, path, flags[mode] | more_flags | O_CLOEXEC, rights);
  if (descriptor < 0) return NULL;
  FILE *file = fdopen(descriptor, mode == FILE_READ ? "rb" : "wb");
  if (!file) close(descriptor);
  return file;
}

FILE *file_open(const char *path, FileMode mode) { return open_stream(AT_FDCWD, path, mode, 0, 0666); }

static int64_t regular_size(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status)) return -1;
  if (S_ISREG(status.st_mode)) return status.st_size;
  errno = ENODEV;
  return -1;
}

int64_t file_size(FILE *file) { return regular_size(fileno(file)); }

int64_t file_read_at(FILE *file, uint64_t offset, void *data, size_t size) {
  size_t done = 0;
  for (ssize_t count = 1; count && done < size; done += (size_t)(count > 0 ? count : 0)) {
    count = pread(fileno(file), (char *)data + done, size - done, (off_t)(offset + done));
    if (count < 0 && errno != EINTR) return -1;
  }
  return (int64_t)done;
}

bool file_is_terminal(FILE *file) { return isatty(fileno(file)); }
bool file_sync(FILE *file) { return !fsync(fileno(file)); }
void file_touch(FILE *file) { futimens(fileno(file), NULL); }
bool file_rename(const char *from, const char *to) { return !rename(from, to); }
void file_remove(const char *path) { unlink(path); }

bool file_map(const char *path, Mapping *mapping) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a named pipe would wait for a writer */
  if (descriptor < 0) return false;
  int64_t size = regular_size(descriptor);
  void *data = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
  close(descriptor);
  if (size < 0 || data == MAP_FAILED) return false;
  *mapping = (Mapping){data, (size_t)size};
  return true;
}

void file_unmap(Mapping *mapping) {
  if (mapping->data) munmap((void *)mapping->data, mapping->size);
  *mapping = (Mapping){0};
}

void prefer_large_pages(void *data, size_t size) {
#ifdef MADV_HUGEPAGE
  const size_t page = 2 << 20, skipped = -(uintptr_t)data % page;
  if (size >= skipped + page) madvise((char *)data + skipped, size - skipped, MADV_HUGEPAGE);
#else
  (void)data, (void)size;
#endif
}

size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

bool pages_replace(void *data, size_t size) {
  return mmap(data, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) != MAP_FAILED;
}

Folder folder_open_private(const char *path) {
  Folder folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct stat status;
  if (folder >= 0 && !fstat(folder, &status) && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
    return folder;
  folder_close(folder);
  return NO_FOLDER;
}

void descriptor_close(int descriptor) { close(descriptor); }

void folder_close(Folder folder) {
  if (folder >= 0) close(folder);
}

FILE *folder_open_file(Folder folder, const char *name, FileMode mode) {
  return open_stream(folder, name, mode, O_NONBLOCK, 0600);
}

bool folder_rename(Folder folder, const char *from, const char *to) { return !renameat(folder, from, folder, to); }
void folder_remove(Folder folder, const char *name) { unlinkat(folder, name, 0); }

void folder_list(Folder folder, void (*visit)(void *context, const char *name, int64_t size, int64_t modified),
                 void *context) {
  int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
  if (!listing) {
    folder_close(descriptor);
    return;
  }
  struct stat status;
  for (const struct dirent *file; (file = readdir(listing));)
    if (!fstatat(folder, file->d_name, &status, AT_SYMLINK_NOFOLLOW))
      visit(context, file->d_name, status.st_size, status.st_mtime);
  closedir(listing);
}
