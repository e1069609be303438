// The parts of `Tensor` that make, check, copy and expand sparse rows.
#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "device/backend.hpp"
#include "device/sparse_rows.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {
namespace {

/// Returns the length of the longest row.
std::size_t check_offsets(const Csr& rows, std::size_t values) {
  if (std::max(rows.width, rows.offsets.size()) > limits::tensor_side || values > limits::non_zeros)
    fail("sparse rows: there may be at most {} rows, columns or non-zeros", limits::non_zeros);
  if (rows.columns.size() != values)
    fail("sparse rows: there are {} columns for {} values", rows.columns.size(), values);
  if (rows.offsets.empty()) fail("sparse rows: there must be one more offset than there are rows");
  if (rows.offsets.front() != 0 || rows.offsets.back() != static_cast<std::int64_t>(values)) {
    fail("sparse rows: the offsets run from {} to {}, but for {} values they must run from 0 to that",
         rows.offsets.front(), rows.offsets.back(), values);
  }
  std::int64_t longest = 0;
  for (std::size_t row = 0; row + 1 < rows.offsets.size(); ++row) {
    if (rows.offsets[row + 1] < rows.offsets[row])
      fail("sparse rows: row {} starts at offset {} and ends before that, at {}", row, rows.offsets[row],
           rows.offsets[row + 1]);
    longest = std::max(longest, rows.offsets[row + 1] - rows.offsets[row]);
  }
  return static_cast<std::size_t>(longest);
}

void check_columns(const Csr& rows) {
  // A negative column wraps round to a huge one.
  const auto is_outside = [&](std::int32_t column) {
    return static_cast<std::uint32_t>(column) >= rows.width;
  };
  const auto bad = std::ranges::find_if(rows.columns, is_outside);
  if (bad == rows.columns.end()) return;
  const auto row =
      std::ranges::upper_bound(rows.offsets, bad - rows.columns.begin()) - rows.offsets.begin() - 1;
  fail("sparse rows: row {} has the column {}, but the rows are {} wide", row, *bad, rows.width);
}

}  // namespace

Tensor::Tensor(Device device, std::shared_ptr<void> memory, const Matrix& spans, std::size_t width)
    : Tensor(std::move(device), std::move(memory),
             {.type = spans.non_zeros->values.type,
              .rows = spans.rows,
              .columns = width,
              .stride = spans.stride}) {
  non_zeros_ = spans.non_zeros;
  spans_ = spans.memory;
}

template <class T>
Tensor Tensor::sparse_of(const Csr& rows, std::span<const T> values) {
  const std::size_t longest = check_offsets(rows, values.size());
  check_columns(rows);
  const auto memory = std::make_shared<SparseRows>();
  const Matrix spans = memory->allocate(*Device::host().backend(), dtype_of<T>, rows.offsets.size() - 1,
                                        values.size(), longest);
  for (std::size_t row = 0; row < spans.rows; ++row)
    std::copy_n(&rows.offsets[row], 2, spans.row<std::int64_t>(row));
  std::ranges::copy(rows.columns, spans.non_zeros->columns.row<std::int32_t>());
  std::ranges::copy(values, spans.non_zeros->values.row<T>());
  return {Device::host(), memory, spans, rows.width};
}

Tensor Tensor::sparse(const Csr& rows, std::span<const float> values) { return sparse_of(rows, values); }

Tensor Tensor::sparse(const Csr& rows, std::span<const double> values) { return sparse_of(rows, values); }

Tensor Tensor::sparse_copy(const Matrix& rows, std::size_t width, const Device& device, DType type) {
  const DefaultVectorFloats floats;
  const std::shared_ptr<Backend> backend = device.backend();
  const auto memory = std::make_shared<SparseRows>();
  return {Device(backend), memory, memory->copy_of(rows, *backend, type), width};
}

Tensor Tensor::dense() const {
  if (!is_sparse()) return *this;
  const DefaultVectorFloats floats;
  const Tensor on_host = to(Device::host());
  const Tensor whole = zeros(extent_, type_);
  const Matrix from = on_host.stored();
  const Matrix into = whole.matrix();
  with_real(type_, [&]<class T>(T) {
    for (std::size_t row = 0; row < rows(); ++row) SparseRow<T>(from, row).add_to(into.row<T>(row));
  });
  return whole.to(device_);
}

}  // namespace flatnet
