// Runs one step of a plan on some rows, by generated code where the step has any, and else by a portable
// kernel.
#pragma once

#include <memory>
#include <vector>

#include "core/lazy.hpp"
#include "host/jit/map_pass.hpp"
#include "host/product_step.hpp"

namespace flatnet::host {

/// Holds the addresses of a step's slots.
template <class T>
class SlotPointers {
 public:
  /// Points `rows` at the step's slots. `address` is called for each input slot, and then for each output
  /// slot.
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

/// A plan's steps, with their formulas, packed weights and code prepared. `run` works on the calling thread.
template <class T>
class Steps {
 public:
  /// If `by_units` is false, it runs only tiles that have a row in each lane, and packs no weights.
  explicit Steps(const Plan& plan, bool by_units = true);

  void load_weights(const Matrix& weights);
  /// The caller fills in the slots, the rows, the job and the gradient. With a row in each lane it also fills
  /// in the weights, the lanes and the spare slot. `share` is as for `ProductStep::run`.
  void run(std::size_t index, StepRows<T>& rows, Share share = {}) const;
  [[nodiscard]] Epilogue epilogue(std::size_t index) const { return prepared_[index].epilogue; }
  /// Returns each step's packed weights, or null for a step without any.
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
    std::vector<std::optional<jit::MapPass>> of_steps;
  };

  [[nodiscard]] bool is_own(const Step& step) const { return plan_.is_for_host() || step.place.on_host; }
  [[nodiscard]] std::unique_ptr<Passes> generate_passes() const;
  /// Runs the step's formula as generated code. Returns false if the formula has no such code.
  bool run_pass(std::size_t index, const StepRows<T>& rows, const T* first_input) const;
  void prepare(const Step& step, Prepared& prepared, bool by_units);
  void run_product(std::size_t index, const StepRows<T>& rows, Share share) const;

  const Plan& plan_;
  std::optional<jit::Target> target_;
  std::optional<jit::Module> module_;  ///< Holds the convolutions' code.
  Lazy<Passes> passes_;
  std::vector<Prepared> prepared_;
  const T* weights_ = nullptr;
};

}  // namespace flatnet::host
