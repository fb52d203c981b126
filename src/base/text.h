/* Text that grows in an arena. */
#ifndef INGOT_BASE_TEXT_H
#define INGOT_BASE_TEXT_H

#include "base/arena.h"

/* Set `arena` and leave the rest zero. */
typedef struct Text {
  Arena *arena;
  char *data;
  size_t length, capacity;
} Text;

void text_append(Text *text, const char *data, size_t size);
void text_add(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) PRINTF_LIKE(2);
static inline const char *text_string(const Text *text) { return text->data ? text->data : ""; }

static inline bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

#endif
