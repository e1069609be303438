// Equations in physical units: `solve`, and a trainer's unknowns. The expected values are worked out on
// paper.
#include <fmt/format.h>

#include "support/equations.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Points line_of(const std::string& name, double end, std::size_t count = 41) {
  Values places(count);
  for (std::size_t k = 0; k < count; ++k)
    places[k] = end * static_cast<double>(k) / static_cast<double>(count - 1);
  return {tensor(places, {count, 1}, DType::f64), {name}};
}

Points rows_of(const std::vector<std::string>& names, const Values& cells) {
  return {tensor(cells, {cells.size() / names.size(), names.size()}, DType::f64), names};
}

TableSettings quickly(std::size_t epochs = 300) { return {.layers = "10:tanh,1", .epochs = epochs}; }

Values at(const Network& network, const Values& inputs) {
  return values(Evaluator(network).run(tensor(inputs, {inputs.size(), 1}, DType::f64)));
}

/// With k = 3 / `unit`, u = exp(-3t) meets them.
std::vector<Term> decay_terms(double unit) {
  return {{{fmt::format("d(u,t) + {}*k*u", unit)}, line_of("t", 1)},
          {{"u - seen"}, rows_of({"t", "seen"}, {0, 1, 0.5, std::exp(-1.5), 1, std::exp(-3)}), 10}};
}

Network decay_network() {
  Network network = perceptron({1, 8, 1}, "tanh").build({DType::f64});
  network.set_labels({.inputs = {"t"}, .targets = {"u"}});
  return network;
}

}  // namespace

TEST_CASE("solve finds a rod's temperatures in any units") {
  for (const double length : {1e-6, 1.0, 1e4}) {
    for (const auto& [left, rise] : {std::pair{300.0, 100.0}, {1e-9, 2e-9}, {1e11, 1e8}}) {
      const Solution found = solve({{{{"d(T,x,x)"}, line_of("x", length)},
                                     {{"T - held"}, rows_of({"x", "held"}, {0, left, length, left + rise})}},
                                    {"x"},
                                    {"T"}},
                                   quickly());
      CHECK(found.warning.empty());
      check_each(at(found.network, {0, 0.3 * length, length}), {left, left + 0.3 * rise, left + rise}, 0,
                 1e-5 * rise);
    }
  }
}

TEST_CASE("solve takes an output's size from a source, or from another output") {
  // A wall of 2 cm with 50 MW/m³ in it is hottest in the middle, by q L² / 8k.
  const Solution wall = solve(
      {{{{"45*d(T,x,x) + 5e7"}, line_of("x", 0.02)}, {{"T - 293"}, line_of("x", 0.02, 2)}}, {"x"}, {"T"}},
      quickly());
  check_each(at(wall.network, {0.01}), {293 + 5e7 * 4e-4 / 360}, 0, 1e-3);
  // A capacitor's charge of 1 nC swings at 2e6 radians a second, so its current reaches 2 mA.
  const Solution circuit = solve(
      {{{{"d(q,t) - i", "d(i,t) + 4e12*q"}, line_of("t", 2e-6)}, {{"q - 1e-9", "i"}, rows_of({"t"}, {0})}},
       {"t"},
       {"q", "i"}},
      {.layers = "10:tanh,2", .epochs = 500});
  check_each(at(circuit.network, {1e-6}), {1e-9 * std::cos(2), -2e-3 * std::sin(2)}, 1e-3);
}

TEST_CASE("solve finds a beam's stiffness from any first value") {
  // A cantilever of 3 m under 5 kN/m sags by q L⁴ / 8EI at its tip.
  const double tip = 5000.0 * 81 / (8 * 2.1e11 * 8e-6);
  for (const double first : {1e11, 0.0, 1.0, 1e20}) {
    const Solution found =
        solve({{{{"E*8e-6*d(w,x,x,x,x) - 5000"}, line_of("x", 3)},
                {{"w", "d(w,x)"}, rows_of({"x"}, {0})},
                {{"d(w,x,x)", "d(w,x,x,x)", "w - seen"}, rows_of({"x", "seen"}, {3, tip})}},
               {"x"},
               {"w"},
               {{"E", first}}},
              quickly(400));
    check_each({found.network.unknowns().at(0).second}, {2.1e11}, 1e-3);
  }
}

