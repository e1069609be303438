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
  void replace_first(T* address) { all_[0] = address; }

 private:
  std::array<T*, 2 * most_operands> all_;
};

/// Calls `work` with each share of the rows, which have units in the lanes.
template <class T, class Work>
void share_rows(std::size_t threads, const StepRows<T>& all, const Work& work) {
  const Step& step = *all.step;
  in_parallel(std::min(threads, all.rows), [&](Share share) {
    const Range own = share.of(all.rows);
    StepRows<T> rows = all;
    rows.rows = own.count;
    rows.first += own.start;
    rows.may_share = all.may_share && share.count == 1;
    SlotPointers<T> pointers;
    std::size_t next = 0;
    pointers.point(step, rows, [&](SlotUse use) {
      const std::size_t k = next++;
      return const_cast<T*>(k < step.in.size() ? all.in[k] : all.out[k - step.in.size()]) +
             own.start * use.width;
    });
    work(rows);
  });
}

/// A plan's steps, with their formulas, packed weights and code prepared. `run` works on the calling thread.
template <class T>
class Steps {
 public:
  /// If `by_units` is false, it runs only tiles that have a row in each lane, and packs no weights.
  explicit Steps(const Plan& plan, bool by_units = true);

  void load_weights(const Matrix& weights);
  /// The caller fills in the slots, the rows, the job and the gradient. With a row in each lane it also fills
  /// in the weights, the lanes and the spare slot.
  void run(std::size_t index, StepRows<T>& rows) const;
  /// Like `run` with units in the lanes, but on as many threads as the step is worth. They share it by rows.
  /// They share a product by its weights if it adds to the gradient, or has few rows.
  void run_shared(std::size_t index, StepRows<T>& rows) const;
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
  void run_product(std::size_t index, const StepRows<T>& rows) const;
  /// Applies a product's epilogue in a pass of its own.
  void finish_product(std::size_t index, const StepRows<T>& rows) const;

  const Plan& plan_;
  std::optional<jit::Target> target_;
  std::optional<jit::Module> module_;  ///< Holds the convolutions' code.
  Lazy<Passes> passes_;
  std::vector<Prepared> prepared_;
  const T* weights_ = nullptr;
};

}  // namespace flatnet::host
