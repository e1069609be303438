#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "optimize/methods.hpp"

namespace flatnet {

double optimize::dot(std::span<const double> a, std::span<const double> b) {
  std::array<double, 8> sums{};
  std::size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += a[i + k] * b[i + k];
  }
  for (; i < a.size(); ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

optimize::Vector optimize::moved(Vector a, double factor, std::span<const double> b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

void check_minimizer(const Optimizer& optimizer, std::size_t weights, const std::vector<double>& memory) {
  const auto* const limited = std::get_if<Lbfgs>(&optimizer);
  const bool has_inverse = std::holds_alternative<Bfgs>(optimizer);
  const bool has_damping = std::holds_alternative<LevenbergMarquardt>(optimizer);
  const bool has_matrix = has_inverse || has_damping;
  const std::size_t bytes = saturating_product({weights,
                                                has_matrix           ? weights
                                                : limited != nullptr ? 2 * limited->history
                                                                     : 0,
                                                sizeof(double)});
  // A factorisation or a checkpoint takes further copies.
  if ((has_matrix && weights > limits::matrix_weights) || bytes > Device::host().info().memory_bytes / 4) {
    fail<ResourceError>(
        "this optimiser needs {} for {} weights, and may take a quarter of the memory and a matrix for up to "
        "{}; {}",
        bytes_text(bytes), weights, limits::matrix_weights,
        has_matrix ? "use L-BFGS or Adam" : "shorten its history");
  }
  const bool suits = has_inverse ? memory.size() == weights * weights
                     : limited != nullptr
                         ? memory.size() % (2 * weights) == 0 && memory.size() * sizeof(double) <= bytes
                         : has_damping && memory.size() == 1 && memory[0] > 0;
  if (!memory.empty() && !suits)
    fail("the trainer's state has {} values of curvature, which do not suit this optimiser and {} weights",
         memory.size(), weights);
}

namespace {

/// Returns the largest slope. The slope by a weight above 1 is taken relative to that weight's size.
double steepest_slope(const Point& point) {
  double steepest = 0;
  for (std::size_t i = 0; i < point.weights.size(); ++i)
    steepest = std::max(steepest, std::abs(point.gradient[i]) * std::max(1.0, std::abs(point.weights[i])));
  return steepest;
}

}  // namespace

Outcome improve(const Optimizer& optimizer, Objective& objective, Point& point, std::vector<double>& memory) {
  return std::visit(
      [&]<class Settings>(const Settings& settings) {
        if constexpr (Minimizes<Settings>) {
          const bool flat = steepest_slope(point) <= settings.tolerance * std::abs(point.loss);
          if (!flat && optimize::take_step(settings, objective, point, memory)) return Outcome::moved;
          if (optimize::take_far_step(objective, point)) return Outcome::moved;
          if (flat) return Outcome::flat;
        }
        return Outcome::no_step;
      },
      optimizer);
}

bool is_minimum(const Point& point, double fall, DType precision) {
  const double epsilon = precision == DType::f32 ? FLT_EPSILON : DBL_EPSILON;
  const double steepest = steepest_slope(point);
  double rounding = 0;  // What rounding the weights can do to the loss.
  for (std::size_t i = 0; i < point.weights.size(); ++i)
    rounding += epsilon * std::abs(point.gradient[i] * point.weights[i]);
  const double loss = std::abs(point.loss);
  // The cube root is Dennis and Schnabel's bound for a relative gradient. A loss that has fallen far is still
  // as curved as at the start, so it may have a steeper slope where rounding already hides every gain.
  const bool small_gradient = steepest <= loss * std::max(std::cbrt(epsilon), 10 * std::sqrt(epsilon * fall));
  return small_gradient || fall * std::cbrt(epsilon * epsilon) >= 1 || loss <= 100 * rounding;
}

}  // namespace flatnet
