#include <algorithm>

#include "support/networks.hpp"

using namespace support;

namespace {

struct Listed {
  std::size_t images, size, channels, filters, kernel, stride, pad;
};

constexpr std::array<Listed, 4> listed{
    {{5, 3, 3, 6, 2, 1, 0}, {1, 10, 4, 3, 4, 2, 1}, {3, 10, 1, 3, 2, 2, 1}, {3, 8, 2, 3, 3, 1, 2}}};

Window window_of(const Listed& g) {
  return {.size = g.kernel, .stride = g.stride, .padding = Padding::all(g.pad)};
}

Window random_window(Shape input, Random& random) {
  const auto pair = [&](std::size_t most) {
    return Pair{input.height == 1 ? 1 : random.between(1, most), random.between(1, most)};
  };
  Window window{pair(4), pair(3), {}, pair(2), random.chance(0.3)};
  window.padding = {random.between(0, 2), random.between(0, 2), random.between(0, 2), random.between(0, 2)};
  if (random.chance(0.3)) window.padding = random.chance(0.5) ? Padding::same() : Padding::same_lower();
  return window;
}

/// Draws windows until `append` accepts one.
void append_possible(NetworkBuilder& builder, Random& random,
                     const std::function<void(const Window&)>& append) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    try {
      append(random_window(builder.shape(), random));
      return;
    } catch (const Error&) {
      continue;
    }
  }
  FAIL("no window is possible");
}

/// A plain, a grouped or a depthwise convolution, then a pool.
void append_branch(NetworkBuilder& builder, std::size_t turn, Random& random) {
  const std::size_t channels = builder.shape().channels;
  const std::size_t groups =
      std::array<std::size_t, 4>{1, channels, channels % 2 == 0 ? 2U : 1U, 1}[turn % 4];
  const std::size_t filters =
      groups * (turn % 4 == 1 ? 1 + turn / 4 % 2 : random.pick<std::size_t>({1, 3, 8, 17, 35}));
  const char* const activation = std::array{"relu", "silu", "tanh"}[turn % 3];
  append_possible(builder, random, [&](const Window& w) {
    builder.convolution(filters, w, activation, groups, turn % 5 == 4 ? Bias::no : Bias::yes);
  });
  if (turn % 7 == 5) {
    builder.global_max_pool();
  } else if (turn % 7 == 6) {
    builder.global_average_pool();
  } else if (turn % 2 == 0) {
    append_possible(builder, random, [&](const Window& w) { builder.max_pool(w); });
  } else {
    append_possible(builder, random, [&](const Window& w) {
      builder.average_pool(w, random.chance(0.5) ? CountPadding::yes : CountPadding::no);
    });
  }
}

/// Several geometries side by side, so that one build covers them all. The scale before them makes the
/// gradient of the weights depend on each one's backward pass for the data.
Problem branching_problem(unsigned seed, std::size_t branches, DType type) {
  Random random(seed);
  const Shape input{random.pick<std::size_t>({1, 2, 4, 6, 19}), seed % 5 == 3 ? 1 : random.between(4, 9),
                    random.between(4, 9)};
  NetworkBuilder builder = Network::input(input);
  builder.scale_shift().name("start");
  for (std::size_t branch = 0; branch < branches; ++branch) {
    append_branch(builder.from("start"), seed * branches + branch, random);
    builder.flatten();
    if (branch > 0) builder.concat(std::to_string(branch - 1));
    builder.name(std::to_string(branch));
  }
  return make_problem(builder, Loss::mean_squared, type, random.between(1, 4), random);
}

Problem listed_problem(const Listed& g, DType type) {
  Random random(11);
  NetworkBuilder builder = Network::input({g.channels, g.size, g.size});
  builder.scale_shift()
      .convolution(g.filters, window_of(g), "relu")
      .max_pool({.size = 2, .stride = 1})
      .dense(3, "softmax");
  return make_problem(builder, Loss::cross_entropy, type, g.images, random);
}

