/* Parses a file's messages without copying its weights.
 *
 * protobuf-c copies every field of bytes, and follows nesting to any depth. So it is given an outline of the file: the
 * declared fields alone, to a checked depth, with each tensor's contents replaced by their place in the file. */
#include "onnx/reader.h"

#include <string.h>

enum { WIRE_NUMBER, WIRE_EIGHT_BYTES, WIRE_SIZED, WIRE_FOUR_BYTES = 5 };
enum { FLOAT_DATA = 4, RAW_DATA = 9, DOUBLE_DATA = 10 };
enum { FLOATS_TAG = 7 << 3 | WIRE_FOUR_BYTES, INTS_TAG = 8 << 3 | WIRE_NUMBER }; /* of an attribute */

enum {
  MAX_DEPTH = 3 * MAX_NESTING + 8, /* a graph lies in an attribute, in a node */
  LENGTH_BYTES = 5,
  PARSER_BYTES = 256 << 20, /* two bytes can ask the parser for hundreds, so it gets this much... */
  PARSER_GROWTH = 8         /* ...and this many times the size of the outline */
};

typedef struct Place {
  uint64_t offset, size;
} Place;

/* Without data, it only measures. */
typedef struct Outline {
  Reader *r;
  uint8_t *data;
  size_t size, capacity, parser_budget;
} Outline;

static bool read_number(const uint8_t **at, const uint8_t *end, uint64_t *number) {
  *number = 0;
  for (int shift = 0; shift < 64 && *at < end; shift += 7) {
    *number |= (uint64_t)(**at & 0x7f) << shift;
    if (*(*at)++ < 0x80) return true;
  }
  return false;
}

/* In a fixed width, so that a length can be filled in later. */
static void put_number(const Outline *o, size_t offset, uint64_t number, size_t width) {
  for (size_t i = 0; o->data && offset + width <= o->capacity && i < width; i++, number >>= 7)
    o->data[offset + i] = (uint8_t)((number & 0x7f) | (i + 1 < width ? 0x80 : 0));
}

static void append(Outline *o, const void *data, size_t size) {
  if (o->data && o->size + size <= o->capacity) memcpy(o->data + o->size, data, size);
  o->size += size;
}

/* Packed floats have the same bytes as raw ones. */
static bool holds_contents(const ProtobufCMessageDescriptor *message, uint64_t field, uint64_t size) {
  bool floats = (field == FLOAT_DATA || field == DOUBLE_DATA) && size > ONNX_HOST_WEIGHT_BYTES;
  return message == &ingot_pb__tensor__descriptor && (field == RAW_DATA || floats);
}

/* Moves past a field's number, or else reads the size of its bytes. Returns whether they are there. */
static bool read_size(const uint8_t **at, const uint8_t *end, size_t wire, uint64_t *size) {
  if (wire == WIRE_EIGHT_BYTES || wire == WIRE_FOUR_BYTES)
    *size = wire == WIRE_EIGHT_BYTES ? 8 : 4;
  else if (wire > WIRE_SIZED || !read_number(at, end, size))
    return false;
  if (wire == WIRE_NUMBER) *size = 0;
  return *size <= (uint64_t)(end - *at);
}

/* Packs the run of numbers with the tag at `*at`. Apart, each would cost the parser many times its size, and a forest
 * has millions. */
static bool pack_run(Outline *o, const uint8_t **at, const uint8_t *end) {
  uint8_t tag = **at;
  append(o, &(uint8_t){(uint8_t)((tag & ~7) | WIRE_SIZED)}, 1);
  size_t body = o->size += LENGTH_BYTES;
  for (uint64_t size; *at < end && **at == tag; *at += size) {
    const uint8_t *start = ++*at;
    if (!read_size(at, end, tag & 7, &size)) return false;
    append(o, start, (size_t)(*at - start) + size);
  }
  put_number(o, body - LENGTH_BYTES, o->size - body, LENGTH_BYTES);
  return true;
}

static bool outline(Outline *o, const ProtobufCMessageDescriptor *message, const uint8_t *at, const uint8_t *end,
                    int depth) {
  if (depth > MAX_DEPTH) refuse_nesting(o->r->arena);
  while (at < end) {
    const uint8_t *start = at;
    uint64_t tag, size = 0;
    if (!read_number(&at, end, &tag) || tag >> 32 || tag < 8) return false;
    size_t tag_bytes = (size_t)(at - start), wire = tag & 7;
    if (message == &ingot_pb__attribute__descriptor && (*start == FLOATS_TAG || *start == INTS_TAG)) {
      at = start;
      if (!pack_run(o, &at, end)) return false;
      continue;
    }
    if (!read_size(&at, end, wire, &size)) return false;

    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(message, (unsigned)(tag >> 3));
    if (wire == WIRE_SIZED && holds_contents(message, tag >> 3, size)) {
      append(o, (uint8_t[]){RAW_DATA << 3 | WIRE_SIZED, sizeof(Place)}, 2);
      append(o, &(Place){(uint64_t)(at - o->r->file.data), size}, sizeof(Place));
    } else if (wire == WIRE_SIZED && field && field->type == PROTOBUF_C_TYPE_MESSAGE) {
      append(o, start, tag_bytes);
      size_t body = o->size += LENGTH_BYTES;
      if (!outline(o, field->descriptor, at, at + size, depth + 1)) return false;
      put_number(o, body - LENGTH_BYTES, o->size - body, LENGTH_BYTES);
    } else if (field) {
      append(o, start, (size_t)(at - start) + size);
    }
    at += size;
  }
  return true;
}

static void *parser_alloc(void *context, size_t size) {
  Outline *o = context;
  if (size > o->parser_budget) reader_fail(o->r, "the file needs far more memory to parse than a model of its size");
  o->parser_budget -= size;
  return arena_alloc(&o->r->scratch, size, 1);
}

static void parser_free(void *context, void *memory) { (void)context, (void)memory; }

void *parse_file(Reader *r, const ProtobufCMessageDescriptor *message) {
  Outline measure = {r};
  const uint8_t *start = r->file.data;
  if (!r->file.size || !outline(&measure, message, start, start + r->file.size, 0) || measure.size > INT32_MAX)
    return NULL;
  Outline o = {r, arena_alloc(&r->scratch, measure.size, 1), 0, measure.size,
               PARSER_BYTES + PARSER_GROWTH * measure.size};
  if (!outline(&o, message, start, start + r->file.size, 0) || o.size != o.capacity) return NULL;
  r->model->info.fingerprint = hash_bytes(0, o.data, o.size);
  return protobuf_c_message_unpack(message, &(ProtobufCAllocator){parser_alloc, parser_free, &o}, o.size, o.data);
}

Mapping parsed_contents(const Reader *r, const IngotPb__Tensor *tensor) {
  Place place = {0};
  if (tensor->raw_data.len == sizeof place) memcpy(&place, tensor->raw_data.data, sizeof place);
  return (Mapping){r->file.data + place.offset, place.size};
}
