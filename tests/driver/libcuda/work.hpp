// Entry points for streams, events, launches and graphs.
#pragma once

#include "resources.hpp"

namespace fake {

// Streams

inline int cuStreamCreateWithPriority(Handle* stream, unsigned flags, int priority) {
  ENTER(kContext);
  if (flags != 1) driver.misuse(kSuccess);  // it would be ordered against the legacy stream
  auto& most_urgent = driver.controls.values["most urgent stream"];
  most_urgent = std::min<long>(most_urgent, priority);
  driver.streams[*stream = driver.new_handle()].context = current_context();
  return kSuccess;
}

inline int cuStreamCreate(Handle* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

inline int cuStreamSetAttribute(Handle handle, int attribute, const int* value) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (attribute != 3) return kInvalidValue;
  driver.controls.values["sync policy"] = *value;
  return kSuccess;
}

inline int cuStreamDestroy(Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  stream.is_destroyed = true;  // what it holds still runs
  if (stream.steps.empty()) driver.streams.erase(handle);
  return kSuccess;
}

inline int cuStreamIsCapturing(Handle handle, int* status) {
  ENTER(kInit);
  if (handle <= kLegacyStream && !current_context()) return kInvalidContext;
  FIND(stream, streams, handle ? handle : kLegacyStream);
  *status = stream.is_capturing;
  return kSuccess;
}

// A query is forbidden during any capture, unless its thread has asked to be let off.
inline int check_captures() {
  int code = kSuccess;
  if (capture_mode != kRelaxed)
    for (auto& [handle, stream] : driver.streams)
      if (stream.is_capturing) stream.capture_is_spoiled = true, code = kCaptureUnsupported;
  return code;
}

inline int cuStreamQuery(Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (int code = check_captures()) return code;
  return stream.steps.empty() ? kSuccess : kNotReady;
}

inline int cuStreamSynchronize(Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (int code = check_captures()) return code;
  driver.has_changed.wait(call.lock, [&] { return stream.steps.empty() || driver.controls.fault; });
  return driver.controls.fault;
}

// Events

inline int cuEventCreate(Handle* event, unsigned flags) {
  ENTER(kContext);
  driver.events[*event = driver.new_handle()] = {current_context(), !(flags & 2), nullptr};
  return kSuccess;
}

inline int cuEventDestroy(Handle handle) {
  ENTER(kContext);
  FIND(event, events, handle);
  driver.events.erase(handle);
  return kSuccess;
}

inline Step recording_of(Event& event) {
  return {[mark = event.mark = std::make_shared<Mark>()] {
    *mark = {true, Clock::now()};
    return kDone;
  }};
}

inline int cuEventRecord(Handle event_handle, Handle handle) {
  ENTER(kContext);
  FIND(event, events, event_handle);
  USE_STREAM(stream, handle);
  if (event.context != current_context()) return driver.misuse(kInvalidHandle);
  driver.queue(stream, recording_of(event));
  return kSuccess;
}

inline int cuStreamWaitEvent(Handle handle, Handle event_handle, unsigned) {
  ENTER(kContext);
  FIND(event, events, event_handle);
  USE_STREAM(stream, handle);
  if (event.mark)
    driver.queue(stream, {[mark = event.mark] { return mark->is_reached ? kDone : kRunning; }});
  return kSuccess;
}

inline int cuEventQuery(Handle handle) {
  ENTER(kContext);
  FIND(event, events, handle);
  if (int code = check_captures()) return code;
  return !event.mark || event.mark->is_reached ? kSuccess : kNotReady;
}

// Only a finished event may be waited for: nothing of ours blocks in the driver.
inline int cuEventSynchronize(Handle handle) {
  ENTER(kContext);
  FIND(event, events, handle);
  return !event.mark || event.mark->is_reached ? kSuccess : kNotReady;
}

inline int cuEventElapsedTime(float* milliseconds, Handle start_handle, Handle end_handle) {
  ENTER(kContext);
  FIND(start, events, start_handle);
  FIND(end, events, end_handle);
  if (!(start.timing && end.timing && start.mark && end.mark)) return driver.misuse(kInvalidHandle);
  if (!(start.mark->is_reached && end.mark->is_reached)) return kNotReady;
  using Milliseconds = std::chrono::duration<float, std::milli>;
  *milliseconds = Milliseconds(end.mark->time - start.mark->time).count();
  return kSuccess;
}

// Copies

inline int cuMemcpyAsync(u64 destination, u64 source, std::size_t size, Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (!allocation_of(destination, size) || !allocation_of(source, size))
    return driver.misuse(kInvalidValue);
  auto copy = [=] {
    std::memcpy(reinterpret_cast<void*>(destination), reinterpret_cast<void*>(source), size);
    return kDone;
  };
  driver.queue(stream, {copy, true});
  return kSuccess;
}

struct Memcpy2D {
  struct End {
    std::size_t x, y;
    int memory_type;
    u64 host, device, array;
    std::size_t pitch;
  } from, to;
  std::size_t width, height;
};

inline int cuMemcpy2DAsync(const Memcpy2D* request, Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  constexpr int kUnified = 4;
  Memcpy2D rows = *request;
  for (auto& end : {rows.from, rows.to})
    if (end.memory_type != kUnified || end.x || end.y || end.pitch < rows.width ||
        !allocation_of(end.device, (rows.height - 1) * end.pitch + rows.width))
      return driver.misuse(kInvalidValue);
  auto copy = [rows] {
    for (std::size_t row = 0; row < rows.height; ++row)
      std::memcpy(reinterpret_cast<void*>(rows.to.device + row * rows.to.pitch),
                  reinterpret_cast<void*>(rows.from.device + row * rows.from.pitch), rows.width);
    return kDone;
  };
  driver.queue(stream, {copy, true});
  return kSuccess;
}

inline int cuMemsetD8Async(u64 address, unsigned char value, std::size_t size, Handle handle) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  if (!allocation_of(address, size)) return driver.misuse(kInvalidValue);
  auto fill = [=] {
    std::memset(reinterpret_cast<void*>(address), value, size);
    return kDone;
  };
  driver.queue(stream, {fill, true});
  return kSuccess;
}

