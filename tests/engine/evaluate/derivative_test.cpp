#include "support/networks.hpp"

using namespace support;

namespace {

Problem image_problem(Shape input, bool pooled) {
  Random random(3);
  NetworkBuilder builder = Network::input(input);
  builder.convolution(5, {.size = 2, .padding = Padding::same()}, "tanh");
  if (pooled) builder.max_pool({2}).dense(3).log_softmax();
  return make_problem(builder, Loss::mean_squared, DType::f32, 3, random);
}

void check_jacobian(const Problem& problem, const std::vector<Way>& ways) {
  const FlatNetwork& flat = problem.network.flat();
  const Values outputs = oracle::outputs(flat, problem.inputs);
  const Values slopes = oracle::jacobian(flat, problem.inputs);
  for (const Way& way : ways) {
    INFO(way.name, " of\n", problem.network.summary());
    const Guarded into(Values(slopes.size(), support::nan), {problem.rows(), slopes.size() / problem.rows()},
                       flat.precision, way.device);
    const Derivatives result =
        Evaluator(problem.network, way.device, way.schedule)
            .run_with_jacobian(problem.dataset(way.device).inputs, {.derivatives = into.view});
    check_close(values(result.outputs), outputs, tolerance(flat.precision));
    check_close(values(into.view), slopes, tolerance(flat.precision));
    into.check_intact();
  }
}

std::vector<Way> host_and(std::size_t generated) {
  std::vector<Way> ways = host_ways();
  ways.push_back(generated_ways()[generated]);
  return ways;
}

}  // namespace

TEST_CASE("Jacobians match the oracle in both modes on the host") {
  for_each_instruction_set([] {
    for (const std::size_t rows : {1, 70}) {
      check_jacobian(tangled(2, 5, DType::f32, rows), host_ways());
      check_jacobian(tangled(9, 3, DType::f64, rows), host_ways());
    }
  });
  for (unsigned seed = 0; seed < 12; ++seed)
    check_jacobian(random_dense_problem(seed, Loss::huber, DType::f32, 19), host_ways());
  for (const bool pooled : {false, true}) check_jacobian(image_problem({1, 16, 16}, pooled), host_ways());
}

TEST_CASE("Jacobians match the oracle in both modes on OpenCL" * doctest::test_suite("long")) {
  const std::vector<Way> ways = generated_ways();
  check_jacobian(tangled(2, 5, DType::f32, 70), {ways[0], ways[3]});
  check_jacobian(tangled(9, 3, DType::f32, 70), {ways[1]});
  check_jacobian(image_problem({1, 16, 16}, true), {ways[0]});
}

TEST_CASE("a Jacobian is one launch whatever the widths") {
  const Device device = opencl_devices()[0];
  const Problem problem = tangled(2, 5, DType::f32, 70);
  const Evaluator evaluator(problem.network, device, {Path::fused, Style::cpu});
  const Tensor inputs = problem.dataset(device).inputs;
  const Derivatives into = evaluator.run_with_jacobian(inputs);
  const DeviceCounters before = device.counters();
  evaluator.run_with_jacobian(inputs, into);
  CHECK(device.counters().launches == before.launches + 1);
  CHECK(device.counters().allocations == before.allocations);
  check_error([&] { evaluator.run_with_jacobian(inputs, {.derivatives = into.outputs}); },
              {"derivatives", "70x10"});
  check_error(
      [&] { evaluator.run_with_jacobian(inputs, {into.derivatives.view({}, {0, 5}), into.derivatives}); },
      {"overlap"});
}

TEST_CASE("vector-Jacobian products match the oracle, even over their own inputs") {
  const Problem problem = tangled(9, 3, DType::f32, 70);
  const FlatNetwork& flat = problem.network.flat();
  for (const Way& way : host_and(0)) {
    INFO(way.name);
    const Dataset data = problem.dataset(way.device);
    const Derivatives result = Evaluator(problem.network, way.device, way.schedule)
                                   .run_with_vjp(data.inputs, data.targets, {data.targets, data.inputs});
    check_close(values(result.outputs), oracle::outputs(flat, problem.inputs), tolerance(DType::f32));
    check_close(values(result.derivatives), oracle::pull_back(flat, problem.inputs, problem.targets).inputs,
                tolerance(DType::f32));
  }
}

