// Compiles only if the pump's hand-written declarations agree with NVIDIA's header.
#include <cuda.h>

#include "cuda_api.hpp"

using namespace gpusched;

#define SAME_PLACE(ours, our_field, theirs, their_field) \
  static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field))

static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
SAME_PLACE(LaunchConfig, geometry.grid, CUlaunchConfig, gridDimX);
SAME_PLACE(LaunchConfig, geometry.block, CUlaunchConfig, blockDimX);
SAME_PLACE(LaunchConfig, geometry.shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(LaunchConfig, stream, CUlaunchConfig, hStream);
SAME_PLACE(LaunchConfig, attributes, CUlaunchConfig, attrs);
SAME_PLACE(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs);

using TheirNode = CUDA_KERNEL_NODE_PARAMS_v2;
static_assert(sizeof(KernelNodeParams) == sizeof(TheirNode));
SAME_PLACE(KernelNodeParams, function, TheirNode, func);
SAME_PLACE(KernelNodeParams, geometry.grid, TheirNode, gridDimX);
SAME_PLACE(KernelNodeParams, geometry.block, TheirNode, blockDimX);
SAME_PLACE(KernelNodeParams, geometry.shared_bytes, TheirNode, sharedMemBytes);
SAME_PLACE(KernelNodeParams, arguments, TheirNode, kernelParams);
SAME_PLACE(KernelNodeParams, extra, TheirNode, extra);
SAME_PLACE(KernelNodeParams, kernel, TheirNode, kern);
SAME_PLACE(KernelNodeParams, context, TheirNode, ctx);

static_assert(sizeof(RowsCopy) == sizeof(CUDA_MEMCPY2D));
SAME_PLACE(RowsCopy, source.memory_type, CUDA_MEMCPY2D, srcMemoryType);
SAME_PLACE(RowsCopy, source.address, CUDA_MEMCPY2D, srcDevice);
SAME_PLACE(RowsCopy, source.pitch, CUDA_MEMCPY2D, srcPitch);
SAME_PLACE(RowsCopy, destination.address, CUDA_MEMCPY2D, dstDevice);
SAME_PLACE(RowsCopy, width, CUDA_MEMCPY2D, WidthInBytes);
SAME_PLACE(RowsCopy, height, CUDA_MEMCPY2D, Height);

static_assert(kAttributeBytes == sizeof(CUlaunchAttribute));
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kCaptureUnsupported == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
static_assert(kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);

template <class... Ours, class... Theirs>
constexpr bool agree(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return ((sizeof(Ours) == sizeof(Theirs)) && ...);
}

#define CHECK(name, ...) static_assert(agree((Result(*)(__VA_ARGS__)) nullptr, ::name), #name);
GPUSCHED_ENTRY_POINTS(CHECK)
CHECK(cuStreamGetCtx, Handle, Handle*)
