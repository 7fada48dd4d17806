// The pump thread's side: it issues jobs to the driver and watches their events.
// Only that thread touches a Device, so there are no locks here.
#pragma once

#include <deque>
#include <unordered_map>
#include <utility>

#include "events.hpp"
#include "graphs.hpp"
#include "job.hpp"
#include "stopwatch.hpp"

namespace gpusched {

struct Options {
  Cuda cuda;
  Handle context = nullptr;
  std::vector<Result> sticky_codes;
  bool timing = false;  // of every job
  bool folding = true;
};

// Work that has been issued, and the one event that stands for it.
struct Flight {
  std::vector<Ticket> tickets;
  std::vector<SharedPlan> plans;
  Handle event = nullptr;
  bool borrows_event = false;    // it is a timed watch
  Handle start_event = nullptr;  // with timing events
  Duration forecast = kUntimed;
  Handle gate = nullptr;  // with a forecast: an event behind its waits, until it is seen complete
  Sighting start;
  bool needs_close_looks = false;  // they stand in for timing events
  Duration expected = kUnmeasured;
  bool is_copy = false;
  bool is_steady = false;
};

// One stream's flights, oldest first.
struct Lane {
  Handle stream = nullptr;
  std::deque<Flight> flights;
  Time since;                // when the first flight began, as far as the host can tell
  Duration seen_running{0};  // its age when it was last found unfinished
  Sighting last_end;         // of the flight that landed last
};

// A job that finishes when some events have.
struct Watch {
  Ticket ticket;
  std::vector<Handle> events;
  bool owns_events;
};

class Device {
 public:
  explicit Device(const Options& options);
  Device(const Device&) = delete;
  ~Device();

  void accept(std::vector<Job>& jobs);
  void resume(const std::vector<Ticket>& skip);
  bool can_issue() const { return !backlog_.empty() && !failure; }
  void issue_next();
  void sweep();

  const std::vector<Lane>& lanes() const { return lanes_; }
  bool is_watching() const { return !watches_.empty(); }

  std::vector<Finished> finished;
  std::vector<Job> spent;  // a few that have been issued, for their buffers
  Failure failure;
  Duration last_duration{0};  // of the flight that landed last
  bool last_was_a_copy = false;
  Time last_landing;

 private:
  void run(Job& job);
  bool fold_from_head();
  void signal(const Job& job);
  void follow(const Job& job);
  void watch_timed(const Job& job);
  bool has_long_flights() const;
  Result wait_for_jobs(Handle stream, const Job& job);
  Result wait_for_producers(const Job& job);
  Result mark_if_busy(Handle producer, Handle& event);
  Result start_timing(const Job& job, Flight& flight);
  Result check_not_capturing(Handle stream);
  Result execute(const Job& job);
  Result execute(Handle stream, const Command& command);
  Lane& lane_of(Handle stream);
  void take_off(Handle stream, Flight flight);
  void land(Lane& lane, Time now);
  void look_at_gate(Flight& flight, Time now);
  Finished measure(Lane& lane, Time now);
  bool is_over(Watch& watch);
  bool is_complete(Handle event, Ticket ticket);
  void forget_producers();
  void fail(Ticket ticket, Result code, bool fatal = false);

  const Options& options_;
  const Cuda& cuda_;
  GraphCache graphs_;
  EventPool plain_events_;
  EventPool timing_events_;
  std::deque<Job> backlog_;
  std::vector<Lane> lanes_;
  std::vector<Watch> watches_;
  std::unordered_map<Ticket, Handle> events_;     // of unfinished jobs
  std::unordered_map<Handle, Handle> producers_;  // stream -> its event, or null if it was idle
  std::vector<void*> pointers_;
  GraphCache::Run run_;
};

}  // namespace gpusched
