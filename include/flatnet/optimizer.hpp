// The optimisers that a `Trainer` can use, each with its settings.
#pragma once

#include <cstddef>
#include <variant>

namespace flatnet {

/// velocity = momentum * velocity + gradient; weight -= rate * velocity.
struct Sgd {
  double rate = 0.01;
  double momentum = 0.9;
};

/// Kingma and Ba's, with bias correction.
struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Adam, after weight *= 1 - rate * decay. Biases decay too.
struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double decay = 0.01;
};

/// RPROP+: a step for each weight, from `rate`, that grows while the gradient keeps its sign. When the sign
/// flips, the step shrinks and the last move is undone. Meant for full batches. It takes no schedule for its
/// rate.
struct Rprop {
  double rate = 0.1;
  double min_step = 1e-6;
  double max_step = 50;
};

/// iRPROP+: as `Rprop`, but a move is undone only if the loss rose.
struct IRprop {
  double rate = 0.1;
  double min_step = 1e-6;
  double max_step = 50;
};

/// Every weight moves by `rate` against the sign of its gradient.
struct Manhattan {
  double rate = 1e-3;
};

// The next three take one step on all the rows in an epoch, and choose its length themselves. They stop when
// no slope is steeper than `tolerance` times the loss, or when no step lowers the loss.

/// A quasi-Newton method that remembers only the latest steps, so it suits any number of weights.
struct Lbfgs {
  std::size_t history = 50;
  double tolerance = 1e-12;
};

/// A quasi-Newton method with a full matrix. By default it is the self-scaled Broyden rule.
struct Bfgs {
  bool self_scaled = true;
  double tolerance = 1e-12;
};

/// Damped Gauss-Newton steps, for squared errors. The first `damping` is a share of the largest curvature.
struct LevenbergMarquardt {
  double damping = 1e-3;
  double tolerance = 1e-12;
};

/// `Trainer` throws for a setting out of range: a rate must be above 0, and a momentum or beta below 1.
using Optimizer = std::variant<Adam, AdamW, Sgd, Rprop, IRprop, Manhattan, Lbfgs, Bfgs, LevenbergMarquardt>;

}  // namespace flatnet
