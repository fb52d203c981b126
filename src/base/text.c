#include "base/text.h"

#include <stdio.h>
#include <string.h>

static char *reserve(Text *text, size_t size) {
  text->data = arena_grow(text->arena, text->data, text->length, &text->capacity, size + 1, 1);
  return text->data + text->length;
}

void text_append(Text *text, const char *data, size_t size) {
  memcpy(reserve(text, size), data, size);
  text->length += size;
  text->data[text->length] = 0;
}

void text_add(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_format(Text *text, const char *format, ...) {
  for (size_t room = 128;;) {
    char *end = reserve(text, room);
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(end, room + 1, format, args);
    va_end(args);
    if (size <= room) {
      text->length += size;
      return;
    }
    room = size;
  }
}
