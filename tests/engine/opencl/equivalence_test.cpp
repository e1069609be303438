#include "support/networks.hpp"

using namespace support;

namespace {

constexpr std::array losses{Loss::mean_squared, Loss::cross_entropy, Loss::huber, Loss::binary_cross_entropy};

void sweep(unsigned seeds, const std::vector<Way>& ways, bool built_ins_only) {
  constexpr std::array<std::size_t, 7> row_counts{1, 2, 7, 13, 49, 97, 130};
  for (unsigned seed = 0; seed < seeds; ++seed) {
    INFO("seed ", seed);
    const DType type = seed % 3 == 0 ? DType::f64 : DType::f32;
    check_against_oracle(
        random_dense_problem(seed, losses[seed / 2 % 4], type, row_counts[seed % 7], built_ins_only), ways);
  }
}

/// Images without windows: every layer that must tell channels from pixels.
Problem planes_problem(std::size_t channels, DType type) {
  Random random(3);
  NetworkBuilder builder = Network::input({channels, 3, 5});
  builder.scaling({random.reals(channels), random.reals(channels, 1, 2)})
      .scale_shift()
      .name("start")
      .softmax(Axis::height);
  builder.layer_norm()
      .softmax(Axis::width)
      .dropout(0.5)
      .concat("start")
      .softmax(Axis::channels)
      .scale_shift();
  builder.scaling({random.reals(2 * channels), random.reals(2 * channels, 1, 2)});
  return make_problem(builder, Loss::mean_squared, type, 9, random);
}

}  // namespace

TEST_CASE("the oracle's gradients match finite differences") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Problem problem = random_dense_problem(seed, losses[seed / 3], DType::f64, 2);
    check_by_differences(
        problem,
        oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets).weights);
  }
}

TEST_CASE("random networks match the oracle on the host in every instruction set") {
  for_each_instruction_set([] { sweep(32, host_ways(), false); });
}

TEST_CASE("random networks match the oracle on the table-driven path and share its builds" *
          doctest::test_suite("long")) {
  const Device device = opencl_devices()[0];
  const std::uint64_t before = device.counters().builds;
  sweep(32, table_ways(), true);
  // Two schedules and the loss's sum, in two precisions.
  CHECK(device.counters().builds - before <= 6);
}

TEST_CASE("generated kernels match the oracle: mean squared, float32" * doctest::test_suite("long")) {
  check_against_oracle(random_dense_problem(0, Loss::mean_squared, DType::f32, 101), generated_ways());
}

TEST_CASE("generated kernels match the oracle: cross-entropy, float32" * doctest::test_suite("long")) {
  check_against_oracle(random_dense_problem(2, Loss::cross_entropy, DType::f32, 257), generated_ways());
}

TEST_CASE("generated kernels match the oracle: Huber, float64" * doctest::test_suite("long")) {
  check_against_oracle(random_dense_problem(1, Loss::huber, DType::f64, 53), generated_ways());
}

TEST_CASE("generated kernels match the oracle: binary cross-entropy, float32" * doctest::test_suite("long")) {
  check_gradient(random_dense_problem(3, Loss::binary_cross_entropy, DType::f32, 7), generated_ways());
}

TEST_CASE("a user's own formula trains on the table-driven path" * doctest::test_suite("long")) {
  Random random(4);
  const NetworkBuilder builder =
      Network::input(3).dense(18, "x * sigmoid(1.7 * x)").dense(2, "leaky_relu(slope=0.25)");
  check_against_oracle(make_problem(builder, Loss::mean_squared, DType::f32, 20, random), {table_ways()[0]});
}

TEST_CASE("per-channel layers and softmax axes match the oracle on images" * doctest::test_suite("long")) {
  for (const std::size_t channels : {1, 3, 17}) {
    check_against_oracle(planes_problem(channels, DType::f64), host_ways());
    check_against_oracle(planes_problem(channels, DType::f64), {table_ways()[0]});
  }
  check_gradient(planes_problem(3, DType::f32), {generated_ways()[0]});
  check_gradient(planes_problem(1, DType::f32), {generated_ways()[3]});
}

