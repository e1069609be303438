#include "check_trials.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "internal.hpp"

namespace flatnet::cli {
namespace {

/// A prime, which leaves every tile and vector a remainder.
constexpr std::size_t trial_rows = 67;

/// Returns random rows from `low` to 1. They are exact in float32, so that both precisions get the same
/// numbers.
Tensor drawn_rows(Extent extent, std::uint64_t seed, double low = -1) {
  std::vector<float> values(extent.size());
  const std::uint64_t key = random::key(seed, random::Stream::order, 0);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(low + (1 - low) * random::uniform(key, i));
  return Tensor::from(values, extent);
}

/// Returns random data, with inputs in the range that the network's scaling layer expects.
Dataset drawn_data(const Network& network, std::uint64_t seed) {
  const FlatNetwork& flat = network.flat();
  const std::size_t rows = std::clamp<std::size_t>((1U << 22) / flat.layer_index.back(), 1, trial_rows);
  std::vector<float> inputs = drawn_rows({rows, network.inputs()}, seed).to_vector<float>();
  if (flat.layers.size() > 1 && flat.layers[1].kind == LayerKind::scaling) {
    const Shape shape = flat.layer_shapes[0];
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t channel = i / shape.pixels() % shape.channels;
      const double factor = flat.weights[shape.channels + channel];
      inputs[i] = static_cast<float>(flat.weights[channel] + (factor == 0 ? 0 : inputs[i] / factor));
    }
  }
  return {Tensor::from(inputs, {rows, network.inputs()}).to(network.precision()),
          drawn_rows({rows, network.outputs()}, ~seed, 0).to(network.precision())};
}

Network in_precision(Network network, DType type) {
  network.set_precision(type);
  return network;
}

auto outputs_and_gradients(const Network& original, std::size_t draws = 1) {
  return [=](const Device& device, DType type, const Schedule& schedule) {
    const Network network = in_precision(original, type);
    const Evaluator evaluator(network, device, schedule);
    std::optional<Trainer> trainer;
    if (!trainable_weights(network.flat()).empty())
      trainer.emplace(network, TrainOptions{.schedule = schedule}, device);
    TrialResults results;
    for (std::size_t seed = 0; seed < draws; ++seed) {
      const Dataset data = drawn_data(network, seed);
      results.outputs.push_back(evaluator.run(data.inputs).to_vector<double>());
      if (trainer) results.gradients.push_back(trainer->gradient(data).weights);
    }
    return results;
  };
}

Network narrow_trial_network(std::size_t width = 19, std::uint64_t seed = 1) {
  NetworkBuilder builder = Network::input(7);
  builder.dense(width, "relu").name("skip").dense(width, "silu").add("skip").dense(9, "tanh");
  return builder.dense(3, "softmax").build({.seed = seed});
}

Network mixed_trial_network() {
  NetworkBuilder builder = Network::input(5);
  builder.dense(18, "gelu").name("skip").dense(18, "sine").multiply("skip").layer_norm().dropout(0.25);
  return builder.concat("skip").scale_shift().softmax().dense(11, "softplus").log_softmax().dense(2).build();
}

Network image_trial_network() {
  NetworkBuilder builder = Network::input({2, 7, 6});
  builder.convolution(6, {.size = 3, .padding = Padding::same()}, "tanh").max_pool({.size = 2, .ceil = true});
  builder.convolution(4, {.size = 2}, "elu", 2)
      .average_pool({2, 1})
      .name("maps")
      .reduce(Reduce::max, Axis::width);
  return builder.formula("maps * sigmoid(x)").select({3, 0, 3}).dense(2).build();
}

TrialResults try_jacobians(const Device& device, DType type, const Schedule& schedule) {
  const Network network = in_precision(narrow_trial_network(), type);
  const Derivatives both =
      Evaluator(network, device, schedule).run_with_jacobian(drawn_data(network, 0).inputs);
  return {{both.outputs.to_vector<double>()}, {both.derivatives.to_vector<double>()}};
}

TrialResults try_populations(const Device& device, DType type, const Schedule& schedule) {
  TrialResults results;
  for (const std::size_t second_width : {19, 11}) {
    const std::vector members{in_precision(narrow_trial_network(), type),
                              in_precision(narrow_trial_network(second_width, 2), type)};
    results.outputs.push_back(
        Population(members, device, schedule).run(drawn_data(members[0], 0).inputs).to_vector<double>());
  }
  return results;
}

TrialResults try_updates(const Device& device, DType type, const Schedule& schedule) {
  const Network network = in_precision(narrow_trial_network(), type);
  // A large epsilon keeps Adam from magnifying the rounding in a tiny gradient.
  Trainer trainer(
      network, {.optimizer = Adam{.rate = 0.05, .epsilon = 0.1}, .batch = 32, .schedule = schedule}, device);
  trainer.fit(drawn_data(network, 0), {.epochs = 1});
  return {{trainer.network().flat().weights}, {trainer.state().moments}};
}

TrialResults try_tensors(const Device& device, DType type, const Schedule& schedule) {
  const Tensor x = drawn_rows({trial_rows, 301}, 0).to(type).to(device);
  TrialResults results;
  for (const Tensor& result :
       {ops::gemm(x, x, {.transpose_b = true, .products = schedule.products}), ops::transpose(x),
        ops::map("exp(x) * tanh(9 * x) + log(2 + x) / sqrt(2 - x)", {{"x", x}}), ops::sum(x, Per::row),
        ops::variance(x, Per::column), ops::argmax(x)}) {
    results.outputs.push_back(result.to_vector<double>());
  }
  return results;
}

/// CLBlast has another kernel for large products, from a size that depends on the device. The numbers are
/// whole, so the result is the largest difference from the host's product, which must be 0.
TrialResults try_large_product(const Device& device, DType type, const Schedule& schedule) {
  if (device.info().kind == DeviceKind::host) return {{{0}}};
  const std::size_t side = opencl::runtime_behind(*device.backend()).clblast_parameters(type).large_side + 1;
  const auto whole_numbers = [&](Extent extent, std::uint64_t seed) {
    return ops::map("floor(4 * x)", {{"x", drawn_rows(extent, seed).to(type)}});
  };
  const Tensor a = whole_numbers({side, side}, 0);
  const Tensor b = whole_numbers({side, side + 130}, 1);
  const Tensor product =
      ops::gemm(a.to(device), b.to(device), {.products = schedule.products}).to(Device::host());
  return {
      {{ops::max(ops::map("abs(got - wanted)", {{"got", product}, {"wanted", ops::gemm(a, b)}})).item()}}};
}

double worst_difference(const std::vector<double>& got, const std::vector<double>& expected) {
  double largest = 0;
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i])) largest = std::max(largest, std::abs(expected[i]));
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const double gap = std::abs(got[i] - expected[i]);
    worst = std::isnan(gap) ? std::numeric_limits<double>::infinity() : std::max(worst, gap);
  }
  return largest == 0 ? worst : worst / largest;
}

