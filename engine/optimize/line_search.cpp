// The minimisers' searches along one direction.
#include <algorithm>
#include <cmath>

#include "optimize/methods.hpp"

namespace flatnet::optimize {
namespace {

/// A step must gain this share of what the first slope predicts (Armijo's condition).
constexpr double least_fall = 1e-4;
constexpr int most_trials = 30;

struct Trial {
  double length;
  double loss;
  double slope;
};

/// Returns the minimum of the cubic through two trials. It stays away from both, so that the bracket shrinks.
double between(const Trial& low, const Trial& high) {
  const double span = high.length - low.length;
  const double bend = low.slope + high.slope - 3 * (high.loss - low.loss) / span;
  const double root = std::copysign(std::sqrt(bend * bend - low.slope * high.slope), span);
  const double share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root);
  const double otherwise = std::isfinite(high.loss) ? 0.5 : 0.1;
  return low.length + span * (std::isfinite(share) ? std::clamp(share, 0.05, 0.9) : otherwise);
}

}  // namespace

std::optional<Move> search_line(Objective& objective, const Point& from, const Vector& direction,
                                double first_length, double most_slope) {
  const double first_slope = dot(from.gradient, direction);
  std::optional<Move> best;
  // A minimum lies between the lowest trial so far and `high`, once there is one.
  Trial low{0, from.loss, first_slope};
  std::optional<Trial> high;
  double length = first_length;
  for (int trials = 0; first_slope < 0 && trials < most_trials; ++trials) {
    Point point = objective.at(moved(from.weights, length, direction));
    if (high && point.weights == (best ? best->point : from).weights) break;
    const Trial trial{length, point.loss, dot(point.gradient, direction)};
    if (std::isfinite(trial.slope) && std::isfinite(trial.loss) &&
        trial.loss <= from.loss + least_fall * length * first_slope && trial.loss < low.loss) {
      best = {std::move(point), length};
      if (std::abs(trial.slope) <= -most_slope * first_slope) break;
      if (trial.slope * (high ? high->length - low.length : 1) >= 0) high = low;
      low = trial;
    } else {
      high = trial;
    }
    length = high ? between(low, *high) : 4 * length;
  }
  return best;
}

bool take_far_step(Objective& objective, Point& point) {
  constexpr double wanted_share = 1e-4;
  constexpr double least_growth = 1e3;
  constexpr std::size_t most_tried = 128;
  const double promised = wanted_share * std::abs(point.loss);
  const std::size_t count = point.weights.size();
  for (std::size_t i = 0; i < count; i += 1 + count / most_tried) {
    Vector direction(count);
    direction[i] = -promised / point.gradient[i];
    if (!std::isfinite(direction[i]) ||
        std::abs(direction[i]) < least_growth * std::max(1.0, std::abs(point.weights[i])))
      continue;
    const double gain = point.loss - objective.at(moved(point.weights, 1, direction)).loss;
    if (!(std::abs(gain - promised) < promised / 2)) continue;
    if (std::optional<Move> move = search_line(objective, point, direction, 1, 1e-3)) {
      point = std::move(move->point);
      return true;
    }
  }
  return false;
}

}  // namespace flatnet::optimize
