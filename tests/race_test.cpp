// `run_oclgrind` runs these under Oclgrind's checks, where they must be tiny.
#include "support/networks.hpp"

using namespace support;

namespace {

Device simulator() {
  const Device device = Device::named("opencl");
  REQUIRE(device.info().kind == DeviceKind::simulator);
  return device.with_limits({.work_group_size = 16});
}

void check_gpu_schedule(const Problem& problem, const std::vector<Path>& paths) {
  for (const Path path : paths) {
    const Way way{simulator(), {path, Style::gpu, Products::generated, 0, 4}, "Oclgrind"};
    check_against_oracle(problem, {way});
    TrainOptions options = problem.options(way.schedule);
    options.optimizer = Sgd{};
    options.batch = problem.rows() - 1;
    Trainer on_device(problem.network, options, way.device);
    options.schedule = {};
    Trainer on_host(problem.network, options, Device::host());
    for (Trainer* trainer : {&on_device, &on_host}) trainer->fit(problem.dataset(), {.epochs = 1});
    check_close(on_device.network().flat().weights, on_host.network().flat().weights, tolerance(DType::f32));
  }
}

}  // namespace

TEST_SUITE("oclgrind" * doctest::skip()) {
  TEST_CASE("dense networks under the GPU schedule") {
    Random random(61);
    NetworkBuilder builder = Network::input(5);
    builder.dense(6, "relu")
        .name("skip")
        .dense(6, "silu")
        .add("skip")
        .layer_norm()
        .dropout(0.2)
        .concat("skip")
        .softmax()
        .dense(3, "softmax");
    check_gpu_schedule(make_problem(builder, Loss::cross_entropy, DType::f32, 11, random),
                       {Path::fused, Path::layered, Path::table});
  }

  TEST_CASE("image networks under the GPU schedule") {
    Random random(62);
    NetworkBuilder builder = Network::input({2, 4, 4});
    builder.scale_shift()
        .convolution(6, {.size = 2, .padding = Padding::same()}, "relu", 2)
        .max_pool({.size = 2, .stride = 1})
        .average_pool({2, 1});
    check_gpu_schedule(make_problem(builder.dense(2), Loss::huber, DType::f32, 3, random),
                       {Path::fused, Path::layered});
  }

  TEST_CASE("Jacobians and populations under the GPU schedule") {
    Random random(64);
    const Schedule schedule{Path::fused, Style::gpu, Products::generated, 0, 4};
    const auto made = [&](std::size_t width) {
      return make_problem(Network::input(2).dense(width, "silu").dense(3), Loss::mean_squared, DType::f32, 6,
                          random);
    };
    const Problem problem = made(5);
    const Dataset data = problem.dataset();
    check_close(values(Evaluator(problem.network, simulator(), schedule).jacobian(data.inputs)),
                oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f32));
    for (const std::size_t width : {5, 6}) {
      const std::vector members{problem.network, made(width).network};
      Population on_device(members, simulator(), schedule);
      Population on_host(members, Device::host());
      if (width == 5) {
        on_device.fit(data, {.optimizer = Sgd{}, .schedule = schedule}, {.epochs = 1});
        on_host.fit(data, {.optimizer = Sgd{}}, {.epochs = 1});
      }
      check_close(values(on_device.run(data.inputs)), values(on_host.run(data.inputs)),
                  tolerance(DType::f32));
    }
  }

  TEST_CASE("tensor operations under the GPU schedule") {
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
    const Tensor on_device = host.to(simulator());
    for (const auto& operation : operations)
      check_close(values(operation(on_device)), values(operation(host)), tolerance(DType::f32));
  }
}
