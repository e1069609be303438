// What the formulas of terms may do: which derivatives are refused, how choices guard, and the case of names.
#include <fmt/format.h>

#include <cmath>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network of_x_and_t(const NetworkBuilder& builder, const std::vector<std::string>& outputs = {"u"}) {
  Network network = builder.build({DType::f64});
  network.set_labels({.inputs = {"x", "t"}, .targets = outputs});
  return network;
}

/// x is -0.75 and then 0.5, and t is 0.25 and then 2.
Points two_points() { return {tensor({-0.75, 0.25, 0.5, 2}, {2, 2}, DType::f64), {"x", "t"}}; }

Values at_two_points(const Network& network, const std::string& formula) {
  return values(Evaluator(network, Device::host()).evaluate({formula}, two_points()));
}

/// The derivatives by x are accepted up to this order, and the next is refused, in training too.
void check_highest_order(const Network& network, const std::string& of, std::size_t order,
                         const std::string& cause) {
  std::string open = "d(" + of;
  for (std::size_t k = 0; k < order; ++k) open += ",x";
  if (order > 0) CHECK(at_two_points(network, open + ")").size() == 2);
  if (order == 4) return;
  check_error([&] { at_two_points(network, open + ",x)"); }, {cause});
  check_error(
      [&] { Trainer(network, {}, Device::host()).fit(std::vector<Term>{{{open + ",x)"}, two_points()}}); },
      {cause});
}

}  // namespace

TEST_CASE("a derivative is refused past the order at which a formula stops being smooth") {
  const std::vector<std::vector<std::string>> by_order{
      {"floor(x)", "x + sign(x)", "x + (x > 3e5)", "x + abs(x) / x", "abs(x - 0.3) < 0.001 ? 2 * x : x"},
      {"relu(x)", "leaky_relu(x)", "selu(x)", "elu(x, 0.999)", "abs(sin(x))", "min(x, 6)", "x * (x > 0)",
       "sqrt(x * x)", "((x - 0.3)^2)^0.5", "relu(x - 1e11)", "x * min(max(x + 3, 0), 6) / 6",
       "abs(x) < 1e-4 ? 1 : sin(x) / x"},
      {"elu(x)", "elliott(x)", "relu(x)^2", "x > 0 ? x : exp(x) - 1",
       "abs(x) <= 1 ? x * x / 2 : abs(x) - 0.5"},
      {"relu(x)^3", "abs(x)^3", "relu(1e-4 - (x - 0.3)^2)^3"},
      {"gelu(x)", "asinh(x)", "abs(x)^2", "sin(2 * pi * (x - floor(x)))", "x == 0 ? 1 : sin(x) / x",
       "x > 0 ? log(x) : 0", "max(x, 0) + log1p(exp(-abs(x)))"}};
  const Network smooth = of_x_and_t(perceptron({2, 3, 1}, "tanh"));
  for (std::size_t order = 0; order < by_order.size(); ++order) {
    for (const std::string& formula : by_order[order]) {
      INFO(formula);
      check_highest_order(of_x_and_t(Network::input(2).dense(3, "tanh").dense(3, formula).dense(1, "tanh")),
                          "u", order, "layer 2");
      check_highest_order(smooth, "(" + formula + ") * u", order, "passes through a jump");
    }
  }
}

TEST_CASE("a derivative is refused past the order at which a layer stops being smooth") {
  const auto check = [](NetworkBuilder builder, std::size_t order, const std::string& layer) {
    INFO(layer);
    check_highest_order(of_x_and_t(builder.dense(1, "tanh")), "u", order, layer);
  };
  const auto input = [] { return Network::input(2); };

  check(input().hash_grid({.levels = 2, .table = 64}), 1, "layer 1 (hash_grid)");
  check(input().hash_grid({.levels = 2, .table = 64, .smooth = true}), 2, "layer 1 (hash_grid)");
  check(input().dense(3).reduce(Reduce::min), 1, "layer 2 (reduce)");
  check(Network::input({1, 1, 2}).max_pool({.size = {1, 2}}), 1, "layer 1 (max_pool)");
  check(input().dense(3).name("a").dense(3).formula("max(a, x)"), 1, "layer 3 (formula)");
  check(input().dense(3, "relu").activation("x^3"), 3, "layer 1 (relu)");
  check(input().frequencies(2).dense(3).layer_norm().softmax(), 4, "");
  const Evaluator by_entry(of_x_and_t(input().embedding(4, 2, {0}).dense(1, "tanh")), Device::host());
  const Points entry{tensor({2, 0.5}, {1, 2}, DType::f64), {"x", "t"}};
  CHECK(by_entry.evaluate({"d(u,t,t)"}, entry).item() != 0);
  check_error([&] { std::ignore = by_entry.evaluate({"d(u,x)"}, entry); }, {"layer 1 (embedding)", "jumps"});
}

