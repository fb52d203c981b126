/* Writes small ONNX models. The numbers are those of the fields in onnx.proto. */
#include "cli.h"

#include <string.h>

typedef struct Writer {
  unsigned char *data;
  size_t size;
} Writer;

/* A length is padded to this many bytes, so that it can be filled in after what it measures. */
enum { LENGTH_BYTES = 5 };

static void varint(Writer *w, uint64_t value, int least_bytes) {
  do {
    bool more = --least_bytes > 0 || value > 127;
    w->data[w->size++] = (unsigned char)((value & 127) | more << 7);
    value >>= 7;
  } while (least_bytes > 0 || value);
}

static void number(Writer *w, int field, int64_t value) {
  varint(w, (uint64_t)field << 3, 1);
  varint(w, (uint64_t)value, 1);
}

static size_t begin(Writer *w, int field) {
  varint(w, (uint64_t)field << 3 | 2, 1);
  return w->size += LENGTH_BYTES;
}

static void end(Writer *w, size_t start) {
  varint(&(Writer){w->data, start - LENGTH_BYTES}, w->size - start, LENGTH_BYTES);
}

static void bytes(Writer *w, int field, const void *data, size_t size) {
  size_t start = begin(w, field);
  memcpy(w->data + start, data, size);
  w->size += size;
  end(w, start);
}

static void write_node(Writer *w, const Node *node) {
  size_t start = begin(w, 1);
  for (const char *input = node->inputs; *input; input++) bytes(w, 1, input, 1);
  bytes(w, 2, node->output, 1);
  bytes(w, 4, node->op, strlen(node->op));
  for (const Attribute *a = node->attributes; a < node->attributes + COUNT_OF(node->attributes) && a->name; a++) {
    size_t attribute = begin(w, 5);
    bytes(w, 1, a->name, strlen(a->name));
    if (!a->count) number(w, 3, a->values[0]);
    for (int i = 0; i < a->count; i++) number(w, 8, a->values[i]);
    number(w, 20, a->count ? 7 : 2); /* INTS or INT */
    end(w, attribute);
  }
  end(w, start);
}

static void write_weight(Writer *w, char name, const ingot_tensor *tensor) {
  size_t start = begin(w, 5);
  for (int i = 0; i < tensor->rank; i++) number(w, 1, tensor->shape[i]);
  number(w, 2, tensor->type);
  bytes(w, 8, &name, 1);
  bytes(w, 9, tensor->data, ingot_tensor_bytes(tensor));
  end(w, start);
}

static void write_port(Writer *w, int field, char name, const ingot_tensor *like) {
  size_t port = begin(w, field);
  bytes(w, 1, &name, 1);
  size_t type = begin(w, 2);
  size_t tensor = begin(w, 1);
  number(w, 1, like->type);
  if (like->rank >= 0) {
    size_t shape = begin(w, 2);
    for (int i = 0; i < like->rank; i++) {
      size_t dimension = begin(w, 1);
      number(w, 1, like->shape[i]);
      end(w, dimension);
    }
    end(w, shape);
  }
  end(w, tensor);
  end(w, type);
  end(w, port);
}

ingot_status builtin_load(ingot_device *device, ingot_precision precision, const Node *nodes,
                          const ingot_tensor *tensors, size_t count, ingot_type result, ingot_model **model) {
  const size_t part_bytes = 1024; /* more than any node, port or weight takes, but for its values */
  size_t capacity = 2 * part_bytes;
  for (const Node *node = nodes; node->op; node++) capacity += part_bytes;
  for (size_t i = 1; i < count; i++) capacity += part_bytes + ingot_tensor_bytes(&tensors[i]);
  Writer w = {allocate(capacity, 1)};

  number(&w, 1, 13); /* the version of the format */
  size_t opset = begin(&w, 8);
  number(&w, 2, 25); /* the first in which Cast takes every ingot_type */
  end(&w, opset);
  size_t graph = begin(&w, 7);
  for (const Node *node = nodes; node->op; node++) write_node(&w, node);
  for (size_t i = 1; i < count; i++) write_weight(&w, (char)('a' + i), &tensors[i]);
  write_port(&w, 11, 'a', &tensors[0]);
  write_port(&w, 12, 'y', &(ingot_tensor){.type = result, .rank = -1});
  end(&w, graph);
  return ingot_model_load_memory(device, w.data, w.size, &(ingot_model_options){.precision = precision}, model);
}
