/* Writes JSON as it is given. */
#include "cli.h"

#include <math.h>

static void quote(FILE *file, const char *text) {
  putc('"', file);
  for (const unsigned char *s = (const unsigned char *)text; *s;) {
    int length = character_length(s);
    if (!length || *s < ' ' || *s == '"' || *s == '\\')
      fprintf(file, "\\u%04x", length ? *s : 0xfffd);
    else
      fprintf(file, "%.*s", length, s);
    s += length ? length : 1;
  }
  putc('"', file);
}

static FILE *begin_value(Json *json, const char *key) {
  if (json->has_items) fputs(", ", json->file);
  json->has_items = true;
  if (key) {
    quote(json->file, key);
    fputs(": ", json->file);
  }
  return json->file;
}

static void nest(Json *json, const char *key, const char *brackets) {
  putc(brackets[0], begin_value(json, key));
  json->closers[json->depth++] = brackets[1];
  json->has_items = false;
}

void json_object(Json *json, const char *key) { nest(json, key, "{}"); }
void json_array(Json *json, const char *key) { nest(json, key, "[]"); }

void json_end(Json *json) {
  putc(json->closers[--json->depth], json->file);
  if (!json->depth) putc('\n', json->file);
  json->has_items = true;
}

void json_text(Json *json, const char *key, const char *text) {
  if (text)
    quote(begin_value(json, key), text);
  else
    fputs("null", begin_value(json, key));
}

void json_number(Json *json, const char *key, double number) {
  if (isfinite(number))
    fprintf(begin_value(json, key), number == floor(number) ? "%.17g" : "%.12g", number);
  else
    json_text(json, key, NULL);
}

void json_bool(Json *json, const char *key, bool value) { fputs(value ? "true" : "false", begin_value(json, key)); }

void json_tensor(Json *json, const ingot_tensor *tensor) {
  json_text(json, "name", tensor->name);
  json_text(json, "type", ingot_type_name(tensor->type));
  json_array(json, "shape");
  for (int i = 0; i < tensor->rank; i++) json_number(json, NULL, (double)tensor->shape[i]);
  json_end(json);
}
