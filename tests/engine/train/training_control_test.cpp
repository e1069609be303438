// Frozen layers, new heads, a layer's weights, starts and schedules.
#include <cmath>

#include "support/networks.hpp"

using namespace support;

namespace {

double largest(const Tensor& weights) { return ops::max(ops::map("abs(w)", {{"w", weights}})).item(); }

}  // namespace

TEST_CASE("frozen layers keep their weights, and the others have the oracle's gradient") {
  Random random(8);
  Problem problem =
      make_problem(perceptron({3, 6, 5, 2}, "tanh"), Loss::mean_squared, DType::f64, 11, random);
  const Folder folder;
  for (const std::size_t frozen : {1U, 2U, 3U}) {
    problem.network.set_frozen({frozen});
    save(problem.network, folder / "frozen.flatnet");
    const Network network = load(folder / "frozen.flatnet");
    const FlatNetwork& flat = network.flat();
    Values expected = oracle::gradient(flat, problem.objective, problem.inputs, problem.targets).weights;
    std::fill(expected.begin() + flat.weight_index[frozen], expected.begin() + flat.weight_index[frozen + 1],
              0);
    for (const Optimizer& optimizer : std::vector<Optimizer>{AdamW{}, Bfgs{}, LevenbergMarquardt{}}) {
      for (const Way& way : host_ways()) {
        Trainer trainer(network, {.optimizer = optimizer, .schedule = way.schedule}, way.device);
        check_close(trainer.gradient(problem.dataset()).weights, expected, tolerance(DType::f64));
        trainer.fit(problem.dataset(), {.epochs = 3});
        for (std::size_t layer = 1; layer <= 3; ++layer)
          CHECK((values(trainer.network().layer_weights(layer)[0]) ==
                 values(network.layer_weights(layer)[0])) == (layer == frozen));
      }
    }
  }
  check_error([&] { problem.network.set_frozen({4}); }, {"layer 4"});
}

TEST_CASE("a layer's weights are a matrix with a column for each unit, and biases") {
  Network network = perceptron({2, 3}).build({DType::f64});
  network.set_layer_weights(1, {tensor({1, 2, 3, 4, 5, 6}, {2, 3}), tensor({0.5, 0, -0.5}, {1, 3})});
  check_equal(run(Evaluator(network), {1, 10}), {41.5, 52, 62.5});
  check_equal(values(network.layer_weights(1)[0]), {1, 2, 3, 4, 5, 6});
  check_error(
      [&] { network.set_layer_weights(1, {tensor({1, 2, 3, 4, 5, 6}, {3, 2}), tensor({0, 0, 0}, {1, 3})}); },
      {"layer 1"});
}

TEST_CASE("a new head leaves the layers below it as they were") {
  Random random(8);
  const Network old =
      make_problem(perceptron({3, 6, 5, 2}, "tanh"), Loss::mean_squared, DType::f32, 1, random).network;
  const Network network = old.up_to(2).dense(4, "softmax").build({.seed = 9});
  CHECK(network.outputs() == 4);
  const Values row{0.5, -1, 0.25};
  const auto below = [&](const Network& each) {
    Values all = oracle::layer_values(each.flat(), row);
    all.resize(3 + 6 + 5);
    return all;
  };
  check_equal(below(network), below(old));
}

TEST_CASE("weights start within the bounds of their rule, and sine layers within SIREN's") {
  const auto check_bound = [](const Network& network, std::size_t layer, double bound) {
    const double found = largest(network.layer_weights(layer)[0]);
    CHECK(found <= bound * (1 + 1e-6));
    CHECK(found >= bound * 0.95);
  };
  const Network chosen = Network::input(50)
                             .dense(70)
                             .start(Start::he)
                             .dense(30)
                             .dense(9)
                             .start(Start::zeros)
                             .build({.start = Start::lecun});
  check_bound(chosen, 1, std::sqrt(6.0 / 50));
  check_bound(chosen, 2, std::sqrt(3.0 / 70));
  check_bound(chosen, 3, 0);
  const Network siren = perceptron({2, 128, 128, 3}, "sine(frequency=30)").build();
  check_bound(siren, 1, 1.0 / 2);
  check_bound(siren, 2, std::sqrt(6.0 / 128) / 30);
}

TEST_CASE("warm-up and step schedules give the rates worked out on paper") {
  // Manhattan moves each weight by the rate, and the target stays far above.
  const Dataset data{tensor({1, 1}, {2, 1}), tensor({100, 100}, {2, 1})};
  Trainer trainer(line_network(0, 0), {.optimizer = Manhattan{1},
                                       .batch = 1,
                                       .rate_decay = RateDecay::step,
                                       .warmup_steps = 4,
                                       .decay_epochs = 3,
                                       .decay_factor = 0.5});
  Values reached;
  trainer.fit(data, {.epochs = 7, .on_epoch = [&](const Progress&) {
                       reached.push_back(trainer.network().flat().weights[0]);
                     }});
  check_equal(reached, {0.75, 2.5, 4.5, 5.5, 6.5, 7.5, 8});
}