std::optional<double> difference_over(const Arrays& got, const Arrays& expected, bool median) {
  std::vector<double> differences(expected.size());
  std::ranges::transform(got, expected, differences.begin(), worst_difference);
  std::ranges::sort(differences);
  if (differences.empty()) return std::nullopt;
  return median ? differences[differences.size() / 2] : differences.back();
}

}  // namespace

std::vector<Trial> built_in_trials(std::optional<DType> type) {
  const DType most = type.value_or(DType::f32);
  const auto narrow = outputs_and_gradients(narrow_trial_network());
  const auto mixed = outputs_and_gradients(mixed_trial_network());
  std::vector<Trial> trials;
  const auto add = [&](const char* name, const Schedule& schedule, const decltype(Trial::run)& run) {
    trials.push_back({name, most, schedule, run});
  };
  add("fused, rows in lanes", {.path = Path::fused, .style = Style::cpu, .lanes = Lanes::rows}, narrow);
  add("fused, units in lanes", {.path = Path::fused, .style = Style::cpu, .lanes = Lanes::units}, mixed);
  add("fused, in groups", {Path::fused, Style::gpu}, mixed);
  add("layered", {.path = Path::layered, .products = Products::generated}, mixed);
  add("layered, CLBlast", {.path = Path::layered, .products = Products::clblast}, narrow);
  add("table-driven", {.path = Path::table}, mixed);
  add("convolution and pools", {}, outputs_and_gradients(image_trial_network()));
  add("Jacobians", {}, try_jacobians);
  add("populations", {}, try_populations);
  add("tensor operations", {.products = Products::generated}, try_tensors);
  add("optimiser steps", {}, try_updates);
  const Schedule through_clblast{.products = Products::clblast};
  trials.push_back({"large product, CLBlast", most, through_clblast, try_large_product, Trial::Kind::large});
  if (!type) {
    add("float64", {}, mixed);
    trials.back().type = DType::f64;
    // CLBlast has other parameters for each precision.
    trials.push_back(
        {"large product, float64", DType::f64, through_clblast, try_large_product, Trial::Kind::large});
  }
  return trials;
}

Trial model_trial(const Network& network) {
  const Schedule schedule;
  return {"the model", network.precision(), schedule, outputs_and_gradients(network, 3), Trial::Kind::users};
}

TrialDifferences measure_trial(const Trial& trial, const Device& device) {
  const TrialResults expected = trial.run(Device::host(), DType::f64, {});
  if (std::ranges::none_of(expected.outputs[0], [](double value) { return std::isfinite(value); }))
    fail("no output is finite for random inputs, so there is nothing to compare");
  // Now and then rounding puts a value on the other side of a kink such as ReLU's, and a gradient jumps. That
  // spoils one set of rows, while a faulty driver spoils them all. So a user's model is judged by the median.
  const auto differences_of = [&](const TrialResults& got) -> TrialDifferences {
    return {difference_over(got.outputs, expected.outputs, false),
            difference_over(got.gradients, expected.gradients, trial.kind == Trial::Kind::users)};
  };
  TrialDifferences differences = differences_of(trial.run(device, trial.type, trial.schedule));
  // 256 units in the last place.
  differences.limit = trial.type == DType::f32 ? 0x1p-16 : 0x1p-45;
  if (trial.kind != Trial::Kind::users) return differences;
  // How much a model magnifies rounding shows in the host's own float32.
  const TrialDifferences rounding = differences_of(trial.run(Device::host(), DType::f32, {}));
  const double in_float32 = std::max(rounding.outputs, rounding.gradients).value_or(0);
  differences.limit *= std::clamp(16 * in_float32 / 0x1p-16, 4.0, 512.0);
  return differences;
}

}  // namespace flatnet::cli
