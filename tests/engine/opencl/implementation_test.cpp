// Every family of kernels against the oracle, small enough for a simulator. `tests/implementations` runs
// these on one OpenCL implementation at a time.
#include <cmath>
#include <numeric>

#include "support/gpu_checks.hpp"
#include "support/lookups.hpp"

using namespace support;

namespace {

Device tested_device() {
  REQUIRE(opencl_devices().size() == 1);
  return opencl_devices()[0];
}

bool is_driver(const std::string& name) { return tested_device().info().driver.starts_with(name); }

/// Several tiles for a few rows.
Way way_with(Path path, Style style, Lanes lanes = Lanes::units) {
  return {tested_device(),
          {.path = path,
           .style = style,
           .products = Products::generated,
           .tile_rows = path == Path::fused && lanes == Lanes::units ? 4U : 0U,
           .lanes = lanes,
           .group_size = style == Style::gpu ? 16U : 0U},
          tested_device().info().driver};
}

Problem mixed_problem(DType type = DType::f32) {
  Random random(61);
  NetworkBuilder builder = Network::input(5);
  builder.dense(6, "relu").name("skip").dense(6, "silu").add("skip").layer_norm().dropout(0.2).concat("skip");
  return make_problem(builder.softmax().dense(3, "softmax"), Loss::cross_entropy, type, 11, random);
}

Problem plain_problem(std::size_t width, std::size_t rows, unsigned seed = 64) {
  Random random(seed);
  return make_problem(Network::input(2).dense(width, "silu").dense(3), Loss::mean_squared, DType::f32, rows,
                      random);
}

/// rusticl takes half a minute to compile one long kernel, so there only the layered path has every layer.
Problem fused_problem(DType type = DType::f32) {
  return is_driver("rusticl") ? plain_problem(6, 11) : mixed_problem(type);
}

}  // namespace

// Oclgrind must object to this, or its silence elsewhere means nothing.
TEST_CASE("a planted uninitialised read" * doctest::skip()) {
  const Tensor unset = Tensor::uninitialized({2, 2}, DType::f32, tested_device());
  CHECK(values(ops::gemm(unset, tensor({1, 2}, {2, 1}, DType::f32, unset.device()))).size() == 2);
}

