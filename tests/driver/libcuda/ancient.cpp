// A driver for CUDA 11.8. It has no cuGetProcAddress_v2, which came with 12.0.
#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT int cuInit(unsigned) { return 0; }

EXPORT int cuDriverGetVersion(int* version) {
  *version = 11080;
  return 0;
}
