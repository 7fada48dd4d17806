// pacing OVERSLEEP LAUNCHES LENGTH...
//
// Plays runs of that many launches, which last the given microseconds in all, on a made-up clock.
// For each it prints how late its end was noticed, how often the pump woke, and its spinning.
#include <cstdio>
#include <cstdlib>

#include "pacing.hpp"

using namespace gpusched;

int main(int count, char** words) {
  const Duration oversleep = std::chrono::microseconds(std::atoi(words[1]));
  const int launches = std::atoi(words[2]);
  Plan plan;
  for (int i = 3; i < count; ++i) {
    const Duration length = std::chrono::microseconds(std::atoi(words[i]));
    std::vector<Lane> lanes(2);
    Lane& lane = lanes.back();
    Flight& flight = lane.flights.emplace_back();
    flight.expected = plan.expected.load() * launches;
    flight.is_steady = launches == 1 && plan.is_steady();

    Duration age{0}, spun{0};
    int wakes = 0;
    while (age < length) {
      lane.seen_running = age;
      Duration nap = pace(lanes, lane.since + age)->nap;
      wakes += nap > 0ns;
      spun += nap > 0ns ? 0us : 1us;
      age += nap > 0ns ? nap + oversleep : 1us;
    }
    plan.learn(lane.seen_running, age, launches);
    std::printf("%ld %d %ld\n", long((age - length) / 1us), wakes, long(spun / 1us));
  }
}
