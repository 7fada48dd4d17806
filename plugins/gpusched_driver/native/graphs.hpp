// Runs of launches, replayed as CUDA graphs: a node costs a tenth of a launch on the host.
#pragma once

#include <algorithm>
#include <map>

#include "job.hpp"

namespace gpusched {

class GraphCache {
 public:
  using Run = std::vector<const Command*>;

  static constexpr std::size_t kLongRun = 8;

  GraphCache(const Cuda& cuda, Handle context) : cuda_(cuda), context_(context) {}
  GraphCache(const GraphCache&) = delete;
  ~GraphCache() {
    for (auto& [key, graph] : graphs_) destroy(graph);
  }

  // Launch `run` as one chain. False means that nothing was launched, for whatever reason: the
  // caller then launches one by one, which also pins any error on the right launch.
  bool replay(Handle stream, const Run& run) {
    Graph* graph = find(stream, run);
    if (!graph) return false;
    if (prepare(*graph, stream, run) && cuda_.cuGraphLaunch(graph->executable, stream) == kSuccess) return true;
    destroy(*graph);
    graphs_.erase(key_);
    return false;
  }

 private:
  static constexpr std::size_t kMaxGraphs = 128;
  static constexpr std::size_t kMaxSightings = 1024;
  // Building a graph costs about as much as thirty launches.
  static constexpr unsigned kLongRunSightings = 3;
  static constexpr unsigned kLoneSightings = 32;
  static constexpr unsigned kSizeSightings = 32;
  static constexpr std::uint64_t kNoPlan = 0;

  using Key = std::vector<std::uint64_t>;

  struct Node {
    Handle handle;
    std::uint64_t plan;
    std::string arguments;
  };

  struct Graph {
    Handle context = nullptr;  // its stream's
    Handle definition = nullptr;
    Handle executable = nullptr;
    std::vector<Node> nodes;
    std::uint64_t last_use = 0;
  };

  // Null while a sequence has not been seen often enough to be worth a graph. Leaves its key in `key_`.
  Graph* find(Handle stream, const Run& run) {
    // An executable graph never overlaps itself, so sharing one would tie streams together.
    key_.assign(1, reinterpret_cast<std::uintptr_t>(stream));
    for (auto* command : run) key_.push_back(command->plan->id);
    if (Graph* graph = recall()) return graph;
    if (run.size() < kLongRun) return sight(key_) < kLoneSightings ? nullptr : add();

    // Kernels whose sizes keep changing share one graph. Resizing its nodes is slower than changing
    // their arguments, so sizes that often come back get a graph of their own, if that evicts none.
    Key resizable{key_[0], kNoPlan};
    for (auto* command : run) resizable.push_back(command->plan->kernel);
    if (graphs_.count(resizable)) {
      if (graphs_.size() < kMaxGraphs / 2 && sight(key_) >= kSizeSightings) return add();
      key_ = std::move(resizable);
      return recall();
    }
    if (sight(key_) >= kLongRunSightings) return add();
    key_ = std::move(resizable);
    return has_new_sizes(run) && sight(key_) >= kLongRunSightings ? add() : nullptr;
  }

  bool has_new_sizes(const Run& run) {
    Key sizes = key_;
    for (auto* command : run) {
      auto& [grid, block, shared_bytes] = command->plan->geometry;
      sizes.insert(sizes.end(), {grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes});
    }
    std::string_view bytes(reinterpret_cast<const char*>(sizes.data()), sizes.size() * sizeof sizes[0]);
    return sight({std::hash<std::string_view>{}(bytes)}) == 1;
  }

  unsigned sight(const Key& key) {
    if (sightings_.size() == kMaxSightings) sightings_.clear();
    return ++sightings_[key];
  }

  Graph* recall() {
    auto found = graphs_.find(key_);
    if (found == graphs_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return &found->second;
  }

  Graph* add() {
    sightings_.erase(key_);
    if (graphs_.size() == kMaxGraphs) evict_oldest();
    graphs_.try_emplace(key_);
    return recall();
  }

  void evict_oldest() {
    auto oldest = std::min_element(graphs_.begin(), graphs_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    destroy(oldest->second);
    graphs_.erase(oldest);
  }

  KernelNodeParams describe(const Command& command) {
    return {command.plan->function, command.plan->geometry, command.point_at_arguments(pointers_)};
  }

  // A node runs in the context that it was made in, so only there does it keep to a partition.
  bool prepare(Graph& graph, Handle stream, const Run& run) {
    if (!graph.context) {
      graph.context = context_;
      if (cuda_.cuStreamGetCtx && cuda_.cuStreamGetCtx(stream, &graph.context)) return false;
    }
    bool is_partition = graph.context != context_;
    if (is_partition && cuda_.cuCtxSetCurrent(graph.context)) return false;
    bool is_ready = graph.executable ? update(graph, run) : build(graph, run);
    if (is_partition) cuda_.cuCtxSetCurrent(context_);
    return is_ready;
  }

  bool build(Graph& graph, const Run& run) {
    if (cuda_.cuGraphCreate(&graph.definition, 0)) return false;
    for (auto* command : run) {
      auto params = describe(*command);
      const Handle* previous = graph.nodes.empty() ? nullptr : &graph.nodes.back().handle;
      Handle node;
      if (cuda_.cuGraphAddKernelNode(&node, graph.definition, previous, previous ? 1 : 0, &params))
        return false;
      graph.nodes.push_back({node, command->plan->id, command->arguments});
    }
    return cuda_.cuGraphInstantiateWithFlags(&graph.executable, graph.definition, 0) == kSuccess;
  }

  // Safe while an earlier replay is running: an update reaches only later ones.
  bool update(Graph& graph, const Run& run) {
    for (std::size_t i = 0; i < run.size(); ++i) {
      Node& node = graph.nodes[i];
      if (node.plan == run[i]->plan->id && node.arguments == run[i]->arguments) continue;
      auto params = describe(*run[i]);
      if (cuda_.cuGraphExecKernelNodeSetParams(graph.executable, node.handle, &params)) return false;
      node.plan = run[i]->plan->id;
      node.arguments = run[i]->arguments;
    }
    return true;
  }

  // Safe too: the driver frees a running graph when it has finished.
  void destroy(Graph& graph) {
    if (graph.executable) cuda_.cuGraphExecDestroy(graph.executable);
    if (graph.definition) cuda_.cuGraphDestroy(graph.definition);
  }

  const Cuda& cuda_;
  const Handle context_;
  std::map<Key, Graph> graphs_;
  std::map<Key, unsigned> sightings_;  // apart, so that passing sequences evict no graph
  Key key_;
  std::vector<void*> pointers_;
  std::uint64_t clock_ = 0;
};

}  // namespace gpusched
