/* Paths, files and folders, on Windows. */
#include "base/platform/win32.h"

#include <fcntl.h>
#include <io.h>

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, TICKS_PER_SECOND = 10000000 };

/* A path near MAX_PATH or over it works only in its extended form: \\?\C:\name, or \\?\UNC\server\name. */
static bool system_path(const char *path, wchar_t result[PATH_BYTES]) {
  enum { ROOM = 8, SHORT_ENOUGH = MAX_PATH - 13 };
  wchar_t full[PATH_BYTES - ROOM];
  if (!to_utf16(path, result)) return false;
  DWORD length = GetFullPathNameW(result, COUNT_OF(full), full, NULL);
  if (length >= COUNT_OF(full)) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  if (!with_errno(length && length < COUNT_OF(full))) return false;
  bool is_remote = full[1] == L'\\';
  if (length <= SHORT_ENOUGH || (is_remote && (full[2] == L'?' || full[2] == L'.'))) return true;
  wcscat(wcscpy(result, is_remote ? L"\\\\?\\UNC" : L"\\\\?\\"), full + is_remote);
  return true;
}

/* NULL on failure. With no `access` it opens a folder too. */
static HANDLE open_handle(const char *path, DWORD access, DWORD creation) {
  wchar_t wide[PATH_BYTES];
  if (!system_path(path, wide)) return NULL;
  HANDLE handle = CreateFileW(wide, access, SHARE_ALL, NULL, creation, access ? 0 : FILE_FLAG_BACKUP_SEMANTICS, NULL);
  return with_errno(handle != INVALID_HANDLE_VALUE) ? handle : NULL;
}

static HANDLE handle_of(FILE *file) { return (HANDLE)_get_osfhandle(_fileno(file)); }

bool path_resolve(const char *path, char resolved[PATH_BYTES]) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  if (!handle) return false;
  wchar_t wide[PATH_BYTES], *start = wide + wcslen(L"\\\\?\\");
  DWORD length = GetFinalPathNameByHandleW(handle, wide, PATH_BYTES, FILE_NAME_NORMALIZED);
  if (length >= PATH_BYTES) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  bool found = with_errno(length && length < PATH_BYTES);
  CloseHandle(handle);
  if (!found) return false;
  if (!wcsncmp(start, L"UNC\\", 4)) *(start += 2) = L'\\';
  for (wchar_t *at = start; (at = wcschr(at, L'\\'));) *at = L'/';
  return to_utf8(start, resolved, PATH_BYTES);
}

static PathKind identify(const char *path, BY_HANDLE_FILE_INFORMATION *info) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  if (!handle) return PATH_MISSING;
  bool on_disk = GetFileType(handle) == FILE_TYPE_DISK && GetFileInformationByHandle(handle, info);
  CloseHandle(handle);
  return !on_disk ? PATH_SPECIAL : info->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? PATH_FOLDER : PATH_FILE;
}

PathKind path_kind(const char *path) { return identify(path, &(BY_HANDLE_FILE_INFORMATION){0}); }

bool paths_are_one_file(const char *a, const char *b) {
  BY_HANDLE_FILE_INFORMATION first, second;
  return identify(a, &first) == PATH_FILE && identify(b, &second) == PATH_FILE &&
         first.dwVolumeSerialNumber == second.dwVolumeSerialNumber && first.nFileIndexHigh == second.nFileIndexHigh &&
         first.nFileIndexLow == second.nFileIndexLow;
}

bool name_is_device(const char *name) {
  static const char *const devices[] = {"aux", "con", "conin$", "conout$", "nul", "prn"};
  size_t length = strcspn(name, ". ");
  for (size_t i = 0; i < COUNT_OF(devices); i++)
    if (length == strlen(devices[i]) && !strncasecmp(name, devices[i], length)) return true;
  return length == 4 && name[3] >= '0' && name[3] <= '9' &&
         (!strncasecmp(name, "com", 3) || !strncasecmp(name, "lpt", 3));
}

/* The root of a drive exists, but creating it is denied. */
bool folder_create(const char *path, bool is_private) {
  (void)is_private;
  wchar_t wide[PATH_BYTES];
  if (!system_path(path, wide)) return false;
  if (with_errno(CreateDirectoryW(wide, NULL))) return true;
  if (GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES) errno = EEXIST;
  return false;
}

FILE *file_open(const char *path, FileMode mode) {
  static const DWORD creations[] = {
      [FILE_READ] = OPEN_EXISTING, [FILE_WRITE] = CREATE_ALWAYS, [FILE_WRITE_NEW] = CREATE_NEW};
  HANDLE handle = open_handle(path, mode == FILE_READ ? GENERIC_READ : GENERIC_WRITE, creations[mode]);
  if (!handle) return NULL;
  int descriptor = _open_osfhandle((intptr_t)handle, _O_NOINHERIT);
  FILE *file = descriptor < 0 ? NULL : _fdopen(descriptor, mode == FILE_READ ? "rb" : "wb");
  if (descriptor < 0)
    CloseHandle(handle);
  else if (!file)
    _close(descriptor);
  return file;
}

