#pragma once

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/backend.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// Of a sparse tensor, at most.
inline std::size_t stored_bytes(const Tensor& tensor) {
  const NonZeros* const sparse = tensor.stored().non_zeros;
  if (sparse == nullptr) return tensor.size() * size_of(tensor.type());
  return 2 * sizeof(std::int64_t) * tensor.rows() +
         sparse->values.size() * (sizeof(std::int32_t) + size_of(tensor.type()));
}

/// A result goes where its inputs are, if a buffer there can hold it.
inline Tensor result_beside(const Tensor& inputs, std::size_t columns) {
  const std::size_t bytes = saturating_product({inputs.rows(), columns, size_of(inputs.type())});
  const bool fits = bytes <= inputs.stored().backend->info().buffer_bytes;
  return Tensor::uninitialized({inputs.rows(), columns}, inputs.type(),
                               fits ? inputs.device() : Device::host());
}

/// Of a tensor that the caller gave for a result.
inline void check_result(const char* operation, const char* role, const Tensor& result, Extent needed,
                         DType type) {
  if (!result.defined() || result.extent() != needed) {
    fail("{}: the {} are {}, but the inputs need {}", operation, role,
         result.defined() ? to_string(result.extent()) : "missing", to_string(needed));
  }
  if (result.type() != type)
    fail("{}: the {} are {}, but the network is {}", operation, role, to_string(result.type()),
         to_string(type));
}

/// `source`, or a copy if writing `result` could change it.
inline Tensor apart_from(const Tensor& source, const Tensor& result) {
  return overlap(source.stored(), result.matrix()) ? source.clone() : source;
}

}  // namespace flatnet
