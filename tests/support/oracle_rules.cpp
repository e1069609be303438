#include <algorithm>
#include <cmath>
#include <numbers>

#include <stdexcept>
#include "oracle.hpp"

namespace oracle {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double sign(double x) { return static_cast<double>(x > 0) - static_cast<double>(x < 0); }
double square(double x) { return x * x; }

Function leaky(double slope) {
  return {[=](double x) { return x > 0 ? x : slope * x; }, [=](double x) { return x > 0 ? 1 : slope; }};
}

Function exponential_unit(double scale, double alpha) {
  return {[=](double x) { return scale * (x > 0 ? x : alpha * std::expm1(x)); },
          [=](double x) { return scale * (x > 0 ? 1 : alpha * std::exp(x)); }};
}

Function swish(double beta) {
  return {[=](double x) { return x * logistic(beta * x); },
          [=](double x) { return logistic(beta * x) * (1 + beta * x * logistic(-beta * x)); }};
}

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

}  // namespace

const std::map<std::string, Function>& activations() {
  static const std::map<std::string, Function> table{
      {"linear", {[](double x) { return x; }, [](double) { return 1.0; }}},
      {"sigmoid", {logistic, [](double x) { return logistic(x) * logistic(-x); }}},
      {"tanh", {[](double x) { return std::tanh(x); }, [](double x) { return 1 / square(std::cosh(x)); }}},
      {"relu", leaky(0)},
      {"leaky_relu", leaky(0.01)},
      {"leaky_relu(slope=0.25)", leaky(0.25)},
      {"elu", exponential_unit(1, 1)},
      {"selu", exponential_unit(1.0507009873554804934, 1.6732632423543772848)},
      {"silu", swish(1)},
      {"x * sigmoid(1.7 * x)", swish(1.7)},
      {"gelu",
       {[](double x) { return x * normal_cdf(x); },
        [](double x) { return normal_cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }}},
      {"softplus",
       {[](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, logistic}},
      {"abs(x) ^ 1.5",
       {[](double x) { return std::pow(std::abs(x), 1.5); },
        [](double x) { return std::copysign(1.5 * std::sqrt(std::abs(x)), x); }}},
      {"sine", {[](double x) { return std::sin(x); }, [](double x) { return std::cos(x); }}},
      {"elliott",
       {[](double x) { return 0.5 + 0.5 * x / (1 + std::abs(x)); },
        [](double x) { return 0.5 / square(1 + std::abs(x)); }}},
      {"elliott_symmetric",
       {[](double x) { return x / (1 + std::abs(x)); },
        [](double x) { return 1 / square(1 + std::abs(x)); }}},
  };
  return table;
}

std::pair<double, Arguments> formula(const std::string& text, const Arguments& at) {
  const auto of = [&](const char* name) { return at.at(name); };
  if (text == "f * c + i * g")
    return {of("f") * of("c") + of("i") * of("g"),
            {{"f", of("c")}, {"c", of("f")}, {"i", of("g")}, {"g", of("i")}}};
  if (text == "o * tanh(c)")
    return {of("o") * std::tanh(of("c")),
            {{"o", std::tanh(of("c"))}, {"c", of("o") / square(std::cosh(of("c")))}}};
  if (text == "tanh(a + r * b)") {
    const double sum = of("a") + of("r") * of("b");
    const double slope = 1 / square(std::cosh(sum));
    return {std::tanh(sum), {{"a", slope}, {"r", slope * of("b")}, {"b", slope * of("r")}}};
  }
  if (text == "n + z * (h - n)")
    return {(1 - of("z")) * of("n") + of("z") * of("h"),
            {{"n", 1 - of("z")}, {"z", of("h") - of("n")}, {"h", of("z")}}};
  if (text == "a + b") return {of("a") + of("b"), {{"a", 1}, {"b", 1}}};
  if (text == "a * b * c")
    return {of("a") * of("b") * of("c"), {{"a", of("b") * of("c")}, {"b", of("a") * of("c")}}};
  if (text == "log(seen != 0)") return {of("seen") != 0 ? 0 : -HUGE_VAL, {}};
  const double x = at.at("x");
  const double u = at.at("u");
  if (text == "x * (1 - x) * u") return {x * (1 - x) * u, {{"x", (1 - 2 * x) * u}, {"u", x * (1 - x)}}};
  if (text == "x / (2 + sin(u))") {
    const double below = 2 + std::sin(u);
    return {x / below, {{"x", 1 / below}, {"u", -x * std::cos(u) / square(below)}}};
  }
  if (text != "x * u - v") throw std::out_of_range("the oracle has no formula " + text);
  return {x * u - at.at("v"), {{"x", u}, {"u", x}, {"v", -1}}};
}

template <class Settings>
double Optimizer::change(const Settings& settings, Memory& memory, double weight, double gradient,
                         double rate_share, bool rose) const {
  [[maybe_unused]] const double rate = settings.rate * rate_share;
  if constexpr (std::is_same_v<Settings, flatnet::Sgd>) {
    memory.mean = settings.momentum * memory.mean + gradient;
    return -rate * memory.mean;
  } else if constexpr (std::is_same_v<Settings, flatnet::Manhattan>) {
    return -rate * sign(gradient);
  } else if constexpr (requires { settings.beta1; }) {
    memory.mean = settings.beta1 * memory.mean + (1 - settings.beta1) * gradient;
    memory.square = settings.beta2 * memory.square + (1 - settings.beta2) * gradient * gradient;
    const double mean = memory.mean / (1 - std::pow(settings.beta1, steps_));
    const double spread = std::sqrt(memory.square / (1 - std::pow(settings.beta2, steps_)));
    double decay = 0;
    if constexpr (requires { settings.decay; }) decay = settings.decay;
    return -rate * (mean / (spread + settings.epsilon) + decay * weight);
  } else {
    if (memory.step == 0) memory.step = settings.rate;
    const double trend = gradient * memory.last_gradient;
    if (trend < 0) {
      memory.step = std::max(memory.step / 2, settings.min_step);
      memory.last_gradient = 0;
      return rose || std::is_same_v<Settings, flatnet::Rprop> ? -memory.last_change : 0;
    }
    if (trend > 0) memory.step = std::min(memory.step * 1.2, settings.max_step);
    memory.last_gradient = gradient;
    return memory.last_change = -sign(gradient) * memory.step;
  }
}

void Optimizer::step(Values& weights, const Gradient& gradient, double rate_share, flatnet::Range trainable,
                     const std::function<bool(std::size_t)>& skips) {
  ++steps_;
  for (std::size_t i = trainable.start; i < trainable.start + trainable.count; ++i) {
    if (skips && skips(i)) continue;
    weights[i] += std::visit(
        [&](const auto& settings) -> double {
          if constexpr (requires { settings.rate; }) {
            return change(settings, memory_[i], weights[i], gradient.weights[i], rate_share,
                          gradient.loss > last_loss_);
          } else {
            throw std::out_of_range("the oracle has no rule for an optimiser that searches");
          }
        },
        settings_);
  }
  last_loss_ = gradient.loss;
}

}  // namespace oracle
