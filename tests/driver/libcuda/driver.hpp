// The fake's state, the thread that plays the device, and what every entry point does first.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "kernels.hpp"

namespace fake {

using Handle = u64;

enum Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kCaptureUnsupported = 900,
};

constexpr Handle kLegacyStream = 1;
constexpr Handle kFirstContext = 0x10;  // plus the device's index
constexpr int kRelaxed = 2;

struct Mark {  // one recording of an event
  bool is_reached = false;
  Clock::time_point time;
};

struct Step {
  std::function<int()> attempt;  // as Kernel::step
  bool is_work = false;          // a launch, copy or zeroing, which a hold stops
  bool is_running = false;
};

struct Partition {  // a green context
  Handle primary;
  unsigned multiprocessors;
};

struct Stream {
  Handle context = 0;
  Handle partition = 0;
  std::deque<Step> steps;
  bool is_destroyed = false;
  bool is_capturing = false;
  bool capture_is_spoiled = false;
  Handle captured = 0;  // the graph that takes its kernels, after cuStreamBeginCapture
};

struct Event {
  Handle context;
  bool timing;
  std::shared_ptr<Mark> mark;
};

struct Module {
  std::string text;
  Handle context;
  u32* variable;
};

struct Function {
  const Kernel* kernel;
  Handle module;
  int max_dynamic_shared = 48 << 10;
};

struct Allocation {
  std::size_t size;
  bool is_host;
  int device;
};

struct Node {
  Handle function;
  Launch launch;
  std::vector<Handle> after;
};

using Graph = std::map<Handle, Node>;

struct Injected {
  int code;
  int calls_to_spare;
};

struct Driver {
  std::mutex mutex;
  std::condition_variable has_work, has_changed;
  bool is_started = false;
  Handle last_handle = 0x1000;

  std::map<Handle, Stream> streams{{kLegacyStream, {}}};
  std::map<Handle, Partition> partitions;
  std::map<Handle, Event> events;
  std::map<Handle, Module> modules;
  std::map<Handle, Function> functions;
  std::map<u64, Allocation> allocations;
  std::map<Handle, Graph> graphs, executables;

  struct Controls {
    int fault = 0;
    std::map<std::string, long> values{{"devices", 2}, {"version", 13000}, {"pools", 1}};
    std::map<std::string, Injected> injected;
    std::set<std::string> stalled;
    std::set<Handle> held;  // 0 stands for every stream
    std::string attributes;  // of the latest launch
  } controls;

  Handle new_handle() { return ++last_handle; }

  // A mistake that a real driver might not report. Tests check that there was none.
  int misuse(int code) {
    ++controls.values["misuses"];
    return code;
  }

  void queue(Stream& stream, Step step) {
    stream.steps.push_back(std::move(step));
    has_work.notify_one();
  }

  bool is_running_a_kernel() const {
    for (auto& [handle, stream] : streams)
      if (!stream.steps.empty() && stream.steps[0].is_running) return !controls.fault;
    return false;
  }

  void serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      while (advance()) {}
      has_changed.notify_all();
      if (is_running_a_kernel())
        has_work.wait_for(lock, std::chrono::microseconds(100));
      else
        has_work.wait(lock);
    }
  }

  // The newest stream goes first and goes as far as it can, which shows up a missing wait.
  bool advance() {
    bool has_moved = false;
    for (auto entry = streams.rbegin(); entry != streams.rend(); ++entry) {
      auto& steps = entry->second.steps;
      while (!steps.empty() && !controls.fault) {
        Step& step = steps.front();
        bool is_held = controls.held.count(0) || controls.held.count(entry->first);
        if (step.is_work && is_held && !step.is_running) break;
        int result = step.attempt();
        step.is_running = step.is_work && result == kRunning;
        if (result == kRunning) break;
        controls.fault = result;
        steps.pop_front();
        has_moved = true;
      }
    }
    return has_moved;
  }
};

// Never destroyed, as its thread runs until the process ends.
inline Driver& driver = *new Driver;

inline thread_local Handle contexts[16];  // a stack, whose bottom is "none"
inline thread_local int context_depth = 0;
inline thread_local int capture_mode = 0;

// A green context shares everything but its multiprocessors with its primary one.
inline Handle current_context() {
  auto partition = driver.partitions.find(contexts[context_depth]);
  return partition == driver.partitions.end() ? contexts[context_depth] : partition->second.primary;
}

inline unsigned multiprocessors_of(Handle context) {
  auto partition = driver.partitions.find(context);
  return partition == driver.partitions.end() ? 132 : partition->second.multiprocessors;
}

enum Needs { kNothing, kInit, kContext };

// Holds the driver's lock for one entry point. `code` is set if that must fail.
struct Call {
  std::unique_lock<std::mutex> lock{driver.mutex};
  int code;

  Call(const char* name, Needs needs) : code(admit(name, needs)) {}

  int admit(const std::string& name, Needs needs) {
    auto& controls = driver.controls;
    ++controls.values[name];
    if (controls.stalled.count(name)) {
      ++controls.values["stalled"];
      driver.has_changed.wait(lock, [&] { return !controls.stalled.count(name); });
      --controls.values["stalled"];
    }
    auto injected = controls.injected.find(name);
    if (injected != controls.injected.end() && injected->second.calls_to_spare-- == 0)
      return controls.injected.extract(injected).mapped().code;
    if (needs != kNothing && !driver.is_started) return driver.misuse(kNotInitialized);
    if (needs != kContext) return kSuccess;
    return current_context() ? controls.fault : driver.misuse(kInvalidContext);
  }

  // As loading, unloading and the synchronous frees do on a real device.
  void wait_for_running_kernels() {
    driver.has_changed.wait(lock, [] { return !driver.is_running_a_kernel(); });
  }
};

#define ENTER(needs)             \
  Call call(__func__, (needs)); \
  if (call.code) return call.code

// Declares `name` as the entry of `table` for `handle`, or fails the call.
#define FIND(name, table, handle)                                               \
  auto name##_entry = driver.table.find(handle);                                \
  if (name##_entry == driver.table.end()) return driver.misuse(kInvalidHandle); \
  [[maybe_unused]] auto& name = name##_entry->second

// The same for a stream that is to be used, which spoils its capture if it has one.
#define USE_STREAM(name, handle)                                        \
  FIND(name, streams, (handle) ? (handle) : kLegacyStream);             \
  if (name.is_destroyed) return driver.misuse(kInvalidHandle);          \
  if (name.context && name.context != current_context())                \
    return driver.misuse(kInvalidContext);                              \
  if (name.is_capturing) return name.capture_is_spoiled = true, kCaptureUnsupported

}  // namespace fake
