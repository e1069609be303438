#include <cmath>
#include <numbers>

#include "expr/parse.hpp"
#include "expr/print.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

Evaluator of_activation(const Activation& activation, const Device& device = Device::host(),
                        DType type = DType::f64) {
  return Evaluator(Network::input(1).activation(activation).build({type}), device);
}

double value_at(const Activation& activation, double x) { return run(of_activation(activation), {x})[0]; }

double slope_at(const Activation& activation, double x) {
  return of_activation(activation).jacobian(tensor({x}, {1, 1}, DType::f64)).item();
}

}  // namespace

TEST_CASE("formulas follow the usual precedence") {
  const std::vector<std::pair<std::string, double>> at_three{{"1 + 2 * x", 7},
                                                             {"-x ^ 2", -9},
                                                             {"2 ^ x ^ 2", 512},
                                                             {"x ** -1 * 6", 2},
                                                             {"12 / x / 2", 2},
                                                             {"10 - x - 2", 5},
                                                             {"x > 2 && x < 4", 1},
                                                             {"x < 2 || x == 3", 1},
                                                             {"(x >= 3) + (x != 3)", 1},
                                                             {"x < 1 ? 5 : x < 4 ? 6 : 7", 6},
                                                             {"min(x, 2) + max(x, 5)", 7},
                                                             {" .5e1*+x ", 15},
                                                             {"leaky_relu(-x, 0.5)", -1.5},
                                                             {"leaky_relu(1 - x, slope = 2)", -4},
                                                             {"x * pi", 3 * std::numbers::pi}};
  for (const auto& [formula, expected] : at_three) CHECK_MESSAGE(value_at(formula, 3) == expected, formula);
  CHECK(value_at({"a * x + b", {{"a", 2}, {"b", 0.5}}}, 3) == 6.5);
  CHECK(value_at({"leaky_relu", {{"slope", 0.25}}}, -2) == -0.5);
}

TEST_CASE("a bad formula gets an error that names the cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"rleu", "unknown activation 'rleu'"},
      {"x +", "character 4"},
      {"(x", "expected ')'"},
      {"x y", "expected an operator"},
      {"", "expected a number"},
      {"a * x", "unknown name 'a'"},
      {"system(x)", "unknown function 'system'"},
      {"max(x)", "takes 2"},
      {"x * 1e999", "range"},
      {"0 < x < 1", "do not chain"},
      {"leaky_relu(0.2)", "does not depend on x"},
      {"elu(slope=1)", "no parameter 'slope'"},
      {"x); } kernel void k() { (x", "expected an operator"},
      {std::string(100, '(') + "x" + std::string(100, ')'), "nested"},
      {std::string(5000, '-') + "x", "limit"}};
  for (const auto& entry : cases)
    check_error([&] { Network::input(1).dense(1, entry.first); }, {"layer 1", entry.second});
  check_error([] { Network::input(1).dense(1, {"relu", {{"slope", 1}}}); }, {"parameter 'slope'"});
  check_error([] { Network::input(1).dense(1, {"a * x", {{"a", support::nan}}}); }, {"finite"});
}

TEST_CASE("every built-in and its derivative match the oracle, which matches finite differences") {
  for (const std::string& name : Activation::built_in_names()) CHECK(oracle::activations().contains(name));
  for (const auto& [name, function] : oracle::activations()) {
    INFO(name);
    for (const double x : {-3.0, -0.7, -0.01, 0.02, 0.9, 2.0, 6.0}) {
      check_each({value_at(name, x), slope_at(name, x)}, {function.value(x), function.slope(x)}, 1e-14,
                 1e-15);
      check_each({function.slope(x)}, {(function.value(x + 1e-6) - function.value(x - 1e-6)) / 2e-6}, 1e-8,
                 1e-9);
    }
  }
}

TEST_CASE("derived derivatives match finite differences for every operation") {
  for (const char* formula :
       {"x / (1 + x * x) - x ^ 3", "pow(x + 3, x) + 2 ^ x", "log(x + 3) * sqrt(x + 2) + log1p(x * x)",
        "cos(x) * erf(x) - exp(-x)", "abs(x) * floor(x) + sign(x)", "min(x, x * x) - max(-x, x / 4)",
        "x * tanh(softplus(x))", "x > 0 ? expm1(x) : gelu(2 * x)"}) {
    INFO(std::string(formula));
    for (const double x : {-1.3, -0.4, 0.3, 1.7}) {
      check_each({slope_at(formula, x)}, {(value_at(formula, x + 1e-6) - value_at(formula, x - 1e-6)) / 2e-6},
                 1e-7, 1e-8);
    }
  }
}

TEST_CASE("a choice is differentiated by branch") {
  for (const char* rectifier : {"relu", "max(x, 0)", "max(0, x)", "x > 0 ? x : 0"}) {
    check_equal({slope_at(rectifier, -2), slope_at(rectifier, 0), slope_at(rectifier, 3)}, {0, 0, 1});
  }
  CHECK(slope_at("sqrt(relu(x))", -1) == 0);
  CHECK(slope_at("x > 0 ? log(x) : x", 0) == 1);
  check_each({slope_at("sine", 2)}, {-0.416147}, 1e-6);
}

TEST_CASE("Elliott's functions are recognised with and without their guard against infinity") {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"x / (1 + abs(x))", "elliott_symmetric"},
      {"2 * x / (1 + abs(2 * x))", "elliott_symmetric(slope=2)"},
      {"0.5 + 0.5 * (2 * x / (1 + abs(2 * x)))", "elliott(slope=2)"},
      {"elliott(x)", "elliott"},
      {"elliott(x, 2)", "elliott(slope=2)"}};
  for (const auto& [formula, name] : spellings) {
    expr::Graph graph;
    const expr::Id root = expr::parse(graph, formula, {{"x", graph.input(0)}});
    CHECK(expr::to_activation(graph, root, false).text == name);
  }
}

TEST_CASE("every device takes each built-in's own derivative") {
  const Values points{-3, -2, -0.7, 0.02, 2, 3};
  for (const Way& way : {default_ways()[0], table_ways()[0]}) {
    const auto slopes = [&](const std::string& name) {
      Network network = line_network(1, 0, name);
      network.set_precision(DType::f64);
      Trainer trainer(network, {.schedule = way.schedule}, way.device);
      Values found;
      // With an error of a half, the bias's gradient is the slope.
      for (const double x : points) {
        const double target = oracle::activations().at(name).value(x) - 0.5;
        found.push_back(
            trainer.gradient({tensor({x}, {1, 1}, DType::f64), tensor({target}, {1, 1}, DType::f64)})
                .weights[1]);
      }
      return found;
    };
    check_equal(slopes("relu"), {0, 0, 0, 1, 1, 1});
    check_each({slopes("sine")[4]}, {-0.416147}, 1e-6);
    for (const std::string& name : Activation::built_in_names()) {
      const auto& value = oracle::activations().at(name).value;
      Values differences;
      for (const double x : points) differences.push_back((value(x + 1e-6) - value(x - 1e-6)) / 2e-6);
      INFO(name, " on ", way.name);
      check_each(slopes(name), differences, 1e-8, 1e-9);
    }
  }
}
