// Drives the native pump against the fake driver, for ThreadSanitizer to watch.
//
// While a pump runs, this thread stays out of the driver, as the event loop does. The fake's lock
// would order the two threads, and hide races between them.
#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>
#include <thread>

#include "pump.hpp"

using namespace gpusched;

extern "C" {
int cuGetProcAddress_v2(const char*, void**, int, std::uint64_t, int*);
long fake_get(const char*);
void fake_stall(const char*, bool);
}

#define REQUIRE(condition)                                             \
  if (!(condition)) {                                                  \
    std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition);       \
    std::_Exit(1);                                                     \
  }

namespace {

void* find(const char* name) {
  void* function;
  cuGetProcAddress_v2(name, &function, 12000, 0, nullptr);
  return function;
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  REQUIRE(reinterpret_cast<int (*)(Arguments...)>(find(name))(arguments...) == kSuccess);
}

struct Machine {
  Options options;
  Handle module, streams[3], theirs, event;
  unsigned* log;

  Machine() {
    call("cuInit", 0u);
    call("cuDevicePrimaryCtxRetain", &options.context, 0);
    call("cuCtxSetCurrent", options.context);
    call("cuModuleLoadDataEx", &module, "note spin trap", 0u, (int*)nullptr, (void**)nullptr);
    for (Handle* stream : {streams, streams + 1, streams + 2, &theirs})
      call("cuStreamCreate", stream, 1u);
    call("cuEventCreate", &event, 0u);
    call("cuMemHostAlloc", &log, std::size_t{1 << 20}, 0u);
    log[0] = 0;
    options.sticky_codes = {719};
    REQUIRE(options.cuda.load(find));
  }

  std::shared_ptr<Plan> plan(const char* name, std::vector<std::size_t> offsets, unsigned threads) {
    auto plan = std::make_shared<Plan>();
    call("cuModuleGetFunction", &plan->function, module, name);
    plan->geometry = {{1, 1, 1}, {threads, 1, 1}, 0};
    plan->offsets = offsets;
    return plan;
  }
};

Job launches(Handle stream, std::shared_ptr<Plan> plan, std::uint64_t first, int count = 1) {
  Command command;
  command.plan = plan;
  command.arguments.assign(12, '\0');
  std::memcpy(command.arguments.data(), &first, sizeof first);
  Job job;
  job.target = stream;
  job.commands.assign(count, command);
  return job;
}

// The event loop's part.
struct Loop {
  std::shared_ptr<Pump> pump;
  std::set<Ticket> unfinished = {};
  int refusals = 0;

  Ticket submit(Job job) {
    JobView view{job.kind, 0, job.target, {}, job.waits, job.producers};
    for (auto& step : job.commands)
      view.commands.push_back({step.opcode, &step.plan, step.arguments, step.extent});
    return *unfinished.insert(pump->submit(view)).first;
  }

