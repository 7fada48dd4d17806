// The limit: launches from C, with no checks, no ordering and one wait at the end.
#include <dlfcn.h>
#include <stddef.h>

typedef int (*Launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      void*, void**, void**);
typedef int (*Synchronize)(void*);

int launch_loop(void* function, unsigned grid, unsigned block, void* stream, void** arguments,
                int count) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  Launch launch = (Launch)dlsym(driver, "cuLaunchKernel");
  Synchronize synchronize = (Synchronize)dlsym(driver, "cuStreamSynchronize");
  for (int i = 0; i < count; i++) {
    int code = launch(function, grid, 1, 1, block, 1, 1, 0, stream, arguments, NULL);
    if (code) return code;
  }
  return synchronize(stream);
}
