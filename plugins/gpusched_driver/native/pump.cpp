#include "pump.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <thread>

#include "pacing.hpp"

namespace gpusched {
namespace {

constexpr int kIssuesPerSweep = 8;
constexpr int kRelaxations = 8;
constexpr Duration kGlance = 10us;
constexpr Duration kWorthPollingFor = 200us;
constexpr Duration kWaking = 300us;  // for a sleeping pump to issue a job and see it end

// Leaves the core to its other hardware thread, which may be running the event loop.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spinning on the very core that the other side needs would only delay it.
void make_way(std::atomic<int>& own_cpu, const std::atomic<int>& other_cpu) {
  int cpu = sched_getcpu();
  if (cpu != own_cpu.load(std::memory_order_relaxed)) own_cpu = cpu;
  if (cpu == other_cpu.load(std::memory_order_relaxed)) sched_yield();
}

}  // namespace

std::shared_ptr<Pump> Pump::start(Options options) {
  auto pump = std::make_shared<Pump>(std::move(options));
  std::thread([pump] {
    prctl(PR_SET_NAME, "gpusched-pump");
    prctl(PR_SET_TIMERSLACK, 1000UL);  // the default adds 50 us to every nap
    pump->serve();
    std::lock_guard lock(pump->mutex_);
    pump->stopped_ = true;
    pump->changed_.notify_all();
  }).detach();
  return pump;
}

// The event loop's side

Ticket Pump::submit(JobView& job) {
  // Short work ends sooner than the loop could fall asleep and be woken.
  Duration expected{0};
  if (job.forecast <= 0ns || job.commands.size() < kManyLaunches)
    for (auto& command : job.commands)
      if (command.plan) expected += (*command.plan)->expected.load(std::memory_order_relaxed);
  if (prefers_forecast(job.forecast, expected)) expected = job.forecast;
  Duration delay = thread_asleep_.load(std::memory_order_relaxed) ? kWaking : kSpin;
  if (expected < kWorthPollingFor) poll_for_ = std::max(poll_for_, expected + delay);

  job.ticket = ++last_ticket_;
  inbox_.put(job);
  // The thread sets this flag and then looks for mail. We do the opposite, so one sees the other.
  if (thread_asleep_ && thread_asleep_.exchange(false)) {
    std::unique_lock{mutex_}.unlock();  // by now it is waiting, or has seen the mail
    changed_.notify_one();
  }
  // Waking a thread is slow. With an alarm of its own, the loop need not wait for the pump to wake.
  if (expected > kMaxNap && unreported() == 1 && !spins_)
    set_alarm(Clock::now() + expected - lead_for(expected) / 2);
  return last_ticket_;
}

void Pump::poll(std::vector<Finished>& into) {
  into.clear();
  if (poll_for_ > 0ns) keep_loop_awake(Clock::now() + std::exchange(poll_for_, 0ns));
  // A lone job that is about to end is seen sooner from here than on the loop's next turn.
  if (unreported() == 1) {
    Time until = std::min(Clock::now() + kGlance, loop_awake_until_.load());
    while (!outbox_.has_news() && Clock::now() < until) relax();
  }
  if (!outbox_.has_news()) return;
  into.resize((outbox_.published() - outbox_.consumed()) / sizeof(Finished));
  outbox_.read(into.data(), into.size());
  tickets_reported_ += into.size();
  if (!unreported()) loop_awake_until_.store({}, std::memory_order_relaxed);
  keep_loop_awake(Clock::now() + kLoopLinger);
}

Failure Pump::failure() {
  if (!has_failed_) return {};
  std::lock_guard lock(mutex_);
  return failure_;
}

void Pump::resume(std::vector<Ticket> skip) {
  std::sort(skip.begin(), skip.end());
  std::lock_guard lock(mutex_);
  if (failure_.fatal) return;
  failure_ = {};
  has_failed_ = false;
  resumption_ = std::move(skip);
  has_orders_ = true;
  changed_.notify_one();
}

bool Pump::rest() {
  auto has_reason_to_poll = [&] {
    if (spins_ && unreported()) return true;
    return outbox_.has_news() || has_failed_ || Clock::now() < loop_awake_until_.load();
  };
  if (poll_for_ > 0ns) keep_loop_awake(Clock::now() + std::exchange(poll_for_, 0ns));
  if (signalled_ && signalled_.exchange(false)) doorbell_.silence();
  if (alarm_ != Time{}) heed_alarm();
  if (has_reason_to_poll()) {
    if (loop_asleep_) loop_asleep_ = false;  // as when its alarm woke it
    make_way(loop_cpu_, thread_cpu_);
    return false;
  }
  // The thread sets a reason and then reads this flag. We do the opposite, so one sees the other.
  loop_asleep_ = true;
  return !has_reason_to_poll();
}

void Pump::set_alarm(Time at) {
  alarm_ = at;
  doorbell_.set_alarm(at);
}

// An alarm that has rung starts a spell of polling. One whose launch has ended is not needed.
void Pump::heed_alarm() {
  if (unreported()) {
    if (Clock::now() < alarm_) return;
    keep_loop_awake(alarm_ + 2 * kMaxLead);
  }
  set_alarm({});
}

void Pump::stop(Duration patience) {
  std::unique_lock lock(mutex_);
  if (stopping_.exchange(true)) return;
  doorbell_.close();
  has_orders_ = true;
  changed_.notify_all();
  changed_.wait_for(lock, patience, [&] { return stopped_; });
}

// The thread's side

void Pump::serve() {
  Device device(options_);
  Time last_news = Clock::now();
  for (;;) {
    if (has_mail() && !receive(device)) return;
    bool has_news = device.can_issue();
    for (int i = 0; i < kIssuesPerSweep && device.can_issue() && !stopping_; ++i)
      device.issue_next();
    device.sweep();
    has_news |= !device.finished.empty();
    report(device);
    if (has_news) last_news = Clock::now();
    if (!device.can_issue()) pause(device, last_news);
  }
}

bool Pump::receive(Device& device) {
  std::optional<std::vector<Ticket>> resumption;  // taken first, as it may name any job before it
  if (has_orders_) {
    std::lock_guard lock(mutex_);
    if (stopping_) return false;
    has_orders_ = false;
    resumption.swap(resumption_);
  }
  inbox_.empty_into(arrived_, device.spent);
  Time now = Clock::now();
  if (now - std::exchange(last_mail_, now) < kBusyGap) expects_mail_until_ = now + kBusyGap;
  device.accept(arrived_);
  if (resumption) {
    device.resume(*resumption);
    reported_ = false;
  }
  return true;
}

void Pump::report(Device& device) {
  bool failed = device.failure.fatal ? !failure().fatal : device.failure && !reported_;
  if (device.finished.empty() && !failed) return;
  if (failed) {  // told first, so that no refused job passes for done
    std::lock_guard lock(mutex_);
    failure_ = device.failure;
    has_failed_ = reported_ = true;
  }
  outbox_.write(device.finished.data(), device.finished.size());
  outbox_.publish();
  device.finished.clear();
  wake_loop();
}

void Pump::pause(const Device& device, Time last_news) {
  Time now = Clock::now();
  std::optional<Duration> nap;  // none: there is nothing to look at until mail comes
  if (!device.failure.fatal) {
    if (device.is_watching()) nap = std::clamp((now - last_news) / 4, kMinNap, kMaxNap);
    if (auto next = pace(device.lanes(), now, device.last_landing)) {
      nap = std::min(nap.value_or(next->nap), next->nap);
      if (next->imminent_until > now) {
        keep_loop_awake(next->imminent_until);
        wake_loop();
      }
    }
  }
  Duration linger = kPumpLinger;
  if (device.last_duration >= kMaxNap) linger = device.last_was_a_copy ? kCopyLinger : 0ns;
  bool lingers = (!nap && now - last_news < linger) || now < expects_mail_until_;
  if (spins_ && (nap || now - last_news < kSpinningLinger)) {
    if (nap) wake_loop();
    nap = 0ns;
  }
  if (nap == 0ns || lingers) {
    make_way(thread_cpu_, loop_cpu_);
    for (int i = 0; i < kRelaxations && !has_mail(); ++i) relax();
    return;
  }

  std::unique_lock lock(mutex_);
  auto should_wake = [&] {
    thread_asleep_ = true;
    return has_mail();
  };
  if (nap)
    changed_.wait_for(lock, *nap, should_wake);
  else
    changed_.wait(lock, should_wake);
  thread_asleep_ = false;
}

// A lost race between the two sides costs a wake-up, never a completion.
void Pump::keep_loop_awake(Time until) {
  if (until > loop_awake_until_.load(std::memory_order_relaxed))
    loop_awake_until_.store(until, std::memory_order_relaxed);
}

void Pump::wake_loop() {
  if (!loop_asleep_ || !loop_asleep_.exchange(false)) return;
  std::lock_guard lock(mutex_);  // so that `stop` cannot close the descriptor under us
  if (!stopping_) doorbell_.ring();
  signalled_ = true;
}

}  // namespace gpusched
