// `Tensor`: its construction, views, copies and conversions. The arithmetic is in engine/ops.
#include "flatnet/tensor.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "device/backend.hpp"

namespace flatnet {
namespace {

void check_sides(Extent extent) {
  if (std::max(extent.rows, extent.columns) > limits::tensor_side) {
    fail("a {} tensor is past the limit of {} rows or columns", to_string(extent), limits::tensor_side);
  }
}

template <class T>
Tensor over_values(const char* operation, std::span<const T> values, Extent extent) {
  if (values.size() != saturating_product({extent.rows, extent.columns})) {
    fail("Tensor::{}: {} values do not make a {} tensor", operation, values.size(), to_string(extent));
  }
  const Matrix layout = host_matrix(values.data(), dtype_of<T>, extent);
  return {Device::host(), std::shared_ptr<void>(std::shared_ptr<void>(), layout.memory), layout};
}

template <class T>
Tensor from_values(std::span<const T> values, Extent extent, const Device& device) {
  const Tensor source = over_values("from", values, extent);
  Tensor tensor = Tensor::uninitialized(extent, dtype_of<T>, device);
  copy(source.matrix(), tensor.matrix());
  return tensor;
}

template <class Stored, class T>
std::vector<T> read_as(const Tensor& tensor) {
  std::vector<Stored> values(tensor.size());
  copy(tensor.matrix(), host_matrix(values.data(), dtype_of<Stored>, tensor.extent()));
  if constexpr (std::is_same_v<Stored, T>) {
    return values;
  } else {
    const DefaultVectorFloats floats;
    return std::vector<T>(values.begin(), values.end());
  }
}

Range within(Range range, std::size_t size, const char* what, Extent extent) {
  if (range.count == Range::to_end && range.start <= size) range.count = size - range.start;
  if (range.start > size || range.count > size - range.start) {
    fail("{} {} from {} lie outside a {} tensor",
         range.count == Range::to_end ? "the" : std::to_string(range.count), what, range.start,
         to_string(extent));
  }
  return range;
}

}  // namespace

Tensor::Tensor(Device device, std::shared_ptr<void> memory, const Matrix& layout)
    : device_(std::move(device)),
      memory_(std::move(memory)),
      type_(layout.type),
      extent_(layout.extent()),
      offset_(layout.offset),
      stride_(layout.stride),
      callers_(layout.callers) {
  check_sides(extent_);
  check_type(device_.backend()->info(), type_);
}

Tensor Tensor::uninitialized(Extent extent, DType type, const Device& device) {
  check_sides(extent);
  const std::shared_ptr<Backend> backend = device.backend();
  return {Device(backend),
          backend->allocate(saturating_product({extent.rows, extent.columns, size_of(type)})),
          {.type = type, .rows = extent.rows, .columns = extent.columns, .stride = extent.columns}};
}

Tensor Tensor::over(std::span<float> values, Extent extent) {
  return over_values<float>("over", values, extent);
}

Tensor Tensor::over(std::span<double> values, Extent extent) {
  return over_values<double>("over", values, extent);
}

Tensor Tensor::zeros(Extent extent, DType type, const Device& device) {
  Tensor tensor = uninitialized(extent, type, device);
  if (tensor.size() > 0) tensor.device_.backend()->zero(tensor.matrix());
  return tensor;
}

Tensor Tensor::from(std::span<const float> values, Extent extent, const Device& device) {
  return from_values(values, extent, device);
}

Tensor Tensor::from(std::span<const double> values, Extent extent, const Device& device) {
  return from_values(values, extent, device);
}

Matrix Tensor::matrix() const {
  if (is_sparse()) fail("a dense tensor is needed here, but this one is sparse; dense() expands it");
  return stored();
}

Matrix Tensor::stored() const {
  if (!defined()) fail("a tensor is needed here, but this one was never given a value");
  if (is_sparse())
    return {device_.backend().get(), spans_, DType::i64, rows(), 2, stride_, offset_, nullptr, non_zeros_};
  return {device_.backend().get(), memory_.get(), type_, rows(), columns(), stride_, offset_, callers_};
}

Tensor Tensor::view(Range rows, Range columns) const {
  rows = within(rows, extent_.rows, "rows", extent_);
  columns = within(columns, extent_.columns, "columns", extent_);
  if (is_sparse() && columns.count != extent_.columns)
    fail("a view of a sparse tensor must have all its columns");
  Tensor part = *this;
  part.extent_ = {rows.count, columns.count};
  part.offset_ += rows.start * stride_ + columns.start;
  return part;
}

Tensor Tensor::with_rows(std::span<const std::int64_t> rows) const {
  const Matrix all = stored();
  Tensor some = uninitialized({rows.size(), all.columns}, all.type);
  gather(all, rows, some.matrix());
  if (!is_sparse()) return some;
  // The non-zeros are shared, not copied.
  Matrix spans = some.matrix();
  spans.non_zeros = non_zeros_;
  return {device_, std::make_shared<std::pair<Tensor, Tensor>>(some, *this), spans, columns()};
}

Tensor Tensor::reshape(Extent extent) const {
  if (saturating_product({extent.rows, extent.columns}) != matrix().size() || !contiguous()) {
    fail("cannot reshape a {}{} tensor to {}", contiguous() ? "" : "strided ", to_string(extent_),
         to_string(extent));
  }
  Tensor reshaped = *this;
  reshaped.extent_ = extent;
  reshaped.stride_ = extent.columns;
  return reshaped;
}

Tensor Tensor::to(const Device& device) const {
  if (stored().backend->shares_memory_with(*device.backend())) return *this;
  if (is_sparse()) return sparse_copy(stored(), columns(), device, type_);
  Tensor moved = uninitialized(extent_, type_, device);
  moved.copy_from(*this);
  return moved;
}

Tensor Tensor::to(DType type) const {
  if (type == type_) return *this;
  if (type == DType::i64)
    fail("cannot convert a {} tensor to int64, which only holds positions", to_string(type_));
  if (is_sparse()) return sparse_copy(stored(), columns(), device_, type);
  return with_real(type, [&]<class T>(T) { return from(to_vector<T>(), extent_, device_); });
}

Tensor Tensor::clone() const {
  if (is_sparse()) return sparse_copy(stored(), columns(), device_, type_);
  const Matrix source = matrix();
  Tensor twin = uninitialized(extent_, type_, device_);
  copy(source, twin.matrix());
  return twin;
}

void Tensor::copy_from(const Tensor& source) const {
  const Matrix from = source.matrix();
  const Matrix to = matrix();
  if (from.extent() != extent_ || from.type != type_) {
    fail("cannot copy a {} {} tensor into a {} {} one", to_string(from.extent()), to_string(from.type),
         to_string(extent_), to_string(type_));
  }
  // OpenCL refuses some copies within one buffer even when they do not overlap.
  if (from.memory != to.memory && !overlap(from, to)) {
    copy(from, to);
  } else if (!same_view(from, to)) {
    copy_from(source.clone());
  }
}

template <class T>
std::vector<T> Tensor::to_vector() const {
  if (is_sparse()) return to(Device::host()).dense().to_vector<T>();
  if (type_ == DType::i64) return read_as<std::int64_t, T>(*this);
  if constexpr (std::is_integral_v<T>) {
    fail("cannot read a {} tensor as integers", to_string(type_));
  } else {
    return type_ == DType::f32 ? read_as<float, T>(*this) : read_as<double, T>(*this);
  }
}

template std::vector<float> Tensor::to_vector() const;
template std::vector<double> Tensor::to_vector() const;
template std::vector<std::int64_t> Tensor::to_vector() const;

double Tensor::item() const {
  if (size() != 1) fail("item() needs a 1x1 tensor, not {}", to_string(extent_));
  return to_vector<double>()[0];
}

}  // namespace flatnet
