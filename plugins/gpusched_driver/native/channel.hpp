// A stream of bytes from one thread to another, with no lock and no limit.
//
// A cache line takes longer to cross between cores than the rest of a hand-over does. A mutex and
// a vector make four cross, one after another. Here two do, at the same time.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>

namespace gpusched {

constexpr std::size_t kCacheLine = 64;

class Channel {
 public:
  Channel() : first_(new Block) { writer_.block = first_.get(); }
  ~Channel() {
    while (first_) drop_first();  // or each would destroy the next, to any depth
  }

  // The writer's side

  template <class T>
  void write(const T* items, std::size_t count = 1) {
    auto* from = reinterpret_cast<const char*>(items);
    for (std::size_t left = count * sizeof(T); left;) {
      std::size_t offset = writer_.total % kBlockBytes, part = std::min(left, kBlockBytes - offset);
      std::memcpy(writer_.block->bytes + offset, from, part);
      from += part, left -= part, writer_.total += part;
      if (offset + part < kBlockBytes) return;
      writer_.block->next.reset(new Block);
      writer_.block = writer_.block->next.get();
    }
  }

  void publish() { published_ = writer_.total; }

  // The reader's side. It may read up to what `published` has returned.

  std::size_t published() const { return published_; }
  std::size_t consumed() const { return consumed_; }
  bool has_news() const { return consumed_ < published_; }

  template <class T>
  void read(T* items, std::size_t count = 1) {
    auto* to = reinterpret_cast<char*>(items);
    for (std::size_t left = count * sizeof(T); left;) {
      std::size_t offset = consumed_ % kBlockBytes, part = std::min(left, kBlockBytes - offset);
      std::memcpy(to, first_->bytes + offset, part);
      to += part, left -= part, consumed_ += part;
      if (offset + part == kBlockBytes) drop_first();
    }
  }

 private:
  static constexpr std::size_t kBlockBytes = 16 << 10;

  struct Block {
    std::unique_ptr<Block> next;
    char bytes[kBlockBytes];
  };

  void drop_first() { first_ = std::move(first_->next); }

  alignas(kCacheLine) std::unique_ptr<Block> first_;
  std::size_t consumed_ = 0;
  alignas(kCacheLine) std::atomic<std::size_t> published_{0};
  alignas(kCacheLine) struct {
    Block* block = nullptr;
    std::size_t total = 0;
  } writer_;
};

}  // namespace gpusched
