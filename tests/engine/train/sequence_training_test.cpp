// Targets, classes and weights at each step of a sequence, and terms on sequences.
#include <cmath>
#include <numeric>

#include "support/sequences.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

constexpr std::size_t windows = 6;
constexpr std::size_t window_steps = 4;
constexpr std::size_t tags = 3;

NetworkBuilder tagger(const Activation& ending = {}) {
  return Network::sequence(window_steps, 2).gru(3).dense(tags, ending);
}

/// The loss of one step, from its outputs and its targets.
using StepLoss = std::function<double(std::span<const double> y, std::span<const double> t)>;

/// Rows of different lengths. The padding has the weight 0, and no valid targets.
struct Padded {
  Padded() {
    for (std::size_t at = 0; at < windows * window_steps; ++at) {
      const bool is_padding = at % window_steps > at / window_steps;
      if (is_padding) weights[at] = 0;
      numbers.push_back(is_padding ? -100 : static_cast<double>(random.between(0, tags - 1)));
      for (std::size_t k = 0; k < tags; ++k)
        one_hot.push_back(is_padding ? support::nan : numbers.back() == static_cast<double>(k));
    }
  }

  [[nodiscard]] Dataset with(const Values& targets) const {
    return {tensor(inputs, {windows, window_steps * 2}, DType::f64),
            tensor(targets, {windows, targets.size() / windows}, DType::f64),
            tensor(weights, {windows, window_steps}, DType::f64)};
  }

  /// The weighted mean of the steps' losses, on the oracle's outputs.
  [[nodiscard]] double loss(const Network& network, const StepLoss& of_step,
                            const Values& class_weights) const {
    const Values outputs = oracle::outputs(unrolled_network(network).flat(), inputs);
    double sum = 0;
    double total = 0;
    for (std::size_t at = 0; at < weights.size(); ++at) {
      if (weights[at] == 0) continue;
      const double weight =
          weights[at] * (class_weights.empty() ? 1 : class_weights[static_cast<std::size_t>(numbers[at])]);
      sum += weight * of_step(std::span(outputs).subspan(at * tags, tags),
                              std::span(one_hot).subspan(at * tags, tags));
      total += weight;
    }
    return sum / total;
  }

  /// Checks the loss, some of its gradient by central differences, and the validation loss.
  void check(const NetworkBuilder& builder, TrainOptions options, const Values& targets,
             const StepLoss& of_step, const Device& device = Device::host()) const {
    const Network network = builder.build({DType::f64});
    const Gradient found = Trainer(network, options, device).gradient(with(targets));
    check_close({found.loss}, {loss(network, of_step, options.class_weights)}, 1e-12);
    for (std::size_t place = 0; place < found.weights.size(); place += 7) {
      const auto moved = [&](double change) {
        Network other = network;
        Values all = other.flat().weights;
        all[place] += change;
        other.set_weights(all);
        return loss(other, of_step, options.class_weights);
      };
      check_each({found.weights[place]}, {(moved(1e-5) - moved(-1e-5)) / 2e-5}, 1e-6, 1e-9);
    }
    Trainer trainer(network, options, device);
    const Progress last = trainer.fit(with(targets), {.epochs = 1, .validation = with(targets)});
    check_close({last.loss, last.validation_loss},
                {found.loss, loss(trainer.network(), of_step, options.class_weights)}, 1e-12);
  }

  Random random{5};
  Values inputs = random.reals(windows * window_steps * 2);
  Values weights = random.reals(windows * window_steps, 0.5, 2);
  Values numbers;
  Values one_hot;
};

StepLoss mean_of(double (*loss)(double y, double t)) {
  return [loss](std::span<const double> y, std::span<const double> t) {
    return std::transform_reduce(y.begin(), y.end(), t.begin(), 0.0, std::plus(), loss) / tags;
  };
}

double squared(double y, double t) { return (y - t) * (y - t); }

double cross_entropy(std::span<const double> p, std::span<const double> t) {
  return -std::log(std::inner_product(p.begin(), p.end(), t.begin(), 0.0));
}

