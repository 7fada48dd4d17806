#include "device.hpp"

namespace gpusched {
namespace {

constexpr std::size_t kMinFold = GraphCache::kLongRun;
constexpr std::size_t kMaxFold = 32;
constexpr std::size_t kFoldHorizon = 512;
constexpr Duration kShortLaunch = 25us;  // folded launches finish together, so fold no long one
constexpr Ticket kTaken = 0;             // marks a job in the backlog that a fold has issued

bool is_foldable(const Job& job) {
  if (job.kind != kRun || !job.waits.empty() || job.commands.size() != 1) return false;
  if (!job.commands[0].fits_a_graph()) return false;
  Duration expected = job.commands[0].plan->expected.load(std::memory_order_relaxed);
  return expected != kUnmeasured && expected < kShortLaunch;
}

}  // namespace

Device::Device(const Options& options) : options_(options), cuda_(options.cuda), graphs_(cuda_) {
  // In any other mode, a query from this thread would destroy another thread's graph capture.
  int mode = kCaptureModeRelaxed;
  fail(0, cuda_.cuCtxSetCurrent(options.context), true);
  fail(0, cuda_.cuThreadExchangeStreamCaptureMode(&mode), true);
}

Device::~Device() {
  forget_producers();
  for (auto& lane : lanes_)
    for (auto& flight : lane.flights)
      for (Handle event : {flight.event, flight.start_event})
        if (event) spare_events_.push_back(event);
  for (Handle event : spare_events_) cuda_.cuEventDestroy(event);
}

void Device::accept(std::vector<Job>& jobs) {
  // One look at a producer's stream serves every job submitted before it, but none of these.
  if (!jobs.empty()) forget_producers();
  for (auto& job : jobs) backlog_.push_back(std::move(job));
  jobs.clear();
}

void Device::resume(const std::vector<Ticket>& skip) {
  for (auto& job : backlog_)
    if (std::binary_search(skip.begin(), skip.end(), job.ticket)) {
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
    watches_.push_back(job);
  } else if (!fold_from_head()) {
    run(job);
  }
  do backlog_.pop_front();
  while (!backlog_.empty() && backlog_.front().ticket == kTaken);
}

void Device::run(Job& job) {
  Flight flight;
  flight.tickets.push_back(job.ticket);
  // Even a refused job must keep its place in the order, so these waits may not fail.
  fail(job.ticket, wait_for_jobs(job.target, job), true);
  if (!failure) fail(job.ticket, wait_for_producers(job));
  if (!failure && options_.timing) fail(job.ticket, record(job.target, flight.start_event));
  if (!failure) fail(job.ticket, execute(job));
  if (!failure)
    for (auto& command : job.commands)
      if (command.plan) flight.plans.push_back(std::move(command.plan));
  take_off(job.target, std::move(flight));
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

void Device::signal(const Job& job) {
  fail(job.ticket, check_not_capturing(job.target));
  if (!failure) fail(job.ticket, wait_for_jobs(job.target, job));
  finished.push_back({job.ticket});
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
      if (Result code = check_not_capturing(producer)) return code;
      Handle event = nullptr;
      Result code = cuda_.cuStreamQuery(producer);
      if (code == kNotReady) code = record(producer, event);
      if (code) return code;
      found = producers_.emplace(producer, event).first;
    }
    if (found->second)
      if (Result code = cuda_.cuStreamWaitEvent(job.target, found->second, 0)) return code;
  }
  return kSuccess;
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
  auto [destination, source, nbytes] = command.extent;
  if (command.opcode == kCopy) return cuda_.cuMemcpyAsync(destination, source, nbytes, stream);
  if (command.opcode == kZero) return cuda_.cuMemsetD8Async(destination, 0, nbytes, stream);

  const Plan& plan = *command.plan;
  LaunchConfig config{plan.geometry, stream, plan.attributes.data(),
                      static_cast<unsigned>(plan.attributes.size() / kAttributeBytes)};
  return cuda_.cuLaunchKernelEx(&config, plan.function, command.point_at_arguments(pointers_),
                                nullptr);
}

