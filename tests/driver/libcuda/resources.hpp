// Entry points for devices, contexts, modules and memory.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "driver.hpp"

namespace fake {

constexpr std::size_t kTotalMemory = 1ull << 30;
constexpr int kMostSharedBytes = 232448;

inline int cuInit(unsigned) {
  ENTER(kNothing);
  if (!driver.controls.values["devices"]) return kNoDevice;
  if (!std::exchange(driver.is_started, true)) std::thread([] { driver.serve(); }).detach();
  return kSuccess;
}

inline int cuDriverGetVersion(int* version) {
  ENTER(kNothing);
  *version = driver.controls.values["version"];
  return kSuccess;
}

inline int cuGetErrorString(int, const char** text) {
  *text = "says the fake driver";
  return kSuccess;
}

// Devices

inline int cuDeviceGetCount(int* count) {
  ENTER(kInit);
  *count = driver.controls.values["devices"];
  return kSuccess;
}

inline int cuDeviceGet(int* device, int index) {
  ENTER(kInit);
  *device = index;
  return index < driver.controls.values["devices"] ? kSuccess : kInvalidDevice;
}

inline int cuDeviceGetName(char* name, int size, int device) {
  ENTER(kInit);
  std::snprintf(name, size, "Fake GPU %d", device);
  return kSuccess;
}

inline int cuDeviceTotalMem(std::size_t* bytes, int) {
  ENTER(kInit);
  *bytes = kTotalMemory;
  return kSuccess;
}

inline int answer(const std::map<int, long>& known, int attribute, int* value) {
  if (!known.count(attribute)) return kInvalidValue;
  *value = known.at(attribute);
  return kSuccess;
}

inline int cuDeviceGetAttribute(int* value, int attribute, int) {
  ENTER(kInit);
  return answer(
      {
          {75, 9}, {76, 0},                                  // compute capability
          {16, 132}, {10, 32},                               // SMs, warp size
          {2, 1024}, {3, 1024}, {4, 64},                     // block
          {5, 2147483647}, {6, 65535}, {7, 65535},           // grid
          {1, 1024}, {39, 2048}, {106, 32},                  // threads and blocks
          {12, 65536}, {82, 65536},                          // registers
          {8, 49152}, {97, kMostSharedBytes}, {81, 233472},  // shared memory
          {111, 1024},                                       // ...reserved for each block
          {95, 1}, {120, 1},                                 // cooperative, clusters
          {109, 1 << 27}, {126, 4},                          // access window, sync domains
          {115, driver.controls.values["pools"]},
      },
      attribute, value);
}

// Contexts

inline int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  ENTER(kInit);
  *context = kFirstContext + device;
  return driver.controls.fault;
}

inline int cuCtxGetCurrent(Handle* context) {
  ENTER(kInit);
  *context = current_context();
  return kSuccess;
}

inline int cuCtxGetDevice(int* device) {
  ENTER(kContext);
  *device = int(current_context() - kFirstContext);
  return kSuccess;
}

inline int cuStreamGetCtx(Handle handle, Handle* context) {
  ENTER(kInit);
  FIND(stream, streams, handle);
  *context = stream.partition ? stream.partition : stream.context;
  return kSuccess;
}

inline int cuCtxSetCurrent(Handle context) {
  ENTER(kInit);
  if (!context_depth) context_depth = 1;
  contexts[context_depth] = context;
  if (!context) --context_depth;
  return kSuccess;
}

inline int cuCtxPushCurrent(Handle context) {
  ENTER(kInit);
  if (context_depth + 1 == std::size(contexts)) return driver.misuse(kInvalidContext);
  contexts[++context_depth] = context;
  return kSuccess;
}

inline int cuCtxPopCurrent(Handle* context) {
  ENTER(kInit);
  if (!context_depth) return driver.misuse(kInvalidContext);
  if (context) *context = current_context();
  --context_depth;
  return kSuccess;
}

inline int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER(kContext);
  *least = 0, *greatest = -5;
  return kSuccess;
}

inline int cuThreadExchangeStreamCaptureMode(int* mode) {
  ENTER(kInit);
  std::swap(*mode, capture_mode);
  return kSuccess;
}

// Memory

inline int allocate(u64* address, std::size_t size, bool is_host) {
  if (!size) return kInvalidValue;
  if (size > kTotalMemory) return kOutOfMemory;
  void* memory = std::memset(std::aligned_alloc(256, (size + 255) / 256 * 256), 0xCD, size);
  *address = reinterpret_cast<u64>(memory);
  driver.allocations[*address] = {size, is_host, int(current_context() - kFirstContext)};
  return kSuccess;
}

inline int release(u64 address, bool is_host) {
  FIND(allocation, allocations, address);
  if (allocation.is_host != is_host) return driver.misuse(kInvalidValue);
  driver.allocations.erase(address);
  std::free(reinterpret_cast<void*>(address));
  return kSuccess;
}

