#pragma once

#include <memory>
#include <vector>

#include "flatnet/flat_network.hpp"
#include "layers/losses.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

enum class Purpose : std::uint8_t {
  outputs,
  layer_values,     ///< Stores every layer's values in place of the outputs.
  training,         ///< Stores each row's loss, and adds up its gradient.
  input_gradient,   ///< Takes the outputs' deltas as targets and stores the inputs' deltas as derivatives.
  weight_gradient,  ///< Takes the outputs' deltas as targets and adds up the gradient.
  jacobian,         ///< Stores the outputs, and each one's derivative by each input.
  weight_jacobian,  ///< Stores each residual's derivative by each trainable weight.
  validation,       ///< Stores each row's loss without dropout.
};

/// What a plan is to compute.
struct Goal {
  Purpose purpose = Purpose::outputs;
  LossSettings loss{};
  /// If given, these are the outputs, or the residuals whose squares make a row's loss.
  std::shared_ptr<const RowFormulas> formulas{};
  std::size_t unknowns = 0;  ///< Trainable numbers that follow the weights.
  bool weighted = false;     ///< In training, each row of targets ends in the row's weight.
  bool classes =
      false;  ///< A row of targets starts with a class's number, in place of a value for each output.
  bool sparse = false;   ///< The inputs are sparse rows.
  bool dropout = false;  ///< Drops units, as training always does.
  /// An input gradient stores the outputs too, and validation what its loss is given.
  bool with_outputs = false;
  bool with_input_gradient = false;  ///< A weight gradient stores the inputs' deltas too.
  /// Rows only come alone, so one need not have the bits that it would in a batch.
  bool single_rows = false;
  std::size_t members = 1;  ///< Networks of this shape, each with weights of its own.
  std::size_t batch = 0;    ///< The rows of a training step, if they are known.
  std::size_t threads = 0;  ///< If above 0, a processor's work is cut as for so many.
  /// The optimiser's formula, as in an `Update`, if nothing needs to come between a gradient and its step.
  std::shared_ptr<const expr::Program> rule{};
  /// On the table-driven path, members of any shapes, without their weights. The plan's network is the
  /// largest.
  std::shared_ptr<const std::vector<FlatNetwork>> shapes{};

  /// Otherwise sparse rows are expanded for every layer.
  [[nodiscard]] bool reads_non_zeros() const {
    return sparse && !with_input_gradient && purpose != Purpose::input_gradient &&
           purpose != Purpose::jacobian && purpose != Purpose::weight_jacobian;
  }
  [[nodiscard]] bool has_loss() const {
    return purpose == Purpose::training || purpose == Purpose::validation;
  }
};

/// The layers, with what the goal needs around them: a loss, derivatives and stores. The network is as its
/// loss sees it.
ir::Graph graph_for(const FlatNetwork& network, const Goal& goal, bool moves_relus);

}  // namespace flatnet