void Device::take_off(Handle stream, Flight flight) {
  // With no event, nobody could ever know that the job's memory is free again.
  fail(flight.tickets[0], record(stream, flight.event), true);
  for (Ticket ticket : flight.tickets) events_.emplace(ticket, flight.event);

  if (!flight.plans.empty()) flight.expected = 0ns;
  flight.is_steady = flight.plans.size() == 1 && flight.plans[0]->is_steady();
  for (auto& plan : flight.plans)
    flight.expected += std::max(plan->expected.load(std::memory_order_relaxed), Duration{0});

  auto lane = std::find_if(lanes_.begin(), lanes_.end(), [&](auto& l) { return l.stream == stream; });
  if (lane == lanes_.end()) {
    lane = lanes_.emplace(lanes_.end());
    lane->stream = stream;
  }
  if (lane->flights.empty()) lane->since = Clock::now();
  lane->flights.push_back(std::move(flight));
}

void Device::sweep() {
  Time now = Clock::now();
  for (auto& lane : lanes_) {
    while (!lane.flights.empty() && is_complete(lane.flights[0].event, lane.flights[0].tickets[0]))
      land(lane, now = Clock::now());
    if (!lane.flights.empty()) lane.seen_running = now - lane.since;
  }
  for (std::size_t i = watches_.size(); i-- > 0;) {
    if (!is_complete(watches_[i].target, watches_[i].ticket)) continue;
    finished.push_back({watches_[i].ticket});
    watches_.erase(watches_.begin() + i);
  }
}

void Device::land(Lane& lane, Time now) {
  Flight& flight = lane.flights.front();
  Finished report{0};
  if (flight.start_event) {
    float milliseconds = 0;
    if (cuda_.cuEventElapsedTime(&milliseconds, flight.start_event, flight.event) == kSuccess) {
      report.seconds = milliseconds / 1e3;
      report.start = std::chrono::duration<double>(now.time_since_epoch()).count() - report.seconds;
    }
    spare_events_.push_back(flight.start_event);
  }
  for (Ticket ticket : flight.tickets) {
    report.ticket = ticket;
    finished.push_back(report);
    events_.erase(ticket);
  }
  const auto& plans = flight.plans;
  for (std::size_t i = 0; i < plans.size(); ++i)
    if (i == 0 || plans[i] != plans[i - 1])
      plans[i]->learn(lane.seen_running, now - lane.since, plans.size());

  spare_events_.push_back(flight.event);
  lane.flights.pop_front();
  last_duration = now - lane.since;
  lane.since = now;
  lane.seen_running = 0ns;
}

bool Device::is_complete(Handle event, Ticket ticket) {
  if (failure.fatal) return false;
  Result code = cuda_.cuEventQuery(event);
  if (code != kNotReady) fail(ticket, code, true);
  return code == kSuccess;
}

Result Device::record(Handle stream, Handle& event) {
  if (spare_events_.empty()) {
    Handle created;
    if (Result code = cuda_.cuEventCreate(&created, options_.timing ? 0 : kEventDisableTiming))
      return code;
    spare_events_.push_back(created);
  }
  if (Result code = cuda_.cuEventRecord(spare_events_.back(), stream)) return code;
  event = spare_events_.back();
  spare_events_.pop_back();
  return kSuccess;
}

// Their events can be reused at once: a queued wait keeps what its event stood for.
void Device::forget_producers() {
  for (auto [stream, event] : producers_)
    if (event) spare_events_.push_back(event);
  producers_.clear();
}

void Device::fail(Ticket ticket, Result code, bool fatal) {
  if (code == kSuccess || failure.fatal) return;
  const auto& sticky = options_.sticky_codes;
  failure = {ticket, code, fatal || std::find(sticky.begin(), sticky.end(), code) != sticky.end()};
}

}  // namespace gpusched
