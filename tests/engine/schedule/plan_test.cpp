#include "schedule/plan.hpp"

#include "support/networks.hpp"

using namespace support;
using Names = std::vector<std::string>;

namespace {

DeviceInfo gpu() {
  return {.id = "gpu",
          .kind = DeviceKind::gpu,
          .compute_units = 20,
          .memory_bytes = std::size_t{4} << 30,
          .buffer_bytes = std::size_t{1} << 30,
          .local_bytes = 48 << 10,
          .work_group_size = 1024};
}

FlatNetwork dense(std::size_t width, DType type = DType::f32) {
  return Network::input(32).dense(width, "relu").dense(width, "relu").dense(16).build({type}).flat();
}

FlatNetwork convolutional(std::size_t side = 28) {
  const Window same{.size = 3, .padding = Padding::same()};
  return Network::input({1, side, side})
      .convolution(32, same, "relu")
      .max_pool({2})
      .convolution(8, same, "tanh")
      .global_average_pool()
      .dense(10, "softmax")
      .build()
      .flat();
}

Names stage_names(const Plan& plan, bool host_only = false) {
  Names names;
  for (const Stage& stage : plan.stages) {
    if (stage.layer != none && (stage.on_host || !host_only)) names.push_back(stage.name);
  }
  return names;
}

}  // namespace

TEST_CASE("on a GPU narrow layers are fused within local memory, and wide ones go to CLBlast on request") {
  const Plan narrow = make_plan(dense(64), {task::Training{}}, gpu(), {});
  CHECK(narrow.path() == Path::fused);
  CHECK(narrow.tuning.style == Style::gpu);
  CHECK(narrow.tile().elements * sizeof(float) <= gpu().local_bytes);
  CHECK(make_plan(dense(64, DType::f64), {task::Training{}}, gpu(), {}).tile_rows() < narrow.tile_rows());
  const Plan wide = make_plan(dense(512), {}, gpu(), {});
  CHECK(wide.path() == Path::layered);
  CHECK(stage_names(wide) == Names{"dense + bias + relu", "dense + bias + relu", "dense + bias"});
  CHECK(stage_names(make_plan(dense(512), {}, gpu(), {.products = Products::clblast}))[0] ==
        "dense (CLBlast)");
  CHECK_THROWS_AS(make_plan(convolutional(), {}, gpu(), {Path::fused}), ResourceError);
}

TEST_CASE("a GPU's launches are cut for the watchdog and for its buffers") {
  const Plan plan = make_plan(dense(2048), {task::Training{}}, gpu(), {});
  CHECK(static_cast<double>(plan.launch_rows) * plan.flops_per_row <= 1e10);
  DeviceInfo small = gpu();
  small.buffer_bytes = 1 << 20;
  CHECK(make_plan(convolutional(), {}, small, {}).launch_rows == (1 << 20) / (32 * 28 * 28 * 4));
}

TEST_CASE("the planner fuses convolution with bias and activation, and ReLU with max pooling") {
  CHECK(stage_names(make_plan(convolutional(), {}, gpu(), {})) ==
        Names{"convolution + bias", "max_pool + relu", "convolution + bias + tanh", "average_pool",
              "dense + bias", "softmax"});
  CHECK(stage_names(make_plan(convolutional(), {}, gpu(), {.fuse = false})) ==
        Names{"convolution", "bias", "relu", "max_pool", "convolution", "bias", "tanh", "average_pool",
              "dense", "bias", "softmax"});
  CHECK(stage_names(make_plan(convolutional(), {task::LayerValues{}}, gpu(), {}))[0] ==
        "convolution + bias + relu");
}

TEST_CASE("what a device cannot hold or run goes to the host") {
  CHECK(stage_names(make_plan(convolutional(), {task::Training{}}, gpu(), {}), true).empty());
  DeviceInfo small = gpu();
  small.buffer_bytes = 64 << 10;
  const Plan split = make_plan(convolutional(), {task::Training{}}, small, {});
  CHECK(stage_names(split, true) == Names{"convolution + bias", "max_pool + relu"});
  CHECK(describe(split).find("host") != std::string::npos);
  DeviceInfo weak = gpu();
  weak.compute_units = 1;
  CHECK(stage_names(make_plan(convolutional(800), {}, weak, {}), true) == Names{"convolution + bias + tanh"});
  small.buffer_bytes = 1024;
  CHECK_THROWS_AS(make_plan(convolutional(), {}, small, {}), ResourceError);
}

TEST_CASE("values that are not live at once share their scratch") {
  NetworkBuilder deep = Network::input(64);
  for (int layer = 0; layer < 30; ++layer) deep.dense(64, "relu");
  CHECK(make_plan(deep.build().flat(), {}, gpu(), {Path::layered}).slots.size() == 2);
  const Plan fused = make_plan(deep.build().flat(), {}, gpu(), {});
  CHECK(fused.tile().elements == fused.tile_rows() * (64 + 4));
}

TEST_CASE("float64 on a device that lacks it is an error") {
  DeviceInfo single = gpu();
  single.float64 = false;
  check_error([&] { make_plan(dense(8, DType::f64), {}, single, {}); }, {"gpu", "no float64"});
}
