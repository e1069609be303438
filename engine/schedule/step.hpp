// A step is what a back end runs: one primitive, or several that fusion has merged. It reads and writes
// slots. `Operation` lists every kind of step, and each back end has code for all of them.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "core/basics.hpp"
#include "ir/primitives.hpp"

namespace flatnet {

/// The most slots and parameters that a step reads, and the most slots that it writes.
inline constexpr std::size_t most_operands = 20;
/// The non-zeros that the planner assumes in a sparse row.
inline constexpr std::size_t typical_non_zeros = 32;

/// Maps, broadcasts and reductions as one pass over the elements. The program's inputs are the step's slots
/// and then the parameters, and its scalars are numbered as `ir::Scalar::Name`.
struct FusedMap {
  expr::Program program;
  ir::AxisView axis;              ///< With a length of 1 if nothing is broadcast or reduced.
  std::vector<bool> broadcast{};  ///< For each slot that it reads: whether that has one value for each slice.
  std::vector<Range> parameters{};
  std::vector<std::optional<ir::Reduction::Kind>> reductions{};  ///< For each result.

  [[nodiscard]] bool reduces() const {
    return std::ranges::any_of(reductions, [](auto kind) { return kind.has_value(); });
  }
};

/// A product with its bias and its epilogue, which is the element-wise work that it does before it stores a
/// sum. The epilogue's input 0 is the sum, and its input k is the step's slot k. If the plain sum is kept
/// too, it is the last result.
struct FusedProduct {
  enum class Method : std::uint8_t {
    generated,
    clblast,
    blocked,  ///< On the host, it packs a block of weights at a time, as a general product does.
  };
  ir::Contract contract;
  expr::Program epilogue;
  std::size_t bias = none;  ///< Where the bias starts in the flat weights.
  Method method = Method::generated;
};

/// A pool, with a ReLU after it if it `rectifies`. A max pool may write each window's winning tap as a second
/// result.
struct FusedPool {
  ir::Pool pool;
  bool rectifies = false;
};

/// Moves a value between the host and the device, or between a GPU's tile and its scratch in global memory.
struct Transfer {};

/// Saves a value for a `Scatter`, in the job's `scatter_operands`. That matrix has a column for each of the
/// launch's rows, and the value takes as many of its rows as the value has elements.
struct ScatterOperand {
  std::size_t first_row = 0;
  bool by_element = true;  ///< The value is saved as [element][row], or else as [row][element].
};

/// Adds to the gradient of lookup weights. It runs after the launch, so that the order of its sums does not
/// depend on which group took which rows.
struct Scatter {
  ir::Lookup lookup;
  ScatterOperand indexes{};
  ScatterOperand factors{};
  ScatterOperand deltas{};
};

using Operation = std::variant<ir::Load, ir::Store, ir::Constant, ir::Mask, ir::Accumulate, ir::Transpose,
                               ir::Piece, ir::Gather, ir::Corners, ir::Lookup, ir::MatMul, FusedMap,
                               FusedProduct, FusedPool, ir::Delay, ScatterOperand, Transfer>;

/// A step's use of a slot. The step's rows may be narrower than the slot.
struct SlotUse {
  std::size_t slot = none;
  std::size_t width = 0;
  std::size_t padding = 0;  ///< After each row, in a GPU's tile.
  bool last = false;        ///< No later step reads this value, not even in a later iteration.

  [[nodiscard]] std::size_t pitch() const { return width + padding; }
};

/// A plan's steps form sections, of which each runs either once or in a loop over a sequence.
struct Loop {
  std::size_t section = 0;
  std::size_t steps = 0;  ///< The sequence's, or 0 outside a loop.
  bool backward = false;

  [[nodiscard]] std::size_t iterations() const { return std::max<std::size_t>(1, steps); }
  /// Returns the step of the sequence that an iteration works on.
  [[nodiscard]] std::size_t time_of(std::size_t iteration) const {
    return backward ? steps - 1 - iteration : iteration;
  }
};

/// The sums of a gradient stay with the work-items of a GPU's group from one tile to the next. If `first` is
/// `none`, each tile stores them instead.
struct KeptSums {
  std::size_t first = none;  ///< The first vector, among a work-item's registers or in the group's scratch.
  bool in_registers = false;
  bool shared = false;  ///< An earlier step keeps its sums in the same place.
};

/// Where and when a step runs.
struct Placement {
  std::size_t stage = 0;
  bool repeated = false;  ///< It runs once for each direction of a Jacobian.
  Loop loop{};
  bool on_host = false;
  bool by_row = false;  ///< In a fused tile, a run of such steps takes each row through all of them in turn.
  std::size_t chunks = 1;  ///< On a CPU's layered path, the gradient copies over which it spreads its rows.

