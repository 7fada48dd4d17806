// Jobs on their way from the event loop's thread to the pump's.
//
// They travel flat. Memory that one thread allocates and another frees costs the first a cache
// miss and a lock each time.
#pragma once

#include <cstring>

#include "job.hpp"

namespace gpusched {

class Mailbag {
 public:
  bool empty() const { return bytes_.empty(); }

  // Takes the job's plans, and leaves its buffers to be used again.
  void put(Job& job) {
    write(Header{job.kind, job.ticket, job.target, job.commands.size(), job.waits.size(),
                 job.producers.size()});
    write(job.waits.data(), job.waits.size());
    write(job.producers.data(), job.producers.size());
    for (auto& command : job.commands) {
      write(command.opcode);
      if (command.opcode == Command::kLaunch) {
        plans_.push_back(std::move(command.plan));
        write(command.arguments.size());
        write(command.arguments.data(), command.arguments.size());
      } else {
        write(Range{command.destination, command.source, command.nbytes});
      }
    }
  }

  void empty_into(std::vector<Job>& jobs) {
    auto plan = plans_.begin();
    for (cursor_ = 0; cursor_ < bytes_.size();) {
      auto header = read<Header>();
      Job& job = jobs.emplace_back(Job{header.kind, header.ticket, header.target, {}, {}, {}});
      read(job.waits, header.waits);
      read(job.producers, header.producers);
      job.commands.resize(header.commands);
      for (auto& command : job.commands) {
        command.opcode = read<Command::Opcode>();
        if (command.opcode == Command::kLaunch) {
          command.plan = std::move(*plan++);
          read(command.arguments, read<std::size_t>());
        } else {
          auto range = read<Range>();
          command.destination = range.destination;
          command.source = range.source;
          command.nbytes = range.nbytes;
        }
      }
    }
    bytes_.clear();
    plans_.clear();
  }

 private:
  struct Header {
    Job::Kind kind;
    Ticket ticket;
    Handle target;
    std::size_t commands, waits, producers;
  };

  struct Range {
    Address destination, source;
    std::size_t nbytes;
  };

  template <class T>
  void write(const T* items, std::size_t count) {
    auto* first = reinterpret_cast<const char*>(items);
    bytes_.insert(bytes_.end(), first, first + count * sizeof(T));
  }

  template <class T>
  void write(const T& item) {
    write(&item, 1);
  }

  template <class T>
  T read() {
    T item;
    std::memcpy(&item, &bytes_[cursor_], sizeof(T));
    cursor_ += sizeof(T);
    return item;
  }

  template <class Container>
  void read(Container& items, std::size_t count) {
    if (count == 0) return;
    items.resize(count);
    std::memcpy(items.data(), &bytes_[cursor_], count * sizeof(items[0]));
    cursor_ += count * sizeof(items[0]);
  }

  std::vector<char> bytes_;
  std::vector<std::shared_ptr<Plan>> plans_;
  std::size_t cursor_ = 0;
};

}  // namespace gpusched