/// Zeroes a share of the inputs and of the convolutions' filters. Zeros make ties, which go to the first.
Problem thinned(Problem problem, double zeros) {
  Random random(12);
  FlatNetwork flat = problem.network.flat();
  for (double& input : problem.inputs) input = random.chance(zeros) ? 0 : input;
  for (std::size_t layer = 0; layer < flat.layers.size(); ++layer) {
    if (flat.layers[layer].kind != LayerKind::convolution) continue;
    const std::size_t end =
        flat.weight_index[layer + 1] - (flat.layers[layer].bias ? flat.layers[layer].units : 0);
    for (std::size_t i = flat.weight_index[layer]; i < end; ++i)
      flat.weights[i] = random.chance(zeros) ? 0 : flat.weights[i];
  }
  problem.network.set_weights(flat.weights);
  return problem;
}

void check_at_each_density(const Problem& problem, const std::vector<Way>& ways, bool outputs_too = true) {
  for (const double zeros : {0.0, 0.9, 1.0}) {
    INFO("share of zeros ", zeros);
    (outputs_too ? check_against_oracle : check_gradient)(thinned(problem, zeros), ways);
  }
}

void check_differences(const Problem& problem, const std::vector<Way>& ways) {
  for (const Way& way : ways) {
    if (!supports(way.device, DType::f64)) continue;
    INFO(way.name);
    check_by_differences(problem, Trainer(problem.network, problem.options(way.schedule), way.device)
                                      .gradient(problem.dataset())
                                      .weights);
  }
}

/// On each OpenCL device: fused steps under one schedule and unfused ones under the other.
std::vector<Way> opencl_ways(std::size_t turn) {
  std::vector<Way> ways;
  for (const Device& device : opencl_devices()) {
    const bool cpu_fuses = turn % 2 == 0;
    ways.push_back({device,
                    {.path = cpu_fuses ? Path::fused : Path::layered, .style = Style::cpu, .fuse = cpu_fuses},
                    device.info().id + ", CPU schedule"});
    ways.push_back({device,
                    {.path = Path::layered, .style = Style::gpu, .fuse = !cpu_fuses},
                    device.info().id + ", GPU schedule"});
  }
  return ways;
}

Problem reference_problem(DType type, std::size_t rows) {
  Random random(13);
  const Window same{.size = 3, .padding = Padding::same()};
  NetworkBuilder builder = Network::input({1, 12, 12});
  builder.convolution(16, same, "relu")
      .max_pool({2})
      .name("skip")
      .convolution(16, same)
      .add("skip")
      .layer_norm()
      .max_pool({2});
  return make_problem(builder.dropout(0.25).dense(4, "softmax"), Loss::cross_entropy, type, rows, random);
}

}  // namespace

TEST_CASE("a sweep of geometries matches the oracle on the host in every instruction set") {
  for_each_instruction_set([] {
    for (unsigned seed = 0; seed < 84; ++seed) {
      INFO("seed ", seed);
      check_at_each_density(branching_problem(seed, 1, seed % 5 == 0 ? DType::f64 : DType::f32), host_ways());
    }
    for (const Listed& geometry : listed)
      check_at_each_density(listed_problem(geometry, DType::f32), host_ways());
  });
}

TEST_CASE("gradients of convolutions and pools match finite differences on the host") {
  for (unsigned seed = 0; seed < 28; ++seed)
    check_differences(branching_problem(seed, 1, DType::f64), host_ways());
  for (const Listed& geometry : listed) check_differences(listed_problem(geometry, DType::f64), host_ways());
}

TEST_CASE("the listed geometries match the oracle and finite differences on OpenCL" *
          doctest::test_suite("long")) {
  for (std::size_t index = 0; index < listed.size(); ++index) {
    const Problem problem = listed_problem(listed[index], DType::f64);
    check_at_each_density(problem, opencl_ways(index), false);
    check_differences(problem, opencl_ways(index));
  }
}

TEST_CASE("a sweep of geometries matches the oracle on OpenCL in float32" * doctest::test_suite("long")) {
  for (const unsigned seed : {0, 3})
    check_at_each_density(branching_problem(seed, 4, DType::f32), opencl_ways(seed));
}

TEST_CASE("a sweep of geometries matches the oracle and finite differences on OpenCL in float64" *
          doctest::test_suite("long")) {
  const Problem problem = branching_problem(1, 4, DType::f64);
  check_at_each_density(problem, opencl_ways(1), false);
  check_differences(problem, opencl_ways(1));
}