  // Only the GPU style uses the rest.
  bool joins = false;    ///< On the layered path, it shares the launch of the step before.
  bool chained = false;  ///< In that launch one group takes some rows through every step.
  bool waits = true;     ///< In a tile, it needs a barrier before it.
  KeptSums kept{};       ///< In a GPU's tile, where a gradient's step leaves its sums.

  [[nodiscard]] bool is_in_section_of(const Placement& other) const {
    return repeated == other.repeated &&
           (loop.section == other.loop.section || loop.steps + other.loop.steps == 0);
  }
};

/// Estimates a product's work on one row, in the unit of `Step::row_work`.
inline std::size_t product_work(const Geometry& geometry) {
  return geometry.output().size() * geometry.fan_in() / 8;
}

struct Step {
  Operation operation;
  std::vector<SlotUse> in{};
  std::vector<SlotUse> out{};
  Placement place{};

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  [[nodiscard]] const FusedProduct* product() const { return as<FusedProduct>(); }
  [[nodiscard]] bool uses(FusedProduct::Method method) const {
    return product() != nullptr && product()->method == method;
  }
  /// The weights whose gradient it adds to, which are none for most steps.
  [[nodiscard]] Range gradient_range() const {
    if (const auto* sums = as<ir::Accumulate>()) return sums->weights;
    const bool adds = product() != nullptr && product()->contract.role == ir::Contract::Role::gradient;
    return adds ? product()->contract.weight_range() : Range{0, 0};
  }
  [[nodiscard]] bool adds_to_gradient() const { return gradient_range().count > 0; }
  /// Whether it becomes code in the device's program.
  [[nodiscard]] bool is_generated() const {
    return !place.on_host && !uses(FusedProduct::Method::clblast) && as<Transfer>() == nullptr;
  }
  /// Whether it copies one step out of a sequence or into one, and so depends on the time.
  [[nodiscard]] bool is_timed() const {
    return as<ir::Piece>() && as<ir::Piece>()->from.per_step + as<ir::Piece>()->to.per_step > 0;
  }
  /// Whether it copies one run of elements to a fixed place. The host's generated code skips such a copy
  /// where it can, and reads the source in its place.
  [[nodiscard]] bool is_plain_copy() const {
    return as<ir::Piece>() && as<ir::Piece>()->runs == 1 && as<ir::Piece>()->to.per_step == 0;
  }
  /// Whether it slides a window over an image, as a convolution or a pool does.
  [[nodiscard]] bool slides() const {
    return as<FusedPool>() != nullptr || (product() != nullptr && !product()->contract.geometry.is_dense());
  }
  /// Whether it applies one dense product to each pixel, or to each step of a whole sequence.
  [[nodiscard]] bool is_forward_product() const {
    return product() != nullptr && product()->contract.role == ir::Contract::Role::forward;
  }
  [[nodiscard]] bool is_pointwise() const {
    return product() != nullptr && product()->contract.geometry.is_pointwise();
  }
  /// The slots that it reads, then those that it writes.
  [[nodiscard]] std::vector<SlotUse> slots() const {
    std::vector<SlotUse> all = in;
    all.insert(all.end(), out.begin(), out.end());
    return all;
  }
  [[nodiscard]] std::size_t widest_row() const {
    std::size_t widest = as<FusedMap>() != nullptr ? as<FusedMap>()->axis.size() : 0;
    for (const auto* uses : {&in, &out}) {
      for (const SlotUse use : *uses) widest = std::max(widest, use.width);
    }
    return widest;
  }
  /// Returns the most values of a row that it touches in one slot.
  [[nodiscard]] std::size_t row_width() const { return is_timed() ? as<ir::Piece>()->length : widest_row(); }
  /// Estimates a row's work, in units of the time that touching one value takes.
  [[nodiscard]] std::size_t row_work() const {
    if (const auto* lookup = as<ir::Lookup>())
      return lookup->bags * (lookup->reads_sparse_rows() ? typical_non_zeros : lookup->bag_size) *
             (4 + lookup->features / 4);
    if (const auto* matrices = as<ir::MatMul>()) return matrices->products() / 8;
    if (product() == nullptr) return row_width();
    return product_work(product()->contract.geometry);
  }
};

}  // namespace flatnet
