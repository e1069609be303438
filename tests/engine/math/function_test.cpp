// The accuracy of the functions that formulas are made of.
#include <cmath>
#include <numbers>

#include "support/networks.hpp"

using namespace support;

namespace {

/// Ordinary values, the edges of each function's range, and everything that is not a number.
Values hard_inputs() {
  Values inputs{0,     1,     -1,  0.5,  1e-5,     -1e-5,    0x1p-100,  20,          -20,
                87,    -87,   89,  -89,  200,      -200,     709,       -700,        1000,
                -1000, 39001, 1e7, 1e10, -0x1p100, infinity, -infinity, support::nan};
  for (const int bits : {3, 8, 13, 18, 24})
    inputs.insert(inputs.end(), {1 - std::exp2(-bits), std::exp2(-bits) - 1});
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
      {"log2", [](double x) { return std::log2(x); }},
      {"log10", [](double x) { return std::log10(x); }},
      {"tan", [](double x) { return std::tan(x); }},
      {"asin", [](double x) { return std::asin(x); }},
      {"acos", [](double x) { return std::acos(x); }},
      {"atan", [](double x) { return std::atan(x); }},
      {"sinh", [](double x) { return std::sinh(x); }},
      {"cosh", [](double x) { return std::cosh(x); }},
      {"asinh", [](double x) { return std::asinh(x); }},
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
    if (device.info().kind != DeviceKind::host || entry.first == "power") continue;
    // In a network the host generates code for it: for many rows in either layout, and for one wide row.
    const auto network = [&](std::size_t width) {
      return Network::input(width).activation(entry.first + "(x)").build({type});
    };
    for (const Evaluator& evaluator :
         {Evaluator(network(1), device, {.lanes = Lanes::rows}),
          Evaluator(network(1), device, {.lanes = Lanes::units}), Evaluator(network(inputs.size()), device)})
      check_each(run(evaluator, inputs), rounded(expected, type), 16 * unit, floor);
  }
}

/// Each built-in with a fit in it, side by side, so that one build has them all.
Network fitted_built_ins(const std::vector<std::string>& names, DType type) {
  NetworkBuilder builder = Network::input(1);
  for (std::size_t k = 0; k < names.size(); ++k) {
    builder.from("input").activation(names[k]);
    if (k > 0) builder.concat(names[k - 1] + "_and_before");
    builder.name(names[k] + "_and_before");
  }
  return builder.build({type});
}

struct ValuesAndSlopes {
  Values outputs;
  Values slopes;
};

/// By name, from `fitted_built_ins`, which has the last one first.
std::map<std::string, ValuesAndSlopes> built_ins_at(const Values& inputs, const Device& device, DType type) {
  const std::vector<std::string> names{"sigmoid", "tanh",     "elu",  "selu",    "silu",
                                       "gelu",    "softplus", "sine", "elliott", "elliott_symmetric"};
  const Derivatives found = Evaluator(fitted_built_ins(names, type), device)
                                .run_with_jacobian(tensor(inputs, {inputs.size(), 1}, type));
  std::map<std::string, ValuesAndSlopes> all;
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Range column{names.size() - 1 - k, 1};
    all[names[k]] = {values(found.outputs.view({}, column)), values(found.derivatives.view({}, column))};
  }
  return all;
}

void check_built_ins(const Device& device, DType type) {
  Random random(3);
  Values inputs;
  for (const double reach : {0.01, 1.0, 4.0, 12.0, 100.0, 7000.0})
    std::ranges::copy(random.reals(6000, -reach, reach), std::back_inserter(inputs));
  // Of the larger of 1 and the value.
  const double bound = type == DType::f32 ? 1e-6 : 8 * 0x1p-52;
  for (const auto& [name, found] : built_ins_at(inputs, device, type)) {
    const oracle::Function& exact = oracle::activations().at(name);
    const auto worst = [&](const Values& actual, const auto& function) {
      double largest = 0;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const double error =
            std::abs(actual[i] - function(inputs[i])) / std::max(1.0, std::abs(function(inputs[i])));
        largest = std::isnan(error) ? infinity : std::max(largest, error);
      }
      return largest;
    };
    const std::string subject = name + " on " + device.info().id;
    CHECK_MESSAGE(worst(found.outputs, exact.value) <= bound, subject);
    CHECK_MESSAGE(worst(found.slopes, exact.slope) <= bound, "the slope of ", subject);
  }

  const double largest = type == DType::f32 ? 0x1p127 : 0x1p1023;
  const Values far{-infinity, -largest, -2000, 2000, largest, infinity, support::nan};
  const auto limits = built_ins_at(far, device, type);
  const auto check_limits = [&](const char* name, double below, double above, double slope_above) {
    INFO(std::string(name), " on ", device.info().id);
    const auto high = [&](std::size_t i) { return std::isinf(above) ? far[i] : above; };
    check_equal(limits.at(name).outputs, {below, below, below, high(3), high(4), high(5), support::nan});
    check_equal(limits.at(name).slopes, {0, 0, 0, slope_above, slope_above, slope_above, support::nan});
  };
  check_limits("sigmoid", 0, 1, 0);
  check_limits("tanh", -1, 1, 0);
  check_limits("elu", -1, infinity, 1);
  for (const char* name : {"silu", "gelu", "softplus"}) check_limits(name, 0, infinity, 1);
  // Elliott's functions near their limits only as 1 / x does.
  for (const auto& [name, below] : {std::pair{"elliott", 0.0}, {"elliott_symmetric", -1.0}}) {
    const auto ends = [](const Values& all) { return Values{all[0], all[1], all[4], all[5], all[6]}; };
    check_equal(ends(limits.at(name).outputs), {below, below, 1, 1, support::nan});
    check_equal(ends(limits.at(name).slopes), {0, 0, 0, 0, support::nan});
  }
}