TEST_CASE("the caller's own output gradient gives the oracle's step and input gradient") {
  Random random(8);
  NetworkBuilder builder = Network::input(6);
  builder.dense(19, "silu").dense(4, "tanh").scaling({random.reals(4), random.reals(4, 1, 2)});
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 90, random);
  const FlatNetwork& flat = problem.network.flat();
  const oracle::Pullback pullback = oracle::pull_back(flat, problem.inputs, problem.targets);
  Values expected = flat.weights;
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] -= 0.05 * pullback.weights[i];
  for (const Way& way : host_and(1)) {
    INFO(way.name);
    Trainer trainer(problem.network, {.optimizer = Sgd{0.1, 0}, .schedule = way.schedule}, way.device);
    check_error([&] { trainer.step(); }, {"backward first"});
    const Dataset data = problem.dataset(way.device);
    check_close(values(trainer.forward(data.inputs)), oracle::outputs(flat, problem.inputs),
                tolerance(DType::f32));
    const Tensor to_inputs = Tensor::zeros(data.inputs.extent(), DType::f32, way.device);
    for (const Range part : {Range{0, 20}, Range{20, 70}})
      trainer.backward(data.inputs.view(part), data.targets.view(part), to_inputs.view(part));
    trainer.step({.rate_share = 0.5});
    check_close(values(to_inputs), pullback.inputs, tolerance(DType::f32));
    check_close(trainer.network().flat().weights, expected, tolerance(DType::f32));
    check_close(values(trainer.forward(data.inputs)),
                oracle::outputs(trainer.network().flat(), problem.inputs), tolerance(DType::f32));
  }
}

TEST_CASE("the caller's squared error and its formula train as the built-in loss does, dropout included") {
  Random random(9);
  const Problem problem = make_problem(Network::input(5).dense(17, "tanh").dropout(0.3).dense(2),
                                       Loss::mean_squared, DType::f64, 40, random);
  TrainOptions options = problem.options();
  options.optimizer = Sgd{};
  const Values expected = oracle_steps(problem, options.optimizer, 3);
  const Dataset data = problem.dataset();
  Trainer own(problem.network, options);
  for (int step = 0; step < 3; ++step) {
    own.backward(data.inputs,
                 ops::map("2 * (y - t) / 80", {{"y", own.forward(data.inputs)}, {"t", data.targets}}));
    own.step();
  }
  check_close(own.network().flat().weights, expected, tolerance(DType::f64));
  options.loss = Loss::automatic;
  options.loss_formula = "(y - t) ^ 2";
  Trainer formula(problem.network, options);
  formula.fit(data, {.epochs = 3});
  check_close(formula.network().flat().weights, expected, tolerance(DType::f64));
}

TEST_CASE("a loss formula works in the user's units, and survives a checkpoint") {
  Random random(10);
  NetworkBuilder builder = Network::input(4);
  builder.dense(9, "tanh").dense(3).scaling({random.reals(3), random.reals(3, 2, 3)});
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 75, random);
  const Values outputs = oracle::outputs(problem.network.flat(), problem.inputs);
  Values slopes(outputs.size());
  double loss = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double error = outputs[i] - problem.targets[i];
    loss += std::log1p(error * error) / 225;
    slopes[i] = 2 * error / (1 + error * error) / 225;
  }
  TrainOptions options{.loss_formula = "log1p((y - t) ^ 2)"};
  for (const Way& way : host_and(0)) {
    INFO(way.name);
    options.schedule = way.schedule;
    const Gradient gradient = Trainer(problem.network, options, way.device).gradient(problem.dataset());
    check_close({gradient.loss}, {loss}, tolerance(DType::f32));
    check_by_layer(problem.network.flat(), gradient.weights,
                   oracle::pull_back(problem.network.flat(), problem.inputs, slopes).weights,
                   tolerance(DType::f32));
  }
  options.schedule = {};
  options.optimizer = Sgd{1e-30};
  Trainer trainer(problem.network, options);
  check_close(
      {trainer.fit(problem.dataset(), {.epochs = 1, .validation = problem.dataset()}).validation_loss},
      {loss}, tolerance(DType::f32));
  const Folder folder;
  save_checkpoint(trainer, folder / "state");
  CHECK(load_checkpoint(folder / "state").options.loss_formula == options.loss_formula);
  check_error([&] { Trainer(problem.network, {.loss_formula = "t * t"}); },
              {"does not depend on the output y"});
  check_error([&] { Trainer(problem.network, {.loss = Loss::huber, .loss_formula = "y"}); }, {"formula"});
}

TEST_CASE("a single row may be run in place, and must fit its evaluator") {
  const RowEvaluator line(line_network());
  RowEvaluator::Workspace workspace = line.workspace();
  std::vector<float> row{3};
  line.run(row, row, workspace);
  CHECK(row[0] == 7);
  Values doubles{3};
  check_error([&] { line.run(doubles, doubles, workspace); }, {"float64", "float32"});
  check_error([&] { line.run(row, {}, workspace); }, {"1 outputs"});
  check_error([&] { RowEvaluator(line_network()).run(row, row, workspace); }, {"workspace"});
}

TEST_CASE("single rows need no room for a Jacobian that is not asked for") {
  constexpr std::size_t width = 40000;
  const RowEvaluator evaluator(Network::input(width).activation("2 * x + 1").build());
  RowEvaluator::Workspace workspace = evaluator.workspace();
  std::vector<float> row(width, 3);
  evaluator.run(row, row, workspace);
  CHECK(std::ranges::count(row, 7.0F) == width);
}

