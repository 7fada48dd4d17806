// When to look at the device again.
//
// No event can wake us without also stalling its stream or missing a fault, so the pump polls.
// Spinning is prompt and costs a core; a sleep is free, but ends up to 150 us late. So the pump
// sleeps until just before a launch is expected to end, and spins only around that moment.
#pragma once

#include <optional>

#include "device.hpp"

namespace gpusched {

constexpr Duration kSpin = 50us;      // cheaper to spin through than to sleep through
constexpr int kLeadShare = 16;        // how early to wake, and how long to spin past the end,
constexpr Duration kMinLead = 40us;   // as a share of a launch, but within these bounds
constexpr Duration kMaxLead = 95us;
constexpr Duration kMinNap = 20us;
constexpr Duration kMaxNap = 1ms;
constexpr Duration kSteadyNap = 5ms;  // once a kernel has taken the same time thrice running
constexpr Duration kPumpLinger = 100us;  // a task that has been answered often launches again
constexpr Duration kCopyLinger = 300us;  // work follows a long copy, from a loop that has slept
constexpr Duration kBusyGap = 200us;     // jobs this close together keep the pump from sleeping,
                                         // since waking it costs the loop more than a launch
constexpr Duration kLoopLinger = 50us;
constexpr Duration kSpinningLinger = 20ms;  // for a service that has given a core for latency

struct Pace {
  Duration nap;
  Time imminent_until{};  // set when the event loop should be awake for a launch's end
};

inline Duration lead_for(Duration expected) {
  return std::clamp(expected / kLeadShare, kMinLead, kMaxLead);
}

inline Pace pace(const Lane& lane, Time now, Time last_landing, bool is_crowded) {
  Duration age = now - lane.since;
  Duration expected = std::max(lane.flights.front().expected, Duration{0});
  // Short work on a full device first waits for a block to end.
  if (expected < kSpin && age < (is_crowded ? 3 * kSpin : kSpin)) return {0ns};

  if (lane.flights.front().needs_close_looks) return {kMinNap};

  Duration lead = lead_for(expected);
  Duration early = expected - lead - age;
  if (early > kMinNap) {
    // Look now and then on the way, since this launch may be far shorter than the last.
    Duration look = std::clamp(2 * age, 4 * kSpin, kMaxNap);
    return {std::min(early, lane.flights.front().is_steady ? kSteadyNap : look)};
  }

  Duration late = age - expected;
  if (late < lead && lane.flights.size() == 1) return {0ns, lane.since + expected + lead};
  // A launch is often late because it waited for another, and then ends soon after that one.
  return {std::clamp(std::min(late, now - last_landing) / 4, kMinNap, kMaxNap)};
}

// The shortest nap that any lane allows, or none if they are all empty.
inline std::optional<Pace> pace(const std::vector<Lane>& lanes, Time now, Time last_landing = {}) {
  std::optional<Pace> all;
  auto busy = std::count_if(lanes.begin(), lanes.end(), [](auto& l) { return !l.flights.empty(); });
  for (auto& lane : lanes) {
    if (lane.flights.empty()) continue;
    Pace one = pace(lane, now, last_landing, busy > 1), others = all.value_or(one);
    all = {std::min(one.nap, others.nap), std::max(one.imminent_until, others.imminent_until)};
  }
  return all;
}

}  // namespace gpusched
