// The kernels that the fake can run. It reads no PTX: it knows them by their symbols.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace fake {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using Clock = std::chrono::steady_clock;

constexpr int kDone = 0;
constexpr int kRunning = 600;  // any other result is a fault

struct Geometry {
  u32 grid[3];
  u32 block[3];
  u32 shared_bytes;

  u64 threads_per_block() const { return u64{block[0]} * block[1] * block[2]; }
  u64 threads() const { return threads_per_block() * grid[0] * grid[1] * grid[2]; }
};

struct Launch {
  Geometry geometry{};
  std::vector<std::string> arguments;
  u32* variable = nullptr;  // its module's
  u32 cluster_size = 1;
  u32 multiprocessors = 0;  // that it may run on
  Clock::time_point started{};

  template <class T>
  T get(std::size_t index) const {
    T value;
    std::memcpy(&value, arguments[index].data(), sizeof value);
    return value;
  }
  bool has_lasted(u64 ns) const { return Clock::now() - started >= std::chrono::nanoseconds(ns); }
};

struct Kernel {
  std::vector<std::size_t> sizes;  // of its parameters
  int (*step)(const Launch&);      // called until it stops returning kRunning
};

// log[0] counts the values that follow it.
inline int note(const Launch& launch) {
  u32* log = launch.get<u32*>(0);
  log[log[0] + 1] = launch.get<u32>(1);
  ++log[0];
  return kDone;
}

inline int spin(const Launch& launch) {
  return launch.has_lasted(launch.get<u64>(0)) ? kDone : kRunning;
}

inline int note_multiprocessors(const Launch& launch) {
  u32* log = launch.get<u32*>(0);
  log[++log[0]] = launch.multiprocessors;
  return kDone;
}

// The rest are those of gpusched.testing's conformance suite.

inline int mix(const Launch& launch) {
  u32 *target = launch.get<u32*>(0), *source = launch.get<u32*>(1);
  u32 salt = launch.get<u32>(2);
  u64 count = std::min<u64>(launch.get<u32>(3), launch.geometry.threads());
  for (u64 i = 0; i < count; ++i) target[i] = target[i] * 31 + source[i] + salt;
  return kDone;
}

inline int gate(const Launch& launch) {
  volatile u32* flags = launch.get<u32*>(0);
  bool is_open = flags[0] || launch.has_lasted(launch.get<u64>(1));
  flags[1] = is_open ? 2 : 1;
  return is_open ? kDone : kRunning;
}

inline int echo(const Launch& launch) {
  u64* out = launch.get<u64*>(1);
  for (std::size_t index : {0, 2, 3, 4, 5, 6})
    std::memcpy(out++, launch.arguments[index].data(), launch.arguments[index].size());
  return kDone;
}

inline int geometry(const Launch& launch) {
  u32* out = launch.get<u32*>(0);
  std::memcpy(out, &launch.geometry, sizeof(Geometry));
  out[7] += launch.geometry.threads();
  return kDone;
}

inline int cluster(const Launch& launch) {
  *launch.get<u32*>(0) = launch.cluster_size;
  return kDone;
}

inline int count(const Launch& launch) {
  *launch.variable += launch.geometry.threads();
  return kDone;
}

// As the core's PTX, which faults if it is told to use wide loads on rows that are not aligned.
inline int gather_rows(const Launch& launch) {
  auto* to = launch.get<char*>(0);
  auto nbytes = launch.get<std::size_t>(1), unit = launch.get<std::size_t>(2);
  auto sources = launch.get<std::array<const char*, 64>>(3);
  for (u32 row = 0; row < launch.geometry.grid[1]; ++row, to += nbytes) {
    auto bits = reinterpret_cast<std::size_t>(to) | reinterpret_cast<std::size_t>(sources[row]);
    if ((bits | nbytes) % unit) return 716;
    std::memcpy(to, sources[row], nbytes);
  }
  return kDone;
}

inline int trap(const Launch&) { return 719; }

inline const Kernel* find_kernel(const std::string& symbol) {
  static const auto& kernels = *new std::map<std::string, Kernel>{
      {"note", {{8, 4}, note}},
      {"spin", {{8}, spin}},
      {"multiprocessors", {{8}, note_multiprocessors}},
      {"trap", {{}, trap}},
      {"gather_rows", {{8, 8, 8, 512}, gather_rows}},
      {"conformance_mix", {{8, 8, 4, 4}, mix}},
      {"conformance_gate", {{8, 8}, gate}},
      {"conformance_echo", {{1, 8, 2, 4, 1, 8, 16}, echo}},
      {"conformance_geometry", {{8}, geometry}},
      {"conformance_cluster", {{8}, cluster}},
      {"conformance_count", {{}, count}},
      {"conformance_trap", {{}, trap}},
  };
  auto found = kernels.find(symbol);
  return found == kernels.end() ? nullptr : &found->second;
}

}  // namespace fake
