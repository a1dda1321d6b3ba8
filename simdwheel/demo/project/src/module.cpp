#include <Python.h>

#include "network.h"

namespace {

PyObject* scores_of(const float* images, Py_ssize_t count) {
  static const Network network;
  PyObject* scores = PyList_New(count * Network::kClasses);
  for (Py_ssize_t image = 0, next = 0; scores && image < count; ++image) {
    for (float score : network.classify(images + image * Network::kImageFloats)) {
      PyObject* number = PyFloat_FromDouble(score);
      if (!number) {
        Py_DECREF(scores);
        return nullptr;
      }
      PyList_SET_ITEM(scores, next++, number);
    }
  }
  return scores;
}

PyObject* classify(PyObject*, PyObject* images) {
  constexpr Py_ssize_t kImageBytes = Network::kImageFloats * sizeof(float);
  Py_buffer view;
  if (PyObject_GetBuffer(images, &view, PyBUF_SIMPLE) < 0) return nullptr;
  PyObject* scores = view.len % kImageBytes
                         ? PyErr_Format(PyExc_ValueError, "an image is %zd bytes", kImageBytes)
                         : scores_of(static_cast<const float*>(view.buf), view.len / kImageBytes);
  PyBuffer_Release(&view);
  return scores;
}

PyMethodDef methods[] = {
    {"classify", classify, METH_O, "Class scores for a buffer of 32x32x3 float32 images."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "simdwheel_demo", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_simdwheel_demo() {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "IMAGE_FLOATS", Network::kImageFloats) < 0) {
    Py_CLEAR(module);
  }
  return module;
}