TEST_CASE("images large enough to pass through the steps one at a time match the oracle" *
          doctest::test_suite("long")) {
  Random random(16);
  NetworkBuilder builder = Network::input({3, 20, 20});
  builder.convolution(12, {.size = 2}, "relu")
      .max_pool({.size = 2, .stride = 1})
      .name("skip")
      .convolution(12, {.size = 1}, "tanh");
  builder.add("skip")
      .dropout(0.25)
      .concat("skip")
      .average_pool({2})
      .layer_norm()
      .convolution(20, {.size = 1})
      .dense(3);
  std::vector<Way> ways = host_ways();
  ways.push_back(generated_ways()[0]);
  check_against_oracle(make_problem(builder, Loss::mean_squared, DType::f64, 7, random), ways);
}

TEST_CASE("the backward passes of uneven windows go by image rows on a CPU's OpenCL, and match the oracle" *
          doctest::test_suite("long")) {
  Random random(9);
  NetworkBuilder builder = Network::input({8, 5, 9}).scale_shift();
  builder.convolution(16, {.size = {2, 3}, .padding = {1, 0, 0, 3}, .dilation = {1, 2}}, "tanh", 2);
  builder.convolution(3, {.size = 3, .stride = 2, .padding = Padding::all(3)});
  check_gradient(make_problem(builder, Loss::mean_squared, DType::f32, 3, random), {generated_ways()[0]});
}

TEST_CASE("a network split between the host and a device matches the oracle") {
  const Problem problem = reference_problem(DType::f32, 6);
  check_against_oracle(problem, host_ways());
  for (const Device& device : opencl_devices()) {
    // The first convolution's 2304 values a row do not fit a buffer of 2000.
    const Way cramped{device.with_limits({.buffer_bytes = 8000}), {}, "small buffers"};
    const Way forced{device, {.host_layers = {3, 5, 6}}, "forced layers"};
    const std::string plan = Evaluator(problem.network, forced.device, forced.schedule).plan();
    CHECK(plan.find("1  " + device.info().id) != std::string::npos);
    CHECK(plan.find("3  host") != std::string::npos);
    check_against_oracle(problem, {forced});

    Random random(14);
    const Problem large = make_problem(Network::input({1, 12, 12})
                                           .convolution(16, {.size = 3, .padding = Padding::same()}, "relu")
                                           .max_pool({6})
                                           .dense(2),
                                       Loss::mean_squared, DType::f32, 5, random);
    CHECK(Evaluator(large.network, cramped.device).plan().find("2  host") != std::string::npos);
    check_against_oracle(large, {cramped});

    // Steps on the host must see the weights that the device updates.
    Trainer split(problem.network, {.optimizer = Sgd{}, .batch = 2, .schedule = forced.schedule}, device);
    Trainer whole(problem.network, {.optimizer = Sgd{}, .batch = 2}, Device::host());
    for (Trainer* trainer : {&split, &whole}) trainer->fit(problem.dataset(), {.epochs = 1});
    check_close(split.network().flat().weights, whole.network().flat().weights, tolerance(DType::f32));
  }
}

TEST_CASE("scratch does not grow with the number of rows") {
  const Network network = reference_problem(DType::f32, 1).network;
  for (const Way& way : {host_ways()[0], host_ways()[2], generated_ways()[3]}) {
    Schedule schedule = way.schedule;
    schedule.launch_rows = 32;
    const Evaluator evaluator(network, way.device, schedule);
    const Tensor inputs = Tensor::zeros({1000, network.inputs()}, DType::f32, way.device);
    const Tensor outputs = Tensor::zeros({1000, network.outputs()}, DType::f32, way.device);
    evaluator.run(inputs.view({0, 32}), outputs.view({0, 32}));
    const std::uint64_t before = way.device.counters().allocations;
    evaluator.run(inputs, outputs);
    CHECK(way.device.counters().allocations == before);
    check_equal(values(outputs.view({999})), values(outputs.view({0, 1})));
  }
}

