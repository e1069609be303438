#include <cmath>
#include <numbers>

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

/// Ordinary values, the edges of each function's range, and everything that is not a number.
Values hard_inputs() {
  Values inputs{0,     1,     -1,  0.5,  1e-5,     -1e-5,    0x1p-100,  20,          -20,
                87,    -87,   89,  -89,  200,      -200,     709,       -700,        1000,
                -1000, 39001, 1e7, 1e10, -0x1p100, infinity, -infinity, support::nan};
  Random random(1);
  for (const double reach : {1.5, 8.0, 190.0}) {
    const Values more = random.reals(300, -reach, reach);
    inputs.insert(inputs.end(), more.begin(), more.end());
  }
  // A special value must not disturb its neighbours in a vector.
  for (const double special : {0.0, -1.0, 0x1p-140, 1e7, 3e9, 1e30, infinity, -infinity, support::nan}) {
    for (int repeat = 0; repeat < 6; ++repeat)
      inputs.insert(inputs.end(), {special, 1e-10, 1e-4, 0.3, 9, 16, -2.5});
  }
  return values(tensor(inputs, {1, inputs.size()}));
}

Values rounded(const Values& exact, DType type) { return values(tensor(exact, {1, exact.size()}, type)); }

void check_functions(const Device& device, DType type) {
  const std::map<std::string, double (*)(double)> functions{
      {"exp", [](double x) { return std::exp(x); }},
      {"expm1", [](double x) { return std::expm1(x); }},
      {"log", [](double x) { return std::log(x); }},
      {"log1p", [](double x) { return std::log1p(x); }},
      {"sin", [](double x) { return std::sin(x); }},
      {"cos", [](double x) { return std::cos(x); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"erf", [](double x) { return std::erf(x); }},
      {"sqrt", [](double x) { return std::sqrt(x); }},
      {"floor", [](double x) { return std::floor(x); }},
      {"power", [](double x) { return std::pow(x, 1.5); }},
      {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"softplus", [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
      {"sign", [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }}};
  // One formula for all of them, to spend one build.
  std::string formula;
  int code = 0;
  for (const auto& entry : functions) {
    formula += "which == " + std::to_string(code++) + " ? " +
               (entry.first == "power" ? "x ^ 1.5" : entry.first + "(x)") + " : ";
  }
  const Values inputs = hard_inputs();
  const Tensor x = tensor(inputs, {1, inputs.size()}, type, device);
  const double unit = type == DType::f32 ? 0x1p-23 : 0x1p-52;
  code = 0;
  for (const auto& entry : functions) {
    INFO(entry.first, " on ", device.info().id, " with a unit of ", unit);
    Values expected;
    for (const double input : inputs) expected.push_back(entry.second(input));
    // Near their zeros, sine and cosine are held to an absolute error. Subnormal results may be flushed.
    const double floor =
        entry.first == "sin" || entry.first == "cos" ? unit : (type == DType::f32 ? 2e-38 : 1e-307);
    check_each(values(ops::map(formula + "0", {{"x", x}, {"which", code++}})), rounded(expected, type),
               16 * unit, floor);
  }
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

TEST_CASE("the primitives are right over their whole range") {
  for (const DType type : {DType::f32, DType::f64}) {
    for_each_instruction_set([&] { check_functions(Device::host(), type); });
    for (const Device& device : opencl_devices()) {
      if (supports(device, type)) check_functions(device, type);
    }
  }
}

TEST_CASE("power matches the C library on ordinary and special values") {
  Random random(2);
  Values bases = random.reals(4096, 0, 4);
  Values exponents = random.reals(4096, -60, 60);
  for (std::size_t i = 0; i < 1024; ++i) {
    bases[i] = std::ldexp(bases[i], static_cast<int>(i % 240) - 120);
    exponents[i] /= 64;
    bases[1024 + i] = static_cast<float>(1 + (bases[1024 + i] - 2) / 512);
    exponents[1024 + i] *= 256;
    bases[2048 + i] *= -1;
    if (i % 4 != 0) exponents[2048 + i] = std::round(exponents[2048 + i]);
  }
  for (const double base : {0.0, 1.0, -1.0, -2.0, 0x1p-140, infinity, -infinity, support::nan}) {
    for (const double exponent : {0.0, 1.0, -3.0, 0.5, 0x1p30, infinity, -infinity, support::nan}) {
      bases.push_back(base);
      exponents.push_back(exponent);
    }
  }
  Values expected;
  for (std::size_t i = 0; i < bases.size(); ++i) expected.push_back(std::pow(bases[i], exponents[i]));
  const auto check_on = [&](const Device& device) {
    const Extent extent{1, bases.size()};
    const Tensor result =
        ops::power(tensor(bases, extent, DType::f32, device), tensor(exponents, extent, DType::f32, device));
    check_each(values(result), rounded(expected, DType::f32), 16 * 0x1p-23, 2e-38);
  };
  for_each_instruction_set([&] { check_on(Device::host()); });
  for (const Device& device : opencl_devices()) check_on(device);
}
