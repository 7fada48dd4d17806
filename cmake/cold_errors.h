/* Every error path in Cython's output calls this. Marked cold, it has the compiler move those
   paths out of the hot code, which then takes far less of the instruction cache. */
__attribute__((cold, unused)) static void __Pyx_AddTraceback(const char *, int, int, const char *);
