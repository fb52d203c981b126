/* What all systems do with paths in the same way. */
#include "base/platform.h"

#include <errno.h>

const char *path_name(const char *path) {
  const char *name = path + strlen(path);
  while (name > path && !strchr(SEPARATORS, name[-1])) name--;
  return name;
}

/* Goes from the end, since a root such as C: or //server/share cannot be created. */
static bool create_with_parents(char *path, bool is_private) {
  if (folder_create(path, is_private) || errno == EEXIST) return true;
  size_t parent = (size_t)(path_name(path) - path);
  if (errno != ENOENT || parent < 2) return false;
  path[parent - 1] = 0;
  bool has_parent = create_with_parents(path, is_private);
  path[parent - 1] = '/';
  return has_parent && (folder_create(path, is_private) || errno == EEXIST);
}

bool folders_create(const char *path, bool is_private) {
  char copy[PATH_BYTES];
  if (snprintf(copy, sizeof copy, "%s", path) < PATH_BYTES) return create_with_parents(copy, is_private);
  errno = ENAMETOOLONG;
  return false;
}
