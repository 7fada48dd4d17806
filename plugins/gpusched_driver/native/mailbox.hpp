// Jobs on their way from the event loop's thread to the pump's.
//
// They travel flat, and a plan travels only if the other side does not have it. So the two threads
// do not take turns at its reference count, nor free what the other has allocated.
#pragma once

#include <array>
#include <utility>

#include "channel.hpp"
#include "job.hpp"

namespace gpusched {

class Mailbox {
 public:
  ~Mailbox() {
    std::vector<Job> unread, none;  // they may own plans
    empty_into(unread, none);
  }

  // The event loop's side

  void put(const JobView& job) noexcept {  // half a job could never be taken back
    Header header{job.kind, job.ticket, job.target, job.commands.size(), job.waits.size(),
                  job.producers.size(), job.forecast, job.spares_events, job.since};
    channel_.write(&header);
    channel_.write(job.waits.data(), job.waits.size());
    channel_.write(job.producers.data(), job.producers.size());
    for (auto& command : job.commands) {
      Line line{command.opcode, 0, static_cast<unsigned>(command.arguments.size()), nullptr};
      if (command.opcode == kLaunch) {
        std::uint64_t id = (*command.plan)->id;
        line.shelf = id % kShelves;
        if (std::exchange(sent_[line.shelf], id) != id) line.plan = new SharedPlan(*command.plan);
      }
      channel_.write(&line);
      if (command.opcode != kLaunch) channel_.write(&command.extent);
      channel_.write(command.arguments.data(), line.argument_bytes);
    }
    channel_.publish();
  }

  // The pump's side

  bool has_mail() const { return channel_.has_news(); }

  // `spent` jobs are filled again, so that their buffers need not be allocated.
  void empty_into(std::vector<Job>& jobs, std::vector<Job>& spent) {
    for (std::size_t end = channel_.published(); channel_.consumed() < end;) {
      Header header;
      channel_.read(&header);
      Job& job = jobs.emplace_back();
      if (!spent.empty()) {
        job = std::move(spent.back());
        spent.pop_back();
      }
      job.kind = header.kind;
      job.ticket = header.ticket;
      job.target = header.target;
      job.forecast = header.forecast;
      job.spares_events = header.spares_events;
      job.since = header.since;
      read(job.waits, header.waits);
      read(job.producers, header.producers);
      job.commands.resize(header.commands);
      for (auto& command : job.commands) read(command);
    }
  }

 private:
  static constexpr std::size_t kShelves = 256;

  struct Header {
    JobKind kind;
    Ticket ticket;
    Handle target;
    std::size_t commands, waits, producers;
    Duration forecast;
    bool spares_events;
    Time since;
  };

  struct Line {
    Opcode opcode;
    unsigned short shelf;
    unsigned argument_bytes;
    SharedPlan* plan;  // to put on that shelf, if it holds another
  };

  void read(Command& command) {
    Line line;
    channel_.read(&line);
    if (line.plan) shelves_[line.shelf] = std::move(*std::unique_ptr<SharedPlan>(line.plan));
    command.plan = line.opcode == kLaunch ? shelves_[line.shelf] : nullptr;
    command.opcode = line.opcode;
    if (line.opcode != kLaunch) channel_.read(&command.extent);
    read(command.arguments, line.argument_bytes);
  }

  template <class Container>
  void read(Container& items, std::size_t count) {
    items.resize(count);
    channel_.read(items.data(), count);
  }

  Channel channel_;
  std::array<std::uint64_t, kShelves> sent_{};  // the loop's record of the ids on the shelves
  alignas(kCacheLine) std::array<SharedPlan, kShelves> shelves_;
};

}  // namespace gpusched
