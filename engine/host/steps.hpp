#pragma once

#include <memory>
#include <vector>

#include "core/lazy.hpp"
#include "host/jit/cell_pass.hpp"
#include "host/product_step.hpp"

namespace flatnet::host {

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
  /// For each step, its packed weights or null.
  [[nodiscard]] std::vector<const void*> packed() const;

 private:
  struct Prepared {
    Formula formula;
    Epilogue epilogue = Epilogue::none;
    std::unique_ptr<ProductStep<T>> product;
    std::vector<Range> taps_down;
    std::vector<Range> taps_across;
  };

  /// Each step's formula as generated code, with units in the lanes.
  struct Passes {
    std::optional<jit::Module> module;
    std::vector<std::optional<jit::CellPass>> of_steps;
  };

  [[nodiscard]] bool is_own(const Step& step) const { return plan_.is_for_host() || step.place.on_host; }
  [[nodiscard]] std::unique_ptr<Passes> generate_passes() const;
  /// Gives false if the step's formula is one for the interpreter.
  bool run_pass(std::size_t index, const StepRows<T>& rows, const T* first_input) const;
  void prepare(const Step& step, Prepared& prepared, bool by_units);
  void run_product(std::size_t index, const StepRows<T>& rows, Share share) const;

  const Plan& plan_;
  std::optional<jit::Target> target_;
  std::optional<jit::Module> module_;  ///< Of the convolutions.
  Lazy<Passes> passes_;
  std::vector<Prepared> prepared_;
  const T* weights_ = nullptr;
};

}  // namespace flatnet::host
