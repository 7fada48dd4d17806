// What the event loop hands to the pump.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "channel.hpp"
#include "cuda_api.hpp"

namespace gpusched {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;
using Ticket = std::uint64_t;

constexpr Duration kUnmeasured = -1ns;
constexpr Duration kInstant = 15us;  // below this, the host cannot tell durations apart
constexpr std::size_t kManyLaunches = 16;

// A kernel with its geometry and attributes, launched any number of times.
struct alignas(kCacheLine) Plan {  // apart from its reference count, which the pump keeps changing
  static inline std::atomic<std::uint64_t> count{0};

  const std::uint64_t id = ++count;  // unlike an address, never reused
  Handle function = nullptr;
  std::uint64_t kernel = 0;  // stands for `function`, whose handle a later module may be given
  Geometry geometry{};
  std::vector<std::size_t> offsets;
  std::string attributes;
  int prints = false;  // the kernel calls printf
  int launches_kernels = false;

  std::atomic<Duration> expected{kUnmeasured};
  int steady_runs = 0;  // how many launches in a row took about that long
  int misses = 0;       // how many in a row ended at some unknown time while the pump slept

  bool is_steady() const { return steady_runs >= 3 && misses < 2; }

  // A run of launches was seen still running at one age, and finished at another.
  void learn(Duration running_at, Duration finished_at, std::size_t launches) {
    Duration before = expected.load(std::memory_order_relaxed);
    bool is_few = launches < kManyLaunches;
    if (is_few && running_at < kInstant && before != kUnmeasured && before < kInstant) return;

    running_at /= launches;
    finished_at /= launches;
    Duration now = running_at;
    misses = finished_at - running_at < finished_at / 8 ? 0 : std::min(misses + 1, 32);
    // Guess earlier each time: waking too soon corrects itself, and waking late does not.
    if (misses) now = std::clamp(before - misses * before / 64, running_at, finished_at);
    steady_runs = std::chrono::abs(now - before) <= before / 8 ? std::min(steady_runs + 1, 100) : 0;
    // Only a long run shows how long an instant launch takes, and then it is better to guess low.
    if (now < kInstant) now = is_few ? 0ns : running_at;
    expected.store(now, std::memory_order_relaxed);
  }
};

using SharedPlan = std::shared_ptr<Plan>;

enum Opcode { kLaunch, kCopy, kZero, kGraph, kCopyRows };  // as in gpusched.backend.Opcode

struct Extent {  // of a copy or a zeroing; for a graph, `source` is its executable
  Address destination, source;
  std::size_t nbytes;
  unsigned rows, destination_pitch, source_pitch;  // with these, `nbytes` is that of one row
};

// A command whose parts belong to the caller.
struct CommandView {
  Opcode opcode = kLaunch;
  const SharedPlan* plan = nullptr;
  std::string_view arguments;
  Extent extent{};
};

struct Command {
  Opcode opcode = kLaunch;
  SharedPlan plan;
  std::string arguments;
  Extent extent{};

  // The driver wants a pointer to each argument.
  void** point_at_arguments(std::vector<void*>& pointers) const {
    pointers.clear();
    for (auto offset : plan->offsets) pointers.push_back(const_cast<char*>(&arguments[offset]));
    return pointers.data();
  }

  // Kernels that launch kernels have lost children, and hung, when replayed in graphs.
  bool fits_a_graph() const {
    return opcode == kLaunch && plan->attributes.empty() && !plan->launches_kernels;
  }
};

enum JobKind { kRun, kSignal, kWatch, kTimedWatch, kFollow };

constexpr Duration kUntimed = -1ns;

template <class Step>
struct JobOf {
  JobKind kind = kRun;
  Ticket ticket = 0;
  Handle target = nullptr;  // our stream, a framework's stream, or an event
  std::vector<Step> commands;
  std::vector<Ticket> waits;
  std::vector<Handle> producers;
  Duration forecast = kUntimed;  // for a job that is to be timed: what its sender expects of it
  bool spares_events = false;    // it gets no timing events, even if all others do
  Time since{};                  // for a timed watch: when its event was recorded
};

// A plan's own record knows how early to wake for it, but not what its arguments mean.
inline bool prefers_forecast(Duration forecast, Duration learned) {
  return forecast > 0ns && std::chrono::abs(forecast - learned) > forecast / 8;
}

using Job = JobOf<Command>;
using JobView = JobOf<CommandView>;

struct Failure {
  Ticket ticket = 0;
  Result code = kSuccess;
  bool fatal = false;

  explicit operator bool() const { return code != kSuccess; }
};

struct Interval {
  Time start{};
  Time end{};

  explicit operator bool() const { return end != Time{}; }
};

struct Finished {
  Ticket ticket;
  Interval seen{};   // if it had a forecast, or ran far past its time
  Interval timed{};  // with timing on
};

}  // namespace gpusched
