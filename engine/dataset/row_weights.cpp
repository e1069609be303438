#include "dataset/row_weights.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "dataset/classes.hpp"
#include "device/matrix.hpp"

namespace flatnet {
namespace {

bool is_weight(double value) { return std::isfinite(value) && value >= 0; }

/// Multiplies each row's weight by its class's. With soft targets, the classes' weights are mixed in the
/// targets' proportions.
void apply_class_weights(const Tensor& targets, std::span<const double> classes, std::span<double> weights) {
  const Tensor on_host = targets.to(Device::host());
  with_real(on_host.type(), [&]<class T>(T) {
    const Matrix matrix = on_host.matrix();
    for (std::size_t row = 0; row < weights.size(); ++row) {
      const std::span<const T> shares(matrix.row<T>(row), matrix.columns);
      weights[row] *= shares.size() == 1
                          ? std::lerp(classes[0], classes[1], double{shares[0]})
                          : std::inner_product(shares.begin(), shares.end(), classes.begin(), 0.0);
    }
  });
}

}  // namespace

void check_shares(const char* who_needs, const Tensor& targets, const Shard& shard) {
  const std::vector<double> values = targets.to_vector<double>();
  const auto bad = std::ranges::find_if_not(values, [](double share) { return share >= 0 && share <= 1; });
  if (bad == values.end()) return;
  fail("{} targets from 0 to 1, unlike those of row {}", who_needs,
       shard.place(static_cast<std::size_t>(bad - values.begin()) / targets.columns()));
}

void check_class_weights(std::span<const double> class_weights, std::size_t outputs) {
  const std::size_t classes = std::max<std::size_t>(outputs, 2);
  if (!class_weights.empty() && class_weights.size() != classes)
    fail("the network needs {} class weights, not {}", classes, class_weights.size());
  for (const double weight : class_weights) {
    if (!is_weight(weight)) fail("a class weight is {}; it must be finite and at least 0", weight);
  }
}

std::vector<double> row_weights(const Dataset& data, std::span<const double> class_weights,
                                OutputSteps outputs, const Shard& shard, const char* kind) {
  const bool given = shard.any(data.weights.defined());
  if (!given && class_weights.empty()) return {};
  if (given && !data.weights.defined() && data.inputs.rows() > 0) fail("only some ranks have row weights");
  std::vector<double> weights = data.weights.defined()
                                    ? weight_of_each_step(data.weights, outputs.count)
                                    : std::vector<double>(data.inputs.rows() * outputs.count, 1);
  if (const auto bad = std::ranges::find_if_not(weights, is_weight); bad != weights.end())
    fail("the weight of {} {} is {}; it must be finite and at least 0", kind,
         shard.place(static_cast<std::size_t>(bad - weights.begin()) / outputs.count), *bad);
  if (!class_weights.empty() && holds_class_numbers(data.targets, outputs)) {
    const std::vector<std::int64_t> classes = target_classes(data.targets, outputs);
    for (std::size_t row = 0; row < weights.size(); ++row)
      weights[row] *= class_weights[static_cast<std::size_t>(classes[row])];
  } else if (!class_weights.empty()) {
    check_shares("class weights need", data.targets, shard);
    const bool positions = data.targets.type() == DType::i64;
    apply_class_weights(by_step(positions ? data.targets.to(DType::f64) : data.targets, outputs.count),
                        class_weights, weights);
  }
  const double largest = shard.max(weights.empty() ? 0 : std::ranges::max(weights));
  if (largest == 0) fail("every {} has the weight 0", kind);
  for (double& weight : weights) weight /= largest;
  const double mean = shard.sum(std::reduce(weights.begin(), weights.end())) /
                      static_cast<double>(shard.all_rows(data.inputs.rows()) * outputs.count);
  for (double& weight : weights) weight /= mean;
  return weights;
}

Tensor beside(const Tensor& targets, std::span<const double> weights, std::size_t steps, DType type) {
  const Tensor both = Tensor::uninitialized({targets.rows(), targets.columns() + steps}, type);
  both.view({}, {0, targets.columns()}).copy_from(targets.to(Device::host()).to(type));
  upload(weights, both.matrix().column_range(targets.columns(), steps));
  return both;
}

}  // namespace flatnet
