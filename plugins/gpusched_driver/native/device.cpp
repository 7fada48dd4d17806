#include "device.hpp"

#include <cstdio>

namespace gpusched {
namespace {

constexpr std::size_t kMinFold = GraphCache::kLongRun;
constexpr std::size_t kMaxFold = 32;
constexpr std::size_t kFoldHorizon = 512;
constexpr std::size_t kMostSpent = 64;
constexpr Duration kShortLaunch = 25us;  // folded launches finish together, so fold no long one
constexpr Ticket kTaken = 0;             // marks a job in the backlog that a fold has issued
constexpr Duration kOverrun = 1ms;       // an untimed job that is this late gets a time all the same

bool is_foldable(const Job& job) {
  if (job.kind != kRun || !job.waits.empty() || job.commands.size() != 1) return false;
  if (job.forecast != kUntimed || !job.commands[0].fits_a_graph()) return false;
  Duration expected = job.commands[0].plan->expected.load(std::memory_order_relaxed);
  return expected != kUnmeasured && expected < kShortLaunch;
}

}  // namespace

Device::Device(const Options& options)
    : options_(options),
      cuda_(options.cuda),
      graphs_(cuda_, options.context),
      plain_events_(cuda_, kEventDisableTiming),
      timing_events_(cuda_, 0) {
  // In any other mode, a query from this thread would destroy another thread's graph capture.
  int mode = kCaptureModeRelaxed;
  fail(0, cuda_.cuCtxSetCurrent(options.context), true);
  fail(0, cuda_.cuThreadExchangeStreamCaptureMode(&mode), true);
}

Device::~Device() {
  forget_producers();
  for (auto& lane : lanes_)
    for (auto& flight : lane.flights)
      for (Handle event : {flight.borrows_event ? nullptr : flight.event, flight.start_event, flight.gate})
        plain_events_.give_back(event);
  for (auto& watch : watches_)
    if (watch.owns_events)
      for (Handle event : watch.events) plain_events_.give_back(event);
}

void Device::accept(std::vector<Job>& jobs) {
  // One look at a producer's stream serves every job submitted before it, but none of these.
  if (!jobs.empty()) forget_producers();
  for (auto& job : jobs) backlog_.push_back(std::move(job));
  jobs.clear();
}

void Device::resume(const std::vector<Ticket>& skip) {
  for (auto& job : backlog_)
    if (job.kind == kRun && std::binary_search(skip.begin(), skip.end(), job.ticket)) {
      job.commands.clear();
      job.producers.clear();
    }
  if (!failure.fatal) failure = {};
}

void Device::issue_next() {
  Job& job = backlog_.front();
  if (job.kind == kSignal) {
    signal(job);
  } else if (job.kind == kWatch) {
    watches_.push_back({job.ticket, {job.target}, false});
    events_.emplace(job.ticket, job.target);
  } else if (job.kind == kTimedWatch) {
    watch_timed(job);
  } else if (job.kind == kFollow) {
    follow(job);
  } else if (!fold_from_head()) {
    run(job);
  }
  do {
    Job& issued = backlog_.front();
    if (spent.size() < kMostSpent && issued.commands.size() <= kMostSpent)
      spent.push_back(std::move(issued));
    backlog_.pop_front();
  } while (!backlog_.empty() && backlog_.front().ticket == kTaken);
}

void Device::run(Job& job) {
  Flight flight;
  flight.tickets.push_back(job.ticket);
  // Even a refused job must keep its place in the order, so these waits may not fail.
  fail(job.ticket, wait_for_jobs(job.target, job), true);
  if (!failure) fail(job.ticket, wait_for_producers(job));
  if (!failure) fail(job.ticket, start_timing(job, flight));
  if (!failure) fail(job.ticket, execute(job));
  // A lone command cannot run while the driver stalls over it, as it may on a kernel's first use.
  if (job.forecast != kUntimed && job.commands.size() == 1) flight.start.after = Clock::now();
  flight.plans.reserve(job.commands.size());
  if (!failure)
    for (auto& command : job.commands)
      if (command.plan) flight.plans.push_back(std::move(command.plan));
  flight.is_copy = flight.plans.empty() && !job.commands.empty() && job.commands[0].opcode == kCopy;
  take_off(job.target, std::move(flight));
}

Result Device::start_timing(const Job& job, Flight& flight) {
  if (job.forecast != kUntimed) {
    flight.forecast = job.forecast;
    flight.start.after = Clock::now();
    flight.needs_close_looks = options_.timing && job.spares_events;
    bool may_wait = !job.waits.empty();
    for (Handle producer : job.producers) may_wait |= producers_.at(producer) != nullptr;
    if (may_wait)
      if (Result code = plain_events_.record(job.target, flight.gate)) return code;
  }
  if (!options_.timing || job.spares_events) return kSuccess;
  return timing_events_.record(job.target, flight.start_event);
}

// Issue the first job and the short ones waiting behind it on its stream as one graph. They may
// overtake other streams' jobs, since a job with no waits depends on none of those. Even a graph
// of one is quicker than a launch.
bool Device::fold_from_head() {
  if (!options_.folding || options_.timing) return false;
  Handle stream = backlog_.front().target;
  std::vector<Job*> jobs;
  for (std::size_t i = 0; i < std::min(backlog_.size(), kFoldHorizon); ++i) {
    Job& job = backlog_[i];
    if (job.ticket == kTaken || job.target != stream) continue;
    if (!is_foldable(job) || jobs.size() == kMaxFold) break;
    jobs.push_back(&job);
  }
  if (jobs.empty()) return false;

  std::size_t count = kMaxFold;  // a few sizes only, so that graphs are met again
  while (count > jobs.size()) count /= 2;
  jobs.resize(count < kMinFold ? 1 : count);  // so few gain too little to wait for each other
  // Building a graph can wait for running kernels, and a lone launch has little to gain by one.
  if (jobs.size() == 1 && has_long_flights()) return false;

  run_.clear();
  for (Job* job : jobs) {
    if (wait_for_producers(*job)) return false;
    run_.push_back(&job->commands[0]);
  }
  if (!graphs_.replay(stream, run_)) return false;

  Flight flight;
  for (Job* job : jobs) {
    flight.tickets.push_back(std::exchange(job->ticket, kTaken));
    flight.plans.push_back(std::move(job->commands[0].plan));
  }
  take_off(stream, std::move(flight));
  return true;
}

bool Device::has_long_flights() const {
  return std::any_of(lanes_.begin(), lanes_.end(), [](const Lane& lane) {
    if (lane.flights.empty()) return false;
    return std::max(lane.flights.back().expected, lane.seen_running) > kOverrun;
  });
}

void Device::signal(const Job& job) {
  fail(job.ticket, check_not_capturing(job.target));
  if (!failure) fail(job.ticket, wait_for_jobs(job.target, job));
  finished.push_back({job.ticket});
}

void Device::watch_timed(const Job& job) {
  Flight flight;
  flight.tickets.push_back(job.ticket);
  flight.event = job.producers[0];
  flight.borrows_event = true;
  flight.forecast = job.forecast;
  flight.start.after = job.since;
  flight.needs_close_looks = options_.timing;
  take_off(job.target, std::move(flight));
}

void Device::follow(const Job& job) {
  Watch& watch = watches_.emplace_back(Watch{job.ticket, {}, true});
  for (Handle producer : job.producers) {
    Handle event = nullptr;
    if (!failure) fail(job.ticket, mark_if_busy(producer, event));
    if (event) watch.events.push_back(event);
  }
}

Result Device::wait_for_jobs(Handle stream, const Job& job) {
  for (Ticket ticket : job.waits)
    if (auto found = events_.find(ticket); found != events_.end())
      if (Result code = cuda_.cuStreamWaitEvent(stream, found->second, 0)) return code;
  return kSuccess;
}

Result Device::wait_for_producers(const Job& job) {
  for (Handle producer : job.producers) {
    auto found = producers_.find(producer);
    if (found == producers_.end()) {
      Handle event = nullptr;
      if (Result code = mark_if_busy(producer, event)) return code;
      found = producers_.emplace(producer, event).first;
    }
    if (found->second)
      if (Result code = cuda_.cuStreamWaitEvent(job.target, found->second, 0)) return code;
  }
  return kSuccess;
}

Result Device::mark_if_busy(Handle producer, Handle& event) {
  if (Result code = check_not_capturing(producer)) return code;
  Result code = cuda_.cuStreamQuery(producer);
  return code == kNotReady ? plain_events_.record(producer, event) : code;
}

// Any other call on a capturing stream would spoil its capture.
Result Device::check_not_capturing(Handle stream) {
  int capturing = 0;
  if (Result code = cuda_.cuStreamIsCapturing(stream, &capturing)) return code;
  return capturing ? kCaptureUnsupported : kSuccess;
}

Result Device::execute(const Job& job) {
  const auto& commands = job.commands;
  for (std::size_t i = 0; i < commands.size();) {
    run_.clear();
    while (i + run_.size() < commands.size() && commands[i + run_.size()].fits_a_graph())
      run_.push_back(&commands[i + run_.size()]);

    std::size_t end = i + std::max<std::size_t>(run_.size(), 1);
    if (options_.folding && run_.size() >= kMinFold && graphs_.replay(job.target, run_)) i = end;
    for (; i < end; ++i)
      if (Result code = execute(job.target, commands[i])) return code;
  }
  return kSuccess;
}

Result Device::execute(Handle stream, const Command& command) {
  auto [destination, source, nbytes, rows, destination_pitch, source_pitch] = command.extent;
  if (command.opcode == kCopy) return cuda_.cuMemcpyAsync(destination, source, nbytes, stream);
  if (command.opcode == kZero) return cuda_.cuMemsetD8Async(destination, 0, nbytes, stream);
  if (command.opcode == kCopyRows) {
    RowsCopy copy{{source, source_pitch}, {destination, destination_pitch}, nbytes, rows};
    return cuda_.cuMemcpy2DAsync(&copy, stream);
  }
  if (command.opcode == kGraph) return cuda_.cuGraphLaunch(reinterpret_cast<Handle>(source), stream);

  const Plan& plan = *command.plan;
  LaunchConfig config{plan.geometry, stream, plan.attributes.data(),
                      static_cast<unsigned>(plan.attributes.size() / kAttributeBytes)};
  return cuda_.cuLaunchKernelEx(&config, plan.function, command.point_at_arguments(pointers_),
                                nullptr);
}

Lane& Device::lane_of(Handle stream) {
  for (auto& lane : lanes_)
    if (lane.stream == stream) return lane;
  lanes_.emplace_back().stream = stream;
  return lanes_.back();
}

void Device::take_off(Handle stream, Flight flight) {
  // With no event, nobody could ever know that the job's memory is free again.
  EventPool& pool = flight.start_event ? timing_events_ : plain_events_;
  if (!flight.borrows_event) fail(flight.tickets[0], pool.record(stream, flight.event), true);
  for (Ticket ticket : flight.tickets) events_.emplace(ticket, flight.event);

  if (!flight.plans.empty()) flight.expected = 0ns;
  flight.is_steady = flight.plans.size() == 1 && flight.plans[0]->is_steady();
  for (auto& plan : flight.plans)
    flight.expected += std::max(plan->expected.load(std::memory_order_relaxed), Duration{0});
  if (prefers_forecast(flight.forecast, flight.expected)) {
    flight.expected = flight.forecast;
    flight.is_steady = false;
  }

  Lane& lane = lane_of(stream);
  if (lane.flights.empty()) lane.since = Clock::now();
  lane.flights.push_back(std::move(flight));
}

void Device::sweep() {
  Time now = Clock::now();
  for (auto& lane : lanes_) {
    while (!lane.flights.empty() && is_complete(lane.flights[0].event, lane.flights[0].tickets[0]))
      land(lane, now = Clock::now());
    if (lane.flights.empty()) continue;
    lane.seen_running = now - lane.since;
    if (lane.flights[0].gate) look_at_gate(lane.flights[0], now);
  }
  for (std::size_t i = watches_.size(); i-- > 0;) {
    if (!is_over(watches_[i])) continue;
    finished.push_back({watches_[i].ticket});
    events_.erase(watches_[i].ticket);
    watches_.erase(watches_.begin() + i);
  }
}

bool Device::is_over(Watch& watch) {
  for (; !watch.events.empty(); watch.events.pop_back()) {
    if (!is_complete(watch.events.back(), watch.ticket)) return false;
    if (watch.owns_events) plain_events_.give_back(watch.events.back());
  }
  return true;
}

void Device::look_at_gate(Flight& flight, Time now) {
  if (!is_complete(flight.gate, flight.tickets[0])) {
    flight.start = {now, Time::max()};
    return;
  }
  if (flight.start.before == Time::max()) flight.start.before = Clock::now();
  plain_events_.give_back(std::exchange(flight.gate, nullptr));
}

// Of the first flight, which has just been found complete.
Finished Device::measure(Lane& lane, Time now) {
  const Flight& flight = lane.flights.front();
  Finished report{0};
  Time seen_running = lane.since + lane.seen_running;
  Time earliest = std::max(flight.start.after, lane.last_end.after);
  Sighting end{lane.seen_running > 0ns ? seen_running : earliest, now};
  if (flight.forecast != kUntimed) {
    Time latest = std::max({earliest, std::min(flight.start.before, now), lane.last_end.before});
    report.seen = likeliest({earliest, latest}, end, flight.forecast);
    end = {report.seen.end, report.seen.end};
  } else if (lane.seen_running > flight.expected + kOverrun) {
    report.seen = {lane.since, seen_running};
  }
  lane.last_end = end;

  if (flight.needs_close_looks) report.timed = report.seen;
  float milliseconds = 0;
  if (flight.start_event && !cuda_.cuEventElapsedTime(&milliseconds, flight.start_event, flight.event))
    report.timed = {now - Duration(static_cast<Duration::rep>(milliseconds * 1e6)), now};
  return report;
}

void Device::land(Lane& lane, Time now) {
  Flight& flight = lane.flights.front();
  // The driver writes out what kernels have printed only when it is asked to wait for something.
  auto prints = [](const SharedPlan& plan) { return plan->prints; };
  if (cuda_.cuEventSynchronize && std::any_of(flight.plans.begin(), flight.plans.end(), prints)) {
    cuda_.cuEventSynchronize(flight.event);
    std::fflush(stdout);
  }
  Finished report = measure(lane, now);
  for (Ticket ticket : flight.tickets) {
    report.ticket = ticket;
    finished.push_back(report);
    events_.erase(ticket);
  }
  const auto& plans = flight.plans;
  last_duration = now - lane.since;
  last_was_a_copy = flight.is_copy;
  for (std::size_t i = 0; i < plans.size(); ++i)
    if (i == 0 || plans[i] != plans[i - 1])
      plans[i]->learn(lane.seen_running, now - lane.since, plans.size());

  if (!flight.borrows_event)
    (flight.start_event ? timing_events_ : plain_events_).give_back(flight.event);
  timing_events_.give_back(flight.start_event);
  plain_events_.give_back(flight.gate);
  lane.flights.pop_front();
  last_landing = now;
  lane.since = now;
  lane.seen_running = 0ns;
}

bool Device::is_complete(Handle event, Ticket ticket) {
  if (failure.fatal) return false;
  Result code = cuda_.cuEventQuery(event);
  if (code != kNotReady) fail(ticket, code, true);
  return code == kSuccess;
}

// Their events can be reused at once: a queued wait keeps what its event stood for.
void Device::forget_producers() {
  for (auto [stream, event] : producers_) plain_events_.give_back(event);
  producers_.clear();
}

void Device::fail(Ticket ticket, Result code, bool fatal) {
  if (code == kSuccess || failure.fatal) return;
  const auto& sticky = options_.sticky_codes;
  failure = {ticket, code, fatal || std::find(sticky.begin(), sticky.end(), code) != sticky.end()};
}

}  // namespace gpusched
