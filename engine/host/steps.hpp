#pragma once

#include <memory>
#include <vector>

#include "host/product_step.hpp"

namespace flatnet::host {

/// Which of the host's compiled epilogues a product has, if any.
Epilogue epilogue_of(const expr::Program& program);

/// Whether a map is the mean squared error of a row with its slopes. That one has a kernel of its own, since
/// the interpreter's overhead would be a twentieth of a tiny network's training.
bool is_squared_error(const FusedMap& map);

/// Holds the addresses of a step's slots.
template <class T>
class SlotPointers {
 public:
  /// `address` is asked for each slot that the step reads, and then for each that it writes.
  template <class Address>
  void point(const Step& step, StepRows<T>& rows, const Address& address) {
    T** next = all_.data();
    rows.in = next;
    for (const SlotUse use : step.in) *next++ = address(use);
    rows.out = next;
    for (const SlotUse use : step.out) *next++ = address(use);
  }

 private:
  std::array<T*, 2 * most_operands> all_;
};

/// A plan's steps with all that they need prepared. `run` works on the calling thread.
template <class T>
class Steps {
 public:
  /// Without `by_units` it runs only tiles that have a row in each lane, and packs no weights.
  explicit Steps(const Plan& plan, bool by_units = true);

  void load_weights(const Matrix& weights);
  /// The caller fills in the slots, the rows, the job and the gradient, and with a row in each lane also the
  /// weights, the lanes and the spare room. `share` is as for `ProductStep`.
  void run(std::size_t index, StepRows<T>& rows, Share share = {}) const;
  [[nodiscard]] Epilogue epilogue(std::size_t index) const { return prepared_[index].epilogue; }

 private:
  struct Prepared {
    Formula formula;
    Epilogue epilogue = Epilogue::none;
    bool squared_error = false;
    std::unique_ptr<ProductStep<T>> product;
    std::vector<Range> taps_down;
    std::vector<Range> taps_across;
  };

  void run_product(const Prepared& prepared, StepRows<T>& rows, Share share) const;

  const Plan& plan_;
  std::vector<Prepared> prepared_;
  const T* weights_ = nullptr;
};

}  // namespace flatnet::host
