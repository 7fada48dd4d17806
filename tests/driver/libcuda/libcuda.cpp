// A stand-in for libcuda.so.1, with real asynchrony and no GPU. tests/driver/fake.py builds it.
//
// It exports cuGetProcAddress, which is all that cuda-bindings looks up, and the tests' controls.
#include "partitions.hpp"

using namespace fake;

#define EXPORT extern "C" __attribute__((visibility("default")))
#define ENTRY(name) {#name, reinterpret_cast<void*>(name)}

EXPORT int cuGetProcAddress_v2(const char* symbol, void** function, int, u64, int* status) {
  static const auto& entries = *new std::map<std::string, void*>{
      {"cuGetProcAddress", reinterpret_cast<void*>(cuGetProcAddress_v2)},
      ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuGetErrorString), ENTRY(cuDeviceGetCount),
      ENTRY(cuDeviceGet), ENTRY(cuDeviceGetName), ENTRY(cuDeviceTotalMem),
      ENTRY(cuDeviceGetAttribute), ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuCtxGetCurrent),
      ENTRY(cuCtxSetCurrent), ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent),
      ENTRY(cuCtxGetDevice), ENTRY(cuStreamGetCtx),
      ENTRY(cuCtxGetStreamPriorityRange), ENTRY(cuThreadExchangeStreamCaptureMode),
      ENTRY(cuMemAlloc), ENTRY(cuMemAllocAsync), ENTRY(cuMemHostAlloc), ENTRY(cuMemFree),
      ENTRY(cuMemFreeAsync), ENTRY(cuMemFreeHost), ENTRY(cuPointerGetAttributes),
      ENTRY(cuModuleLoadDataEx), ENTRY(cuModuleUnload), ENTRY(cuModuleGetFunction),
      ENTRY(cuModuleGetGlobal), ENTRY(cuFuncGetAttribute), ENTRY(cuFuncSetAttribute),
      ENTRY(cuStreamCreateWithPriority), ENTRY(cuStreamCreate), ENTRY(cuStreamSetAttribute),
      ENTRY(cuStreamDestroy), ENTRY(cuStreamIsCapturing), ENTRY(cuStreamQuery),
      ENTRY(cuStreamSynchronize), ENTRY(cuEventCreate), ENTRY(cuEventDestroy), ENTRY(cuEventRecord),
      ENTRY(cuStreamWaitEvent), ENTRY(cuEventQuery), ENTRY(cuEventElapsedTime),
      ENTRY(cuEventSynchronize),
      ENTRY(cuMemcpyAsync), ENTRY(cuMemcpy2DAsync),
      ENTRY(cuMemsetD8Async), ENTRY(cuLaunchKernelEx),
      ENTRY(cuOccupancyMaxActiveClusters), ENTRY(cuGraphCreate), ENTRY(cuGraphDestroy),
      ENTRY(cuGraphAddKernelNode), ENTRY(cuGraphInstantiateWithFlags),
      ENTRY(cuGraphExecKernelNodeSetParams), ENTRY(cuGraphExecDestroy), ENTRY(cuGraphLaunch),
      ENTRY(cuStreamBeginCapture), ENTRY(cuStreamEndCapture), ENTRY(cuGraphGetNodes),
      ENTRY(cuGraphNodeGetType),
      ENTRY(cuDeviceGetDevResource), ENTRY(cuDevSmResourceSplitByCount),
      ENTRY(cuDevResourceGenerateDesc), ENTRY(cuGreenCtxCreate), ENTRY(cuGreenCtxDestroy),
      ENTRY(cuGreenCtxGetDevResource), ENTRY(cuGreenCtxStreamCreate),
  };
  auto found = entries.find(symbol);
  *function = found == entries.end() ? nullptr : found->second;
  if (status) *status = !*function;
  return kSuccess;
}

namespace {

// Holds the lock while a control changes something, and then lets every thread look again.
struct Change {
  std::lock_guard<std::mutex> lock{driver.mutex};
  ~Change() {
    driver.has_work.notify_all();
    driver.has_changed.notify_all();
  }
};

}  // namespace

// Mend a fault, drop queued work and undo every control. Resources stay.
EXPORT void fake_reset() {
  Change change;
  driver.controls = {};
  for (auto& [handle, stream] : driver.streams) stream.steps.clear(), stream.is_capturing = false;
}

EXPORT void fake_set(const char* name, long value) {
  Change change;
  driver.controls.values[name] = value;
}

// A setting, the calls of an entry point, or how many of some resource exist.
EXPORT long fake_get(const char* name) {
  std::lock_guard lock(driver.mutex);
  auto& values = driver.controls.values;
  values["fault"] = driver.controls.fault;
  values["events"] = driver.events.size();
  values["partitions"] = driver.partitions.size();
  values["modules"] = driver.modules.size();
  values["allocations"] = driver.allocations.size();
  values["graphs"] = driver.graphs.size() + driver.executables.size();
  values["streams"] = values["queued"] = 0;
  for (auto& [handle, stream] : driver.streams) {
    values["streams"] += !stream.is_destroyed;
    values["queued"] += stream.steps.size();
  }
  return values[name];
}

EXPORT void fake_hold(Handle stream, bool is_held) {
  Change change;
  if (is_held)
    driver.controls.held.insert(stream);
  else
    driver.controls.held.erase(stream);
}

EXPORT void fake_stall(const char* name, bool is_stalled) {
  Change change;
  if (is_stalled)
    driver.controls.stalled.insert(name);
  else
    driver.controls.stalled.erase(name);
}

EXPORT void fake_fail(const char* name, int code, int calls_to_spare) {
  Change change;
  driver.controls.injected[name] = {code, calls_to_spare};
}

EXPORT void fake_fault(int code) {
  Change change;
  driver.controls.fault = code;
}

// Begin or end a capture. Returns whether the stream's last one was spoiled.
EXPORT bool fake_capture(Handle handle, bool is_capturing) {
  Change change;
  Stream& stream = driver.streams.at(handle);
  stream.is_capturing = is_capturing;
  return std::exchange(stream.capture_is_spoiled, false);
}

EXPORT std::size_t fake_attributes(char* into, std::size_t size) {
  std::lock_guard lock(driver.mutex);
  return driver.controls.attributes.copy(into, size);
}
