#include "train/loss_choice.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "dataset/classes.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

using TargetRow = std::span<const double>;

/// The first block is one row, because targets of another kind usually fail there already.
bool holds_for_every_row(const Tensor& targets, bool (*holds)(TargetRow)) {
  const std::size_t width = targets.columns();
  const std::size_t most = 1 + (std::size_t{1} << 20) / width;
  for (std::size_t first = 0, count = 1; first < targets.rows(); first += count, count = most) {
    const std::vector<double> values =
        targets.view({first, std::min(count, targets.rows() - first)}).to_vector<double>();
    for (std::size_t start = 0; start < values.size(); start += width) {
      if (!holds(std::span(values).subspan(start, width))) return false;
    }
  }
  return true;
}

bool is_one_hot(TargetRow row) {
  return std::ranges::count(row, 1) == 1 && std::ranges::count(row, 0) + 1 == std::ssize(row);
}

bool has_only_shares(TargetRow row) {
  return std::ranges::all_of(row, [](double value) { return value >= 0 && value <= 1; });
}

bool is_distribution(TargetRow row) {
  return has_only_shares(row) && std::abs(std::reduce(row.begin(), row.end()) - 1) < 1e-3;
}

/// Returns the targets with a row for each step. The padding of a sequence is left out, since it may hold
/// anything.
Tensor telling_targets(const Network& network, const Dataset& data) {
  const std::size_t steps = network.flat().layer_shapes.back().steps;
  return steps == 0 ? data.targets : counted_steps(data.targets, data.weights, steps);
}

}  // namespace

Loss loss_for_targets(const Network& network, const Dataset& data, Ranks* ranks) {
  const auto on_every_rank = [&](bool holds) { return ranks == nullptr ? holds : !ranks->any(!holds); };
  const FlatNetwork& flat = network.flat();
  const bool numbers = holds_class_numbers(data.targets, network);
  const Ending ending = ending_of(flat);
  if (ending == Ending::linear && flat.layer_shapes.back().channels > 1 &&
      flat.layer_shapes.back().pixels() == 1 &&
      on_every_rank(numbers || holds_for_every_row(telling_targets(network, data), is_one_hot))) {
    return Loss::cross_entropy;
  }
  if (ending == Ending::sigmoid && has_activation(flat.layers.back().kind) &&
      on_every_rank(!network.labels().classes.empty() &&
                    (numbers || holds_for_every_row(telling_targets(network, data), has_only_shares)))) {
    return Loss::binary_cross_entropy;
  }
  return Loss::automatic;
}

void check_still_classes(const char* operation, const Network& network, const Dataset& data) {
  if (holds_class_numbers(data.targets, network) ||
      holds_for_every_row(telling_targets(network, data), is_distribution))
    return;
  fail(
      "{}: the first targets were classes, so the outputs are being trained as logits, but these targets are "
      "no classes; name the loss in the trainer's options",
      operation);
}

}  // namespace flatnet