TEST_CASE("the convolution operators are exact on whole numbers") {
  Random random(15);
  std::vector<ops::Convolution> convolutions{{{6, 7, 5}, 4, {{3, 2}, {2, 1}, {2, 0, 1, 1}, {1, 2}}, 2},
                                             {{20, 1, 9}, 20, {.size = {1, 3}}},
                                             {{5, 4, 4}, 5, {.size = 2}, 5}};
  for (const Listed& g : listed)
    convolutions.push_back({{g.channels, g.size, g.size}, g.filters, window_of(g)});
  for (std::size_t index = 0; index < convolutions.size(); ++index) {
    const ops::Convolution& c = convolutions[index];
    Network network = Network::input(c.input).convolution(c.filters, c.window, {}, c.groups).build();
    network.set_weights(random.integers(network.flat().weights.size()));
    const std::size_t channels = c.input.channels / c.groups;
    const std::size_t taps = c.window.size.height * c.window.size.width;
    // From the flat layout, [tap][channel][filter] and then the biases, to the operators'.
    const auto filters_of = [&](const Values& flat) {
      Values filters(c.filters * channels * taps);
      for (std::size_t i = 0; i < filters.size(); ++i)
        filters[i] = flat[(i % taps * channels + i / taps % channels) * c.filters + i / taps / channels];
      return filters;
    };
    const auto biases_of = [&](const Values& flat) {
      return Values(flat.end() - static_cast<std::ptrdiff_t>(c.filters), flat.end());
    };
    const Values inputs = random.integers(3 * c.input.size());
    const Values deltas = random.integers(3 * c.output().size());
    const Values outputs = oracle::outputs(network.flat(), inputs);
    const oracle::Pullback expected = oracle::pull_back(network.flat(), inputs, deltas);
    for (const Device& device : index == 0 ? all_devices() : std::vector{Device::host()}) {
      INFO("convolution ", index, " on ", device.info().id);
      const Guarded images(inputs, {3, c.input.size()}, DType::f32, device);
      const Guarded gradient(deltas, {3, c.output().size()}, DType::f32, device);
      const Guarded filters(filters_of(network.flat().weights), {c.filters, channels * taps}, DType::f32,
                            device);
      const Tensor bias = tensor(biases_of(network.flat().weights), {c.filters, 1}, DType::f32, device);
      check_equal(values(ops::convolve(c, images.view, filters.view, bias)), outputs);
      check_equal(values(ops::bias_add(c.output(), ops::convolve(c, images.view, filters.view), bias)),
                  outputs);
      check_equal(values(ops::convolve_backward_data(c, gradient.view, filters.view)), expected.inputs);
      check_equal(values(ops::bias_backward(c.output(), gradient.view)), biases_of(expected.weights));
      for (int repeat = 0; repeat < 2; ++repeat) {
        check_equal(values(ops::convolve_backward_filter(c, images.view, gradient.view, filters.view)),
                    filters_of(expected.weights));
      }
      filters.check_intact();
    }
  }
}

TEST_CASE("pools and padding give the answers worked out on paper") {
  using Kind = ops::Pooling::Kind;
  const Padding sides{0, 1, 0, 1};
  for (const Device& device : all_devices()) {
    INFO(device.info().id);
    const auto row = [&](const Values& x) { return tensor(x, {1, x.size()}, DType::f32, device); };
    const auto pooled = [&](const ops::Pooling& pooling, const Values& x) {
      return values(ops::pool(pooling, row(x)));
    };
    const ops::Pooling overhanging{{1, 8, 8}, Kind::average, {.size = 3, .stride = {3, 4}, .ceil = true}};
    CHECK(overhanging.output() == Shape{1, 3, 2});
    check_equal(pooled(overhanging, Values(64, 1)), Values(6, 1));
    check_equal(
        pooled({{1, 1, 5}, Kind::max, {.size = {1, 2}, .padding = sides, .ceil = true}}, {1, 2, 3, 4, 5}),
        {1, 3, 5});
    const Window three{.size = {1, 3}, .stride = 1, .padding = sides};
    check_each(pooled({{1, 1, 3}, Kind::average, three, CountPadding::yes}, {1, 2, 3}), {1, 2, 5.0 / 3},
               1e-7);
    check_equal(pooled({{1, 1, 3}, Kind::average, three}, {1, 2, 3}), {1.5, 2, 2.5});
    const Values negative{-4, -3, -2, -1};
    check_equal(pooled(ops::Pooling::global({1, 2, 2}, Kind::max), negative), {-1});
    check_equal(pooled(ops::Pooling::global({1, 2, 2}, Kind::max), {1, support::nan, 3, 2}), {support::nan});
    check_equal(pooled({{1, 2, 2}, Kind::max, {.size = 2, .padding = Padding::all(1)}}, negative), negative);

    // A tie goes to the first, overlapping windows add up, and padding does not even beat -infinity.
    const ops::Pooling sliding{{1, 1, 3}, Kind::max, three};
    check_equal(values(ops::pool_backward(sliding, row({7, 7, 7}), row({1, 10, 100}))), {11, 100, 0});
    check_equal(values(ops::pool_backward(sliding, row(Values(3, -infinity)), row({1, 10, 100}))),
                {11, 100, 0});

    for (const auto& [padding, expected] :
         {std::pair(Padding::same(), Values{6, 7}), std::pair(Padding::same_lower(), Values{3, 9})}) {
      const ops::Convolution sum{{1, 1, 4}, 1, {.size = {1, 3}, .stride = 2, .padding = padding}};
      check_equal(values(ops::convolve(sum, row({1, 2, 3, 4}), row({1, 1, 1}))), expected);
    }
  }
}

