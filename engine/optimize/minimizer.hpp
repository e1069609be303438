// The minimisers are L-BFGS, BFGS and Levenberg-Marquardt. Unlike the other optimisers they see the whole
// loss, and try points until one is better. They work in float64 on the host.
#pragma once

#include <vector>

#include "flatnet/optimizer.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

template <class Settings>
concept Minimizes = requires(Settings settings) { settings.tolerance; };

inline bool is_minimizer(const Optimizer& optimizer) {
  return std::visit([]<class Settings>(const Settings&) { return Minimizes<Settings>; }, optimizer);
}

/// A choice of the trainable weights, and the loss there.
struct Point {
  std::vector<double> weights;
  std::vector<double> gradient{};
  double loss = 0;
  std::vector<double> reported{};  ///< For each part of the loss, in the targets' units.
};

class Objective {
 public:
  virtual ~Objective() = default;
  /// Returns the loss and its gradient at these weights. The point has them rounded to the network's
  /// precision.
  virtual Point at(std::vector<double> weights) = 0;
  /// Returns the Gauss-Newton approximation of the Hessian. Only its upper triangle need be set.
  virtual Tensor curvature(const Point& point) = 0;
  /// Gives every rank the values of rank 0, because different processors round a matrix product differently.
  virtual void agree(std::vector<double>& values) = 0;
  /// If this is true, long work may stop early, because the next of the calls above will throw.
  [[nodiscard]] virtual bool is_interrupted() const = 0;
};

/// Throws if the optimiser would need too much memory for so many weights, or if `memory` is neither empty
/// nor of the size that they need.
void check_minimizer(const Optimizer& optimizer, std::size_t weights, const std::vector<double>& memory);

enum class Outcome : std::uint8_t {
  moved,
  flat,    ///< No slope is steeper than the optimiser's tolerance.
  no_step  ///< No step that it tried has lowered the loss.
};

/// Moves to a point of lower loss if it can. `memory` is what the method has learnt of the loss's curvature,
/// and is updated.
Outcome improve(const Optimizer& optimizer, Objective& objective, Point& point, std::vector<double>& memory);

/// Whether the gradient or the loss is small enough for rounding to explain that no step helps. Every part of
/// the loss is at least `fall` times lower than it was at the start.
bool is_minimum(const Point& point, double fall, DType precision);

}  // namespace flatnet
