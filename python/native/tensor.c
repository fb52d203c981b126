/* Tensors to and from Python, and Memory, which owns what the library allocated for one. */
#include "native.h"

typedef struct Memory {
  PyObject base;
  ingot_tensor tensor;
  PyObject *sequence; /* the Memory that owns `tensor`, if this is one of its items */
} Memory;

static PyTypeObject *memory_type;

static void release(ingot_tensor *tensor) {
  if (!tensor->owned)
    UNLOCKED(ingot_buffer_release(tensor->buffer));
  else if (tensor->data && !tensor->holder)
    ingot_tensor_release(tensor); /* Giving up the GIL would cost more than freeing host memory. */
  else
    UNLOCKED(ingot_tensor_release(tensor));
}

static void memory_free(Memory *memory) {
  if (memory->sequence)
    Py_DECREF(memory->sequence);
  else
    release(&memory->tensor);
  PyObject_Free(memory);
  Py_DECREF((PyObject *)memory_type);
}

static int memory_view(Memory *memory, Py_buffer *view, int flags) {
  const ingot_tensor *tensor = &memory->tensor;
  Py_ssize_t size = tensor->data ? (Py_ssize_t)ingot_tensor_bytes(tensor) : 0;
  return PyBuffer_FillInfo(view, &memory->base, size ? tensor->data : (void *)memory, size, 0, flags);
}

int memory_type_create(void) {
  static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)memory_free}, {Py_bf_getbuffer, (void *)memory_view}, {0}};
  static PyType_Spec spec = {"ingot._native.Memory", sizeof(Memory), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  memory_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return !memory_type;
}

PyObject *from_shape(const ingot_tensor *tensor) {
  PyObject *shape = PyTuple_New(tensor->rank);
  for (int i = 0; shape && i < tensor->rank; i++) {
    PyObject *size = PyLong_FromLongLong(tensor->shape[i]);
    if (!size || PyTuple_SetItem(shape, i, size)) Py_CLEAR(shape);
  }
  return shape;
}

int to_shape(PyObject *shape, void *result) {
  ingot_tensor *tensor = result;
  Py_ssize_t rank = PyTuple_Size(shape);
  if (rank > INGOT_MAX_RANK) PyErr_Format(PyExc_ValueError, "rank %zd is over the limit of %d", rank, INGOT_MAX_RANK);
  for (tensor->rank = 0; !PyErr_Occurred() && tensor->rank < rank; tensor->rank++)
    tensor->shape[tensor->rank] = PyLong_AsLongLong(PyTuple_GetItem(shape, tensor->rank));
  return !PyErr_Occurred();
}

static int to_items(PyObject *list, ingot_tensor *tensor) {
  tensor->kind = INGOT_TENSOR_SEQUENCE;
  tensor->item_count = (size_t)PyList_Size(list);
  tensor->items = PyMem_Calloc(tensor->item_count, sizeof *tensor);
  if (!tensor->items) return PyErr_NoMemory() != NULL;
  for (size_t i = 0; i < tensor->item_count; i++)
    if (!to_tensor(PyList_GetItem(list, (Py_ssize_t)i), &tensor->items[i])) return 0;
  return 1;
}

int to_tensor(PyObject *spec, void *result) {
  ingot_tensor *tensor = result;
  PyObject *memory;
  *tensor = (ingot_tensor){0};
  if (!PyArg_ParseTuple(spec, "ziO&O", &tensor->name, &tensor->type, to_shape, tensor, &memory)) return 0;
  if (PyList_Check(memory)) return to_items(memory, tensor);
  if (memory == Py_None) {
    tensor->kind = INGOT_TENSOR_ABSENT;
  } else if (memory == Py_True) {
    tensor->on_device = true;
  } else if (Py_IS_TYPE(memory, memory_type)) {
    tensor->buffer = ((Memory *)memory)->tensor.buffer;
    tensor->offset = ((Memory *)memory)->tensor.offset;
  } else {
    Py_buffer view;
    if (PyObject_GetBuffer(memory, &view, PyBUF_SIMPLE)) return 0;
    tensor->data = view.buf;
    tensor->capacity = (size_t)view.len;
    PyBuffer_Release(&view); /* An array's bytes stay put while `spec` refers to it. */
  }
  return 1;
}

static PyObject *describe(ingot_tensor *tensor, PyObject *sequence) {
  if (tensor->kind == INGOT_TENSOR_ABSENT) return Py_NewRef(Py_None);
  Memory *memory = PyObject_New(Memory, memory_type);
  if (!memory) {
    if (!sequence) release(tensor);
    return NULL;
  }
  memory->tensor = *tensor;
  memory->sequence = Py_XNewRef(sequence);
  if (tensor->kind == INGOT_TENSOR) return Py_BuildValue("iNN", tensor->type, from_shape(tensor), memory);

  PyObject *list = PyList_New((Py_ssize_t)tensor->item_count);
  for (size_t i = 0; list && i < tensor->item_count; i++) {
    PyObject *item = describe(&tensor->items[i], &memory->base);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
  }
  Py_DECREF(&memory->base);
  return list;
}

PyObject *from_tensor(ingot_tensor *tensor) { return describe(tensor, NULL); }
