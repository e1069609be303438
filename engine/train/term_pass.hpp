// A forward pass over all of a term's points. It finds the term's means before a gradient is taken, and it
// measures the term's loss for validation.
//
// With means m = mean(g), the loss L = mean(f(m)) has the gradient mean(f' + λ g') by the weights, where the
// primes hold m fixed and λ = dL/dm. So once m and λ are known, a training pass can take each row by itself.
#pragma once

#include "device/compiled.hpp"
#include "ranks/interrupt.hpp"

namespace flatnet {

class TermPass {
 public:
  /// `training` is a goal of the same trainer, and tells the unknowns and the threads.
  TermPass(const FlatNetwork& network, const Goal& training, std::shared_ptr<const RowFormulas> formulas,
           const Device& device, const Schedule& schedule);

  [[nodiscard]] const RowFormulas& formulas() const { return *formulas_; }

  // In both calls `rows` has all of this rank's points, in order, and every rank must make the call. After an
  // interrupt their results mean nothing.

  /// Writes the means, and the loss's derivative by each of them, into the rows' targets.
  void settle(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt);
  /// Returns the term's loss, before its weight.
  double loss(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt);

 private:
  void find_means(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt);
  /// Returns the mean, over the rows of all the ranks, of each g, each λ's summand, and f.
  std::vector<double> averages(const Job& rows, Ranks* ranks, Interrupt interrupt);

  std::shared_ptr<const RowFormulas> formulas_;
  /// Whether f depends on the rows only through the means, so that one row tells f and λ.
  bool is_uniform_;
  Compiled compiled_;
  Workspace workspace_;
  Buffer values_;
};

}  // namespace flatnet
