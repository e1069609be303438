// Transposed convolutions and upsampling.
#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "formats/layer_spec.hpp"
#include "support/enlargements.hpp"

using namespace support;

namespace {

/// It has windows that tile and that overlap, groups, and each way to upsample.
Problem decoder_problem(DType type) {
  Random random(3);
  NetworkBuilder builder = Network::input(3).transposed_convolution(4, {.size = {2, 1}}, "tanh");
  builder.transposed_convolution(18, {.size = 2, .stride = 2}, "tanh")
      .upsample({1, 2}, Interpolation::bilinear);
  builder.transposed_convolution(2, {3, {1, 2}, {2, 1, 2, 1}, {2, 1}}, "tanh", 2, Bias::yes, {0, 1})
      .upsample({2, 1});
  builder.max_pool({.size = {1, 1}, .stride = {3, 2}}).upsample(2, Interpolation::aligned_bilinear);
  return make_problem(builder, Loss::mean_squared, type, 5, random);
}

/// Compares the second derivatives by the first two inputs with central differences of the oracle's Jacobian.
void check_second_derivatives(const Problem& problem, const Way& way) {
  INFO(way.name);
  constexpr double step = 1e-5;
  Network network = problem.network;
  network.set_labels({.inputs = network.input_names(), .targets = network.output_names()});
  const std::size_t output = network.outputs() / 2 + 3;
  const auto slopes = [&](double shift) {
    Values inputs = problem.inputs;
    for (std::size_t row = 0; row < problem.rows(); ++row) inputs[row * network.inputs() + 1] += shift;
    return oracle::jacobian(network.flat(), inputs);
  };
  const Values above = slopes(step);
  const Values below = slopes(-step);
  Values expected;
  for (std::size_t row = 0; row < problem.rows(); ++row) {
    const std::size_t place = (row * network.outputs() + output) * network.inputs();
    expected.push_back((above[place] - below[place]) / (2 * step));
  }
  const std::vector<std::string> inputs = network.input_names();
  const std::string formula =
      fmt::format("d({}, {}, {})", network.output_names()[output], inputs[0], inputs[1]);
  const Tensor found =
      Evaluator(network, way.device, way.schedule).evaluate({formula}, Points{problem.dataset().inputs});
  check_close(values(found), expected, tolerance(DType::f32));
}

Values enlarged(const NetworkBuilder& builder, const Values& inputs, const Values& weights = {}) {
  Network network = builder.build();
  network.set_weights(weights);
  return run(Evaluator(network, Device::host()), inputs);
}

}  // namespace

TEST_CASE("transposed convolutions and upsampling give what the manual says") {
  const auto signal = [] { return Network::input({1, 1, 2}); };
  const Window window{.size = {1, 3}, .stride = {1, 2}};
  check_equal(enlarged(signal().transposed_convolution(1, window), {1, 10}, {1, 2, 3, 0.5}),
              {1.5, 2.5, 13.5, 20.5, 30.5});
  check_equal(enlarged(signal().upsample({1, 2}), {0, 12}), {0, 0, 12, 12});
  check_equal(enlarged(signal().upsample({1, 2}, Interpolation::bilinear), {0, 12}), {0, 3, 9, 12});
  check_close(enlarged(signal().upsample({1, 2}, Interpolation::aligned_bilinear), {0, 12}), {0, 4, 8, 12},
              1e-7);
}

TEST_CASE("random transposed convolutions and upsampling match the oracle on the host, and survive a file") {
  const Folder folder;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const Problem problem = make_problem(random_enlargement(seed), Loss::mean_squared,
                                         seed % 5 == 0 ? DType::f64 : DType::f32, 3, random);
    INFO("seed ", seed, "\n", problem.network.summary());
    const Way way = random.pick(host_ways());
    const Dataset data = problem.dataset();
    check_close(values(Evaluator(problem.network, way.device, way.schedule).run(data.inputs)),
                oracle::outputs(problem.network.flat(), problem.inputs),
                tolerance(problem.network.precision()));
    if (!problem.network.flat().weights.empty()) check_gradient(problem, {way});
    check_close(
        values(
            Evaluator(problem.network, Device::host()).run_with_vjp(data.inputs, data.targets).derivatives),
        oracle::pull_back(problem.network.flat(), problem.inputs, problem.targets).inputs,
        tolerance(problem.network.precision()));
    save(problem.network, folder / "net.flatnet");
    CHECK(load(folder / "net.flatnet").flat().layers == problem.network.flat().layers);
  }
}

