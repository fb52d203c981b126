/* The module, its errors and log, and conversions of plain values. */
#include "native.h"

bool forked;
unsigned long main_thread;
static PyObject *make_error, *logger;

static void note_fork(void) { forked = true; }

void watch_forks(void) {
  static bool watching;
  if (!watching) watching = around_fork(NULL, NULL, note_fork);
}

static void (*volatile cancel_call)(void *handle);
static void *volatile interruptible;

static void interrupt(void) {
  void *handle = interruptible;
  if (handle) cancel_call(handle);
}

void interruptible_begin(void (*cancel)(void *handle), void *handle) {
  if (PyThread_get_thread_ident() != main_thread) return;
  cancel_call = cancel;
  interruptible = handle;
  interrupt_watch(interrupt);
}

void interruptible_end(void) {
  if (PyThread_get_thread_ident() != main_thread) return;
  interrupt_unwatch();
  interruptible = NULL;
}

PyObject *from_text(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : Py_NewRef(Py_None);
}

PyObject *raise_status(ingot_status status) {
  if (PyErr_Occurred()) return NULL;
  const char *message =
      forked ? "a GPU driver does not survive fork(): start processes with multiprocessing's \"spawn\" method"
             : ingot_last_error();
  PyObject *error = PyObject_CallFunction(make_error, "iN", status, from_text(message));
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

PyObject *from_array(const void *items, size_t count, size_t size, PyObject *(*convert)(const void *item)) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    PyObject *item = convert((const char *)items + i * size);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
  }
  return list;
}

typedef struct Ownership {
  void (*release)(void *handle);
  PyObject *borrowed;
} Ownership;

static void release_capsule(PyObject *capsule) {
  Ownership *ownership = PyCapsule_GetContext(capsule);
  void *handle = PyCapsule_GetPointer(capsule, "ingot");
  UNLOCKED(ownership->release(handle));
  Py_XDECREF(ownership->borrowed);
  PyMem_Free(ownership);
}

PyObject *wrap_borrower(void *handle, void (*release)(void *handle), PyObject *borrowed) {
  Ownership *ownership = PyMem_Malloc(sizeof *ownership);
  PyObject *capsule = ownership ? PyCapsule_New(handle, "ingot", release_capsule) : PyErr_NoMemory();
  if (!capsule) {
    UNLOCKED(release(handle));
    PyMem_Free(ownership);
    return NULL;
  }
  Py_XINCREF(borrowed);
  *ownership = (Ownership){release, borrowed};
  PyCapsule_SetContext(capsule, ownership);
  return capsule;
}

PyObject *wrap_handle(void *handle, void (*release)(void *handle)) { return wrap_borrower(handle, release, NULL); }

int to_handle(PyObject *capsule, void *handle) {
  void *pointer = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "ingot");
  memcpy(handle, &pointer, sizeof pointer);
  return pointer || capsule == Py_None;
}

static void forward_log(void *user, ingot_log_level level, const char *message) {
  (void)user;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback); /* A handle may be released while an exception unwinds. */
  PyObject *result = PyObject_CallFunction(logger, "iN", level, from_text(message));
  if (!result) PyErr_WriteUnraisable(logger);
  Py_XDECREF(result);
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
}

static PyObject *start(PyObject *module, PyObject *args) {
  (void)module;
  if (!PyArg_ParseTuple(args, "OOk", &make_error, &logger, &main_thread)) return NULL;
  Py_INCREF(make_error);
  Py_INCREF(logger);
  ingot_set_log(forward_log, NULL);
  return from_text(ingot_version());
}

static PyObject *stop(PyObject *module, PyObject *args) {
  (void)module, (void)args;
  UNLOCKED(ingot_set_log(NULL, NULL));
  return Py_NewRef(Py_None);
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyMethodDef functions[] = {{"start", start, METH_VARARGS}, {"stop", stop, METH_NOARGS}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ingot._native", NULL, -1, functions};
  PyObject *module = PyModule_Create(&definition);
  if (module && (PyModule_AddFunctions(module, device_functions) || PyModule_AddFunctions(module, model_functions) ||
                 PyModule_AddFunctions(module, generate_functions) || PyModule_AddFunctions(module, kernel_functions) ||
                 PyModule_AddFunctions(module, cuda_functions) || memory_type_create()))
    Py_CLEAR(module);
  return module;
}
