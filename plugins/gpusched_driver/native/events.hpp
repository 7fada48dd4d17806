// Events for reuse.
#pragma once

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

}  // namespace gpusched
