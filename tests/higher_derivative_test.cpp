// No kernel is written for any of these derivatives: they come from applying `jvp` and `vjp` to one another.
#include "device/compiled.hpp"
#include "ir/derivatives.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

/// How the second derivative is taken. The gradient by the weights then adds a reverse pass.
enum class Order : std::uint8_t { forward_twice, forward_over_reverse, reverse_twice };

/// The network has one output. A row's loss is the square of its second derivative along the row's two
/// vectors u and v, which are its targets.
Goal curvature_goal(Order order) {
  Goal goal{.purpose = Purpose::training};
  goal.row_loss = [order](ir::Graph& graph, ir::Value x, ir::Value y) {
    const std::size_t inputs = graph.width(x);
    const ir::Value both = graph.add(ir::Load{ir::Load::Port::targets}, {}, 2 * inputs);
    const ir::Value u = graph.slice(both, {1, 2 * inputs}, {0, inputs});
    const ir::Value v = graph.slice(both, {1, 2 * inputs}, {inputs, inputs});
    ir::Value second = none;
    if (order == Order::forward_twice) {
      second = ir::jvp(graph, ir::jvp(graph, y, x, u), x, v);
    } else {
      const ir::Value slopes = ir::vjp(graph, y, graph.constant(1, 1), {x});
      const ir::Value along_u =
          order == Order::reverse_twice ? ir::vjp(graph, slopes, u, {x}) : ir::jvp(graph, slopes, x, u);
      second = graph.sum(graph.map("a * b", {{"a", along_u}, {"b", v}}), {1, inputs});
    }
    return graph.map("second ^ 2", {{"second", second}});
  };
  return goal;
}

/// The same loss, from differences of the oracle's Jacobians.
double curvature_by_oracle(const FlatNetwork& network, const Values& inputs, const Values& vectors) {
  constexpr double step = 1e-4;
  const std::size_t width = network.layer_counts[0];
  const auto slopes_at = [&](double shift) {
    Values moved = inputs;
    for (std::size_t i = 0; i < moved.size(); ++i)
      moved[i] += shift * vectors[(i / width * 2 + 1) * width + i % width];
    return oracle::jacobian(network, moved);
  };
  const Values ahead = slopes_at(step);
  const Values behind = slopes_at(-step);
  Values seconds(inputs.size() / width);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    seconds[i / width] += (ahead[i] - behind[i]) / (2 * step) * vectors[i / width * 2 * width + i % width];
  double loss = 0;
  for (const double second : seconds) loss += second * second;
  return loss;
}

Gradient curvature_by_engine(const Problem& problem, const Values& vectors, Order order, const Way& way) {
  const Network& network = problem.network;
  const std::size_t count = network.flat().weights.size();
  const Compiled compiled(network.flat(), curvature_goal(order), way.device, way.schedule);
  const auto on_device = [&](const Values& numbers, Extent extent) {
    return tensor(numbers, extent, DType::f64, way.device);
  };
  const Tensor weights = on_device(network.flat().weights, {1, count});
  const Tensor inputs = on_device(problem.inputs, {problem.rows(), network.inputs()});
  const Tensor targets = on_device(vectors, {problem.rows(), 2 * network.inputs()});
  const Tensor row_losses = Tensor::zeros({2, problem.rows()}, DType::f64, way.device);
  const Tensor copies = Tensor::zeros({compiled.plan().gradient_copies, compiled.plan().gradient_stride()},
                                      DType::f64, way.device);
  Workspace workspace;
  compiled.load_weights(weights.matrix());
  compiled.run({.rows = problem.rows(),
                .inputs = inputs.matrix(),
                .targets = targets.matrix(),
                .gradient = copies.matrix(),
                .losses = row_losses.matrix()},
               workspace);
  return {ops::sum(row_losses.view({0, 1}).to(Device::host())).item(),
          values(ops::sum(copies.to(Device::host()), Per::column).view({}, {0, count}))};
}

void check_curvature(const NetworkBuilder& builder, const std::vector<Order>& orders,
                     const std::vector<Way>& ways) {
  constexpr double step = 1e-4;
  Random random(21);
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 3, random);
  const Values vectors = random.reals(2 * problem.inputs.size());
  FlatNetwork moved = problem.network.flat();
  Values numeric;
  for (double& weight : moved.weights) {
    const double own = std::exchange(weight, weight + step);
    const double ahead = curvature_by_oracle(moved, problem.inputs, vectors);
    weight = own - step;
    numeric.push_back((ahead - curvature_by_oracle(moved, problem.inputs, vectors)) / (2 * step));
    weight = own;
  }
  const double loss = curvature_by_oracle(moved, problem.inputs, vectors);
  REQUIRE(loss > 1e-4);
  for (const Way& way : ways) {
    for (const Order order : orders) {
      INFO(way.name, " in order ", static_cast<int>(order), " of\n", problem.network.summary());
      const Gradient gradient = curvature_by_engine(problem, vectors, order, way);
      // Differences of differences are good to about six digits.
      check_each({gradient.loss}, {loss}, 1e-5);
      check_close(gradient.weights, numeric, 1e-5);
    }
  }
}

NetworkBuilder through_every_family() {
  NetworkBuilder builder = Network::input({1, 4, 4});
  builder.convolution(2, {.size = 2}, "tanh")
      .max_pool({.size = 2, .stride = 1})
      .average_pool({.size = {1, 2}});
  builder.dense(4, "gelu").name("skip").dense(4, "relu").add("skip").layer_norm(0.1).softmax();
  return builder.dense(1, "tanh");
}

}  // namespace

TEST_CASE("a loss on second derivatives has the gradient of finite differences on the host") {
  const std::vector orders{Order::forward_twice, Order::forward_over_reverse, Order::reverse_twice};
  check_curvature(through_every_family(), orders, host_ways());
  NetworkBuilder general = Network::input(3).name("x").dense(5, "silu").select({4, 0, 4, 2}).log_softmax();
  general.reduce(Reduce::max)
      .name("u")
      .formula("x / (2 + sin(u))")
      .concat("u")
      .scale_shift()
      .dense(1, "sine");
  check_curvature(general, orders, host_ways());
}

TEST_CASE("a loss on second derivatives has the gradient of finite differences on OpenCL") {
  check_curvature(through_every_family(), {Order::forward_twice}, {generated_ways()[0], generated_ways()[1]});
}