TEST_CASE("solve says when it has no solution") {
  const auto rod = [](const std::string& layers, std::size_t epochs) {
    return solve(
        {{{{"d(u,x)"}, line_of("x", 1, 11)}, {{"u - held"}, rows_of({"x", "held"}, {0, 300, 1, 400})}},
         {"x"},
         {"u"}},
        {.layers = layers, .epochs = epochs});
  };
  const Solution line = rod("1", 100);
  CHECK(line.progress.stop == Stop::stuck);
  CHECK(!line.progress.converged);
  CHECK(has(line.warning, "stuck on a large loss"));
  CHECK(has(rod("10:tanh,1", 2).warning, "try more `epochs`"));
  // With a column that varies no points are added, and a network that is flat at each, with a step between
  // two of them, has a tiny loss.
  Values cells;
  for (int k = 0; k <= 10; ++k) cells.insert(cells.end(), {k / 10.0, k * 1e-12});
  const Solution step = solve({{{{"d(u,x) - none"}, rows_of({"x", "none"}, cells)},
                                {{"u - held"}, rows_of({"x", "held"}, {0, 300, 1, 400})}},
                               {"x"},
                               {"u"}},
                              quickly(600));
  CHECK(step.progress.loss < 1e-6);
  CHECK(has(step.warning, "between them"));
  const Solution ratio =
      solve({{{{"m*d(u,t) + c*u"}, line_of("t", 1)}, decay_terms(1)[1]}, {"t"}, {"u"}, {{"m", 1}, {"c", 1}}},
            quickly(20));
  CHECK(has(ratio.warning, "do not determine 'm'"));
}

TEST_CASE("solve is right, or says that it is not, beside a singular point") {
  Values radii(150);
  for (std::size_t k = 0; k < radii.size(); ++k)
    radii[k] = 0.1 * std::pow(5000, static_cast<double>(k) / 149);
  const Solution well = solve({{{{"d(p,r,r) + d(p,r)/r"}, rows_of({"r"}, radii)},
                                {{"p - held"}, rows_of({"r", "held"}, {0.1, 1e7, 500, 3e7})}},
                               {"r"},
                               {"p"}},
                              quickly(500));
  const double exact = 1e7 + 2e7 * std::log(1000) / std::log(5000);
  CHECK((!well.warning.empty() || std::abs(at(well.network, {100})[0] / exact - 1) < 0.01));
}

TEST_CASE("solve finds outputs that lie far from every value that the terms name") {
  // A plate gives its 10 kW/m² to the air at 100 W/m²K, so it is 100 K warmer than that.
  const Solution plate = solve({{{{"200*d(T,x,x) + 1e6"}, line_of("x", 0.01)},
                                 {{"d(T,x)"}, rows_of({"x"}, {0})},
                                 {{"200*d(T,x) + 100*(T - 293)"}, rows_of({"x"}, {0.01})}},
                                {"x"},
                                {"T"}},
                               quickly());
  check_each(at(plate.network, {0, 0.01}), {393.25, 393}, 0, 1e-3);
  const Solution growth = solve(
      {{{{"d(y,t) - y"}, line_of("t", 6)}, {{"y - 1e-9"}, rows_of({"t"}, {0})}}, {"t"}, {"y"}}, quickly());
  check_each(at(growth.network, {6}), {1e-9 * std::exp(6)}, 1e-3);
}

TEST_CASE("solve refuses what is for tables") {
  check_error([] { solve({decay_terms(1), {"t"}, {"u"}, {{"k", 1}}}, {.split_by = "t"}); },
              {"`split_by`", "tables"});
}

TEST_CASE("a trainer finds an unknown of any size, and gives its gradient in its own units") {
  const Gradient plain = Trainer(decay_network(), {.unknowns = {{"k", 1.5}}}).gradient(decay_terms(1));
  for (const double unit : {1e-11, 1e9}) {
    Trainer trainer(decay_network(), {.optimizer = Bfgs{}, .unknowns = {{"k", 1.5 / unit}}});
    check_each({trainer.gradient(decay_terms(unit)).weights.back()}, {plain.weights.back() * unit}, 1e-12);
    trainer.fit(decay_terms(unit), {.epochs = 20});
    const Folder folder;
    save_checkpoint(trainer, folder / "run.ckpt");
    trainer.fit(decay_terms(unit), {.epochs = 300});
    check_each({trainer.unknowns()[0].second}, {3 / unit}, 1e-4);
    const Checkpoint point = load_checkpoint(folder / "run.ckpt");
    Trainer resumed(point.network, point.options, {}, point.state);
    resumed.fit(decay_terms(unit), {.epochs = 300});
    CHECK(resumed.unknowns() == trainer.unknowns());
  }
}