TEST_SUITE("implementations" * doctest::skip()) {
  TEST_CASE("fused in groups") { check_against_oracle(fused_problem(), {way_with(Path::fused, Style::gpu)}); }

  TEST_CASE("fused in the largest groups and tiles") {
    check_gradient(plain_problem(5, 70), {{tested_device(), {Path::fused, Style::gpu}, "the GPU schedule"}});
  }

  TEST_CASE("fused with spills and held sums") { check_long_tiles(10, 35, 16); }

  TEST_CASE("steps from a list") {
    if (!is_driver("Portable Computing Language")) check_listed_steps(16);
  }

  TEST_CASE("products without local memory") { check_without_local_memory(8); }

  TEST_CASE("steps in one launch") { check_own_steps(); }

  TEST_CASE("sliced gradients") { check_sliced_gradient(5, 130, 8); }

  TEST_CASE("tables") {
    const Problem problem =
        grid_problem(2, {.levels = 2, .table = 16, .base = 2, .growth = 4}, DType::f32, 9);
    check_table_steps(problem, Sgd{},
                      {way_with(Path::fused, Style::gpu), way_with(Path::layered, Style::cpu)});
  }

  TEST_CASE("sparse rows") {
    const DType type = tested_device().info().float64 ? DType::f64 : DType::f32;
    check_table_steps(sparse_problem(20, 5, type, 5), Sgd{},
                      {way_with(Path::layered, Style::gpu), way_with(Path::fused, Style::cpu)}, true);
    check_gradient(grid_problem(1, {.levels = 1, .features = 1, .base = 500}, type, 20),
                   {way_with(Path::layered, Style::gpu)});
  }

  TEST_CASE("general products") { check_general_product({5, 7}, 530, true, false); }

  TEST_CASE("fused with units in the lanes") {
    const DType type = tested_device().info().float64 ? DType::f64 : DType::f32;
    check_gradient(fused_problem(type), {way_with(Path::fused, Style::cpu)});
  }

  TEST_CASE("fused with rows in the lanes") {
    check_against_oracle(plain_problem(5, 11), {way_with(Path::fused, Style::cpu, Lanes::rows)});
  }

  TEST_CASE("layered") { check_against_oracle(mixed_problem(), {way_with(Path::layered, Style::gpu)}); }

  TEST_CASE("table-driven") { check_against_oracle(mixed_problem(), {way_with(Path::table, Style::gpu)}); }

  TEST_CASE("convolution and pools") {
    Random random(62);
    NetworkBuilder builder = Network::input({2, 4, 4});
    builder.scale_shift().convolution(6, {.size = 2, .padding = Padding::same()}, "relu", 2);
    builder.convolution(6, {.size = {1, 2}, .padding = Padding::same()}, "tanh", 6);
    builder.max_pool({.size = 2, .stride = 1}).average_pool({2, 1});
    const Problem problem = make_problem(builder.dense(2), Loss::huber, DType::f32, 3, random);
    check_gradient(problem, {way_with(Path::layered, Style::gpu)});
    if (!is_driver("rusticl")) check_gradient(problem, {way_with(Path::fused, Style::gpu)});
  }

  TEST_CASE("formulas, selections and reductions") {
    Random random(66);
    NetworkBuilder builder = Network::input({2, 2, 3});
    builder.scale_shift()
        .select({2, 0, 2}, Axis::width)
        .name("x")
        .reduce(Reduce::max, Axis::height)
        .name("u");
    const Problem problem = make_problem(builder.formula("x / (2 + sin(u))").select({1}), Loss::mean_squared,
                                         DType::f32, 3, random);
    check_gradient(problem, {way_with(Path::layered, Style::gpu)});
    if (!is_driver("rusticl")) check_gradient(problem, {way_with(Path::fused, Style::gpu)});
  }

  TEST_CASE("Jacobians") {
    const Way way = way_with(Path::fused, Style::gpu);
    const Problem problem = plain_problem(5, 6);
    check_close(
        values(Evaluator(problem.network, way.device, way.schedule).jacobian(problem.dataset().inputs)),
        oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f32));
  }

  TEST_CASE("populations and their updates") {
    const Way way = way_with(Path::fused, Style::gpu);
    const Problem problem = plain_problem(5, 6);
    for (const std::size_t width : {5, 6}) {
      const std::vector members{problem.network, plain_problem(width, 6, 65).network};
      Population population(members, way.device, way.schedule);
      const bool trains = width == 5;
      if (trains)
        population.fit(problem.dataset(), {.optimizer = Sgd{0.5, 0}, .schedule = way.schedule},
                       {.epochs = 1});
      Values expected;
      for (const Network& member : members) {
        FlatNetwork flat = member.flat();
        const Values gradient =
            oracle::gradient(flat, problem.objective, problem.inputs, problem.targets).weights;
        for (std::size_t i = 0; trains && i < gradient.size(); ++i) flat.weights[i] -= 0.5 * gradient[i];
        std::ranges::copy(oracle::outputs(flat, problem.inputs), std::back_inserter(expected));
      }
      check_close(values(population.run(problem.dataset().inputs)), expected, tolerance(DType::f32));
    }
  }

  TEST_CASE("NaN and huge values") {
    const auto mapped = [](const std::string& formula, const Values& x) {
      return values(ops::map(formula, {{"x", tensor(x, {1, x.size()}, DType::f32, tested_device())}}));
    };
    for (const char* formula : {"relu(x)", "max(0, x)", "-min(-x, 0)"})
      check_equal(mapped(formula, {support::nan, -1, 2}), {support::nan, 0, 2});
    check_equal(mapped("tanh(x) + 4 * sigmoid(x)", {-1000, 89, 1000, support::nan}),
                {-1, 5, 5, support::nan});
    check_equal(mapped("exp(x)", {-1000, 1000}), {0, infinity});
  }

  TEST_CASE("long loops give the right answer or an error") {
    if (is_driver("Oclgrind")) return;
    // One work-item takes a part of the rows, in many loops that are each short.
    const Evaluator evaluator(line_network(), tested_device(), {.path = Path::fused, .style = Style::cpu});
    std::size_t refusals = 0;
    for (std::size_t rows = 1000; rows < 4'000'000; rows += rows / 4) {
      Values inputs(rows);
      std::iota(inputs.begin(), inputs.end(), 0);
      Values expected = inputs;
      for (double& value : expected) value = 2 * value + 1;
      try {
        check_equal(run(evaluator, inputs), expected);
      } catch (const ResourceError& error) {
        CHECK(std::string(error.what()).find("65535 turns") != std::string::npos);
        ++refusals;
      }
    }
    check_equal(run(evaluator, {1}), {3});
    CHECK((refusals > 0) == is_driver("rusticl"));
    if (!is_driver("rusticl")) return;
    check_error([] { Device::named("opencl"); }, {"there is no device", "opencl:0"});
    CHECK(Device().info().kind == DeviceKind::host);
  }

  TEST_CASE("tensor operations") {
    const Extent extent{70, 300};
    const Tensor host = tensor(Random(63).integers(extent.size()), extent);
    const std::vector<std::function<Tensor(const Tensor&)>> operations{
        [](const Tensor& x) { return ops::sum(x.view({0, 3}), Per::row); },
        [](const Tensor& x) { return ops::argmax(x.view({0, 2}, {1, 298})); },
        [](const Tensor& x) { return ops::argmin(x.view({}, {0, 5}), Per::column); },
        [](const Tensor& x) { return ops::variance(x.view({0, 3}), Per::row); },
        [](const Tensor& x) { return ops::variance(x.view({}, {0, 5})); },
        [](const Tensor& x) { return ops::gemv(x.view({0, 3}), x.view({4, 1})); },
        [](const Tensor& x) { return ops::subtract(x.view({0, 5}, {0, 7}), x.view({0, 5}, {9, 1})); },
        [](const Tensor& x) {
          return ops::gemm(x.view({0, 7}, {0, 9}), x.view({7, 6}, {0, 9}), {.transpose_b = true});
        },
        [](const Tensor& x) { return ops::mirror_upper(x.view({0, 9}, {0, 9}).clone()); }};
    const Tensor on_device = host.to(tested_device().with_limits({.work_group_size = 16}));
    for (const auto& operation : operations)
      check_close(values(operation(on_device)), values(operation(host)), tolerance(DType::f32));
  }
}
