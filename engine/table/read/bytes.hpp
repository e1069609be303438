#pragma once

#include <string_view>

#include "flatnet/tensor.hpp"

namespace flatnet::table {

/// The values of a contiguous host tensor, and a tensor over such bytes.
std::string_view bytes_of(const Tensor& tensor);
Tensor tensor_over(std::string_view bytes, std::size_t columns, DType type);

}  // namespace flatnet::table
