// The steps and line searches behind minimizer.hpp. Only this folder uses them.
#pragma once

#include <optional>
#include <span>

#include "optimize/minimizer.hpp"

namespace flatnet::optimize {

using Vector = std::vector<double>;

/// Returns the dot product. It sums in the same order on every processor, so all ranks take the same
/// branches.
double dot(std::span<const double> a, std::span<const double> b);
/// Returns a + factor * b.
Vector moved(Vector a, double factor, std::span<const double> b);

/// The point that a line search has reached, at `length` times its direction from the start.
struct Move {
  Point point;
  double length = 0;
};

/// Returns a point that meets the strong Wolfe conditions, or failing that the best lower point that it
/// tried. The slope there may be at most `most_slope` times the first slope.
std::optional<Move> search_line(Objective& objective, const Point& from, const Vector& direction,
                                double first_length, double most_slope);

/// Tries a very long step in single weights, and takes the first step that gains what its slope predicts. A
/// weight that must grow by many orders of magnitude, as for data in extreme units, has a slope that looks
/// flat. It tries at most 128 weights, and returns whether it has moved.
bool take_far_step(Objective& objective, Point& point);

// Each of these takes one step of its method, and returns whether it has moved. The last argument is the
// `memory` of `improve`.
bool take_step(const Lbfgs& settings, Objective& objective, Point& point, Vector& pairs);
bool take_step(const Bfgs& settings, Objective& objective, Point& point, Vector& inverse);
bool take_step(const LevenbergMarquardt& settings, Objective& objective, Point& point, Vector& damping);

}  // namespace flatnet::optimize
