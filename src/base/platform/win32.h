/* What the two Windows files share. */
#ifndef INGOT_BASE_PLATFORM_WIN32_H
#define INGOT_BASE_PLATFORM_WIN32_H

#include "base/platform.h"

#include <errno.h>

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Passes `succeeded` on. If that is false, it sets errno from the system's last error. */
bool with_errno(bool succeeded);

bool to_utf16(const char *text, wchar_t wide[PATH_BYTES]);
bool to_utf8(const wchar_t *wide, char *text, size_t size);

#endif
