// Finds the diffusivity C of a heat equation, together with its solution, from 90 measured values. Usage:
// inverse_problem [DEVICE].
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <numbers>
#include <random>

using namespace flatnet;

int main(int argc, char** argv) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> share;
  std::vector<double> inside;
  for (int point = 0; point < 500; ++point)
    inside.insert(inside.end(), {2 * share(random) - 1, share(random)});
  std::vector<double> measured;
  for (int point = 0; point < 90; ++point) {
    const double x = 2 * share(random) - 1;
    const double t = share(random);
    measured.insert(measured.end(), {x, t, std::exp(-t) * std::sin(std::numbers::pi * x)});
  }

  Network start = Network::input(2).dense(20, "tanh").dense(20, "tanh").dense(1).build({DType::f64});
  start.set_labels({.inputs = {"x", "t"}, .targets = {"u"}});
  const std::vector<Term> terms{
      {{"d(u,t) - C*d(u,x,x) - (pi^2 - 1)*exp(-t)*sin(pi*x)"}, {Tensor::over(inside, {500, 2}), {"x", "t"}}},
      {{"u - seen"}, {Tensor::over(measured, {90, 3}), {"x", "t", "seen"}}, 10}};
  TrainOptions options;
  options.optimizer = Bfgs{};
  options.unknowns = {{"C", 2}};
  Trainer trainer(start, options, Device::named(argc > 1 ? argv[1] : "auto"));
  const Progress last = trainer.fit(terms, {.epochs = 1000});

  const double error = std::abs(trainer.unknowns()[0].second - 1);
  std::cout << "C is within " << error << " of the true 1 after " << last.seconds << " s\n";
  return error < 1e-4 ? 0 : 1;
}