TEST_CASE("only the kinks between a derivative's inputs and its output count") {
  // u = sin(x) |t| and v = |x|.
  NetworkBuilder builder = Network::input(2).select({0}).name("a").activation("abs(x)").name("v");
  const Network network =
      of_x_and_t(builder.from("input").select({1}).formula("sin(a) * abs(x)").concat("v"), {"u", "v"});
  const auto check = [&](const std::string& formula, const auto& exact) {
    INFO(formula);
    check_each(at_two_points(network, formula), {exact(-0.75, 0.25), exact(0.5, 2)}, 1e-14);
  };
  check("d(u,x,x,t)", [](double x, double) { return -std::sin(x); });
  check("d(v,x)", [](double x, double) { return std::copysign(1, x); });
  check("(x > 0 ? 3 : 1) * d(u,x,x)", [](double x, double t) { return (x > 0 ? -3 : -1) * std::sin(x) * t; });
  check("d((t > 1 ? 3 : 1) * d(u,x), x)",
        [](double x, double t) { return (t > 1 ? -3 : -1) * std::sin(x) * t; });
  check("d(abs(x) * d(u,x), x)",
        [](double x, double t) { return (std::copysign(std::cos(x), x) - std::abs(x) * std::sin(x)) * t; });
  for (const char* formula : {"d(u,t,t)", "d(v,x,x)", "d((x > 0 ? 3 : 1) * d(u,x), x)", "d(d(abs(u), x), x)",
                              "d(t > 1e6 ? floor(x) : x, x)"})
    check_error([&] { at_two_points(network, formula); }, {"would mislead"});
}

TEST_CASE("a derivative that is 0 whatever the weights is refused") {
  // u = tanh(x) + tanh(t), and v is linear.
  NetworkBuilder builder = Network::input(2).dense(3).dense(1).name("v");
  const Network network =
      of_x_and_t(builder.from("input").activation("tanh").dense(1).concat("v"), {"u", "v"});
  for (const char* formula : {"d(v,x,x)", "d(u,x,t)", "d(v,x,x) + d(v,t,t)"})
    check_error([&] { at_two_points(network, formula); }, {"is 0 everywhere"});
  CHECK(at_two_points(network, "d(u,x,x) * d(v,t)")[0] != 0);
  check_highest_order(of_x_and_t(perceptron({2, 3, 1}, "x * x")), "u", 2, "is 0 everywhere");
}

TEST_CASE("a choice protects the gradient of a residual with many names") {
  // At the one point, where x is 0, the two residuals are the same function of the weights.
  const Network network = of_x_and_t(perceptron({2, 3, 3}, "tanh"), {"u", "v", "w"});
  const Points point{tensor({0, 0.5}, {1, 2}, DType::f64), {"x", "t"}};
  const std::string shared = "u * d(v,t) + v * d(w,t) + w * d(u,t) + t + ";
  const auto gradient = [&](const std::string& rest, const Device& device) {
    return Trainer(network, {}, device).gradient(std::vector<Term>{{{shared + rest}, point}}).weights;
  };
  const Values expected = gradient("d(u,x) + v", Device::host());
  for (const Device& device : {Device::host(), opencl_devices()[0]}) {
    if (!supports(device, DType::f64)) continue;
    check_close(
        gradient("(x > 0 ? sqrt(u * x) + v / x : d(u,x)) + max(v, log(x * w^2)) + relu(-w^2 / x)", device),
        expected, 1e-14);
  }
}

TEST_CASE("a choice protects the gradient of a formula layer with many names, and of a loss") {
  NetworkBuilder builder = Network::input(1).name("z");
  std::string sum = "0";
  for (int k = 0; k < 12; ++k) {
    builder.from("z").dense(1).name(fmt::format("a{}", k));
    sum += fmt::format(" + a{}", k);
  }
  // With an input of 0 and biases of 0 the output is 0, and each bias has the slope of (y - 1)^2 there.
  const Network network = builder.formula(fmt::format("z > 0 ? log({0}) / z : {0}", sum)).build();
  Values expected;
  for (int k = 0; k < 12; ++k) expected.insert(expected.end(), {0, -2});
  for (const Device& device : {Device::host(), opencl_devices()[0]}) {
    Trainer trainer(network, {.loss_formula = "y > 0 ? t * log(y) : (y - t)^2"}, device);
    check_equal(trainer.gradient({tensor({0}, {1, 1}), tensor({1}, {1, 1})}).weights, expected);
  }
}

TEST_CASE("the names of a file of points keep their case") {
  const Shell shell;
  save(of_x_and_t(perceptron({2, 1})), shell / "u.flatnet");
  shell.write("both.csv", "T,x,t\n300,1,2\n");
  check_equal(numbers_in(shell.flatnet("evaluate u.flatnet both.csv --raw 'T - t'")), {298});
  shell.write("hot.csv", "T,x\n300,1\n");
  shell.refuses("evaluate u.flatnet hot.csv u", 1, "no column 't'");
  shell.refuses("solve --inputs x,t --outputs u --term hot.csv 'u - T' -o new.flatnet", 1, "no column 't'");
}
