#include "decay_search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "flatnet/error.hpp"
#include "run/row_weights.hpp"
#include "run/split.hpp"
#include "run/validator.hpp"

namespace flatnet::cli {
namespace {

/// The share of each weight that a step takes at the full rate.
constexpr std::array<double, 5> shrinkages{1e-4, 1e-3, 3e-3, 1e-2, 3e-2};
constexpr double held_share = 0.25;
/// Fewer are too noisy to choose by, so a small table is split several times.
constexpr std::size_t wanted_held_rows = 300;
constexpr std::size_t most_splits = 3;

/// Infinite if training fails, as when it diverges or the held-out rows all have the weight 0.
double held_out_loss(const Network& network, const std::vector<Split>& splits, const TrainOptions& options,
                     std::size_t epochs) try {
  double sum = 0;
  for (const Split& parts : splits) {
    Trainer trainer(network, options, Device::host());
    trainer.fit(parts.training, {.epochs = epochs});
    Validator validator(network.flat(), trainer.options(), Device::host(), parts.validation);
    validator.attach(parts.validation,
                     row_weights(parts.validation, options.class_weights, network.outputs()));
    const std::vector<double> weights = trainer.network().flat().weights;
    sum +=
        validator.measure(Tensor::from(weights, {1, weights.size()}).to(network.precision()).matrix()).loss;
  }
  return sum;
} catch (const Error&) {
  return HUGE_VAL;
}

}  // namespace

bool suits_decay_search(const Network& network, std::size_t rows) {
  return rows >= std::max<std::size_t>(40, 4 * network.outputs()) && rows <= 20000 &&
         network.flat().weights.size() <= 25000 && network.flat().layer_shapes[0].pixels() == 1;
}

AdamW search_decay(const Network& network, const Dataset& data, TrainOptions options, std::size_t epochs) {
  const std::size_t by_class = has_classes(network.flat(), options.loss) ? network.outputs() : 0;
  // The rows that the run itself validates on have no say.
  const Dataset rows = options.validation_share > 0
                           ? split(data, options.validation_share, options.seed, by_class).training
                           : data;
  options.validation_share = 0;
  options.patience = 0;
  std::vector<Split> splits;
  for (std::size_t held = 0; held < wanted_held_rows && splits.size() < most_splits;) {
    splits.push_back(split(rows, held_share, options.seed + splits.size() + 1, by_class));
    held += splits.back().validation.inputs.rows();
  }

  auto& optimizer = std::get<AdamW>(options.optimizer);
  const auto loss_at = [&](std::size_t index) {
    optimizer.decay = shrinkages[index] / optimizer.rate;
    return held_out_loss(network, splits, options, epochs);
  };
  // From the middle, in whichever direction the loss falls, for as long as it does.
  constexpr std::size_t middle = shrinkages.size() / 2;
  std::size_t best = middle;
  double lowest = loss_at(best);
  const auto improves = [&](std::size_t index) {
    const double loss = loss_at(index);
    if (loss < lowest) std::tie(best, lowest) = std::pair(index, loss);
    return best == index;
  };
  while (best + 1 < shrinkages.size() && improves(best + 1)) continue;
  while (best > 0 && best <= middle && improves(best - 1)) continue;
  optimizer.decay = shrinkages[best] / optimizer.rate;
  return optimizer;
}

}  // namespace flatnet::cli
