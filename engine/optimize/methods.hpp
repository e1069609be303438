#pragma once

#include <numeric>
#include <optional>
#include <span>

#include "optimize/minimizer.hpp"

namespace flatnet::optimize {

using Vector = std::vector<double>;

/// Its sums have one order on every processor, so all ranks take the same branches.
double dot(std::span<const double> a, std::span<const double> b);
/// a + factor * b.
Vector moved(Vector a, double factor, std::span<const double> b);

/// A point along a direction, so many times that direction away.
struct Move {
  Point point;
  double length = 0;
};

/// Finds a point that meets the strong Wolfe conditions, or else any that is lower. `most_slope` is the share
/// of the first slope that it may leave.
std::optional<Move> search_line(Objective& objective, const Point& from, const Vector& direction,
                                double first_length, double most_slope);

/// A weight that must grow by many decades, as for data in extreme units, has a slope that looks flat. This
/// tries a very long step in each such weight, of up to some hundred, and takes one that gains what its slope
/// promises.
bool take_far_step(Objective& objective, Point& point);

// These are as `improve`, and return whether they have moved.
bool take_step(const Lbfgs& settings, Objective& objective, Point& point, Vector& pairs);
bool take_step(const Bfgs& settings, Objective& objective, Point& point, Vector& inverse);
bool take_step(const LevenbergMarquardt& settings, Objective& objective, Point& point, Vector& damping);

}  // namespace flatnet::optimize
