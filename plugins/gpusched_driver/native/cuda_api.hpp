// The slice of the CUDA driver API that the pump uses, as of CUDA 12.0.
//
// The entry points come from cuGetProcAddress at run time. So this builds with no CUDA headers,
// serves every driver from 12.0 on, and runs against a fake.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpusched {

using Result = int;
using Handle = void*;  // a context, stream, event, function, graph or graph node
using Address = std::uint64_t;

constexpr Result kSuccess = 0;
constexpr Result kNotReady = 600;
constexpr Result kCaptureUnsupported = 900;
constexpr unsigned kEventDisableTiming = 2;
constexpr int kCaptureModeRelaxed = 2;
constexpr std::size_t kAttributeBytes = 72;

struct Geometry {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
};

struct LaunchConfig {  // CUlaunchConfig
  Geometry geometry;
  Handle stream;
  const void* attributes;
  unsigned attribute_count;
};

struct RowsCopy {  // CUDA_MEMCPY2D_v2
  struct End {
    std::size_t x = 0, y = 0;
    int memory_type = 4;  // unified
    const void* host = nullptr;
    Address address;
    Handle array = nullptr;
    std::size_t pitch;

    End(Address address, std::size_t pitch) : address(address), pitch(pitch) {}
  } source, destination;
  std::size_t width, height;
};

struct KernelNodeParams {  // CUDA_KERNEL_NODE_PARAMS_v2
  Handle function;
  Geometry geometry;
  void** arguments;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

#define GPUSCHED_ENTRY_POINTS(X)                                                            \
  X(cuCtxSetCurrent, Handle)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                          \
  X(cuMemcpyAsync, Address, Address, std::size_t, Handle)                                   \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, Handle)                           \
  X(cuEventCreate, Handle*, unsigned)                                                       \
  X(cuEventDestroy, Handle)                                                                 \
  X(cuEventRecord, Handle, Handle)                                                          \
  X(cuEventQuery, Handle)                                                                   \
  X(cuEventElapsedTime, float*, Handle, Handle)                                             \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                                            \
  X(cuStreamQuery, Handle)                                                                  \
  X(cuStreamIsCapturing, Handle, int*)                                                      \
  X(cuGraphCreate, Handle*, unsigned)                                                       \
  X(cuGraphDestroy, Handle)                                                                 \
  X(cuGraphAddKernelNode, Handle*, Handle, const Handle*, std::size_t, const KernelNodeParams*) \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                       \
  X(cuGraphExecKernelNodeSetParams, Handle, Handle, const KernelNodeParams*)                \
  X(cuGraphExecDestroy, Handle)                                                             \
  X(cuGraphLaunch, Handle, Handle)

struct Cuda {
#define GPUSCHED_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  GPUSCHED_ENTRY_POINTS(GPUSCHED_DECLARE)
#undef GPUSCHED_DECLARE
  Result (*cuStreamGetCtx)(Handle, Handle*) = nullptr;  // only partitions need it
  Result (*cuEventSynchronize)(Handle) = nullptr;       // only printf needs it
  Result (*cuMemcpy2DAsync)(const RowsCopy*, Handle) = nullptr;  // only strided copies need it

  // `find` maps a name to its address, or to null. Returns whether it knew them all.
  template <class Find>
  bool load(Find find) {
#define GPUSCHED_LOAD(name, ...) \
  if (!(name = reinterpret_cast<decltype(name)>(find(#name)))) return false;
    GPUSCHED_ENTRY_POINTS(GPUSCHED_LOAD)
#undef GPUSCHED_LOAD
    cuStreamGetCtx = reinterpret_cast<decltype(cuStreamGetCtx)>(find("cuStreamGetCtx"));
    cuEventSynchronize = reinterpret_cast<decltype(cuEventSynchronize)>(find("cuEventSynchronize"));
    cuMemcpy2DAsync = reinterpret_cast<decltype(cuMemcpy2DAsync)>(find("cuMemcpy2DAsync"));
    return true;
  }
};

}  // namespace gpusched