// Launches

struct Attribute {  // CUlaunchAttribute
  int id;
  union {
    u32 words[16];
    Handle event;
  };
};
static_assert(sizeof(Attribute) == 72);

struct LaunchConfig {  // CUlaunchConfig
  Geometry geometry;
  Handle stream;
  const Attribute* attributes;
  unsigned attribute_count;
};

struct NodeParams {  // the start of CUDA_KERNEL_NODE_PARAMS
  Handle function;
  Geometry geometry;
  void** arguments;
};

// The arguments are copied now, as the caller may reuse their memory at once.
inline int describe(const NodeParams& params, Node& node) {
  FIND(function, functions, params.function);
  FIND(module, modules, function.module);
  if (module.context != current_context()) return driver.misuse(kInvalidHandle);
  const Geometry& geometry = params.geometry;
  if (!geometry.threads() || geometry.threads_per_block() > 1024 ||
      geometry.shared_bytes > u32(function.max_dynamic_shared))
    return kInvalidValue;

  node.function = params.function;
  node.launch = {geometry, {}, module.variable};
  node.launch.multiprocessors = multiprocessors_of(contexts[context_depth]);
  void** argument = params.arguments;
  for (std::size_t size : function.kernel->sizes)
    node.launch.arguments.emplace_back(static_cast<char*>(*argument++), size);
  return kSuccess;
}

inline Step running_of(const Node& node) {
  auto attempt = [function = driver.functions.at(node.function), launch = node.launch]() mutable {
    if (!driver.modules.count(function.module)) return driver.misuse(700);
    if (launch.started == Clock::time_point{}) launch.started = Clock::now();
    return function.kernel->step(launch);
  };
  return {attempt, true};
}

inline int capture_launch(const Stream& stream, const NodeParams& params) {
  Graph& graph = driver.graphs.at(stream.captured);
  Node node;
  if (int code = describe(params, node)) return code;
  node.launch.multiprocessors = multiprocessors_of(stream.partition);
  if (!graph.empty()) node.after = {graph.rbegin()->first};
  graph[driver.new_handle()] = node;
  return kSuccess;
}

