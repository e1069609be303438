// Formulas of several layers, selections, reductions, and frozen layers in any place.
#include <numeric>

#include <numbers>
#include "support/networks.hpp"

using namespace support;

namespace {

Problem general_problem(Shape input, DType type, std::size_t rows) {
  Random random(31);
  NetworkBuilder builder = Network::input(input).rms_norm(0.1).scale_shift().name("x");
  builder.reduce(Reduce::max, Axis::width)
      .name("u")
      .from("x")
      .reduce(Reduce::mean)
      .name("v")
      .formula("x * u - v");
  builder.scaling({random.reals(input.channels), random.reals(input.channels, 1, 2)})
      .select({2, 0, 2, 1})
      .select({1, 2});
  return make_problem(builder.reduce(Reduce::sum, Axis::height).dense(2), Loss::mean_squared, type, rows,
                      random);
}

Values outputs_of(const NetworkBuilder& builder, const Values& inputs, const Way& way) {
  return run(Evaluator(builder.build(), way.device, way.schedule), inputs);
}

}  // namespace

TEST_CASE("the general layers give what the manual says") {
  const Way host = host_ways()[0];
  const Values image{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const auto images = [] { return Network::input({2, 2, 3}); };
  check_equal(outputs_of(images().select({2, 0}, Axis::width), image, host), {3, 1, 6, 4, 9, 7, 12, 10});
  check_equal(outputs_of(images().reduce(Reduce::sum), image, host), {8, 10, 12, 14, 16, 18});
  check_equal(outputs_of(images().reduce(Reduce::mean, Axis::width), image, host), {2, 5, 8, 11});
  check_equal(outputs_of(images().reduce(Reduce::min, Axis::height), image, host), {1, 2, 3, 7, 8, 9});
  check_equal(
      outputs_of(Network::input(2).reduce(Reduce::sum).formula({"k * input / x", {{"k", 8}}}), {1, 3}, host),
      {2, 6});
  // A layer that is named x is x, wherever the formula stands.
  check_equal(outputs_of(Network::input(1).name("x").activation("x + 1").name("u").formula("x * (1 - x) * u"),
                         {3}, host),
              {-24});
}

TEST_CASE("the general layers match the oracle on the host") {
  for_each_instruction_set([] {
    for (const Shape input : {Shape{3}, Shape{5, 3, 4}, Shape{3, 2, 300}, Shape{600, 3, 1}})
      check_against_oracle(general_problem(input, input.channels == 5 ? DType::f64 : DType::f32, 5),
                           host_ways());
  });
}

TEST_CASE("the general layers match the oracle on OpenCL" * doctest::test_suite("long")) {
  check_gradient(general_problem({5, 3, 4}, DType::f32, 9), {generated_ways()[0], generated_ways()[1]});
  check_gradient(general_problem({3}, DType::f32, 70), {generated_ways()[5], table_ways()[0]});
}

TEST_CASE("a norm along an axis has weights for each place along it") {
  Network network = Network::input({1, 2, 2}).layer_norm(1e-12, Axis::width).build();
  network.set_layer_weights(1, {tensor({2, 3}, {1, 2}), tensor({10, 20}, {1, 2})});
  check_each(run(Evaluator(network), {1, 5, 9, 7}), {8, 23, 12, 17}, 1e-6);
  CHECK(network.summary().find("along the width") != std::string::npos);
  check_error([] { Network::input(3).rms_norm(1, static_cast<Axis>(3)); }, {"no axis"});
}

TEST_CASE("norms along each axis match the oracle") {
  Random random(33);
  for (const Axis axis : {Axis::channels, Axis::height, Axis::width}) {
    NetworkBuilder builder = Network::input({5, 3, 18}).scale_shift().layer_norm(0.1, axis);
    builder.activation("tanh").rms_norm(0.1, axis);
    for (const DType type : {DType::f32, DType::f64})
      check_against_oracle(make_problem(builder, Loss::mean_squared, type, 5, random), host_ways());
  }
  // The table-driven kernel has only the norm of a whole row, so it must leave this one to generated code.
  const NetworkBuilder builder = Network::input({2, 3, 4}).layer_norm(0.1, Axis::height);
  check_gradient(make_problem(builder, Loss::mean_squared, DType::f32, 5, random), {table_ways()[0]});
}

TEST_CASE("a NaN reaches a maximum, and equal cells share its derivative") {
  const Network network = Network::input(3).reduce(Reduce::max).build();
  std::vector<Way> ways = host_ways();
  ways.push_back(generated_ways()[0]);
  for (const Way& way : ways) {
    INFO(way.name);
    const Tensor rows = tensor({2, 1, 2, support::nan, 1, 2, 1, 2, support::nan}, {3, 3});
    const Derivatives both = Evaluator(network, way.device, way.schedule).run_with_jacobian(rows);
    check_equal(values(both.outputs), {2, support::nan, support::nan});
    check_equal(values(both.derivatives.view({0, 1})), {0.5, 0, 0.5});
  }
}

TEST_CASE("long sums keep their digits along every axis") {
  constexpr std::size_t length = 1 << 20;
  const Values tenths(2 * length, 0.1F);
  for (const Way& way : {host_ways()[1], generated_ways()[2]}) {
    check_each(outputs_of(Network::input(2 * length).reduce(Reduce::mean), tenths, way), {0.1}, 1e-6);
    check_each(outputs_of(Network::input({2, 1, length}).reduce(Reduce::mean, Axis::width), tenths, way),
               {0.1, 0.1}, 4e-6);
  }
}

TEST_CASE("a selection that is too long for constant memory runs on the host") {
  std::vector<std::size_t> reversed(20000);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Evaluator evaluator(Network::input(reversed.size()).select(reversed).build(), opencl_devices()[0]);
  CHECK(evaluator.plan().find("host") != std::string::npos);
  check_equal(run(evaluator, {reversed.rbegin(), reversed.rend()}), {reversed.begin(), reversed.end()});
}

TEST_CASE("a frozen layer may stand anywhere, and no decay changes it") {
  Random random(32);
  const NetworkBuilder builder =
      Network::input(2).dense(3, "tanh").scaling({{1, 2, 3}, {2, 1, 0.5}}).dense(1);
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, 12, random);
  const TrainOptions options{.optimizer = AdamW{.rate = 0.01, .decay = 0.5}, .clip_norm = 1000};
  const Values& start = problem.network.flat().weights;
  Values expected = oracle_steps(problem, options.optimizer, 1);
  std::copy_n(start.begin() + 9, 6, expected.begin() + 9);
  std::vector<Way> ways = host_ways();
  ways.push_back(table_ways()[0]);
  for (const Way& way : ways) {
    INFO(way.name);
    TrainOptions own = options;
    own.schedule = way.schedule;
    Trainer trainer(problem.network, own, way.device);
    trainer.fit(problem.dataset(), {.epochs = 1});
    check_close(trainer.network().flat().weights, expected, tolerance(DType::f32));
    check_gradient(problem, {way});
  }
  Population pair(std::vector{problem.network, problem.network}, Device::host());
  pair.fit(problem.dataset(), {.optimizer = options.optimizer}, {.epochs = 1});
  check_close(pair.member(1).flat().weights, expected, tolerance(DType::f32));
}

