// Events for reuse, and the host's time at which the device reached one.
#pragma once

#include <utility>

#include "job.hpp"

namespace gpusched {

class EventPool {
 public:
  EventPool(const Cuda& cuda, unsigned flags) : cuda_(cuda), flags_(flags) {}
  EventPool(const EventPool&) = delete;
  ~EventPool() {
    for (Handle event : spare_) cuda_.cuEventDestroy(event);
  }

  Result record(Handle stream, Handle& event) {
    if (spare_.empty()) {
      Handle created;
      if (Result code = cuda_.cuEventCreate(&created, flags_)) return code;
      spare_.push_back(created);
    }
    if (Result code = cuda_.cuEventRecord(spare_.back(), stream)) return code;
    event = spare_.back();
    spare_.pop_back();
    return kSuccess;
  }

  void give_back(Handle event) {
    if (event) spare_.push_back(event);
  }

 private:
  const Cuda& cuda_;
  const unsigned flags_;
  std::vector<Handle> spare_;
};

// The driver gives only the time between two events. So each is placed from the one before, and
// kept between the moments when it was seen unfinished and finished. Every tight pair of those
// moments corrects the events that come after it too.
class DeviceClock {
 public:
  explicit DeviceClock(const Cuda& cuda) : events(cuda, 0), cuda_(cuda) {}
  ~DeviceClock() { events.give_back(last_); }

  Duration between(Handle start, Handle end) const {
    float milliseconds = 0;
    cuda_.cuEventElapsedTime(&milliseconds, start, end);
    return Duration(static_cast<Duration::rep>(milliseconds * 1e6));
  }

  // Takes over `event`, which is complete.
  Time place(Handle event, Time earliest, Time latest) {
    Time guess = last_ ? last_time_ + between(last_, event) : latest;
    events.give_back(std::exchange(last_, event));
    return last_time_ = std::clamp(guess, earliest, latest);
  }

  EventPool events;

 private:
  const Cuda& cuda_;
  Handle last_ = nullptr;
  Time last_time_;
};

}  // namespace gpusched
