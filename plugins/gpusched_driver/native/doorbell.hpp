// The descriptor that the event loop sleeps on.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "job.hpp"

namespace gpusched {

class Doorbell {
 public:
  Doorbell() {
    for (int member : {event_.number, timer_.number}) {
      epoll_event wanted{EPOLLIN, {}};
      checked(epoll_ctl(both_.number, EPOLL_CTL_ADD, member, &wanted));
    }
  }

  int fileno() const { return both_.number; }
  void ring() { eventfd_write(event_.number, 1); }

  void silence() {
    eventfd_t count;
    eventfd_read(event_.number, &count);
  }

  // Replaces the last alarm, whether or not that has rung. `Time{}` sets none.
  void set_alarm(Time at) {
    auto since = at.time_since_epoch();
    itimerspec setting{{}, {since / 1s, since % 1s / 1ns}};
    timerfd_settime(timer_.number, TFD_TIMER_ABSTIME, &setting, nullptr);
  }

  void close() {
    for (auto* descriptor : {&both_, &event_, &timer_}) descriptor->close();
  }

 private:
  struct Descriptor {
    int number;

    ~Descriptor() { close(); }
    void close() {
      if (number >= 0) ::close(std::exchange(number, -1));
    }
  };

  static int checked(int result) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), "the pump's doorbell");
    return result;
  }

  Descriptor both_{checked(epoll_create1(EPOLL_CLOEXEC))};
  Descriptor event_{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  Descriptor timer_{checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))};
};

}  // namespace gpusched