void check_whole_powers(const Device& device, DType type) {
  const Network network = Network::input(1)
                              .activation("log2(x)")
                              .name("two")
                              .from("input")
                              .activation("log10(x)")
                              .concat("two")
                              .build({type});
  const int most_ten = type == DType::f32 ? 37 : 307;
  const int most_two = type == DType::f32 ? 126 : 1022;
  Values powers;
  Values exponents;
  for (int k = -most_ten; k <= most_ten; ++k)
    powers.push_back(std::stod("1e" + std::to_string(static_cast<int>(exponents.emplace_back(k)))));
  const std::size_t tens = powers.size();
  for (int k = -most_two; k <= most_two; ++k) powers.push_back(std::exp2(exponents.emplace_back(k)));
  const Values both = run(Evaluator(network, device), powers);
  Values found;
  for (std::size_t row = 0; row < powers.size(); ++row) found.push_back(both[2 * row + (row < tens ? 0 : 1)]);
  INFO(device.info().id);
  check_equal(found, exponents);
}

/// The last lanes of a row are such neighbours too, where they hold padding.
void check_lanes_apart(const Device& device, DType type) {
  const Values ordinary = Random(7).reals(509, 0.1, 3);
  const auto of = [&](const Values& inputs) {
    return values(ops::map("x^1.5 + 1.7^x + sin(x) + cos(x)",
                           {{"x", tensor(inputs, {1, inputs.size()}, type, device)}}));
  };
  const Values alone = of(ordinary);
  for (const double special : {0.0, -2.0, 0x1p-140, 1e7, 1e30, infinity, support::nan}) {
    INFO(special, " on ", device.info().id);
    Values mixed = ordinary;
    for (std::size_t i = 0; i < mixed.size(); i += 3) mixed[i] = special;
    Values found = of(mixed);
    for (std::size_t i = 0; i < mixed.size(); i += 3) found[i] = alone[i];
    check_equal(found, alone);
  }
}

/// Checks atan2 and fmod at every pair of some ordinary and special values, with the signs of their zeros.
void check_pairs(const Device& device, DType type) {
  Values sides = Random(8).reals(12, 0, 10);
  sides.insert(sides.end(), {0, 0.1F, 1, 0x1p-60, 0x1p60, infinity, support::nan});
  Values a;
  Values b;
  for (const double first : sides) {
    for (const double second : sides) {
      a.insert(a.end(), {first, first, -first, -first});
      b.insert(b.end(), {second, -second, second, -second});
    }
  }
  const Extent extent{1, a.size()};
  const Tensor x = tensor(a, extent, type, device);
  const Tensor y = tensor(b, extent, type, device);
  a = values(x);
  b = values(y);
  for (const bool is_angle : {true, false}) {
    INFO(std::string(is_angle ? "atan2" : "fmod"), " on ", device.info().id);
    const Values found = values(
        ops::map("which ? atan2(a, b) : fmod(a, b)", {{"a", x}, {"b", y}, {"which", is_angle ? 1 : 0}}));
    Values expected;
    std::size_t wrong_signs = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      expected.push_back(is_angle ? std::atan2(a[i], b[i]) : std::fmod(a[i], b[i]));
      wrong_signs += !std::isnan(expected[i]) && std::signbit(found[i]) != std::signbit(expected[i]) ? 1 : 0;
    }
    const double unit = type == DType::f32 ? 0x1p-23 : 0x1p-52;
    check_each(found, rounded(expected, type), is_angle ? 4 * unit : 0, 0);
    CHECK(wrong_signs == 0);
  }
}

template <class Check>
void on_every_device(const Check& check) {
  for (const DType type : {DType::f32, DType::f64}) {
    for_each_instruction_set([&] { check(Device::host(), type); });
    for (const Device& device : opencl_devices()) {
      if (supports(device, type)) check(device, type);
    }
  }
}

}  // namespace

TEST_CASE("the primitives are right over their whole range") { on_every_device(check_functions); }

TEST_CASE("the built-ins and their slopes are within a millionth, and keep their limits") {
  on_every_device(check_built_ins);
}

