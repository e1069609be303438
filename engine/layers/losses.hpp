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

/// Each row's sum of losses: as trained on, and in the targets' units times the job's `report_scale`.
struct RowLosses {
  ir::Value trained;
  ir::Value reported;
};

struct LossSettings {
  Loss kind = Loss::automatic;
  double huber_delta = 1;
  std::string formula{};
};

/// Under a cross-entropy the predictions are logits, from which the loss cannot overflow.
RowLosses loss_graph(ir::Graph& graph, const LossSettings& loss, ir::Value predictions, ir::Value targets,
                     const std::optional<OutputScaling>& scaling);

/// A user's loss of one cell, from the output y and the target t. Throws if it is no such formula.
expr::Program compile_loss(const std::string& formula);

}  // namespace flatnet
