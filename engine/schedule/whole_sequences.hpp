// A graph without a recurrence needs no loop over time. Each of its nodes can work on all the steps at once,
// and a dense product then has the steps as further rows. That keeps a GPU busy, and fills a CPU's registers
// even for a single window.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "schedule/plan.hpp"

namespace flatnet {

/// Whether this form is likely to be faster than a loop, which has a row in each lane and keeps a step in the
/// cache.
bool prefers_whole_sequences(const Plan& plan, const ir::Graph& graph);

/// Returns the graph with a row of [step][element] in place of each sequence, and so without any `Scan`.
/// Returns nothing if the graph has a recurrence, or a node such as a pool that has no form for all the
/// steps.
std::optional<ir::Graph> on_whole_sequences(const ir::Graph& graph);

/// Returns a dense product as one over all the steps, which become the pixels of a convolution with a window
/// of 1.
ir::Contract for_all_steps(ir::Contract dense, std::size_t steps);

}  // namespace flatnet