inline int cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** arguments, void**) {
  ENTER(kContext);
  auto found = driver.streams.find(config->stream);
  if (found != driver.streams.end() && found->second.captured)
    return capture_launch(found->second, {function, config->geometry, arguments});
  USE_STREAM(stream, config->stream);
  Node node;
  if (int code = describe({function, config->geometry, arguments}, node)) return code;
  node.launch.multiprocessors = multiprocessors_of(stream.partition);

  driver.controls.attributes.clear();
  for (unsigned i = 0; i < config->attribute_count; ++i) {
    const Attribute& attribute = config->attributes[i];
    driver.controls.attributes.append(reinterpret_cast<const char*>(&attribute), sizeof attribute);
    if (attribute.id == 4)
      node.launch.cluster_size = attribute.words[0] * attribute.words[1] * attribute.words[2];
    if (attribute.id == 7 || attribute.id == 12) {  // these events fire as the kernel begins
      FIND(event, events, attribute.event);
      if (event.timing) return kInvalidValue;
      driver.queue(stream, {recording_of(event).attempt, true});
    }
  }
  driver.queue(stream, running_of(node));
  return kSuccess;
}

inline int cuOccupancyMaxActiveClusters(int* count, Handle handle, const LaunchConfig* config) {
  ENTER(kContext);
  FIND(function, functions, handle);
  if (config->attribute_count != 1 || config->attributes[0].id != 4) return kInvalidValue;
  *count = 12 / config->attributes[0].words[0];
  return kSuccess;
}

// Graphs

inline int cuGraphCreate(Handle* graph, unsigned) {
  ENTER(kContext);
  driver.graphs[*graph = driver.new_handle()];
  return kSuccess;
}

inline int cuStreamBeginCapture(Handle handle, int) {
  ENTER(kContext);
  USE_STREAM(stream, handle);
  stream.is_capturing = true;
  driver.graphs[stream.captured = driver.new_handle()];
  return kSuccess;
}

inline int cuStreamEndCapture(Handle handle, Handle* graph) {
  ENTER(kContext);
  FIND(stream, streams, handle);
  if (!stream.captured) return kInvalidValue;
  *graph = std::exchange(stream.captured, 0);
  stream.is_capturing = false;
  if (!std::exchange(stream.capture_is_spoiled, false)) return kSuccess;
  driver.graphs.erase(*graph);
  return kCaptureUnsupported;
}

inline int cuGraphGetNodes(Handle handle, Handle* nodes, std::size_t* count) {
  ENTER(kContext);
  FIND(graph, graphs, handle);
  *count = graph.size();
  if (nodes)
    for (auto& [node, _] : graph) *nodes++ = node;
  return kSuccess;
}

inline int cuGraphNodeGetType(Handle, int* type) { return *type = 0, kSuccess; }  // a kernel

inline int cuGraphDestroy(Handle handle) {
  ENTER(kContext);
  return driver.graphs.erase(handle) ? kSuccess : driver.misuse(kInvalidHandle);
}

inline int cuGraphAddKernelNode(Handle* added, Handle handle, const Handle* after,
                                std::size_t count, const NodeParams* params) {
  ENTER(kContext);
  FIND(graph, graphs, handle);
  Node node{0, {}, {after, after + count}};
  for (Handle earlier : node.after)
    if (!graph.count(earlier)) return driver.misuse(kInvalidValue);
  if (int code = describe(*params, node)) return code;
  graph[*added = driver.new_handle()] = node;
  return kSuccess;
}

inline int cuGraphInstantiateWithFlags(Handle* executable, Handle handle, u64) {
  ENTER(kContext);
  FIND(graph, graphs, handle);
  driver.executables[*executable = driver.new_handle()] = graph;
  return kSuccess;
}

inline int cuGraphExecKernelNodeSetParams(Handle handle, Handle node, const NodeParams* params) {
  ENTER(kContext);
  FIND(graph, executables, handle);
  return graph.count(node) ? describe(*params, graph[node]) : driver.misuse(kInvalidValue);
}

inline int cuGraphExecDestroy(Handle handle) {
  ENTER(kContext);
  return driver.executables.erase(handle) ? kSuccess : driver.misuse(kInvalidHandle);
}

// The newest node goes as early as its edges allow, which shows up a missing one.
inline int cuGraphLaunch(Handle executable, Handle handle) {
  ENTER(kContext);
  FIND(graph, executables, executable);
  USE_STREAM(stream, handle);
  std::set<Handle> queued;
  std::function<void(Handle)> queue = [&](Handle node) {
    if (!queued.insert(node).second) return;
    for (Handle earlier : graph.at(node).after) queue(earlier);
    driver.queue(stream, running_of(graph.at(node)));
  };
  for (auto node = graph.rbegin(); node != graph.rend(); ++node) queue(node->first);
  return kSuccess;
}

}  // namespace fake
