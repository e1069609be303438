// The interface that the host and OpenCL both implement: a device's memory, its tensor operations, and the
// compiling of plans.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "device/matrix.hpp"
#include "device/pipeline.hpp"
#include "expr/graph.hpp"
#include "flatnet/device.hpp"
#include "flatnet/error.hpp"

namespace flatnet {

struct Reduction {
  enum class Kind : std::uint8_t { sum, mean, product, min, max, argmin, argmax, variance };
  Kind kind = Kind::sum;
  Per per = Per::all;
  bool sample = false;  ///< A variance divides by n - 1.
  bool root = false;    ///< A variance becomes a standard deviation.
  Matrix factor{};  ///< A sum weighs each value by this contiguous vector, which runs along the summed axis.

  [[nodiscard]] bool gives_position() const { return kind == Kind::argmin || kind == Kind::argmax; }
};

struct Gemm {
  Matrix a;
  Matrix b;
  Matrix c;
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;
  Products products = Products::automatic;

  [[nodiscard]] std::size_t depth() const { return transpose_a ? a.rows : a.columns; }
};

/// Returns the product of a dense step on the layered path, without its epilogue. It writes to the step's
/// last slot, or to the gradient.
Gemm as_gemm(const Step& step, const StepSlots& slots, const Job& job, const Matrix& weights);

/// Thrown if a built kernel allows fewer work-items in a group than its device does. The remedy is to plan
/// again for the number that is allowed.
class GroupTooLarge : public ResourceError {
 public:
  GroupTooLarge(const std::string& message, std::size_t allowed) : ResourceError(message), items(allowed) {}
  std::size_t items;
};

/// Thrown if a built kernel keeps values in private memory, which is far slower than registers. The remedy is
/// to plan again for the fewest registers.
class KernelSpills : public ResourceError {
 public:
  using ResourceError::ResourceError;
  static constexpr std::size_t fewest_registers = 64;
};

/// Calls `build` for ever smaller groups and fewer registers, until its kernels suit the device.
template <class Build>
auto until_kernels_fit(DeviceInfo device, const Build& build) {
  for (;;) {
    try {
      return build(device);
    } catch (const GroupTooLarge& error) {
      if (error.items == 0 || error.items >= device.work_group_size) throw;
      device.work_group_size = error.items;
    } catch (const KernelSpills&) {
      if (device.item_registers <= KernelSpills::fewest_registers) throw;
      device.item_registers = KernelSpills::fewest_registers;
    }
  }
}

/// One optimiser step. The gradient copies are summed in a fixed order.
struct Update {
  /// The rule's inputs. Its results are new values for the first three.
  enum Input : std::uint8_t { weight, first_moment, second_moment, gradient };

  const expr::Program* rule = nullptr;
  std::span<const double> scalars;
  Matrix state;          ///< Three rows: the weights and the two moments.
  Matrix gradients;      ///< A row for each copy.
  bool is_adam = false;  ///< The rule is Adam's, which the host has compiled in.
  bool clears = true;    ///< If false, the copies need not be cleared.
  /// If present, only the blocks that these `LookupSums::marks` name are updated, and the marks are cleared.
  /// There must be one copy, and the rule must leave a weight alone if its gradient is 0.
  Matrix marks{};
  /// If there are any, the host's threads share each layer's weights as its products did. The indexes count
  /// from the network's first weight, and `state` starts at `first_weight`.
  std::span<const std::uint32_t> layer_starts{};
  std::size_t first_weight = 0;
};

/// Callers have checked the arguments, so they are valid and not empty.
class Backend {
 public:
  explicit Backend(DeviceInfo info) : info_(std::move(info)) {}
  virtual ~Backend() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  /// Returns the info with the cores and the memory that the process may use now. This takes a system call.
  [[nodiscard]] virtual const DeviceInfo& current_info() const { return info_; }
  [[nodiscard]] bool is_host() const { return info_.kind == DeviceKind::host; }
  /// Two back ends for one device share its memory, even if they have different limits.
  [[nodiscard]] bool shares_memory_with(const Backend& other) const {
    return this == &other || info_.id == other.info_.id;
  }
  [[nodiscard]] virtual std::shared_ptr<Backend> with_info(DeviceInfo info) const = 0;
  [[nodiscard]] virtual DeviceCounters counters() const = 0;
  virtual void finish() = 0;

  /// Throws `ResourceError` past the device's buffer limit.
  std::shared_ptr<void> allocate(std::size_t bytes);
  /// Returns device memory that aliases a contiguous host matrix, or null if copying is better. A result must
  /// still be copied back with `copy`, which then moves no data. Releasing the memory waits for the device.
  virtual std::shared_ptr<void> borrow(const Matrix& /*on_host*/, bool /*written*/) { return nullptr; }
  /// Returns null if the device has no memory of its own to stream to.
  virtual std::unique_ptr<CopyQueue> stream() { return nullptr; }
  /// Each matrix is on this device or on the host. The host's memory may be reused as soon as this returns.
  virtual void copy(const Matrix& from, const Matrix& to) = 0;
  /// The matrix must be contiguous.
  virtual void zero(const Matrix& matrix) = 0;

  /// An input of one row or one column is repeated to fit `out`.
  virtual void map(const expr::Program& program, std::span<const Matrix> inputs,
                   std::span<const double> scalars, const Matrix& out) = 0;
  /// `out` is a contiguous vector.
  virtual void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) = 0;
  virtual void gemm(const Gemm& gemm) = 0;
  /// With `lower_only`, it writes only below the diagonal, so the two may be one matrix.
  virtual void transpose(const Matrix& from, const Matrix& to, bool lower_only) = 0;
  virtual void update(const Update& update) = 0;

  /// Compiles a plan for the fused path or for the interpreter.
  virtual std::unique_ptr<Pipeline> compile(const Plan& plan) = 0;
  /// Compiles a plan for the layered path.
  virtual std::unique_ptr<StepRunner> compile_steps(const Plan& plan) = 0;
  /// Compiles a scatter, which adds a job's `scatter_operands` to its `lookups`. The sums have the same bits
  /// in every run.
  virtual std::unique_ptr<ScatterRunner> compile_scatter(const Plan& plan, const Scatter& scatter) = 0;
  [[nodiscard]] virtual std::string source(const Plan& plan) const = 0;

 private:
  virtual std::shared_ptr<void> allocate_checked(std::size_t bytes) = 0;

  DeviceInfo info_;
};

}  // namespace flatnet
