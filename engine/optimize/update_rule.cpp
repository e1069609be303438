#include "optimize/update_rule.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "device/backend.hpp"
#include "expr/parse.hpp"
#include "optimize/minimizer.hpp"

namespace flatnet {
namespace {

struct Assignment {
  const char* name;
  const char* formula;
};

/// Assignments to the weight w and its moments m and v, given the gradient g and the scalars.
struct Recipe {
  std::vector<const char*> scalars;
  std::vector<Assignment> assignments;
};

// A dead unit's moment decays into the subnormal numbers, which many processors handle very slowly.
constexpr Assignment flush_m{"m", "abs(m) < 1e-30 ? 0 : m"};

// `host/simd/adam.cpp` has the same formulas.
Recipe adam_recipe() {
  return {{"step", "epsilon", "keep", "fresh1", "fresh2"},
          {{"m", "m + fresh1 * (g - m)"},
           flush_m,
           {"v", "v + fresh2 * (g * g - v)"},
           {"w", "keep * w - step * m / (sqrt(v) + epsilon)"}}};
}

// m is the step and v the previous gradient, so the previous move was -sign(v) * m.
Recipe rprop_recipe() {
  return {{"first_step", "min_step", "max_step", "undo"},
          {{"last", "m == 0 ? first_step : m"},
           {"trend", "sign(g) * sign(v)"},
           {"m", "trend > 0 ? min(1.2 * last, max_step) : trend < 0 ? max(0.5 * last, min_step) : last"},
           {"w", "trend < 0 ? w + undo * sign(v) * last : w - sign(g) * m"},
           {"v", "trend < 0 ? 0 : g"}}};
}

Recipe recipe_for(const Optimizer& optimizer) {
  return std::visit(
      Overloaded{[](const Sgd&) {
                   return Recipe{{"rate", "momentum"},
                                 {{"m", "momentum * m + g"}, flush_m, {"w", "w - rate * m"}}};
                 },
                 [](const Manhattan&) { return Recipe{{"rate"}, {{"w", "w - rate * sign(g)"}}}; },
                 [](const Adam&) { return adam_recipe(); }, [](const AdamW&) { return adam_recipe(); },
                 [](const Rprop&) { return rprop_recipe(); }, [](const IRprop&) { return rprop_recipe(); },
                 [](const Minimizes auto&) { return Recipe{}; }},
      optimizer);
}

void require(bool holds, const char* setting, double value, const char* range) {
  if (!holds || !std::isfinite(value)) fail("the optimiser's {} is {}; it must be {}", setting, value, range);
}

void require_fraction(const char* setting, double value) {
  require(value >= 0 && value < 1, setting, value, "at least 0 and below 1");
}

template <class Settings>
void check(const Settings& settings) {
  if constexpr (Minimizes<Settings>) {
    require(settings.tolerance >= 0, "tolerance", settings.tolerance, "at least 0");
  } else {
    require(settings.rate > 0, "rate", settings.rate, "above 0");
  }
  if constexpr (requires { settings.damping; })
    require(settings.damping > 0, "damping", settings.damping, "above 0");
  if constexpr (requires { settings.history; })
    require(settings.history >= 1 && settings.history <= 1000, "history",
            static_cast<double>(settings.history), "from 1 to 1000");
  if constexpr (requires { settings.momentum; }) require_fraction("momentum", settings.momentum);
  if constexpr (requires { settings.decay; })
    require(settings.decay >= 0, "decay", settings.decay, "at least 0");
  if constexpr (requires { settings.beta1; }) {
    require_fraction("beta1", settings.beta1);
    require_fraction("beta2", settings.beta2);
    require(settings.epsilon > 0, "epsilon", settings.epsilon, "above 0");
  }
  if constexpr (requires { settings.min_step; }) {
    require(settings.min_step > 0, "min_step", settings.min_step, "above 0");
    require(settings.max_step >= settings.min_step, "max_step", settings.max_step, "at least min_step");
  }
}

}  // namespace

UpdateRule::UpdateRule(const Optimizer& optimizer) : optimizer_(optimizer) {
  std::visit([](const auto& settings) { check(settings); }, optimizer);
  const Recipe recipe = recipe_for(optimizer);
  expr::Graph graph;
  expr::Names names{{"w", graph.input(Update::weight)},
                    {"m", graph.input(Update::first_moment)},
                    {"v", graph.input(Update::second_moment)},
                    {"g", graph.input(Update::gradient)}};
  for (std::size_t i = 0; i < recipe.scalars.size(); ++i) names[recipe.scalars[i]] = graph.scalar(i);
  for (const auto& [name, formula] : recipe.assignments)
    names.insert_or_assign(name, expr::parse(graph, formula, names));
  program_ = graph.program({names["w"], names["m"], names["v"]});
  const auto if_used = [&](const char* name, Update::Input old) {
    return graph.apply(expr::Op::select, expr::parse(graph, "g == 0", names), graph.input(old), names[name]);
  };
  lookup_program_ = graph.program({if_used("w", Update::weight), if_used("m", Update::first_moment),
                                   if_used("v", Update::second_moment)});
}

RuleScalars UpdateRule::scalars(std::uint64_t step, double rate_share, bool loss_rose) const {
  using Scalars = RuleScalars;
  const auto adam = [&](const auto& settings, double decay) {
    // Both bias corrections fold into the step and epsilon.
    const double first = 1 - std::pow(settings.beta1, static_cast<double>(step));
    const double second = std::sqrt(1 - std::pow(settings.beta2, static_cast<double>(step)));
    const double rate = settings.rate * rate_share;
    return Scalars{rate * second / first, settings.epsilon * second, 1 - rate * decay, 1 - settings.beta1,
                   1 - settings.beta2};
  };
  const auto rprop = [](const auto& settings, bool undoes) {
    return Scalars{settings.rate, settings.min_step, settings.max_step, undoes ? 1.0 : 0.0};
  };
  return std::visit(
      Overloaded{[&](const Sgd& each) { return Scalars{each.rate * rate_share, each.momentum}; },
                 [&](const Manhattan& each) { return Scalars{each.rate * rate_share}; },
                 [&](const Adam& each) { return adam(each, 0); },
                 [&](const AdamW& each) { return adam(each, each.decay); },
                 [&](const Rprop& each) { return rprop(each, true); },
                 [&](const IRprop& each) { return rprop(each, loss_rose); },
                 [](const Minimizes auto& each) { return Scalars{each.tolerance}; }},
      optimizer_);
}

// Small values are left out of the shrunk squares, where they would be subnormal and slow.
ClipRule::ClipRule(double longest) : norm(longest) {
  expr::Graph graph;
  expr::Names names{{"g", graph.input(Update::gradient)}, {"shrink", graph.constant(0x1p-70)}};
  const auto parsed = [&](const char* formula) { return expr::parse(graph, formula, names); };
  names["shrunk"] = parsed("(abs(g) < 1e9 ? 0 : g) * shrink");
  squares = graph.program({names["g"], parsed("g * g"), parsed("shrunk * shrunk")});

  names["g"] = graph.input(0);
  names.insert({{"plain", graph.input(1)}, {"small", graph.input(2)}, {"longest", graph.scalar(0)}});
  names["norm"] = parsed("plain < 1e37 ? sqrt(plain) : sqrt(small) / shrink");
  clipped = graph.program({parsed("norm > longest ? g / norm * longest : g")});
}

}  // namespace flatnet
