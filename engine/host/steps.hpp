#pragma once

#include <memory>
#include <vector>

#include "host/product_step.hpp"

namespace flatnet::host {

/// A plan's steps with all that they need prepared. `run` works on the calling thread.
template <class T>
class Steps {
 public:
  /// Without `by_units` it runs only tiles that have a row in each lane, and packs no weights.
  explicit Steps(const Plan& plan, bool by_units = true);

  void load_weights(const Matrix& weights);
  /// The caller fills in the slots, the rows, the job and the gradient. `share` is as for `ProductStep`.
  void run(std::size_t index, StepRows<T>& rows, Share share = {}) const;
  [[nodiscard]] Finish finish(std::size_t index) const { return prepared_[index].finish; }
  /// The caller also fills in the weights, the line and the spare room.
  void run_in_lanes(std::size_t index, StepRows<T>& rows) const;

 private:
  struct Prepared {
    Formula formula;
    Finish finish = Finish::none;
    std::unique_ptr<ProductStep<T>> product;
    std::vector<Range> taps_down;
    std::vector<Range> taps_across;
  };

  const Plan& plan_;
  std::vector<Prepared> prepared_;
  const T* weights_ = nullptr;
};

}  // namespace flatnet::host
