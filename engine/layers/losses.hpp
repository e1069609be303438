// The loss functions, as graphs of primitives. Their gradients come from differentiating those graphs.
#pragma once

#include <optional>
#include <string>

#include "flatnet/types.hpp"
#include "ir/graph.hpp"

namespace flatnet {

/// The weights of a last layer that gives (prediction - origin) * unit.
struct OutputScaling {
  ir::Value origin;
  ir::Value unit;
};

/// Each row's loss, summed over its outputs. `trained` is what training minimises, before any output scaling.
/// `reported` is in the targets' units, which are first multiplied by the job's `report_scale`.
struct RowLosses {
  ir::Value trained;
  ir::Value reported;
};

struct LossSettings {
  Loss kind = Loss::automatic;
  double huber_delta = 1;
  std::string formula{};
};

/// Adds a loss to the graph. A cross-entropy takes logits as its predictions, so that it cannot overflow.
/// A row that consists of several `steps` gets a loss for each of them.
RowLosses loss_graph(ir::Graph& graph, const LossSettings& loss, ir::Value predictions, ir::Value targets,
                     const std::optional<OutputScaling>& scaling, std::size_t steps = 1);

/// Compiles a user's loss of one element, in the output y and the target t. Throws if the formula is wrong,
/// or does not depend on y.
expr::Program compile_loss(const std::string& formula);

}  // namespace flatnet
