#include "oracle_jets.hpp"

#include <cmath>
#include <numbers>
#include <utility>

namespace oracle {
namespace {

/// A number with k units whose squares are 0. It has a coefficient for each set of them, and the set's bits
/// are its index.
using Dual = Values;

Dual times(const Dual& a, const Dual& b) {
  Dual product(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) product[i | j] += (i & j) == 0 ? a[i] * b[j] : 0;
  }
  return product;
}

void add_multiple(Dual& sum, double factor, const Dual& x) {
  for (std::size_t i = 0; i < x.size(); ++i) sum[i] += factor * x[i];
}

/// Taylor's series, which ends since high powers of the units vanish. `nth` gives a function's nth derivative
/// at a point.
Dual through(const std::function<double(int, double)>& nth, Dual x) {
  const double at = std::exchange(x[0], 0);
  Dual sum(x.size());
  Dual power(x.size());
  power[0] = 1;
  for (int n = 0; (1U << n) <= x.size(); ++n, power = times(power, x))
    add_multiple(sum, nth(n, at) / std::tgamma(n + 1), power);
  return sum;
}

Dual activated(const std::string& name, const Dual& x) {
  if (name == "linear") return x;
  if (name == "sine")
    return through([](int n, double at) { return std::sin(at + n * std::numbers::pi / 2); }, x);
  if (name != "tanh") throw std::out_of_range("the oracle has no jets of " + name);
  Dual below = through([](int n, double at) { return std::pow(2, n) * std::exp(2 * at); }, x);
  below[0] += 1;
  Dual y = through([](int n, double at) { return -2 * std::tgamma(n + 1) / at / std::pow(-at, n); }, below);
  y[0] += 1;
  return y;
}

}  // namespace

double derivative(const flatnet::FlatNetwork& network, const Values& row, std::size_t output,
                  const std::vector<std::size_t>& by) {
  const Dual zero(std::size_t{1} << by.size());
  std::vector<Dual> x(row.size(), zero);
  for (std::size_t i = 0; i < row.size(); ++i) x[i][0] = row[i];
  for (std::size_t unit = 0; unit < by.size(); ++unit) x[by[unit]][std::size_t{1} << unit] = 1;
  for (std::size_t layer = 1; layer < network.layers.size(); ++layer) {
    const double* const weights = &network.weights[network.weight_index[layer]];
    std::vector<Dual> y(network.layer_counts[layer], zero);
    for (std::size_t j = 0; j < y.size(); ++j) {
      if (network.layers[layer].kind == flatnet::LayerKind::scaling) {
        x[j][0] -= weights[j];
        add_multiple(y[j], weights[y.size() + j], x[j]);
        continue;
      }
      y[j][0] = weights[x.size() * y.size() + j];
      for (std::size_t i = 0; i < x.size(); ++i) add_multiple(y[j], weights[i * y.size() + j], x[i]);
      y[j] = activated(network.layers[layer].activation.text, y[j]);
    }
    x = y;
  }
  return x[output].back();
}

}  // namespace oracle