double cross_entropy_of_logits(std::span<const double> y, std::span<const double> t) {
  double total = 0;
  for (const double logit : y) total += std::exp(logit);
  return std::log(total) - std::inner_product(y.begin(), y.end(), t.begin(), 0.0);
}

}  // namespace

TEST_CASE("each loss on padded steps is the weighted mean over the steps that count") {
  const Padded data;
  data.check(tagger(), {.loss = Loss::mean_squared}, data.one_hot, mean_of(squared));
  for (const Values& targets : {data.numbers, data.one_hot}) {
    data.check(tagger("softmax"), {}, targets, cross_entropy);
    data.check(tagger(), {.class_weights = {1, 5, 0.5}}, targets, cross_entropy_of_logits);
  }
  data.check(tagger("sigmoid"), {.loss = Loss::binary_cross_entropy}, data.one_hot,
             mean_of([](double p, double t) { return -std::log(t == 1 ? p : 1 - p); }));
  // This formula has no value at the 0 that stands in for the padding's targets.
  Padded shifted;
  for (double& target : shifted.one_hot) target += 1;
  shifted.check(tagger(), {.loss_formula = "(y - log(t)) ^ 2"}, shifted.one_hot,
                mean_of([](double y, double t) { return squared(y, std::log(t)); }));
}

TEST_CASE("classes on padded steps train on OpenCL") {
  const Padded data;
  const Device device = opencl_devices()[0];
  if (supports(device, DType::f64)) data.check(tagger("softmax"), {}, data.numbers, cross_entropy, device);
}

TEST_CASE("the accuracy, an evaluation and a population leave padded steps out") {
  const Padded data;
  Trainer trainer(tagger("softmax").build({DType::f64}), {}, Device::host());
  const Progress last =
      trainer.fit(data.with(data.numbers), {.epochs = 1, .validation = data.with(data.numbers)});
  const Network network = trainer.network();
  Padded evenly;
  for (double& weight : evenly.weights) weight = weight > 0 ? 1 : 0;
  const auto is_right = [](std::span<const double> y, std::span<const double> t) {
    return t[static_cast<std::size_t>(std::ranges::max_element(y) - y.begin())];
  };
  check_close({last.validation_accuracy}, {evenly.loss(network, is_right, {})}, 1e-12);
  const double error = data.loss(network, mean_of(squared), {});
  for (const Values& targets : {data.numbers, data.one_hot}) {
    check_close({Evaluator(network, Device::host()).evaluate(data.with(targets)).mse}, {error}, 1e-12);
    check_close(values(Population({network, network}, Device::host()).score(data.with(targets))),
                {error, error}, 1e-12);
  }
  Population pair({network, network}, Device::host());
  check_close({pair.fit(data.with(data.numbers), {}, {.epochs = 1}).loss},
              {data.loss(network, cross_entropy, {})}, 1e-12);
}

TEST_CASE("ranks share padded steps, and hold the same rows out") {
  const Dataset all = Padded().with(Padded().numbers);
  const auto fitted = [](const Dataset& data, const std::shared_ptr<Ranks>& ranks) {
    Trainer trainer(tagger("softmax").build({DType::f64}),
                    {.batch = 2, .validation_share = 0.34, .ranks = ranks}, Device::host());
    const Progress last = trainer.fit(data, {.epochs = 2});
    return Values{last.loss, last.validation_loss, last.validation_accuracy};
  };
  const auto on_rank = [&](const std::shared_ptr<Ranks>& ranks) {
    const Range own = ranks->rank() == 0 ? Range{0, 2} : Range{2, windows - 2};
    return fitted({all.inputs.view(own), all.targets.view(own), all.weights.view(own)}, ranks);
  };
  for (const Values& found : ThreadRanks::run(2, on_rank)) check_close(found, fitted(all, nullptr), 1e-12);
}

