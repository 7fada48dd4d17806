/* Included before each module that Cython has translated. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Every error path calls this. Marked cold, it has the compiler move them out of the hot code. */
__attribute__((cold, unused)) static void __Pyx_AddTraceback(const char *, int, int, const char *);
