// BFGS and L-BFGS. Both learn the inverse Hessian H from each step s, and from the change y of the gradient g
// along that step.
#include <algorithm>
#include <cmath>

#include "flatnet/ops.hpp"
#include "optimize/methods.hpp"

namespace flatnet::optimize {
namespace {

/// The share of the first slope that may remain after a line search. A full matrix makes each step costly, so
/// BFGS searches more closely.
constexpr double loose_search = 0.9;
constexpr double close_search = 0.1;

struct Secant {
  Vector s;
  Vector y;
  double length;
  double first_slope;  ///< sᵀg, of the old gradient.
};

Vector scaled(double factor, const Vector& vector) { return moved(Vector(vector.size()), factor, vector); }

/// Steps along -H g. If that gains nothing, it steps along -g and forgets H. It calls `learn` only for a step
/// along which the loss curves upwards. Returns whether it has moved.
template <class Apply, class Learn>
bool descend(Objective& objective, Point& point, Vector& memory, double most_slope,
             const Apply& apply_inverse, const Learn& learn) {
  std::optional<Move> move;
  if (!memory.empty()) {
    Vector direction = scaled(-1, apply_inverse(point.gradient));
    objective.agree(direction);
    move = search_line(objective, point, direction, 1, most_slope);
  }
  if (!move) {
    // The loss may have any unit. So the first try aims at its zero, but goes no further than a length of 1.
    const double steepness = std::sqrt(dot(point.gradient, point.gradient));
    const double reach = point.loss > 0 ? std::min(1.0, 2 * point.loss / steepness) : 1;
    move = search_line(objective, point, scaled(-1, point.gradient), reach / steepness, most_slope);
    if (!move) return false;
    memory.clear();
  }
  Secant secant{moved(move->point.weights, -1, point.weights),
                moved(move->point.gradient, -1, point.gradient), move->length, 0};
  secant.first_slope = dot(secant.s, point.gradient);
  if (dot(secant.s, secant.y) > 0) learn(secant);
  point = std::move(move->point);
  return true;
}

/// The two numbers that pick a member of Broyden's family. These values give plain BFGS.
struct Broyden {
  double tau = 1;  ///< Divides the old matrix.
  double phi = 1;  ///< Weighs the correction along v.
};

/// Al-Baali's rule, with the letters of arXiv 2405.04230.
Broyden self_scaled(double h, double b, std::size_t weights) {
  const double a = std::abs(b * h - 1);
  const double r = std::min(1.0, h * (1 - std::sqrt(a / (1 + a))));
  const double theta = std::max((r - 1) / a, std::min(1 / r, (1 - b) / b));
  const double sigma = 1 + a * theta;
  const double p = std::pow(std::abs(sigma), 1 / (1 - static_cast<double>(weights)));
  const double m = std::min(1.0, 1 / b);
  const Broyden chosen{theta <= 0 ? std::min(m * p, sigma) : m * std::min(p, 1 / theta), (1 - theta) / sigma};
  return std::isnormal(chosen.tau) && chosen.tau > 0 && std::isfinite(chosen.phi) ? chosen : Broyden{};
}

}  // namespace

bool take_step(const Lbfgs& settings, Objective& objective, Point& point, Vector& pairs) {
  const std::size_t count = point.weights.size();
  const auto s = [&](std::size_t pair) { return std::span(pairs).subspan(2 * pair * count, count); };
  const auto y = [&](std::size_t pair) { return std::span(pairs).subspan((2 * pair + 1) * count, count); };
  // Nocedal's two loops.
  const auto apply_inverse = [&](Vector vector) {
    const std::size_t known = pairs.size() / (2 * count);
    Vector curves(known);
    Vector shares(known);
    for (std::size_t pair = known; pair-- > 0;) {
      curves[pair] = dot(s(pair), y(pair));
      shares[pair] = dot(s(pair), vector) / curves[pair];
      vector = moved(std::move(vector), -shares[pair], y(pair));
    }
    vector = scaled(curves.back() / dot(y(known - 1), y(known - 1)), vector);
    for (std::size_t pair = 0; pair < known; ++pair) {
      const double share = shares[pair] - dot(y(pair), vector) / curves[pair];
      vector = moved(std::move(vector), share, s(pair));
    }
    return vector;
  };
  return descend(objective, point, pairs, loose_search, apply_inverse, [&](const Secant& secant) {
    if (pairs.size() == 2 * count * settings.history)
      pairs.erase(pairs.begin(), pairs.begin() + static_cast<std::ptrdiff_t>(2 * count));
    for (const Vector* part : {&secant.s, &secant.y}) pairs.insert(pairs.end(), part->begin(), part->end());
  });
}

bool take_step(const Bfgs& settings, Objective& objective, Point& point, Vector& inverse) {
  const std::size_t count = point.weights.size();
  const auto matrix = [&] { return Tensor::over(inverse, {count, count}); };
  const auto apply_inverse = [&](const Vector& vector) {
    return ops::gemv(matrix(), Tensor::from(vector, {count, 1})).to_vector<double>();
  };
  return descend(objective, point, inverse, close_search, apply_inverse, [&](const Secant& secant) {
    const double sy = dot(secant.s, secant.y);
    double length = secant.length;
    if (inverse.empty()) {
      // The first matrix has the curvature that the first step met, so the loss's unit does not matter.
      const double scale = sy / dot(secant.y, secant.y);
      inverse.resize(count * count);
      for (std::size_t i = 0; i < count; ++i) inverse[i * count + i] = scale;
      length /= scale;
    }
    const Vector hy = apply_inverse(secant.y);
    const double yhy = dot(secant.y, hy);
    if (!std::isnormal(yhy) || yhy < 0) return;
    const auto [tau, phi] =
        settings.self_scaled ? self_scaled(yhy / sy, -length * secant.first_slope / sy, count) : Broyden{};
    const Vector v = moved(scaled(1 / sy, secant.s), -1 / yhy, hy);
    // The three outer products and the scaling are one pass over the matrix.
    Vector left;
    Vector right;
    for (const auto& [vector, factor] :
         {std::pair(&hy, -1 / (yhy * tau)), std::pair(&v, phi * yhy / tau), std::pair(&secant.s, 1 / sy)}) {
      std::ranges::copy(*vector, std::back_inserter(left));
      std::ranges::copy(scaled(factor, *vector), std::back_inserter(right));
    }
    ops::gemm(Tensor::over(left, {3, count}), Tensor::over(right, {3, count}),
              {.transpose_a = true, .beta = 1 / tau}, matrix());
  });
}

}  // namespace flatnet::optimize
