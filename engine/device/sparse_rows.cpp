#include "device/sparse_rows.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "device/backend.hpp"

namespace flatnet {

Matrix SparseRows::allocate(Backend& backend, DType type, std::size_t rows, std::size_t non_zeros,
                            std::size_t longest_row) {
  non_zeros_ = {columns_.matrix(backend, DType::f32, 1, non_zeros),
                values_.matrix(backend, type, 1, non_zeros), longest_row};
  Matrix spans = spans_.matrix(backend, DType::i64, rows, 2);
  spans.non_zeros = &non_zeros_;
  return spans;
}

Matrix SparseRows::copy_of(const Matrix& rows, Backend& backend, DType type) {
  Backend& host = *Device::host().backend();
  const NonZeros& given = *rows.non_zeros;
  const auto copy_whole = [](const Matrix& from, SparseRows& to, Backend& there) {
    const NonZeros& all = *from.non_zeros;
    const Matrix spans = to.allocate(there, all.values.type, from.rows, all.values.columns, all.longest_row);
    copy(from, spans);
    copy(all.columns, spans.non_zeros->columns);
    copy(all.values, spans.non_zeros->values);
    return spans;
  };
  SparseRows on_host;
  if (!rows.backend->is_host()) return copy_of(copy_whole(rows, on_host, host), backend, type);
  if (!backend.is_host()) return copy_whole(on_host.copy_of(rows, host, type), *this, backend);
  return with_real(given.values.type, [&]<class From>(From) {
    std::size_t count = 0;
    for (std::size_t row = 0; row < rows.rows; ++row) count += SparseRow<From>(rows, row).count;
    const Matrix spans = allocate(host, type, rows.rows, count, given.longest_row);
    std::int64_t next = 0;
    for (std::size_t row = 0; row < rows.rows; ++row) {
      const SparseRow<From> own(rows, row);
      std::copy_n(own.columns, own.count, non_zeros_.columns.row<std::int32_t>() + next);
      with_real(type, [&]<class To>(To) {
        std::transform(own.values, own.values + own.count, non_zeros_.values.row<To>() + next,
                       [](From value) { return static_cast<To>(value); });
      });
      spans.row<std::int64_t>(row)[0] = next;
      spans.row<std::int64_t>(row)[1] = next += static_cast<std::int64_t>(own.count);
    }
    return spans;
  });
}

}  // namespace flatnet
