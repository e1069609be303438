// `Tensor`, a dense or sparse matrix on a device, and `Dataset`, the tensors that training reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "flatnet/device.hpp"
#include "flatnet/export.h"
#include "flatnet/types.hpp"

namespace flatnet {

struct CallersBuffer;
struct Matrix;
struct NonZeros;

/// Compressed sparse rows, as SciPy and SystemML hold them. Row i has the non-zeros from `offsets[i]` up to
/// `offsets[i + 1]`. Its columns count from 0 and may come in any order; the values of one that repeats add
/// up.
struct Csr {
  std::size_t width = 0;
  std::span<const std::int64_t> offsets;
  std::span<const std::int32_t> columns;
};

/// A handle to a row-major matrix on one device. Copies and views share the values and keep them alive; `to`
/// and `clone` copy them. `const` does not protect the values, and nothing locks them. A copy to or from the
/// host waits for the device's queue. A tensor too large for a buffer there throws `ResourceError`.
class FLATNET_API Tensor {
 public:
  /// No tensor at all: as an `out` argument, it asks for a new one.
  Tensor() = default;

  /// A copy of exactly rows x columns values, row by row.
  static Tensor from(std::span<const float> values, Extent extent, const Device& device = Device::host());
  static Tensor from(std::span<const double> values, Extent extent, const Device& device = Device::host());
  /// A host tensor over the caller's own values, which must outlive it and its views.
  static Tensor over(std::span<float> values, Extent extent);
  static Tensor over(std::span<double> values, Extent extent);
  static Tensor zeros(Extent extent, DType type = DType::f32, const Device& device = Device::host());
  static Tensor uninitialized(Extent extent, DType type = DType::f32, const Device& device = Device::host());

  /// A sparse tensor, with a copy of the arrays. It serves as a network's inputs; other operations need
  /// `dense()`. Throws if the offsets do not add up, or if a column lies outside the width.
  static Tensor sparse(const Csr& rows, std::span<const float> values);
  static Tensor sparse(const Csr& rows, std::span<const double> values);

  [[nodiscard]] bool is_sparse() const { return non_zeros_ != nullptr; }
  /// This tensor, or if it is sparse a copy with all its zeros.
  [[nodiscard]] Tensor dense() const;

  /// False for `Tensor()`.
  [[nodiscard]] bool defined() const { return !device_.is_auto(); }
  [[nodiscard]] Extent extent() const { return extent_; }
  [[nodiscard]] std::size_t rows() const { return extent_.rows; }
  [[nodiscard]] std::size_t columns() const { return extent_.columns; }
  [[nodiscard]] std::size_t size() const { return extent_.size(); }
  /// Elements from the start of one row to the start of the next.
  [[nodiscard]] std::size_t stride() const { return stride_; }
  [[nodiscard]] bool contiguous() const { return rows() <= 1 || stride_ == columns(); }
  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] const Device& device() const { return device_; }

  /// Some rows and columns, with this tensor's stride. Throws if a range reaches outside. A sparse view has
  /// all the columns.
  [[nodiscard]] Tensor view(Range rows, Range columns = {}) const;
  /// A view of a contiguous tensor with another extent of the same size.
  [[nodiscard]] Tensor reshape(Extent extent) const;

  /// Returns this tensor if it is already on that device, or of that type. Otherwise it returns a copy.
  [[nodiscard]] Tensor to(const Device& device) const;
  [[nodiscard]] Tensor to(DType type) const;
  /// A contiguous copy on the same device.
  [[nodiscard]] Tensor clone() const;
  /// Overwrites the values with those of a tensor of the same extent and type on any device.
  void copy_from(const Tensor& source) const;

  /// The values, row by row, as `float` or `double`. A tensor of `DType::i64` also gives `std::int64_t`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const;
  /// The value of a 1 x 1 tensor.
  [[nodiscard]] double item() const;

  /// For the engine's own use. Only `stored` and `with_rows` take a sparse tensor.
  [[nodiscard]] Matrix matrix() const;
  [[nodiscard]] Matrix stored() const;
  [[nodiscard]] Tensor with_rows(std::span<const std::int64_t> rows) const;
  Tensor(Device device, std::shared_ptr<void> memory, const Matrix& layout);
  Tensor(Device device, std::shared_ptr<void> memory, const Matrix& spans, std::size_t width);

 private:
  template <class T>
  static Tensor sparse_of(const Csr& rows, std::span<const T> values);
  static Tensor sparse_copy(const Matrix& rows, std::size_t width, const Device& device, DType type);

  Device device_;
  std::shared_ptr<void> memory_;
  DType type_ = DType::f32;
  Extent extent_;
  std::size_t offset_ = 0;
  std::size_t stride_ = 0;
  const CallersBuffer* callers_ = nullptr;  ///< `memory_` keeps it alive.
  const NonZeros* non_zeros_ = nullptr;     ///< Likewise.
  void* spans_ = nullptr;                   ///< The memory of a sparse tensor's `stored` matrix.
};

/// Rows of inputs with the outputs wanted for them. For several outputs, one column of targets holds each
/// row's class, counted from 0, and stands for a row with a single 1. The tensors have equally many rows, and
/// may be on any device and of either precision.
struct Dataset {
  Tensor inputs;
  Tensor targets{};
  /// If present, one column: how much each row counts in training. Only the ratios matter. Where the
  /// network gives a sequence, these and any class numbers may have a column for each step. The targets of a
  /// step of weight 0 are ignored.
  Tensor weights{};

  [[nodiscard]] Dataset to(const Device& device) const {
    const auto moved = [&](const Tensor& part) { return part.defined() ? part.to(device) : Tensor(); };
    return {inputs.to(device), moved(targets), moved(weights)};
  }
};

}  // namespace flatnet
