// Puts the nodes that have a value at each step of a sequence into loops. As many as possible share a loop,
// so that a step's values stay in the cache, and only those that a later loop reads are kept for all steps.
#pragma once

#include "ir/graph.hpp"
#include "schedule/step.hpp"

namespace flatnet {

/// A graph in the order in which it runs. Its only scans are `each_step` and `all_steps`, which copy the step
/// at hand, and `carry`. Any other node in a loop simply runs once in each iteration.
struct LoopedGraph {
  ir::Graph graph;
  std::vector<Loop> loops;     ///< For each node.
  std::vector<bool> repeated;  ///< For each node, whether it runs once for each direction of a Jacobian.
};

/// Returns the strongly connected components, each after those that it reads. The nodes of a recurrence are
/// one component, and every other node is one by itself.
std::vector<std::vector<ir::Value>> components_of(const ir::Graph& graph);

/// `repeated` marks the nodes that depend on a Jacobian's direction. With `hoists_gradients`, a weight's
/// gradient is one product over all the steps, after the loop. Otherwise it is added up at each step.
LoopedGraph form_loops(const ir::Graph& graph, const std::vector<bool>& repeated, bool hoists_gradients);

}  // namespace flatnet
