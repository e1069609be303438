// What the planner and `auto` would do on real GPUs, from those devices' descriptions.
#include <numeric>

#include "dispatch/choice.hpp"
#include "schedule/blocks.hpp"
#include "schedule/general_product.hpp"
#include "schedule/launch_list.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

DeviceInfo card(const char* name, std::size_t units, std::size_t gibibytes, double teraflops) {
  return {.id = name,
          .kind = DeviceKind::gpu,
          .compute_units = units,
          .memory_bytes = gibibytes << 30,
          .buffer_bytes = gibibytes << 28,
          .local_bytes = 48 << 10,
          .work_group_size = 1024,
          .peak_flops = teraflops * 1e12,
          .peak_flops64 = teraflops * 1e12 / 32};
}

DeviceInfo h100() { return card("H100", 132, 79, 67); }
DeviceInfo gtx_1660() { return card("GTX 1660", 22, 6, 5); }
DeviceInfo iris_xe() {
  DeviceInfo device = card("Iris Xe", 96, 12, 2);
  device.local_bytes = 64 << 10;
  device.work_group_size = 512;
  device.float64 = false;
  device.peak_flops64 = 0;
  device.shared_memory = true;
  device.units_per_core = 16;
  device.item_registers = 96;
  device.build_slowness = 2;
  return device;
}

std::size_t cores_of(const DeviceInfo& device) { return device.compute_units / device.units_per_core; }

void for_each_card(const std::function<void(const DeviceInfo&)>& body) {
  for (const DeviceInfo& device : {h100(), gtx_1660(), iris_xe()}) {
    INFO(device.id);
    body(device);
  }
}

DeviceInfo host_of(std::size_t cores) { return {.compute_units = cores, .vector_bytes = 32}; }

NetworkBuilder two_convolutions() {
  const Window same{.size = 3, .padding = Padding::same()};
  NetworkBuilder builder = Network::input({1, 28, 28});
  builder.convolution(32, same, "relu").max_pool({2}).convolution(64, same, "relu").max_pool({2});
  return builder.dense(128, "relu").dense(10, "softmax");
}

std::vector<NetworkBuilder> narrow_networks() {
  return {perceptron({8, 16, 16, 1}, "tanh"),
          perceptron({32, 32, 32, 8}),
          perceptron({10, 50, 50, 3}, "silu"),
          perceptron({32, 64, 64, 64, 16}),
          perceptron(std::vector<std::size_t>(12, 64), "gelu"),
          perceptron({20, 64}).layer_norm().dropout(0.1).dense(64, "elu").dense(10, "softmax")};
}

NetworkBuilder four_of_128() { return perceptron({64, 128, 128, 128, 128, 16}); }

std::vector<NetworkBuilder> layered_networks() {
  return {perceptron({784, 256, 128, 10}).softmax(), perceptron({256, 1024, 1024, 1024, 64}, "gelu"),
          perceptron(std::vector<std::size_t>(30, 200), "tanh"), two_convolutions()};
}

std::vector<NetworkBuilder> all_networks() {
  std::vector<NetworkBuilder> all = narrow_networks();
  all.push_back(four_of_128());
  std::ranges::copy(layered_networks(), std::back_inserter(all));
  return all;
}

std::vector<Launch> step_of(const Network& network, const DeviceInfo& device, std::size_t batch) {
  const Plan plan = make_plan(network.flat(), {.task = task::Training{}, .batch = batch}, device, {});
  return launches_of(plan, std::min(batch, plan.launch_rows));
}

/// Those with a tenth of the arithmetic or more.
void check_heavy_launches_fill(const std::vector<Launch>& launches, const DeviceInfo& device) {
  double flops = 0;
  for (const Launch& launch : launches) flops += launch.flops;
  REQUIRE(flops > 0);
  for (const Launch& launch : launches) {
    if (launch.flops >= flops / 10) CHECK_MESSAGE(launch.groups >= cores_of(device), launch.name);
  }
}

}  // namespace

