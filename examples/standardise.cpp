// Standardises a table, evaluates a network on it and summarises the outputs, all on the device. Only the
// last number comes back to the host.
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <random>
#include <vector>

using namespace flatnet;

int main(int argc, char** argv) {
  const Device device = Device::named(argc > 1 ? argv[1] : "auto");

  // Pressures around 100 000 and temperatures around 290.
  constexpr std::size_t rows = 100'000;
  std::mt19937 random(1);
  std::normal_distribution<float> noise;
  std::vector<float> readings;
  for (std::size_t row = 0; row < rows; ++row) {
    readings.insert(readings.end(), {100'000 + 500 * noise(random), 290 + 8 * noise(random)});
  }
  const Tensor table = Tensor::from(readings, {rows, 2}, device);

  const Tensor mean = ops::mean(table, Per::column);
  const Tensor spread = ops::standard_deviation(table, Per::column);
  ops::map("spread > 0 ? (x - mean) / spread : 0", {{"x", table}, {"mean", mean}, {"spread", spread}}, table);

  // An alarm that sounds when the two standardised readings add up to more than 2.
  Network alarm = Network::input(2).dense(1, "sigmoid").build();
  alarm.set_weights({1, 1, -2});
  const Tensor outputs = Evaluator(alarm, table.device()).run(table);

  const double share = ops::mean(ops::greater(outputs, 0.5)).item();
  std::cout << "the alarm sounds for " << 100 * share << "% of the rows on " << outputs.device().info().id
            << '\n';
  // The sum of two standard normal values exceeds 2 with the probability erfc(1) / 2.
  return std::abs(share - std::erfc(1) / 2) < 0.005 ? 0 : 1;
}