TEST_CASE("a decoder and its second derivatives match the oracle on the host") {
  for_each_instruction_set([] { check_against_oracle(decoder_problem(DType::f32), host_ways()); });
  for (const Way& way : host_ways()) check_second_derivatives(decoder_problem(DType::f64), way);
}

TEST_CASE("a decoder and its second derivatives match the oracle on OpenCL" * doctest::test_suite("long")) {
  check_gradient(decoder_problem(DType::f32), {generated_ways()[0], generated_ways()[3]});
  check_second_derivatives(decoder_problem(DType::f32), generated_ways()[0]);
  check_second_derivatives(decoder_problem(DType::f32), generated_ways()[3]);
}

TEST_CASE("a transposed convolution starts with weights that keep its input's variance") {
  Random random(4);
  const Values inputs = random.reals(std::size_t{32} * 12 * 12, -std::numbers::sqrt3, std::numbers::sqrt3);
  for (const Window& window : {Window{2, 2}, Window{4, 2, Padding::same()}, Window{3, 1, Padding::same()}}) {
    const Network network =
        Network::input({32, 12, 12}).transposed_convolution(16, window).start(Start::lecun).build();
    double squares = 0;
    for (const double y : run(Evaluator(network, Device::host()), inputs)) squares += y * y;
    check_each({squares / static_cast<double>(network.outputs())}, {1}, 0.15);
  }
}

TEST_CASE("an impossible transposed convolution or upsampling is refused") {
  const auto image = [] { return Network::input({4, 2, 2}); };
  check_error([&] { image().transposed_convolution(3, {}, {}, 2); }, {"2 groups do not divide"});
  check_error([&] { image().transposed_convolution(1, {2, 2}, {}, 1, Bias::yes, 2); }, {"output padding"});
  check_error([&] { image().transposed_convolution(1, {1, 3, Padding::all(1)}); }, {"leaves nothing"});
  check_error([&] { image().transposed_convolution(1, {2, 1, Padding::all(2)}); }, {"leaves nothing"});
  check_error([&] { image().transposed_convolution(1, {.size = 2, .ceil = true}); }, {"ceil"});
  check_error([&] { image().upsample({0, 2}); }, {"at least 1"});
  check_error([&] { image().upsample(std::size_t{1} << 63); }, {"more than"});
}

TEST_CASE("a list of layers has decoders, for images and for signals") {
  const auto built = [](Shape input, const char* text) {
    NetworkBuilder builder = Network::input(input);
    append_layers(builder, split_layers(text));
    return builder.build().flat().layers;
  };
  CHECK(built({8},
              "tconv6x4:relu,tconv4x3s2p1o1g2,upsample2(bilinear,align_corners),reshape4x256,tconv1x4s2,"
              "upsample3") == Network::input(8)
                                  .transposed_convolution(6, {.size = 4}, "relu")
                                  .transposed_convolution(4, {3, 2, Padding::all(1)}, {}, 2, Bias::yes, 1)
                                  .upsample(2, Interpolation::aligned_bilinear)
                                  .reshape({4, 1, 256})
                                  .transposed_convolution(1, {{1, 4}, {1, 2}, Padding::same()})
                                  .upsample({1, 3})
                                  .build()
                                  .flat()
                                  .layers);
  check_error([&] { built({1, 2, 2}, "upsample2(cubic)"); }, {"no setting", "cubic"});
  check_error([&] { built({1, 2, 2}, "upsample2(align_corners)"); }, {"needs bilinear"});
  check_error([&] { built({4}, "upsample2"); }, {"flat"});
}
