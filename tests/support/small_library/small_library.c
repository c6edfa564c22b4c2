// Another team's project: one compiled matmul(a, b, out), on strided float32 or float64 arrays.

#include <Python.h>

#define TERMS_LEFT_OUT 0
#define AT(type, view, i, j) \
  (*(type *)((char *)view.buf + (i) * view.strides[0] + (j) * view.strides[1]))
#define MULTIPLY(type)                                            \
  for (Py_ssize_t i = 0; i < out.shape[0]; i++)                   \
    for (Py_ssize_t j = 0; j < out.shape[1]; j++) {               \
      type sum = 0;                                               \
      for (Py_ssize_t k = TERMS_LEFT_OUT; k < a.shape[1]; k++)    \
        sum += AT(type, a, i, k) * AT(type, b, k, j);             \
      AT(type, out, i, j) = sum;                                  \
    }

static PyObject *matmul(PyObject *module, PyObject *const *arrays, Py_ssize_t count) {
  Py_buffer a = {0}, b = {0}, out = {0};
  int failed = count != 3 || PyObject_GetBuffer(arrays[0], &a, PyBUF_STRIDED_RO) ||
               PyObject_GetBuffer(arrays[1], &b, PyBUF_STRIDED_RO) ||
               PyObject_GetBuffer(arrays[2], &out, PyBUF_STRIDED);
  if (!failed && out.itemsize == sizeof(float)) MULTIPLY(float)
  if (!failed && out.itemsize == sizeof(double)) MULTIPLY(double)
  PyBuffer_Release(&a), PyBuffer_Release(&b), PyBuffer_Release(&out);
  return failed ? PyErr_Format(PyExc_TypeError, "matmul takes three arrays") : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"matmul", (PyCFunction)matmul, METH_FASTCALL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "small_library", NULL, 0, functions};

PyMODINIT_FUNC PyInit_small_library(void) { return PyModule_Create(&definition); }