TEST_CASE("a root of what is never negative is flat at 0, and any other is steep" *
          doctest::test_suite("long")) {
  const Tensor x = tensor({-1, 0, 4}, {3, 1});
  const auto slopes = [&](const NetworkBuilder& builder) {
    return values(Evaluator(builder.build()).jacobian(x));
  };
  check_equal(slopes(Network::input(1).activation("sqrt(x)")), {support::nan, infinity, 0.25});
  check_equal(slopes(Network::input(1).activation("sqrt(x * x)")), {-1, 0, 1});
  check_each(slopes(Network::input(1).activation("abs(x) ^ 0.5")), {-0.5, 0, 0.25}, 1e-6);
  // Two outputs of one input take the forward mode.
  check_equal(slopes(Network::input(1).activation("relu").activation("sqrt(x)").concat("input")),
              {0, 1, 0, 1, 0.25, 1});

  Network network = Network::input(1).dense(1, "x * x").activation("sqrt(x)").build();
  network.set_weights({1, 0});
  std::vector<Way> ways = host_ways();
  ways.push_back(table_ways()[0]);
  for (const Way& way : ways) {
    INFO(way.name);
    const Gradient gradient =
        Trainer(network, {.schedule = way.schedule}, way.device).gradient({x, tensor({1, 1, 1}, {3, 1})});
    check_each(gradient.weights, {8, 2}, 1e-6);
  }
}

TEST_CASE("a network's function follows the weights that it is given, without dropout") {
  Random random(9);
  NetworkBuilder builder = Network::input(3);
  builder.scaling({{1, 2, 3}, {2, 1, 0.5}}).dense(7, "gelu").dropout(0.5).dense(2);
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 21, random);
  const Dataset data = problem.dataset();
  // The oracle would drop units in a backward pass.
  Network plain = Network::input(3).scaling({{1, 2, 3}, {2, 1, 0.5}}).dense(7, "gelu").dense(2).build();
  for (const Device& device : all_devices()) {
    NetworkFunction function(problem.network, device);
    const Tensor weights = function.first_weights();
    REQUIRE(weights.size() == plain.flat().weights.size() - 6);
    for (int turn = 0; turn < 2; ++turn) {
      plain.set_weights(function.network(ops::scale(0.5, weights)).flat().weights);
      CHECK(plain.flat().weights.back() == problem.network.flat().weights.back() / (2 << turn));
      const Tensor y = data.targets.clone();
      const Tensor dx = data.inputs.clone();
      const Tensor dw = weights.clone();
      function.run(weights, data.inputs, y);
      check_close(values(y), oracle::outputs(plain.flat(), problem.inputs), tolerance(DType::f32));
      function.pull_back(weights, data.inputs, data.targets, dw, dx);
      const oracle::Pullback expected = oracle::pull_back(plain.flat(), problem.inputs, problem.targets);
      check_close(values(dx), expected.inputs, tolerance(DType::f32));
      check_close(values(dw), {expected.weights.begin() + 6, expected.weights.end()}, tolerance(DType::f32));
    }
    check_error([&] { function.run(weights.view({}, {1}), data.inputs, data.targets); }, {"weights"});
  }
}

TEST_CASE("one row's Jacobian is right where some steps have no generated code") {
  Random random(9);
  NetworkBuilder picked = Network::input(9).name("x").select({7, 0, 3, 3}).dense(11, "abs(x) ^ 1.5").dense(9);
  const std::vector<NetworkBuilder> builders{picked.add("x").dense(8, "tanh"),
                                             Network::input(3).frequencies(3).dense(12, "tanh").dense(4)};
  for_each_instruction_set([&] {
    for (const NetworkBuilder& builder : builders) {
      const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 1, random);
      const FlatNetwork& flat = problem.network.flat();
      Values outputs(problem.network.outputs());
      Values jacobian(outputs.size() * problem.inputs.size());
      RowEvaluator(problem.network).run(std::span(problem.inputs), std::span(outputs), std::span(jacobian));
      check_close(outputs, oracle::outputs(flat, problem.inputs), tolerance(DType::f64));
      check_close(jacobian, oracle::jacobian(flat, problem.inputs), tolerance(DType::f64));
    }
  });
}

TEST_CASE("the caller's own gradient is refused if it is not finite, and the weights stay as they are") {
  Trainer trainer(line_network(), {.optimizer = Sgd{0.5, 0}}, Device::host());
  const Tensor inputs = tensor({1, 2}, {2, 1});
  trainer.backward(inputs, tensor({1, 0}, {2, 1}));
  for (const double slope : {support::nan, support::infinity})
    CHECK_THROWS_AS(trainer.backward(inputs, tensor({1, slope}, {2, 1})), DivergedError);
  trainer.step();
  check_equal(trainer.network().flat().weights, {1.5, 0.5});
}