TEST_CASE("a GPU's training step takes few launches") {
  for_each_card([](const DeviceInfo& device) {
    for (const std::size_t batch : {128, 4096}) {
      for (const NetworkBuilder& builder : narrow_networks())
        CHECK(step_of(builder.build(), device, batch).size() == 2);
      CHECK(step_of(four_of_128().build(), device, batch).size() <= 4);
      for (const NetworkBuilder& builder : layered_networks()) {
        const Network network = builder.build();
        const auto layers = std::ranges::count_if(network.flat().layers, [](const Layer& layer) {
          return layer.kind != LayerKind::input && layer.kind != LayerKind::softmax;
        });
        CHECK_MESSAGE(std::ssize(step_of(network, device, batch)) <= 3 * layers, network.summary());
      }
    }
  });
}

TEST_CASE("at batch 128 a GPU moves its gradient at most 8 times") {
  for_each_card([](const DeviceInfo& device) {
    for (const NetworkBuilder& builder : all_networks()) {
      const Network network = builder.build();
      std::size_t bytes = 0;
      for (const Launch& launch : step_of(network, device, 128)) bytes += launch.gradient_bytes;
      const std::size_t size = network.flat().weights.size() * sizeof(float);
      INFO(network.summary());
      CHECK(bytes >= 2 * size);
      CHECK(bytes <= 8 * size);
    }
  });
}

TEST_CASE("a GPU's heavy launches have a group for each compute unit") {
  for_each_card([](const DeviceInfo& device) {
    for (const NetworkBuilder& builder : all_networks()) {
      const Network network = builder.build();
      INFO(network.summary());
      for (const std::size_t batch : {4096, 65536}) {
        check_heavy_launches_fill(step_of(network, device, batch), device);
        const Plan plan = make_plan(network.flat(), {}, device, {});
        check_heavy_launches_fill(launches_of(plan, std::min(batch, plan.launch_rows)), device);
      }
    }
    const Plan population =
        make_plan(perceptron({8, 16, 16, 1}).build().flat(), {.members = 4096}, device, {});
    check_heavy_launches_fill(launches_of(population, 1), device);

    const ProductSize gram = largest_piece(device, {64, 64, 1'000'000});
    CHECK(gram.depth == 1'000'000);
    CHECK(!uses_clblast(device, Products::automatic, gram));
    const ProductPlan product = plan_product(device, DType::f32, gram, true, false);
    CHECK(product.block.count(gram) * product.chunks >= cores_of(device));
  });
}

TEST_CASE("a GPU's blocks fit its group, and waste little at any width") {
  for (std::size_t width = 40; width <= 128; ++width) {
    INFO("width ", width);
    const Plan plan = make_plan(perceptron({width, width, width}).build().flat(), {}, h100(), {});
    REQUIRE(plan.path() == Path::fused);
    CHECK(plan.tile().elements + staging_elements(plan, 0, plan.steps.size()) <= plan.tuning.local_elements);
    for (const Step& step : plan.steps) {
      if (!is_block_product(step)) continue;
      const Block block = block_of(plan, step);
      const std::size_t blocks = block.count(product_size(step, plan.tile_rows()));
      const std::size_t lanes =
          blocks * round_up(block.items(), 32) * block.tile.rows * block.tile.vectors * 4;
      CHECK(block.items() <= plan.tuning.group_size);
      CHECK(plan.tile_rows() * width >= lanes * 4 / 5);
    }
  }
}

TEST_CASE("a GPU's plan counts its cores, and leaves room on each for two groups") {
  const FlatNetwork network = perceptron({32, 64, 64, 64, 16}).build().flat();
  const Goal goal{.task = task::Training{}, .batch = 65536};
  // An Iris Xe has 6 cores of 16 execution units.
  CHECK(make_plan(network, goal, iris_xe(), {}).gradient_copies == 12);

  DeviceInfo mi210 = card("MI210", 104, 64, 22);
  mi210.local_bytes = mi210.core_local_bytes = 64 << 10;
  const Plan plan = make_plan(network, goal, mi210, {});
  CHECK((plan.tile().elements + staging_elements(plan, 0, plan.steps.size())) * sizeof(float) <= 32 << 10);
}

