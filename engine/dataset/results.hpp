// Decides where a call's results go, and keeps them from overwriting its inputs.
#pragma once

#include "core/basics.hpp"
#include "device/backend.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// Returns the bytes that a tensor's values take. For a sparse tensor it is an upper bound.
inline std::size_t stored_bytes(const Tensor& tensor) {
  const NonZeros* const sparse = tensor.stored().non_zeros;
  if (sparse == nullptr) return tensor.size() * size_of(tensor.type());
  return 2 * sizeof(std::int64_t) * tensor.rows() +
         sparse->values.size() * (sizeof(std::int32_t) + size_of(tensor.type()));
}

/// Allocates a result with a row for each input row. It is on the inputs' device if it fits a buffer there,
/// and otherwise on the host.
inline Tensor result_beside(const Tensor& inputs, std::size_t columns) {
  const std::size_t bytes = saturating_product({inputs.rows(), columns, size_of(inputs.type())});
  const bool fits = bytes <= inputs.stored().backend->info().buffer_bytes;
  return Tensor::uninitialized({inputs.rows(), columns}, inputs.type(),
                               fits ? inputs.device() : Device::host());
}

/// Returns `source`, or a copy of it if writing to `result` could change it.
inline Tensor apart_from(const Tensor& source, const Tensor& result) {
  return overlap(source.stored(), result.matrix()) ? source.clone() : source;
}

}  // namespace flatnet
