// The thread between the event loop and the driver. It never takes the GIL.
//
// Jobs and reports cross with no lock. The mutex guards only sleeping, failures and stopping, and
// is never held across a driver call, so a stalled driver cannot stall the loop.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "device.hpp"
#include "doorbell.hpp"
#include "mailbox.hpp"

namespace gpusched {

class Pump {
 public:
  // The thread shares ownership, so that it can be abandoned inside the driver.
  static std::shared_ptr<Pump> start(Options options);
  explicit Pump(Options options) : options_(std::move(options)) {}

  Ticket submit(JobView& job);
  void poll(std::vector<Finished>& into);
  Failure failure();
  void resume(std::vector<Ticket> skip);
  bool rest();
  void spin() { spins_ = true; }
  void stop(Duration patience);
  int fileno() const { return doorbell_.fileno(); }

 private:
  void serve();
  bool receive(Device& device);
  void report(Device& device);
  void pause(const Device& device, Time last_news);
  void keep_loop_awake(Time until);
  void wake_loop();
  void set_alarm(Time at);
  void heed_alarm();
  Ticket unreported() const { return last_ticket_ - tickets_reported_; }
  bool has_mail() const { return inbox_.has_mail() || has_orders_; }

  const Options options_;
  Doorbell doorbell_;

  Mailbox inbox_;
  Channel outbox_;  // of `Finished`

  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::vector<Ticket>> resumption_;
  Failure failure_;
  bool stopped_ = false;

  // Read all the time, and seldom changed while there is much to do.
  alignas(kCacheLine) std::atomic<bool> has_orders_{false};  // to resume or to stop
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> thread_asleep_{false};
  std::atomic<bool> loop_asleep_{true};
  std::atomic<bool> signalled_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> spins_{false};  // neither side sleeps while a job is unfinished
  std::atomic<int> loop_cpu_{-1};
  std::atomic<int> thread_cpu_{-1};

  // The loop's, though the thread may move the time on.
  alignas(kCacheLine) Ticket last_ticket_ = 0;
  Ticket tickets_reported_ = 0;
  Time alarm_{};
  Duration poll_for_{0};  // from the loop's next look, so that a submit need not read the clock
  std::atomic<Time> loop_awake_until_{Time{}};

  // The thread's.
  alignas(kCacheLine) std::vector<Job> arrived_;
  Time last_mail_{};
  Time expects_mail_until_{};
  bool reported_ = false;  // whether the loop was told of the device's failure
};

}  // namespace gpusched