static int64_t regular_size(HANDLE handle) {
  LARGE_INTEGER size;
  if (GetFileType(handle) == FILE_TYPE_DISK) return with_errno(GetFileSizeEx(handle, &size)) ? size.QuadPart : -1;
  errno = ENODEV;
  return -1;
}

int64_t file_size(FILE *file) { return regular_size(handle_of(file)); }

int64_t file_read_at(FILE *file, uint64_t offset, void *data, size_t size) {
  enum { MOST_AT_ONCE = 1 << 30 };
  size_t done = 0;
  for (DWORD count = 1; count && done < size; done += count) {
    OVERLAPPED place = {0};
    place.Offset = (DWORD)(offset + done);
    place.OffsetHigh = (DWORD)((offset + done) >> 32);
    DWORD wanted = size - done < MOST_AT_ONCE ? (DWORD)(size - done) : MOST_AT_ONCE;
    bool was_read = ReadFile(handle_of(file), (char *)data + done, wanted, &count, &place);
    if (!with_errno(was_read || GetLastError() == ERROR_HANDLE_EOF)) return -1;
  }
  return (int64_t)done;
}

bool file_is_terminal(FILE *file) { return GetConsoleMode(handle_of(file), &(DWORD){0}); }
bool file_sync(FILE *file) { return with_errno(FlushFileBuffers(handle_of(file))); }

void file_touch(FILE *file) {
  HANDLE writable = ReOpenFile(handle_of(file), FILE_WRITE_ATTRIBUTES, SHARE_ALL, 0);
  if (writable == INVALID_HANDLE_VALUE) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(writable, NULL, NULL, &now);
  CloseHandle(writable);
}

bool file_rename(const char *from, const char *to) {
  wchar_t source[PATH_BYTES], target[PATH_BYTES];
  return system_path(from, source) && system_path(to, target) &&
         with_errno(MoveFileExW(source, target, MOVEFILE_REPLACE_EXISTING));
}

void file_remove(const char *path) {
  wchar_t wide[PATH_BYTES];
  if (system_path(path, wide)) DeleteFileW(wide);
}

bool file_map(const char *path, Mapping *mapping) {
  HANDLE handle = open_handle(path, GENERIC_READ, OPEN_EXISTING);
  if (!handle) return false;
  int64_t size = regular_size(handle);
  HANDLE section = size > 0 ? CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL) : NULL;
  const unsigned char *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0) : NULL;
  bool mapped = !size || (size > 0 && with_errno(data));
  if (section) CloseHandle(section);
  CloseHandle(handle);
  if (mapped) *mapping = (Mapping){data, (size_t)size};
  return mapped;
}

void file_unmap(Mapping *mapping) {
  if (mapping->data) UnmapViewOfFile(mapping->data);
  *mapping = (Mapping){0};
}

/* Large pages need a privilege here. */
void prefer_large_pages(void *data, size_t size) { (void)data, (void)size; }

size_t page_bytes(void) { return 4096; }

bool pages_replace(void *data, size_t size) {
  (void)data, (void)size;
  return false;
}

/* A folder is its absolute path. */

Folder folder_open_private(const char *path) {
  char resolved[PATH_BYTES];
  return path_kind(path) == PATH_FOLDER && path_resolve(path, resolved) ? _strdup(resolved) : NO_FOLDER;
}

void descriptor_close(int descriptor) { _close(descriptor); }

void folder_close(Folder folder) { free(folder); }

/* A path that is too long becomes empty, which no call takes. */
static const char *join(char path[PATH_BYTES], Folder folder, const char *name) {
  return snprintf(path, PATH_BYTES, "%s/%s", folder, name) < PATH_BYTES ? path : "";
}
#define INSIDE(folder, name) join((char[PATH_BYTES]){0}, folder, name)

FILE *folder_open_file(Folder folder, const char *name, FileMode mode) { return file_open(INSIDE(folder, name), mode); }

bool folder_rename(Folder folder, const char *from, const char *to) {
  return file_rename(INSIDE(folder, from), INSIDE(folder, to));
}

void folder_remove(Folder folder, const char *name) { file_remove(INSIDE(folder, name)); }

static int64_t from_halves(DWORD high, DWORD low) { return (int64_t)((uint64_t)high << 32 | low); }

void folder_list(Folder folder, void (*visit)(void *context, const char *name, int64_t size, int64_t modified),
                 void *context) {
  wchar_t pattern[PATH_BYTES];
  WIN32_FIND_DATAW file;
  HANDLE listing = system_path(INSIDE(folder, "*"), pattern) ? FindFirstFileW(pattern, &file) : INVALID_HANDLE_VALUE;
  if (listing == INVALID_HANDLE_VALUE) return;
  do {
    char name[PATH_BYTES];
    if (to_utf8(file.cFileName, name, sizeof name))
      visit(context, name, from_halves(file.nFileSizeHigh, file.nFileSizeLow),
            from_halves(file.ftLastWriteTime.dwHighDateTime, file.ftLastWriteTime.dwLowDateTime) / TICKS_PER_SECOND);
  } while (FindNextFileW(listing, &file));
  FindClose(listing);
}
