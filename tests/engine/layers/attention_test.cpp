// Attention and matrix products, against the oracle's sums for each query.
#include <cmath>

#include "support/sequences.hpp"

using namespace support;

namespace {

/// A token is seen if its last value is above 0.
Problem masked_problem() {
  NetworkBuilder builder = Network::sequence(5, 3).select({2}).activation("relu").name("seen");
  builder.from("input").select({0, 1}).dense(6).transformer(2, 5, "gelu", {.causal = true, .mask = "seen"});
  Problem problem = sequence_problem(builder.dense(2), DType::f32, 7);
  // Each query must see some key, or the oracle's softmax gives NaN.
  for (std::size_t first = 2; first < problem.inputs.size(); first += 15) problem.inputs[first] = 1;
  return problem;
}

/// Three queries attend to seven keys, with a mask of this size that training changes.
NetworkBuilder with_learnt_mask(std::size_t mask_size) {
  NetworkBuilder builder = Network::input(5).dense(mask_size);
  builder.from("input").dense(28, "tanh").reshape({.channels = 4, .steps = 7});
  builder.dense(6).from("input").dense(12).reshape({.channels = 4, .steps = 3});
  return builder.append({.kind = LayerKind::attention, .sources = {4, 5, 1}, .groups = 2, .scale = 0.7});
}

}  // namespace

TEST_CASE("random networks with attention match the oracle on the host") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const std::size_t heads = random.between(1, 2);
    const auto tokens = random.pick<std::size_t>({1, 2, 5, 9, 17});
    NetworkBuilder builder = Network::sequence(tokens, 2).dense(heads * random.pick<std::size_t>({3, 4, 9}));
    if (seed % 4 == 0) builder.gru(builder.shape().channels);
    builder.transformer(heads, 3, "tanh", {.causal = random.chance(0.5)});
    if (random.chance(0.5)) builder.reduce(Reduce::mean);
    check_sequence(sequence_problem(builder.dense(1), seed % 2 == 0 ? DType::f32 : DType::f64,
                                    random.pick<std::size_t>({1, 3, 11}), seed),
                   host_ways());
  }
}

TEST_CASE("attention across two sequences has each size of mask, in every instruction set") {
  for_each_instruction_set([] {
    for (const std::size_t mask_size : {7, 21, 42})
      check_sequence(sequence_problem(with_learnt_mask(mask_size), DType::f32, 2), host_ways());
  });
  NetworkBuilder builder = Network::sequence(6, 2).name("memory").reshape({.channels = 4, .steps = 3});
  check_sequence(sequence_problem(builder.attention(2, {.context = "memory"}), DType::f64, 4), host_ways());
}

TEST_CASE("masked and causal attention match the oracle on the host") {
  check_sequence(masked_problem(), host_ways());
}

TEST_CASE("a masked transformer matches the oracle in both styles of OpenCL" * doctest::test_suite("long")) {
  check_sequence(masked_problem(), {{opencl_devices()[0], {}, "CPU style"}, {posing_gpu(), {}, "GPU style"}},
                 false);
}

TEST_CASE("causal attention gives the oracle's outputs on OpenCL") {
  const NetworkBuilder builder = Network::sequence(19, 6).append(
      {.kind = LayerKind::attention, .sources = {0, 0}, .groups = 2, .causal = true});
  const Problem problem = sequence_problem(builder, DType::f32, 7);
  const Values expected = oracle::outputs(unrolled_network(problem.network).flat(), problem.inputs);
  for (const Device& device : {opencl_devices()[0], posing_gpu()})
    check_close(run(Evaluator(problem.network, device), problem.inputs), expected, tolerance(DType::f32));
}

TEST_CASE("a query that sees no key gives 0, and no NaN in the gradient") {
  NetworkBuilder builder =
      Network::sequence(3, 2).select({1}).name("seen").from("input").attention(1, {.mask = "seen"});
  Problem problem = sequence_problem(builder, DType::f64, 1);
  problem.inputs = {1, 0, 2, 0, 3, 0};
  const Values biases(problem.network.flat().weights.end() - 2, problem.network.flat().weights.end());
  check_close(run(Evaluator(problem.network, Device::host()), problem.inputs),
              {biases[0], biases[1], biases[0], biases[1], biases[0], biases[1]}, 1e-15);
  const Values gradient =
      Trainer(problem.network, problem.options(), Device::host()).gradient(problem.dataset()).weights;
  CHECK(std::ranges::all_of(std::span(gradient).first(gradient.size() - 2),
                            [](double each) { return each == 0; }));
}

TEST_CASE("a transformer's row has the same bits in any batch and on either path") {
  const Problem problem =
      sequence_problem(Network::sequence(19, 20).transformer(4, 33).reduce(Reduce::mean), DType::f32, 30);
  const Values together = run(Evaluator(problem.network, Device::host()), problem.inputs);
  CHECK(run(Evaluator(problem.network, Device::host(), {.path = Path::layered}), problem.inputs) == together);
  CHECK(run(Evaluator(problem.network, Device::host()),
            Values(problem.inputs.begin(), problem.inputs.begin() + 380)) ==
        Values(together.begin(), together.begin() + 20));
}

TEST_CASE("matrix products of each step match the oracle") {
  NetworkBuilder builder = Network::input(Shape{2, 5, 3, 9})
                               .name("a")
                               .scale_shift()
                               .append({.kind = LayerKind::reshape, .shape = {2, 3, 5}})
                               .name("b");
  const Problem problem = sequence_problem(builder.from("a").matmul("b").dense(2), DType::f32, 3);
  check_sequence(problem, host_ways());
}

TEST_CASE("impossible attention is refused with its cause") {
  using doctest::Contains;
  CHECK_THROWS_WITH(Network::input(8).attention(2), Contains("needs a sequence"));
  CHECK_THROWS_WITH(Network::sequence(4, 8).attention(3), Contains("3 heads cannot share the 8 values"));
  CHECK_THROWS_WITH(Network::sequence(4, 8).attention(2, {.mask = "input"}).attention(4, {.mask = "input"}),
                    Contains("the mask is"));
  CHECK_THROWS_WITH(Network::sequence(100000, 8).attention(2), Contains("past the limit"));
  CHECK_THROWS_WITH(Network::sequence(4, 6).layer_norm(1e-5, Axis::width), Contains("has a length of 1"));
  CHECK_THROWS_WITH(Network::input(Shape{1, 2, 3}).matmul("input"), Contains("cannot multiply"));
  CHECK_THROWS_WITH(Stream(Network::sequence(4, 8).attention(2, {.causal = true}).build()),
                    Contains("(attention) cannot be streamed"));
}