  // Returns false on a fault.
  bool run_until_at_most(std::size_t count) {
    std::vector<Finished> finished;
    while (unfinished.size() > count) {
      pump->poll(finished);
      for (auto& job : finished) REQUIRE(unfinished.erase(job.ticket));
      Failure failure = pump->failure();
      if (failure.fatal) return false;
      if (failure) {
        ++refusals;
        pump->resume({});
      } else if (finished.empty() && pump->rest()) {
        pollfd descriptor{pump->fileno(), POLLIN, 0};
        REQUIRE(poll(&descriptor, 1, 20'000) == 1);
      }
    }
    return true;
  }
};

void run_a_mixed_load(Machine& machine, unsigned seed) {
  auto note = machine.plan("note", {0, 8}, 1), illegal = machine.plan("note", {0, 8}, 2048);
  auto spin = machine.plan("spin", {0}, 1);
  auto log = reinterpret_cast<std::uint64_t>(machine.log);
  unsigned notes = machine.log[0];
  int refusals = 0;
  Options options = machine.options;
  options.timing = seed % 3 == 2;

  std::minstd_rand chance(seed + 1);
  Loop loop{Pump::start(options)};
  Ticket last = 0;
  for (int i = 0; i < 1500; ++i) {
    Handle stream = machine.streams[chance() % 3];
    unsigned roll = chance() % 100, count = roll < 10 ? 12 : 1;
    Job job = launches(stream, note, log, count);
    if (roll == 10) job.waits = {last};
    if (roll == 11) job.producers = {machine.theirs};
    if (roll == 12) job = launches(stream, illegal, log), ++refusals;
    if (roll == 13) job = launches(stream, spin, 300'000);
    if (roll == 14) job = {kSignal, 0, machine.theirs, {}, {last}, {}};
    if (roll == 15) job = {kWatch, 0, machine.event, {}, {}, {}};
    if (roll < 12 || roll > 15) notes += count;
    last = loop.submit(std::move(job));
    // First one at a time, so that both sides often sleep, and then in bursts.
    if (i < 200 || i % 250 == 0) REQUIRE(loop.run_until_at_most(i < 200 ? 0 : 20));
  }
  REQUIRE(loop.run_until_at_most(0));
  loop.pump->stop(20s);
  REQUIRE(loop.refusals == refusals);
  REQUIRE(machine.log[0] == notes);
}

void stop_at_any_moment(Machine& machine) {
  for (int i = 0; i < 100; ++i) {
    auto spin = machine.plan("spin", {0}, 1);  // a plan, like its backend, belongs to one pump
    Loop loop{Pump::start(machine.options)};
    for (int job = 0; job < i % 5; ++job) loop.submit(launches(machine.streams[0], spin, 0));
    loop.pump->rest();
    std::this_thread::sleep_for(i * 3us);
    loop.pump->stop(i % 2 ? 0s : 20s);  // with no patience, its own thread destroys it
  }
}

void abandon_a_stalled_pump(Machine& machine) {
  auto spin = machine.plan("spin", {0}, 1);
  fake_stall("cuLaunchKernelEx", true);
  Loop loop{Pump::start(machine.options)};
  loop.submit(launches(machine.streams[0], spin, 0));
  while (!fake_get("stalled")) std::this_thread::yield();
  loop.pump->stop(1ms);
  std::weak_ptr<Pump> abandoned = std::exchange(loop.pump, nullptr);
  fake_stall("cuLaunchKernelEx", false);
  while (!abandoned.expired()) std::this_thread::yield();
}

void fault(Machine& machine) {
  auto trap = machine.plan("trap", {}, 1);
  Loop loop{Pump::start(machine.options)};
  loop.submit(launches(machine.streams[0], trap, 0));
  REQUIRE(!loop.run_until_at_most(0));
  loop.pump->resume({});
  loop.pump->stop(20s);
}

// The control: a plan is changed after it was handed over, while the pump's thread reads it.
void race(Machine& machine) {
  auto spin = machine.plan("spin", {0}, 1);
  Loop loop{Pump::start(machine.options)};
  for (int i = 0; i < 100; ++i) {
    loop.submit(launches(machine.streams[0], spin, 0));
    spin->geometry.shared_bytes = i;
    std::this_thread::sleep_for(1ms);
    REQUIRE(loop.run_until_at_most(0));
  }
  loop.pump->stop(20s);
}

}  // namespace

int main(int count, char** arguments) {
  Machine machine;
  if (count > 1 && std::string(arguments[1]) == "race") {
    race(machine);
    return 0;
  }
  for (unsigned seed = 0; seed < 6; ++seed) run_a_mixed_load(machine, seed);
  REQUIRE(fake_get("cuGraphLaunch") > 0);
  abandon_a_stalled_pump(machine);
  stop_at_any_moment(machine);
  fault(machine);
  REQUIRE(fake_get("misuses") == 0);
  std::puts("finished");
}