TEST_CASE("atan2 and fmod match the C library, with its zeros and infinities") {
  on_every_device(check_pairs);
}

TEST_CASE("log2 and log10 are exact at whole powers") { on_every_device(check_whole_powers); }

TEST_CASE("a function's bits in one lane do not depend on the other lanes") {
  on_every_device(check_lanes_apart);
}

TEST_CASE("bounded functions reach their bounds and never pass them") {
  Values inputs = Random(4).reals(20000, -30, 30);
  inputs.insert(inputs.end(), {0, 4.5, 10, 24, 1e30, infinity});
  for_each_instruction_set([&] {
    for (const DType type : {DType::f32, DType::f64}) {
      const Tensor x = tensor(inputs, {1, inputs.size()}, type);
      for (const char* formula : {"tanh(x)", "erf(x)", "sigmoid(x)"}) {
        const Values found = values(ops::map(formula, {{"x", x}}));
        CHECK_MESSAGE(found.back() == 1, std::string(formula));
        CHECK(std::ranges::max(found) == 1);
        CHECK(std::ranges::min(found) >= -1);
      }
      const Tensor zero = tensor({0}, {1, 1}, type);
      check_equal(
          values(ops::map("cos(x) + exp(x) + 2 * sigmoid(x) + sin(x) + tanh(x) + gelu(x) + log(1 + x)",
                          {{"x", zero}})),
          {3});
      const Tensor peaks = tensor(Random(5).reals(20000, 1.569, 1.573), {1, 20000}, type);
      CHECK(ops::max(ops::map("max(sin(x), cos(x - pi / 2))", {{"x", peaks}})).item() <= 1);
    }
  });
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

TEST_CASE("the slopes of the rarer functions are those of the textbook") {
  const Values inputs = Random(6).reals(50, 0.01, 1.5);
  const std::map<std::string, double (*)(double)> slopes{
      {"log2", [](double x) { return 1 / (x * std::numbers::ln2); }},
      {"log10", [](double x) { return 1 / (x * std::numbers::ln10); }},
      {"tan", [](double x) { return std::pow(std::cos(x), -2); }},
      {"atan", [](double x) { return 1 / (1 + x * x); }},
      {"sinh", [](double x) { return std::cosh(x); }},
      {"cosh", [](double x) { return std::sinh(x); }},
      {"asinh", [](double x) { return 1 / std::hypot(1, x); }}};
  for (const auto& entry : slopes) {
    INFO(entry.first);
    Values expected(inputs.size());
    std::ranges::transform(inputs, expected.begin(), entry.second);
    const Evaluator evaluator(Network::input(1).activation(entry.first + "(x)").build({DType::f64}));
    check_each(values(evaluator.jacobian(tensor(inputs, {inputs.size(), 1}, DType::f64))), expected, 1e-13);
  }
}

TEST_CASE("the slopes of the inverse angles and of fmod hold up to their edges") {
  for (const DType type : {DType::f32, DType::f64}) {
    const auto check_slopes = [&](const char* formula, const Values& pairs, const Values& expected) {
      INFO(std::string(formula));
      NetworkBuilder builder = Network::input(2).select({0}).name("a").from("input").select({1}).name("b");
      const Evaluator evaluator(builder.formula(formula).build({type}), Device::host());
      check_each(values(evaluator.jacobian(tensor(pairs, {pairs.size() / 2, 2}, type))), expected,
                 type == DType::f32 ? 1e-6 : 1e-15, 0);
    };
    const double near = 1 - 0x1p-20;
    const double steep = 1 / std::sqrt(0x1p-19 - 0x1p-40);
    check_slopes("asin(a) + acos(b)", {0, 0, 0.5, -0.5, near, -near},
                 {1, -1, 2 / std::numbers::sqrt3, -2 / std::numbers::sqrt3, steep, -steep});
    check_slopes("atan2(a, b)", {3, -4, 0, -2, 2, 0, 0, 0, infinity, 1, 0x1p100, 0x1p100, 0x1p-100, 0x1p-100},
                 {-0.16, -0.12, -0.5, 0, 0, -0.5, 0, 0, 0, 0, 0x1p-101, -0x1p-101, 0x1p99, -0x1p99});
    check_slopes("fmod(a, b)", {7, 2, -7, 2, 1, -3}, {1, -3, 1, 3, 1, 0});
    const Evaluator arcsine(Network::input(1).activation("asin(x)").build({type}), Device::host());
    check_equal(values(arcsine.jacobian(tensor({1, -1, 2}, {3, 1}, type))),
                {infinity, infinity, support::nan});
  }
}

TEST_CASE("a function's name is still free for a layer or a parameter") {
  NetworkBuilder builder =
      Network::input(1).name("asin").activation({"acos * x", {{"acos", 3}}}).name("atan2");
  check_equal(
      run(Evaluator(builder.formula({"fmod(atan2, fmod) + asin + acos(1)", {{"fmod", 4}}}).build()), {2}),
      {4});
}
