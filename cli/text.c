/* Text files, and their encodings. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

int character_length(const unsigned char *s) {
  int length = *s < 0x80 ? 1 : *s < 0xc2 ? 0 : *s < 0xe0 ? 2 : *s < 0xf0 ? 3 : *s < 0xf5 ? 4 : 0;
  for (int i = 1; i < length; i++)
    if ((s[i] & 0xc0) != 0x80) return 0;
  int start = *s << 8 | s[1];
  bool overlong = (*s == 0xe0 && start < 0xe0a0) || (*s == 0xf0 && start < 0xf090);
  bool not_unicode = (*s == 0xed && start >= 0xeda0) || start >= 0xf490;
  return overlong || not_unicode ? 0 : length;
}

typedef struct Encoding {
  const char *name, *mark;
  size_t width; /* of a code unit, and of the mark */
  bool big_endian;
} Encoding;

/* UTF-32 comes first, since one of its marks starts with one of UTF-16's. */
static const Encoding wide_encodings[] = {{"UTF-32", "\xff\xfe\0\0", 4, false},
                                          {"UTF-32", "\0\0\xfe\xff", 4, true},
                                          {"UTF-16", "\xff\xfe", 2, false},
                                          {"UTF-16", "\xfe\xff", 2, true}};

static uint32_t code_unit(const Encoding *encoding, const unsigned char *at) {
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding->width; i++)
    unit = unit << 8 | at[encoding->big_endian ? i : encoding->width - 1 - i];
  return unit;
}

static unsigned char *put_character(unsigned char *out, uint32_t code) {
  int rest = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (unsigned char)((rest ? 0xff80U >> rest : 0) | code >> 6 * rest);
  while (rest--) *out++ = (unsigned char)(0x80 | (code >> 6 * rest & 0x3f));
  return out;
}

static unsigned char *to_utf8(const char *path, const Encoding *encoding, const unsigned char *data, size_t *size) {
  unsigned char *text = allocate(*size + 1, 2), *out = text;
  for (size_t at = 0; at < *size; at += encoding->width) {
    if (*size - at < encoding->width)
      die(EXIT_FAILURE, "%s is marked as %s, and ends within a character", path, encoding->name);
    uint32_t code = code_unit(encoding, data + at);
    bool opens_pair = encoding->width == 2 && code >> 10 == 0xd800 >> 10 && at + 4 <= *size;
    if (opens_pair && code_unit(encoding, data + at + 2) >> 10 == 0xdc00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (code_unit(encoding, data + at) & 0x3ff));
    }
    if (!code || code > 0x10ffff || code >> 11 == 0xd800 >> 11)
      die(EXIT_FAILURE, "%s is marked as %s, and has no valid character at byte %zu", path, encoding->name, at);
    out = put_character(out, code);
  }
  *size = (size_t)(out - text);
  return text;
}

static char *read_text(const char *path) {
  size_t size, line = 1;
  unsigned char *text = read_file(path, &size);
  for (const Encoding *e = wide_encodings; e < wide_encodings + COUNT_OF(wide_encodings); e++)
    if (size >= e->width && !memcmp(text, e->mark, e->width)) text = to_utf8(path, e, text, &size);
  if (memchr(text, 0, size))
    die(EXIT_FAILURE, "%s is not UTF-8 text: it has zero bytes, as UTF-16 without a byte order mark does", path);
  for (const unsigned char *c = text; *c; c += character_length(c)) {
    if (!character_length(c))
      die(EXIT_FAILURE, "%s is not UTF-8 text: line %zu has the byte 0x%02x; save it with that encoding", path, line,
          *c);
    line += *c == '\n' || (*c == '\r' && c[1] != '\n');
  }
  return (char *)text;
}

Words read_lines(const char *path) {
  char *text = read_text(path);
  Words lines = {allocate(strlen(text) + 1, sizeof *lines.at)};
  while (text[strspn(text, " \t\r\n")]) {
    char *end = text + strcspn(text, "\r\n"), *next = end + (strncmp(end, "\r\n", 2) ? *end != 0 : 2);
    /* Files that were joined have a mark at the start of each. */
    while (!strncmp(text, "\xef\xbb\xbf", 3)) text += 3;
    text += strspn(text, " \t");
    while (end > text && strchr(" \t", end[-1])) end--;
    *end = 0;
    lines.at[lines.count++] = text;
    text = next;
  }
  return lines;
}