TEST_CASE("sums over a million pixels keep their digits") {
  constexpr std::size_t pixels = 1 << 20;
  for (const Device& device : all_devices()) {
    const Tensor tenths = tensor(Values(pixels, 0.1), {1, pixels}, DType::f32, device);
    const Tensor ones = tensor(Values(pixels, 1), {1, pixels}, DType::f32, device);
    check_each({ops::pool(ops::Pooling::global({1, 1, pixels}, ops::Pooling::Kind::average), tenths).item()},
               {0.1}, 1e-6);
    for (const Shape shape : {Shape{1, 1, pixels}, Shape{1, 4096, 256}}) {
      // Two levels of 1024 additions, each of which may lose half a unit in the last place.
      check_each({ops::convolve_backward_filter({shape}, tenths, ones).item()}, {0.1 * pixels},
                 1024 * 0x1p-23);
    }
  }
}

TEST_CASE("filter gradients over many passes are exact on whole numbers") {
  Random random(17);
  for (const Shape shape : {Shape{2, 1, 4500}, Shape{2, 70, 67}}) {
    const ops::Convolution c{shape, 2, {.size = {1, 2}, .stride = {1, 2}}, shape.height == 1 ? 1U : 2U};
    const Values inputs = random.integers(2 * shape.size());
    const Values deltas = random.integers(2 * c.output().size());
    Values flat = oracle::pull_back(
                      Network::input(shape).convolution(2, c.window, {}, c.groups, Bias::no).build().flat(),
                      inputs, deltas)
                      .weights;
    for (const Device& device : all_devices()) {
      const Values filters =
          values(ops::convolve_backward_filter(c, tensor(inputs, {2, shape.size()}, DType::f32, device),
                                               tensor(deltas, {2, c.output().size()}, DType::f32, device)));
      // Another test checks their order.
      CHECK(std::ranges::is_permutation(filters, flat));
    }
  }
}

TEST_CASE("image operators check their shapes and take empty batches") {
  const ops::Convolution c{{2, 4, 4}, 3, {.size = 3}};
  const Tensor filters = Tensor::zeros({3, 18});
  CHECK(ops::Convolution{{1, 1, 4}, 1, {.padding = {0, 1, 0, 1}, .ceil = true}}.output().width == 6);
  CHECK(ops::convolve(c, Tensor::zeros({0, 32}), filters).extent() == Extent{0, 12});
  check_equal(values(ops::convolve_backward_filter(c, Tensor::zeros({0, 32}), Tensor::zeros({0, 12}))),
              Values(54, 0));
  check_error([&] { ops::convolve(c, Tensor::zeros({1, 30}), filters); }, {"convolve", "1x30", "2x4x4"});
  check_error([&] { ops::convolve(c, Tensor::zeros({1, 32}), Tensor::zeros({3, 9})); }, {"3x9", "3x18"});
  check_error([&] { ops::pool({{1, 2, 2}, ops::Pooling::Kind::max, {3}}, Tensor::zeros({1, 4})); },
              {"pool", "spans 3"});
}