TEST_CASE("behind a step function every derivative is 0") {
  const Network network = Network::input(2).dense(3, "x > 0").build();
  const Tensor x = tensor({1, 2}, {1, 2});
  for (const Way& way : host_ways()) {
    INFO(way.name);
    check_equal(values(Evaluator(network, way.device, way.schedule).jacobian(x)), Values(6, 0));
    Trainer trainer(network, {.optimizer = Sgd{1, 0}, .schedule = way.schedule}, way.device);
    trainer.backward(x, tensor({1, 1, 1}, {1, 3}));
    trainer.step();
    check_equal(trainer.network().flat().weights, network.flat().weights);
  }
}

TEST_CASE("a formula that centres, scales or masks may give logits") {
  const Dataset data{tensor({0, 0}, {1, 2}), tensor({0, 1}, {1, 2})};
  NetworkBuilder centred = Network::input(2).dense(2).name("z").reduce(Reduce::mean);
  for (const char* text : {"z - x", "z / (1 + x * x)", "input < 1 ? z : x"})
    check_close({Trainer(NetworkBuilder(centred).formula(text).build()).gradient(data).loss},
                {std::numbers::ln2}, 1e-6);
  check_error([&] { Trainer(centred.formula("tanh(z - x)").build(), {.loss = Loss::cross_entropy}); },
              {"cross-entropy", "formula"});
}

TEST_CASE("a chain of choices is embedded in a text that grows with its length") {
  NetworkBuilder chain = Network::input(2).name("c");
  for (int layer = 0; layer < 16; ++layer) chain.formula("c > 0 ? tanh(x) : sin(x)");
  const std::string text = to_c_header(chain.build(), "chain");
  const std::size_t second_function = text.find("chain_jacobian");
  CHECK(second_function < 10000);
  CHECK(text.size() - second_function < 10000);
}
