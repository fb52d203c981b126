/* Writes small ONNX models in memory, so that an example needs no file. A real program loads what an exporter wrote. */
#ifndef TINY_ONNX_H
#define TINY_ONNX_H

#include <ingot/base.h>
#include <stdlib.h>
#include <string.h>

/* A Protocol Buffers message. The field numbers below are those of onnx.proto. */
typedef struct Message {
  unsigned char bytes[2048];
  size_t size;
} Message;

static inline void put_varint(Message *to, size_t value) {
  if (to->size + 10 > sizeof to->bytes) abort();
  for (; value > 127; value >>= 7) to->bytes[to->size++] = (unsigned char)(value | 128);
  to->bytes[to->size++] = (unsigned char)value;
}

static inline void put_number(Message *to, size_t field, size_t value) {
  put_varint(to, field << 3);
  put_varint(to, value);
}

static inline void put_bytes(Message *to, size_t field, const void *data, size_t size) {
  put_varint(to, field << 3 | 2);
  put_varint(to, size);
  if (to->size + size > sizeof to->bytes) abort();
  memcpy(to->bytes + to->size, data, size);
  to->size += size;
}

static inline void put_text(Message *to, size_t field, const char *text) { put_bytes(to, field, text, strlen(text)); }
static inline void put_message(Message *to, size_t field, Message part) { put_bytes(to, field, part.bytes, part.size); }

typedef struct Node {
  const char *domain, *type, *inputs[2], *output;
  const char *attribute; /* of an integer, or NULL */
  size_t value;
} Node;

static inline void add_node(Message *graph, Node node) {
  Message made = {0}, attribute = {0};
  for (int i = 0; i < 2 && node.inputs[i]; i++) put_text(&made, 1, node.inputs[i]);
  put_text(&made, 2, node.output);
  put_text(&made, 4, node.type);
  put_text(&made, 7, node.domain);
  if (node.attribute) {
    put_text(&attribute, 1, node.attribute);
    put_number(&attribute, 3, node.value);
    put_number(&attribute, 20, 2);
    put_message(&made, 5, attribute);
  }
  put_message(graph, 1, made);
}

static inline void add_matrix(Message *graph, const char *name, size_t rows, size_t columns, const float *values) {
  Message tensor = {0};
  put_number(&tensor, 1, rows);
  put_number(&tensor, 1, columns);
  put_number(&tensor, 2, INGOT_FLOAT32);
  put_text(&tensor, 8, name);
  put_bytes(&tensor, 9, values, rows * columns * sizeof *values);
  put_message(graph, 5, tensor);
}

/* A model from the float tensor "x", of any shape, to "y". It may use the default domain and "example". */
static inline Message finish_model(Message graph) {
  Message model = {0}, tensor = {0}, type = {0};
  put_number(&tensor, 1, INGOT_FLOAT32);
  put_message(&type, 1, tensor);
  put_number(&model, 1, 8);
  for (size_t i = 0; i < 2; i++) {
    Message port = {0}, opset = {0};
    put_text(&port, 1, i ? "y" : "x");
    put_message(&port, 2, type);
    put_message(&graph, 11 + i, port);
    put_text(&opset, 1, i ? "example" : "");
    put_number(&opset, 2, i ? 1 : 17);
    put_message(&model, 8, opset);
  }
  put_message(&model, 7, graph);
  return model;
}

#endif