TEST_CASE("a large product is cut for the watchdog, also where CLBlast has it") {
  const ProductSize piece = largest_piece(gtx_1660(), {16384, 16384, 16384});
  CHECK(uses_clblast(gtx_1660(), Products::automatic, piece));
  CHECK(2.0 * static_cast<double>(piece.rows * piece.columns * piece.depth) <= 22 * 5e8);
  CHECK(4.0 * static_cast<double>(piece.rows * piece.columns * piece.depth) > 22 * 5e8);
}

TEST_CASE("a plan lists each launch's groups and bytes") {
  const Goal goal{.task = task::Training{}, .batch = 128};
  const std::string text =
      describe(make_plan(perceptron({32, 64, 64, 64, 16}).build().flat(), goal, h100(), {}));
  CHECK(text.find("launches for 128 rows") != std::string::npos);
  // 11,472 weights: four copies of the gradient are read, and the weights and two moments are read and
  // written.
  CHECK(text.find("12   448.1 KiB  update") != std::string::npos);
}

TEST_CASE("auto prefers a discrete GPU, and takes only one that is able") {
  DeviceInfo rx_7900 = card("RX 7900", 48, 24, 15);
  rx_7900.work_group_size = 256;
  CHECK(is_better(gtx_1660(), iris_xe()));
  CHECK(is_better(rx_7900, iris_xe()));
  CHECK(is_better(rx_7900, gtx_1660()));

  std::vector devices{iris_xe(), gtx_1660(), h100(), h100()};
  devices[2].kind = DeviceKind::simulator;
  devices[3].buffer_bytes = 1 << 20;
  const auto chosen = [&](DType type) {
    const Usage usage{.rows = 4096, .calls = 1e4, .training = true, .data_rows = 100'000};
    return faster_gpus(host_of(2), devices,
                       Work(perceptron({256, 1024, 1024, 64}).build({type}).flat(), usage));
  };
  CHECK(chosen(DType::f32) == std::vector<std::size_t>{1, 0});
  CHECK(chosen(DType::f64).empty());
}

TEST_CASE("auto counts transfers, start-up and the host's cores") {
  const FlatNetwork narrow = perceptron({32, 64, 64, 64, 16}).build().flat();
  const std::vector gpu{h100()};
  const auto takes_gpu = [&](std::size_t cores, const Usage& usage) {
    const Work work(narrow, usage);
    const bool takes = !faster_gpus(host_of(cores), gpu, work).empty();
    CHECK((may_repay_gpu(host_of(cores), work) || !takes));
    return takes;
  };
  CHECK(takes_gpu(2, {.rows = 100'000'000}));
  // So many cores finish before the rows have crossed the bus.
  CHECK(!takes_gpu(32, {.rows = 10'000'000'000}));
  CHECK(takes_gpu(32, {.rows = 65536, .calls = 1e4, .training = true, .data_rows = 1'000'000}));
  // The launches of a small step take longer than the host's whole step.
  CHECK(!takes_gpu(2, {.rows = 16, .calls = 1e7, .training = true, .data_rows = 1'000'000}));

  // The host takes 6 seconds for this. That repays building one program, but not three of an equation's
  // terms.
  Usage brief{.rows = 65536, .calls = 180, .training = true, .data_rows = 65536};
  CHECK(takes_gpu(2, brief));
  brief.terms = 3;
  CHECK(!takes_gpu(2, brief));

  CHECK(!may_repay_gpu(host_of(2), Work(narrow, {.rows = 1'000'000})));
  CHECK(!may_repay_gpu(host_of(2),
                       Work(narrow, {.rows = 4096, .calls = 100, .training = true, .data_rows = 4096})));
  CHECK(!may_repay_gpu(host_of(64), Work(narrow, {.rows = 10'000'000'000})));
  CHECK(Evaluator(line_network()).device(1).info().id == "host");
}
