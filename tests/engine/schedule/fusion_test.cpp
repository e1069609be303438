// Losing a fusion gives no wrong number, only a slower run. So the steps of the benchmarks' networks are
// fixed here.
#include <fmt/format.h>
#include "expr/parse.hpp"
#include "host/jit/tile_code.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

/// An epilogue by its last operation.
std::string word_for(const expr::Program& epilogue) {
  const expr::Op last = epilogue.nodes.back().op;
  if (epilogue.is_identity()) return "";
  if (last == expr::Op::gate) return ":relu'";
  if (epilogue.nodes.size() == 2) return ":" + std::string(traits(last).function);
  if (expr::is_formula(epilogue, "a * (1 - b * b)")) return ":tanh'";
  return expr::is_formula(epilogue, "a * b") ? ":times" : ":formula";
}

/// A product shows its role and its epilogue, and any step with several results their count.
std::string word_for(const Step& step) {
  const std::string results = step.out.size() > 1 ? std::to_string(step.out.size()) : "";
  if (const FusedProduct* product = step.product()) {
    if (step.adds_to_gradient()) return "gradient";
    return std::string(product->contract.role == ir::Contract::Role::forward ? "product" : "back") +
           (product->bias != none ? "+b" : "") + word_for(product->epilogue) + results;
  }
  if (const auto* pool = step.as<FusedPool>()) return (pool->rectifies ? "pool:relu" : "pool") + results;
  if (step.as<FusedMap>()) return "map" + results;
  if (step.as<ir::Accumulate>()) return "sums";
  if (step.as<ir::Transpose>()) return "transpose";
  return step.as<ir::Load>() ? "load" : step.as<ir::Store>() ? "store" : "other";
}

Plan plan_of(const NetworkBuilder& builder, Purpose purpose, DeviceKind kind) {
  DeviceInfo device = Device::host().info();
  device.kind = kind;
  return make_plan(builder.build().flat(), {task_for(purpose)}, device, {});
}

std::string steps_of(const NetworkBuilder& builder, Purpose purpose, DeviceKind kind = DeviceKind::host) {
  std::string text;
  for (const Step& step : plan_of(builder, purpose, kind).steps)
    text += (text.empty() ? "" : " ") + word_for(step);
  return text;
}

NetworkBuilder two_hidden(const char* activation) {
  return Network::input(8).dense(64, activation).dense(64, activation).dense(3);
}

}  // namespace

TEST_CASE("the benchmarks' dense networks have every activation and slope in an epilogue") {
  for (const DeviceKind kind : {DeviceKind::host, DeviceKind::cpu}) {
    for (const char* name : {"relu", "tanh"}) {
      const auto expected = [&](const char* steps) { return fmt::format(fmt::runtime(steps), name); };
      const NetworkBuilder network = two_hidden(name);
      CHECK(steps_of(network, Purpose::outputs, kind) ==
            expected("load product+b:{0} product+b:{0} product+b store"));
      CHECK(steps_of(network, Purpose::training, kind) ==
            expected("load product+b:{0} product+b:{0} product+b load map2 store sums gradient back:{0}' "
                     "sums gradient back:{0}' sums gradient"));
      CHECK(steps_of(network, Purpose::jacobian, kind) ==
            expected("load product+b:{0} product+b:{0} product+b store load back:{0}' back:{0}' back store"));
    }
  }
}

TEST_CASE("the benchmark's convolutional network applies its ReLUs in its pools") {
  const Window same{.size = 3, .padding = Padding::same()};
  NetworkBuilder network = Network::input({1, 28, 28});
  network.convolution(32, same, "relu")
      .max_pool({2})
      .convolution(64, same, "relu")
      .max_pool({2})
      .dense(128, "relu")
      .dense(10, "softmax");
  CHECK(steps_of(network, Purpose::outputs) ==
        "load product+b pool:relu product+b pool:relu transpose product+b:relu product+b map map2 map store");
  CHECK(steps_of(network, Purpose::training)
            .starts_with("load product+b pool:relu2 product+b pool:relu2 transpose product+b:relu"));
  CHECK(steps_of(network, Purpose::training)
            .ends_with("store sums gradient back:relu' sums gradient back transpose map pool sums gradient "
                       "back map pool sums gradient"));
}

TEST_CASE("the squared error of one output is one step too") {
  CHECK(steps_of(Network::input(8).dense(1), Purpose::training) ==
        "load product+b load map2 store sums gradient");
}

TEST_CASE("a value and its slope share their work") {
  CHECK(steps_of(two_hidden("gelu"), Purpose::training) ==
        "load product+b:formula2 product+b:formula2 product+b load map2 store sums gradient back:times sums "
        "gradient back:times sums gradient");
  const Plan plan = plan_of(two_hidden("gelu"), Purpose::training, DeviceKind::host);
  math::Trace trace(DType::f32);
  const std::array sum{math::Traced(trace, trace.add({math::Code::foreign}))};
  trace_program(trace, plan.steps[1].product()->epilogue, sum);
  CHECK(std::ranges::count(trace.instructions(), math::Code::divide, &math::Instruction::code) == 1);
}

TEST_CASE("neighbouring cell-wise layers are one step") {
  NetworkBuilder network =
      Network::input(8).dense(8, "tanh").name("u").formula("u * (1 - input)").add("input").activation("sine");
  CHECK(steps_of(network, Purpose::outputs, DeviceKind::cpu) == "load product+b:formula store");
  CHECK(steps_of(network.scale_shift().reduce(Reduce::sum), Purpose::outputs) ==
        "load product+b:tanh map store");
}