TEST_CASE("a second trainer goes on from the learnt unknown, and trains it") {
  Trainer adam(decay_network(), {.optimizer = Adam{0.01}, .unknowns = {{"k", 1}}});
  adam.fit(decay_terms(1), {.epochs = 100});
  REQUIRE(std::abs(adam.unknowns()[0].second - 3) > 0.1);
  for (const Unknowns& first_values : {Unknowns{}, Unknowns{{"k", 1}}}) {
    Trainer bfgs(adam.network(), {.optimizer = Bfgs{}, .unknowns = first_values});
    CHECK(bfgs.unknowns() == adam.unknowns());
    bfgs.fit(decay_terms(1), {.epochs = 300});
    check_each({bfgs.unknowns()[0].second}, {3}, 1e-4);
  }
}

TEST_CASE("an unknown that no term uses is an error") {
  Trainer trainer(decay_network(), {.unknowns = {{"k", 1}, {"spare", 2}}});
  check_error([&] { trainer.fit(decay_terms(1)); }, {"no term uses", "'spare'"});
}

TEST_CASE("solve minimises an energy in SI units, and meets its conditions") {
  // A steel bar of 2 m hangs from one end, and carries a load at the other. Its ends move by (qL²/2 + FL) /
  // EA.
  const std::vector<Term> terms{{{"0.5*2e7*d(u,x)^2 - 800*u"}, Box{{{"x", 0, 2}}}, 2, false},
                                {{"-500*u"}, Box{{{"x", 2}}}, 1, false},
                                {{"u"}, Box{{{"x", 0}}}}};
  const Solution solution = solve({terms, {"x"}, {"u"}}, {.layers = "10:tanh,1"});
  CHECK(solution.warning.empty());
  check_close(at(solution.network, {0, 1, 2}), {0, (1200.0 + 500) / 2e7, (1600.0 + 1000) / 2e7}, 1e-4);
}

TEST_CASE("solve finds the lowest eigenvalue, from a quotient or as an unknown") {
  const Box line{{{"x", -6, 6}}};
  const Term norm{{"12*mean(u^2) - 1"}, line};
  const Term quotient{{"mean(d(u,x)^2 + x^2*u^2) / mean(u^2)"}, line, 1, false};
  const Solution least = solve({{quotient, norm}, {"x"}, {"u"}});
  CHECK(least.warning.empty());
  check_close({least.progress.term_losses[0]}, {1}, 1e-7);
  check_close({std::abs(at(least.network, {0})[0])}, {std::pow(std::numbers::pi, -0.25)}, 1e-4);
  const std::vector<Term> terms{{{"-d(u,x,x) + x^2*u - E*u"}, line}, norm, {{"u"}, rows_of({"x"}, {-6, 6})}};
  check_close({solve({terms, {"x"}, {"u"}, {{"E", 0.5}}}, {.epochs = 800}).network.unknowns()[0].second}, {1},
              1e-5);
}

TEST_CASE("solve follows a delay equation, and a periodic condition") {
  const std::vector<Term> delayed{{{"d(u,t) + (t < 1 ? 1 : at(u, t=t-1))"}, Box{{{"t", 0, 3}}}},
                                  {{"u - 1"}, Box{{{"t", 0}}}}};
  const Solution solution = solve({delayed, {"t"}, {"u"}}, {.epochs = 1200});
  CHECK(solution.warning.empty());
  check_each(at(solution.network, {1, 2, 3}), {0, -0.5, -1.0 / 6}, 0, 1e-4);
  const std::vector<Term> periodic{{{"d(u,x) + u - cos(x)"}, line_of("x", 2 * std::numbers::pi)},
                                   {{"u - at(u, x=2*pi)"}, rows_of({"x"}, {0})}};
  check_each(at(solve({periodic, {"x"}, {"u"}}, quickly()).network, {0, std::numbers::pi}), {0.5, -0.5},
             1e-3);
}