inline const Allocation* allocation_of(u64 address, std::size_t size = 1) {
  auto after = driver.allocations.upper_bound(address);
  if (after == driver.allocations.begin()) return nullptr;
  auto& [start, allocation] = *--after;
  return address + size <= start + allocation.size ? &allocation : nullptr;
}

inline int cuMemAlloc(u64* address, std::size_t size) {
  ENTER(kContext);
  return allocate(address, size, false);
}

inline int cuMemAllocAsync(u64* address, std::size_t size, Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (!driver.controls.values["pools"]) return driver.misuse(kInvalidValue);
  return allocate(address, size, false);
}

inline int cuMemHostAlloc(u64* address, std::size_t size, unsigned) {
  ENTER(kContext);
  return allocate(address, size, true);
}

inline int cuMemFree(u64 address) {
  ENTER(kContext);
  call.wait_for_running_kernels();
  return release(address, false);
}

inline int cuMemFreeAsync(u64 address, Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  return release(address, false);
}

inline int cuMemFreeHost(u64 address) {
  ENTER(kContext);
  call.wait_for_running_kernels();
  return release(address, true);
}

inline int cuPointerGetAttributes(unsigned count, int* attributes, void** values, u64 address) {
  ENTER(kInit);
  const Allocation* found = allocation_of(address);
  for (unsigned i = 0; i < count; ++i) {
    auto set = [&](auto value) { std::memcpy(values[i], &value, sizeof value); };
    switch (attributes[i]) {
      case 2: set(!found ? 0 : found->is_host ? 1 : 2); break;  // memory type
      case 3: set(found && contexts[context_depth] ? address : 0); break;  // device pointer
      case 4: set(found && found->is_host ? address : 0); break;
      case 8: set(false); break;  // is managed
      case 9: set(found ? found->device : -2); break;
      case 11: set(found ? std::prev(driver.allocations.upper_bound(address))->first : 0); break;
      case 12: set(found ? found->size : 0); break;  // these two are its range
      default: return kInvalidValue;
    }
  }
  return kSuccess;
}

// Modules

inline int cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, int* options,
                              void** values) {
  ENTER(kContext);
  call.wait_for_running_kernels();
  constexpr int kErrorLog = 5;
  std::string text = image;
  if (std::count(text.begin(), text.end(), '{') != std::count(text.begin(), text.end(), '}')) {
    for (unsigned i = 0; i < count; ++i)
      if (options[i] == kErrorLog)
        std::strcpy(static_cast<char*>(values[i]), "ptxas fatal   : unbalanced braces");
    return kInvalidPtx;
  }
  u64 address = 0;
  allocate(&address, 8, false);
  u32* variable = reinterpret_cast<u32*>(address);
  variable[0] = 40, variable[1] = 0;
  driver.modules[*module = driver.new_handle()] = {text, current_context(), variable};
  return kSuccess;
}

inline int cuModuleUnload(Handle handle) {
  ENTER(kContext);
  call.wait_for_running_kernels();
  FIND(module, modules, handle);
  release(reinterpret_cast<u64>(module.variable), false);
  driver.modules.erase(handle);
  return kSuccess;
}

inline int cuModuleGetFunction(Handle* function, Handle handle, const char* symbol) {
  ENTER(kContext);
  FIND(module, modules, handle);
  const Kernel* kernel = find_kernel(symbol);
  if (!kernel || module.text.find(symbol) == std::string::npos) return kNotFound;
  driver.functions[*function = driver.new_handle()] = {kernel, handle};
  return kSuccess;
}

inline int cuModuleGetGlobal(u32** address, std::size_t* size, Handle handle, const char* symbol) {
  ENTER(kContext);
  FIND(module, modules, handle);
  if (std::strcmp(symbol, "conformance_total")) return kNotFound;
  *address = module.variable, *size = 8;
  return kSuccess;
}

constexpr int kMaxDynamicShared = 8;

inline int cuFuncGetAttribute(int* value, int attribute, Handle handle) {
  ENTER(kContext);
  FIND(function, functions, handle);
  // Threads; shared, constant and local bytes; registers.
  return answer(
      {{0, 1024}, {1, 0}, {2, 0}, {3, 0}, {4, 16}, {kMaxDynamicShared, function.max_dynamic_shared}},
      attribute, value);
}

inline int cuFuncSetAttribute(Handle handle, int attribute, int value) {
  ENTER(kContext);
  FIND(function, functions, handle);
  if (attribute != kMaxDynamicShared) return kSuccess;
  if (value > kMostSharedBytes) return kInvalidValue;
  function.max_dynamic_shared = value;
  return kSuccess;
}

}  // namespace fake