TEST_CASE("every optimiser learns through time from weighted steps") {
  // Each target is the input of the step before, in a unit of its own. The first step is a warm-up.
  Random random(3);
  const Values inputs = random.reals(std::size_t{32} * window_steps);
  Values targets;
  Values weights;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    targets.push_back(at % window_steps == 0 ? support::nan : 500 + 100 * inputs[at - 1]);
    weights.push_back(static_cast<double>(at % window_steps));
  }
  const Dataset data{tensor(inputs, {32, window_steps}), tensor(targets, {32, window_steps}),
                     tensor(weights, {32, window_steps})};
  const Network start = Network::sequence(window_steps, 1).rnn(4).dense(1).scaling({{-5}, {100}}).build();
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Sgd{.rate = 0.1}, Adam{.rate = 0.02}, AdamW{.rate = 0.02}, Rprop{}, IRprop{},
                              Manhattan{.rate = 0.005}, Lbfgs{}, Bfgs{}, LevenbergMarquardt{}}) {
    INFO(optimizer.index());
    Trainer trainer(start, {.optimizer = optimizer}, Device::host());
    trainer.fit(data, {.epochs = std::holds_alternative<LevenbergMarquardt>(optimizer) ? 15U : 300U});
    // The targets' variance is 3,333.
    CHECK(Evaluator(trainer.network()).evaluate(data).mse < 100);
  }
}

TEST_CASE("a softmax before the last step is trained by cross-entropy") {
  const Padded data;
  const Dataset classes{data.with(data.numbers).inputs, tensor({0, 1, 2, 2, 1, 0}, {windows, 1})};
  const Gradient before = Trainer(tagger("softmax").last().build({DType::f64})).gradient(classes);
  const Gradient after = Trainer(tagger().last().softmax().build({DType::f64})).gradient(classes);
  check_close({before.loss}, {after.loss}, 1e-12);
  check_close(before.weights, after.weights, 1e-12);
}

TEST_CASE("bad classes and weights for steps are refused with their place") {
  Padded data;
  Trainer trainer(tagger("softmax").build());
  Dataset narrow = data.with(data.numbers);
  narrow.weights = narrow.weights.view({}, {0, 2});
  check_error([&] { trainer.fit(narrow); }, {"row weights", "at each step"});
  data.weights[window_steps + 3] = 1;
  check_error([&] { trainer.fit(data.with(data.numbers)); }, {"step 3 of row 1 has -100"});
}

TEST_CASE("a term differentiates through the steps of a sequence") {
  const auto named = [](const NetworkBuilder& builder) {
    Network all = builder.build({DType::f64});
    all.set_labels({.inputs = {"a", "b", "c"}, .targets = {"u", "v", "w"}});
    return all;
  };
  const Network network = named(Network::sequence(3, 1).lstm(3).dense(1));
  const Values x{0.3, -0.2, 0.5};
  const Points points{tensor(x, {1, 3}, DType::f64)};
  const FlatNetwork plain = unrolled_network(network).flat();
  const auto slope = [&](double change) { return oracle::jacobian(plain, {x[0], x[1] + change, x[2]})[6]; };
  const std::vector<std::string> formulas{"d(w, a)", "d(w, a, b)"};
  check_each(values(Evaluator(network).evaluate(formulas, points)),
             {slope(0), (slope(1e-5) - slope(-1e-5)) / 2e-5}, 1e-6);

  const std::vector<Term> terms{{{formulas[0] + " - 1", formulas[1]}, points}};
  const Gradient found = Trainer(network).gradient(terms);
  for (std::size_t place = 0; place < found.weights.size(); place += 7) {
    const auto moved = [&](double change) {
      Network other = network;
      Values all = other.flat().weights;
      all[place] += change;
      other.set_weights(all);
      const Values slopes = values(Evaluator(other).evaluate(formulas, points));
      return squared(slopes[0], 1) + squared(slopes[1], 0);
    };
    check_each({found.weights[place]}, {(moved(1e-5) - moved(-1e-5)) / 2e-5}, 1e-6, 1e-9);
  }
  // This kink lies only on the way from one step to the next.
  const Network kinked = named(Network::sequence(3, 1).rnn(2, "relu").delay().dense(2, "tanh").dense(1));
  check_error([&] { std::ignore = Evaluator(kinked).evaluate(formulas, points); }, {"has kinks"});
}