TEST_CASE(
    "solve integrates an energy over its grid's box, and stops a network that cheats between other points") {
  const auto string_on = [](const Values& places) {
    return solve(
        {{{{"0.5*d(u,x)^2 - 8*u"}, rows_of({"x"}, places), 1, false}, {{"u"}, rows_of({"x"}, {0, 1})}},
         {"x"},
         {"u"}});
  };
  for (const Values& grid : {Values{0, 0.25, 0.5, 0.75, 1}, Values{0.1, 0.3, 0.5, 0.7, 0.9}}) {
    const Solution solution = string_on(grid);
    CHECK(solution.warning.empty());
    check_close(at(solution.network, {0.25, 0.5}), {0.75, 1}, 1e-4);
  }
  const Solution scattered = string_on(Random(1).reals(400, 0, 1));
  CHECK(has(scattered.warning, "too few points"));
  check_close(at(scattered.network, {0.5}), {1}, 0.2);
}

TEST_CASE("solve takes a constant column inside a derivative, and validation terms") {
  const Points inside = rows_of({"x", "nu"}, {0, 3, 0.2, 3, 0.4, 3, 0.6, 3, 0.8, 3, 1, 3});
  const std::vector<Term> terms{{{"d(nu*d(u,x), x) + 24"}, inside}, {{"u"}, rows_of({"x"}, {0, 1})}};
  const FitOptions fit{.validation_terms = {{terms[0].residuals, Box{{{"x", 0, 1}, {"nu", 3}}}}}};
  const Solution solution = solve({terms, {"x"}, {"u"}}, quickly(), {}, fit);
  check_close(at(solution.network, {0.5}), {1}, 1e-4);
  CHECK(solution.progress.validation_loss < 1e-8);
}

TEST_CASE("solve takes no size from values that cancel, in whatever order they are written") {
  const Box pipe{{{"x", 0, 10}}};
  for (const char* drop : {"p - at(p, x=10) - 500", "p - 500 - at(p, x=10)", "p - (at(p, x=10) + 500)"}) {
    INFO(drop);
    const std::vector<Term> terms{
        {{"d(p,x,x)"}, pipe}, {{"mean(p) - 101325"}, pipe}, {{drop}, Box{{{"x", 0}}}}};
    check_each(at(solve({terms, {"x"}, {"p"}}, quickly(200)).network, {0, 10}), {101575, 101075}, 0, 0.1);
  }
}

TEST_CASE("solve keeps a quotient's function from shrinking to nothing") {
  const std::vector<Term> terms{{{"mean(d(u,x)^2) / mean(u^2)"}, Box{{{"x", 0, 0.65}}}, 1, false},
                                {{"u"}, rows_of({"x"}, {0, 0.65})}};
  const Solution solution = solve({terms, {"x"}, {"u"}}, {.layers = "10:tanh,1"});
  CHECK(solution.warning.empty());
  check_close({solution.progress.term_losses[0]}, {std::pow(std::numbers::pi / 0.65, 2)}, 1e-4);
}

TEST_CASE("solve finds an energy's minimum beside a large constant, or says why it cannot") {
  const auto film = [](const std::string& energy, bool is_held,
                       const TableSettings& settings = {.layers = "10:tanh,1"}) {
    std::vector<Term> terms{{{energy}, Box{{{"x", 0, 0.01}}}, 1, false}};
    if (is_held) terms.push_back({{"u"}, rows_of({"x"}, {0, 0.01})});
    return solve({terms, {"x"}, {"u"}}, settings);
  };
  const Solution flat = film("0.072*sqrt(1 + d(u,x)^2) - 1e-3*u", true);
  CHECK(flat.warning.empty());
  check_close(at(flat.network, {0.005}), {1e-3 * 1e-4 / 8 / 0.072}, 5e-3);
  const std::string plain = "0.036*d(u,x)^2 - 1e-3*u";
  CHECK(has(film(plain + " + 1e4", true).warning, "rounding hides"));
  CHECK(has(film(plain, false).warning, "no minimum"));
  CHECK(has(film(plain, true, quickly(20)).warning, "still changing"));
  CHECK(has(film(plain, true, {.epochs = 2, .training = {.optimizer = Sgd{1e-6}}}).warning, "use bfgs"));
}
