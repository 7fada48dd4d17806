/* Read ahead of each module that Cython has translated. It only makes that code faster. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Every error path calls this. Marked cold, it has the compiler move them out of the hot code. */
__attribute__((cold, unused)) static void __Pyx_AddTraceback(const char *, int, int, const char *);

/* Python 3.12 and 3.13 add to a reference count with a 32-bit store, and subtract with a 64-bit
   load. A processor cannot forward the one to the other, and stalls on each of the many such pairs
   in Cython's output. These count in the same way, with narrow loads and wide stores. */
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000 && SIZEOF_VOID_P == 8 && \
    !defined(Py_GIL_DISABLED) && !defined(Py_REF_DEBUG) && !defined(Py_STATS)

static inline void count_up(PyObject *object) {
  int32_t count = (int32_t)object->ob_refcnt_split[PY_BIG_ENDIAN];
  if (count >= 0) object->ob_refcnt = (Py_ssize_t)count + 1; /* below 0 it is immortal */
}

static inline void count_down(PyObject *object) {
  int32_t count = (int32_t)object->ob_refcnt_split[PY_BIG_ENDIAN];
  if (count < 0) return;
  object->ob_refcnt = count - 1;
  if (__builtin_expect(count == 1, 0)) _Py_Dealloc(object);
}

static inline void count_up_any(PyObject *object) {
  if (object) count_up(object);
}

static inline void count_down_any(PyObject *object) {
  if (object) count_down(object);
}

static inline PyObject *new_reference(PyObject *object) {
  count_up(object);
  return object;
}

#undef Py_INCREF
#undef Py_DECREF
#undef Py_XINCREF
#undef Py_XDECREF
#undef Py_NewRef
#define Py_INCREF(object) count_up((PyObject *)(object))
#define Py_DECREF(object) count_down((PyObject *)(object))
#define Py_XINCREF(object) count_up_any((PyObject *)(object))
#define Py_XDECREF(object) count_down_any((PyObject *)(object))
#define Py_NewRef(object) new_reference((PyObject *)(object))
#endif
