// When a job ran, from the pump's looks at it.
//
// A timing event would be exact. But behind a running kernel it takes one of the device's few
// hardware queues, and it delays the next kernel by 2 us. Looks cost the device nothing.
#pragma once

#include "job.hpp"

namespace gpusched {

// Some moment between the last look that did not find it, and the first that did.
struct Sighting {
  Time after{};
  Time before{};

  Time nearest(Time guess) const { return std::min(std::max(guess, after), before); }
};

// The forecast stands unless the looks contradict it, so a late look does not pass for a long job.
// It is shaded, or one that is too long would never be contradicted by a pump that sleeps on it.
inline Interval likeliest(Sighting start, Sighting end, Duration forecast) {
  forecast -= forecast / 16;
  Time ended = end.nearest(start.after + forecast);
  return {std::min(start.nearest(ended - forecast), ended), ended};
}

}  // namespace gpusched
