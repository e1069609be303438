// One step of the Levenberg-Marquardt method, for sums of squares.
#include <algorithm>
#include <cmath>

#include "device/matrix.hpp"
#include "flatnet/ops.hpp"
#include "optimize/methods.hpp"

namespace flatnet::optimize {
namespace {

/// Replaces the upper triangle of a with its Cholesky factor U, where a = UᵀU. It works in bands of rows, so
/// that most of the work is matrix products. Returns false if a is not positive definite, or on an interrupt.
bool factor(const Tensor& a, const Objective& objective) {
  constexpr std::size_t band = 24;
  const std::size_t size = a.rows();
  const Matrix matrix = a.matrix();
  for (std::size_t first = 0; first < size; first += band) {
    const Range rows{first, std::min(band, size - first)};
    if (objective.is_interrupted()) return false;
    if (first > 0)
      ops::gemm(a.view({0, first}, rows), a.view({0, first}, {first}),
                {.transpose_a = true, .alpha = -1, .beta = 1}, a.view(rows, {first}));
    for (std::size_t i = first; i < first + rows.count; ++i) {
      auto* const row = matrix.row<double>(i);
      for (std::size_t k = first; k < i; ++k) {
        const auto* const above = matrix.row<double>(k);
        const double share = above[i];
        for (std::size_t j = i; j < size; ++j) row[j] -= share * above[j];
      }
      if (!std::isnormal(row[i]) || row[i] < 0) return false;
      const double scale = 1 / std::sqrt(row[i]);
      for (std::size_t j = i; j < size; ++j) row[j] *= scale;
    }
  }
  return true;
}

/// Solves (a + damping I) x = b from the upper triangle of a. Gives nothing if that matrix is not positive
/// definite.
std::optional<Vector> solve_damped(const Tensor& a, double damping, Vector b, const Objective& objective) {
  const Tensor upper = a.clone();
  const Matrix matrix = upper.matrix();
  const std::size_t size = b.size();
  for (std::size_t i = 0; i < size; ++i) matrix.row<double>(i)[i] += damping;
  if (!factor(upper, objective)) return std::nullopt;
  for (std::size_t i = 0; i < size; ++i) {
    const auto* const row = matrix.row<double>(i);
    const double own = b[i] /= row[i];
    for (std::size_t j = i + 1; j < size; ++j) b[j] -= own * row[j];
  }
  for (std::size_t i = size; i-- > 0;) {
    const std::span row(matrix.row<double>(i), size);
    b[i] = (b[i] - dot(row.subspan(i + 1), std::span(b).subspan(i + 1))) / row[i];
  }
  return b;
}

}  // namespace

// The damping follows Nielsen's rule: it falls smoothly while the loss does as the matrix predicts, and rises
// ever faster while no step helps.
bool take_step(const LevenbergMarquardt& settings, Objective& objective, Point& point, Vector& damping) {
  const Tensor curvature = objective.curvature(point);
  double largest = 1e-300;
  for (std::size_t i = 0; i < curvature.rows(); ++i)
    largest = std::max(largest, curvature.matrix().row<double>(i)[i]);
  const Vector downhill = moved(Vector(point.gradient.size()), -1, point.gradient);
  double trial = std::max(damping.empty() ? settings.damping * largest : damping[0], 1e-16 * largest);
  // These trials raise the damping by more than 10^32, which is twice the digits of a float64.
  constexpr int most_trials = 16;
  for (int trials = 1; trials <= most_trials; trial = std::ldexp(trial, trials++)) {
    Vector step = solve_damped(curvature, trial, downhill, objective).value_or(Vector(downhill.size()));
    objective.agree(step);
    if (dot(step, downhill) <= 0) continue;
    Point next = objective.at(moved(point.weights, 1, step));
    if (!std::isfinite(next.loss + dot(next.gradient, step)) || next.loss >= point.loss) continue;
    const double gain = (point.loss - next.loss) / (dot(step, moved(downhill, trial, step)) / 2);
    damping = {trial * std::max(1.0 / 3, 1 - std::pow(2 * gain - 1, 3))};
    point = std::move(next);
    return true;
  }
  return false;
}

}  // namespace flatnet::optimize
