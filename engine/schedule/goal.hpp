// A goal says what a plan is to compute for a network: its outputs, a loss with its gradient, or derivatives.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "flatnet/flat_network.hpp"
#include "layers/losses.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {

/// A loss that compares the network's outputs with the job's targets.
struct TargetLoss {
  LossSettings settings{};
  bool classes = false;  ///< A row of targets has a class number for each step, not a value for each output.
  bool weighted =
      false;  ///< A row of targets ends in the row's weight, or in a weight for each of its steps.
};

/// What training minimises: a loss on targets, or a term's residual formulas.
using TrainingLoss = std::variant<TargetLoss, std::shared_ptr<const RowFormulas>>;

/// A task without its settings. Compiled plans and tuned schedules are looked up by it.
enum class Purpose : std::uint8_t {
  outputs,
  layer_values,
  training,
  input_gradient,
  weight_gradient,
  jacobian,
  weight_jacobian,
  validation,
};

/// Each task holds the settings that apply to it, and no others.
namespace task {

struct Outputs {
  static constexpr Purpose purpose = Purpose::outputs;
  bool dropout = false;
  /// Rows only come one at a time, so their sums may be taken in another order than in a batch.
  bool single_rows = false;
};

/// Stores the values of some formulas in place of the outputs.
struct Formulas {
  static constexpr Purpose purpose = Purpose::outputs;
  std::shared_ptr<const RowFormulas> formulas;
};

/// Stores the outputs of a population whose members have different shapes. Only the interpreter can run this
/// task. The plan's own network is the largest member.
struct MixedOutputs {
  static constexpr Purpose purpose = Purpose::outputs;
  std::shared_ptr<const std::vector<FlatNetwork>> shapes;  ///< The members, without their weights.
};

/// Stores every layer's values in place of the outputs.
struct LayerValues {
  static constexpr Purpose purpose = Purpose::layer_values;
};

/// Stores each row's loss, with dropout, and adds up the gradient of that loss.
struct Training {
  static constexpr Purpose purpose = Purpose::training;
  TrainingLoss loss{};
  /// The optimiser's formula, as in an `Update`. It is given only if nothing has to come between a gradient
  /// and its update, so that one kernel may do both.
  std::shared_ptr<const expr::Program> rule{};
};

/// Stores each row's loss, without dropout.
struct Validation {
  static constexpr Purpose purpose = Purpose::validation;
  TargetLoss loss{};
  bool with_logits = false;  ///< It also stores the values that enter the loss, as outputs.
};

/// Takes the outputs' deltas as targets, and stores the inputs' deltas as derivatives.
struct InputGradient {
  static constexpr Purpose purpose = Purpose::input_gradient;
  bool with_outputs = false;
};

/// Takes the outputs' deltas as targets, and adds up the gradient of the weights.
struct WeightGradient {
  static constexpr Purpose purpose = Purpose::weight_gradient;
  bool dropout = false;
  bool with_input_gradient = false;
};

/// Stores the outputs, and the derivative of each output by each input.
struct Jacobian {
  static constexpr Purpose purpose = Purpose::jacobian;
  bool single_rows = false;  ///< As in `Outputs`.
};

/// Stores the derivative of each residual by each trainable weight.
struct WeightJacobian {
  static constexpr Purpose purpose = Purpose::weight_jacobian;
  TrainingLoss loss{};
};

}  // namespace task

using Task = std::variant<task::Outputs, task::Formulas, task::MixedOutputs, task::LayerValues,
                          task::Training, task::Validation, task::InputGradient, task::WeightGradient,
                          task::Jacobian, task::WeightJacobian>;

/// Returns the first task that has this purpose, with its default settings.
FLATNET_INTERNAL Task task_for(Purpose purpose);

/// A task, with the facts about the rows and the weights that apply to any task.
struct Goal {
  Task task{};
  std::size_t unknowns = 0;  ///< Trainable numbers that follow the weights.
  bool sparse = false;       ///< The inputs are sparse rows.
  std::size_t members = 1;   ///< Networks of this shape, each with weights of its own.
  std::size_t batch = 0;     ///< The batch size, or 0 if it is not known.
  std::size_t threads = 0;   ///< If above 0, a CPU's work is split as for so many threads.
  /// With `Outputs` or `WeightGradient`, the outputs are replaced by their derivative along so many
  /// directions of the inputs. The directions end each row of targets.
  std::size_t directions = 0;

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&task);
  }
  [[nodiscard]] Purpose purpose() const {
    return std::visit([](const auto& each) { return each.purpose; }, task);
  }
  /// These two return null for a task that has no such part.
  [[nodiscard]] const TargetLoss* target_loss() const;
  [[nodiscard]] std::shared_ptr<const RowFormulas> formulas() const;
  /// Returns `Loss::automatic` for a task that computes no loss on targets.
  [[nodiscard]] Loss loss_kind() const;
  [[nodiscard]] bool drops_units() const;
  [[nodiscard]] bool has_single_rows() const;
  /// Whether the first layers can look sparse rows up by their non-zeros. A derivative by each input or by
  /// each weight needs the rows expanded instead.
  [[nodiscard]] bool reads_non_zeros() const;
};

/// Returns the goal with `Loss::automatic` replaced by the loss that suits the network's last layer.
Goal with_resolved_loss(Goal goal, const FlatNetwork& network);

/// Builds the graph of the layers, with what the goal needs around them: a loss, derivatives and stores. The
/// network must come from `seen_by_loss`.
ir::Graph graph_for(const FlatNetwork& network, const Goal& goal, bool moves_relus);

}  // namespace flatnet
