#include "train/fingerprint.hpp"

#include <bit>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "device/sparse_rows.hpp"

namespace flatnet {
namespace {

/// The ranks add up their shares as doubles, which must stay exact.
constexpr std::uint64_t fingerprint_modulus = std::uint64_t{1} << 36;

template <class T>
std::uint64_t hash_of_row(const Matrix& rows, std::size_t row) {
  std::uint64_t sum = 0;
  const auto add = [&](std::size_t column, double value) {
    sum += random::draw(std::bit_cast<std::uint64_t>(value), column);
  };
  if (rows.non_zeros == nullptr) {
    for (std::size_t column = 0; column < rows.columns; ++column) add(column, rows.row<T>(row)[column]);
    return sum;
  }
  const SparseRow<T> sparse(rows, row);
  for (std::size_t k = 0; k < sparse.count; ++k)
    add(static_cast<std::size_t>(sparse.columns[k]), sparse.values[k]);
  return sum;
}

std::uint64_t hash_of_rows(const Tensor& tensor, const Shard& shard) {
  std::uint64_t sum = 0;
  if (tensor.defined()) {
    const Tensor values = tensor.to(Device::host()).to(tensor.type() == DType::f32 ? DType::f32 : DType::f64);
    const Matrix rows = values.stored();
    with_real(values.type(), [&]<class T>(T) {
      for (std::size_t row = 0; row < rows.rows; ++row)
        sum += random::draw(hash_of_row<T>(rows, row), shard.place(row));
    });
  }
  return static_cast<std::uint64_t>(shard.sum(static_cast<double>(sum % fingerprint_modulus))) %
         fingerprint_modulus;
}

}  // namespace

std::uint64_t fingerprint(const LossParts& parts) {
  std::uint64_t hash = 0;
  const auto add = [&](const Dataset& data, const Shard& shard) {
    for (const Tensor* each : {&data.inputs, &data.targets, &data.weights})
      hash = random::draw(hash, hash_of_rows(*each, shard));
  };
  for (const LossPart& part : parts.training) add(part.rows, part.shard);
  add(parts.validation, parts.validation_shard);
  return 1 + hash % fingerprint_modulus;
}

}  // namespace flatnet
