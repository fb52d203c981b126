/* Users' kernels: launched directly, or as ONNX operators. */
#include "native.h"

static PyObject *from_parameter(const void *item) {
  const ingot_parameter *p = item;
  return Py_BuildValue("NiiIIi", from_text(p->name), p->kind, p->type, p->place, p->bytes, p->written);
}

static void release_kernel(void *kernel) { ingot_kernel_release(kernel); }

static PyObject *create_kernel(PyObject *module, PyObject *args) {
  (void)module;
  ingot_device *device;
  ingot_kernel *kernel = NULL;
  ingot_kernel_desc desc = {0};
  const char *constants;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "O&ssy#", to_handle, &device, &desc.name, &desc.glsl, &constants, &size)) return NULL;
  desc.constants = (const ingot_constant *)constants;
  desc.constant_count = (size_t)size / sizeof *desc.constants;
  CALL(ingot_kernel_create(device, &desc, &kernel));
  const ingot_kernel_info *info = ingot_kernel_describe(kernel);
  PyObject *parameters = FROM_ARRAY(info->parameters, info->parameter_count, from_parameter);
  return Py_BuildValue("NN", wrap_handle(kernel, release_kernel), parameters);
}

static int to_threads(PyObject *tuple, void *result) {
  uint64_t *threads = result;
  return PyArg_ParseTuple(tuple, "KKK", &threads[0], &threads[1], &threads[2]);
}

/* The arguments are tensors, and the bytes of push constants. */
static PyObject *launch(PyObject *module, PyObject *args) {
  (void)module;
  ingot_stream *stream;
  ingot_kernel *kernel;
  ingot_grid grid;
  PyObject *list;
  if (!PyArg_ParseTuple(args, "O&O&O&O!", to_handle, &stream, to_handle, &kernel, to_threads, grid.threads,
                        &PyList_Type, &list))
    return NULL;
  size_t count = (size_t)PyList_Size(list);
  ingot_argument *arguments = PyMem_Calloc(count, sizeof *arguments);
  ingot_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
  bool converted = arguments && tensors;
  if (!converted) PyErr_NoMemory();
  for (size_t i = 0; converted && i < count; i++) {
    PyObject *item = PyList_GetItem(list, (Py_ssize_t)i);
    if (PyBytes_Check(item))
      arguments[i] = ingot_arg_bytes(PyBytes_AsString(item), (size_t)PyBytes_Size(item));
    else if ((converted = to_tensor(item, &tensors[i])))
      arguments[i] = ingot_arg_tensor(&tensors[i]);
  }
  ingot_status status = INGOT_ERROR_DRIVER;
  if (converted) UNLOCKED(status = ingot_launch_arguments(stream, kernel, grid, arguments, count));
  PyMem_Free(arguments);
  PyMem_Free(tensors);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *from_layout(const void *item) {
  const ingot_tensor *tensor = item;
  return Py_BuildValue("iN", tensor->type, from_shape(tensor));
}

static PyObject *from_double(const void *item) { return PyFloat_FromDouble(*(const double *)item); }

static PyObject *from_attributes(const ingot_operator_call *call, PyObject *names) {
  PyObject *list = PyList_New(PyTuple_Size(names));
  for (Py_ssize_t i = 0; list && i < PyTuple_Size(names); i++) {
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i), NULL);
    size_t count = name ? ingot_operator_attribute(call, name, NULL, 0) : 0;
    double *values = name ? PyMem_Calloc(count, sizeof *values) : NULL;
    PyObject *item =
        values ? FROM_ARRAY(values, ingot_operator_attribute(call, name, values, count), from_double) : NULL;
    if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
    PyMem_Free(values);
  }
  return list;
}

/* The Python side has checked the number of outputs and the size of the constants. */
static bool to_call(PyObject *result, ingot_operator_call *call) {
  PyObject *outputs;
  const char *constants;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(result, "OO&y#", &outputs, to_threads, call->threads, &constants, &size)) return false;
  memcpy(call->constants, constants, (size_t)size);
  for (size_t i = 0; i < call->output_count; i++)
    if (!PyArg_ParseTuple(PyList_GetItem(outputs, (Py_ssize_t)i), "iO&", &call->outputs[i].type, to_shape,
                          &call->outputs[i]))
      return false;
  return true;
}

/* An exception stays set on this thread, and comes out of the run that asked for the plan. */
static const char *plan_operator(void *user, ingot_operator_call *call) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = NULL;
  if (!PyErr_Occurred())
    result =
        PyObject_CallFunction(PyTuple_GetItem(user, 3), "NNn", FROM_ARRAY(call->inputs, call->input_count, from_layout),
                              from_attributes(call, PyTuple_GetItem(user, 4)), (Py_ssize_t)call->output_count);
  bool planned = result && to_call(result, call);
  Py_XDECREF(result);
  PyGILState_Release(gil);
  return planned ? NULL : "its plan raised an exception";
}

int to_operator(PyObject *spec, void *result) {
  ingot_operator *op = result;
  PyObject *plan, *attributes;
  *op = (ingot_operator){.plan = plan_operator, .user = spec};
  return PyArg_ParseTuple(spec, "ssO&OO!", &op->domain, &op->name, to_handle, &op->kernel, &plan, &PyTuple_Type,
                          &attributes);
}

PyMethodDef kernel_functions[] = {
    {"create_kernel", create_kernel, METH_VARARGS}, {"launch", launch, METH_VARARGS}, {0}};