TEST_CASE("products, reshapes, rotations and log-softmax match the oracle" * doctest::test_suite("long")) {
  Random random(7);
  NetworkBuilder builder = Network::input(5);
  builder.dense(24, "tanh").name("gate").dense(24).multiply("gate").reshape({2, 3, 4}).scale_shift().rotate();
  builder.scale_shift().log_softmax(Axis::height).name("twice").multiply("twice").dense(3).log_softmax();
  for (const Loss loss : {Loss::mean_squared, Loss::cross_entropy}) {
    const Problem problem = make_problem(builder, loss, DType::f64, 21, random);
    check_against_oracle(problem, host_ways());
    check_against_oracle(problem, {table_ways()[0]});
    if (loss == Loss::mean_squared) check_gradient(problem, {generated_ways()[0], generated_ways()[3]});
  }
  const Network logits = Network::input(2).log_softmax().build();
  for (const Way& way : default_ways())
    check_equal(run(Evaluator(logits, way.device), {1000, 0}), {0, -1000});
}

TEST_CASE("generated kernels with a row in each lane match the oracle") {
  Random random(8);
  const Way way = generated_ways()[5];
  const auto trunk = [&](std::size_t inputs) {
    NetworkBuilder builder = Network::input(inputs);
    builder.scaling({random.reals(inputs), random.reals(inputs, 1, 2)}).dense(19, "relu").name("skip");
    return builder.dense(19, "silu", Bias::no).add("skip").scale_shift().dense(27, "tanh").concat("skip");
  };
  const Problem classes =
      make_problem(trunk(21).dense(5, "softmax"), Loss::cross_entropy, DType::f32, 150, random);
  const Problem numbers =
      make_problem(trunk(2).dense(3).scaling({{1, 2, 3}, {2, 0.5, 1}}), Loss::huber, DType::f64, 41, random);
  for (const Problem& problem : {classes, numbers}) {
    CHECK(Trainer(problem.network, problem.options(way.schedule), way.device).plan().find("each lane") !=
          std::string::npos);
    check_against_oracle(problem, {way});
  }
  check_close(values(Evaluator(numbers.network, way.device, way.schedule).jacobian(numbers.dataset().inputs)),
              oracle::jacobian(numbers.network.flat(), numbers.inputs), tolerance(DType::f64));
}

TEST_CASE("wide layers are exact on whole numbers") {
  Random random(5);
  Network network = Network::input(1100).dense(520, "relu").dense(3).build();
  network.set_weights(random.integers(network.flat().weights.size(), 1));
  for (const std::size_t rows : {1, 4}) {
    const Values inputs = random.integers(rows * 1100, 2);
    const Values expected = oracle::outputs(network.flat(), inputs);
    std::vector<Way> ways = host_ways();
    ways.push_back(generated_ways()[2]);
    for (const Way& way : ways)
      check_equal(run(Evaluator(network, way.device, way.schedule), inputs), expected);
  }
}

TEST_CASE("threads that share a layered step match the oracle") {
  Random random(6);
  const NetworkBuilder builder = Network::input(150).dense(200, "relu").dense(130, "gelu").dense(140);
  for (const std::size_t rows : {30, 200})
    check_against_oracle(make_problem(builder, Loss::huber, DType::f64, rows, random), host_ways());
}

TEST_CASE("layer values and Jacobians match the oracle" * doctest::test_suite("long")) {
  const Problem problem = random_dense_problem(4, Loss::mean_squared, DType::f32, 11, true);
  const Values all_layers = oracle::layer_values(problem.network.flat(), problem.inputs);
  const Values slopes = oracle::jacobian(problem.network.flat(), problem.inputs);
  std::vector<Way> ways = host_ways();
  ways.insert(ways.end(), {table_ways()[0], generated_ways()[1]});
  for (const Way& way : ways) {
    INFO(way.name);
    const Evaluator evaluator(problem.network, way.device, way.schedule);
    const Tensor inputs = problem.dataset(way.device).inputs;
    const Evaluation result = evaluator.evaluate({inputs}, {.layer_values = true});
    check_close(values(result.layer_values), all_layers, tolerance(DType::f32));
    check_close(values(result.outputs), oracle::outputs(problem.network.flat(), problem.inputs),
                tolerance(DType::f32));
    check_close(values(evaluator.jacobian(inputs)), slopes, tolerance(DType::f32));
  }
}

TEST_CASE("check_error fails when nothing is thrown" * doctest::should_fail()) {
  check_error([] {}, {});
}

TEST_CASE("a gradient's small layer is checked beside a large one" * doctest::should_fail()) {
  check_by_layer(Network::input(1).dense(1).dense(1).build().flat(), {0, 0, 1, 1}, {1e-6, 1e-6, 1, 1},
                 tolerance(DType::f32));
}
