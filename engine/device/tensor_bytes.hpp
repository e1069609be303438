// Views a contiguous host tensor as bytes, and bytes as a tensor, for checksums and messages between ranks.
// Neither call copies or owns the memory.
#pragma once

#include <string_view>

#include "flatnet/tensor.hpp"

namespace flatnet {

FLATNET_INTERNAL std::string_view bytes_of(const Tensor& tensor);
FLATNET_INTERNAL Tensor tensor_over(std::string_view bytes, std::size_t columns, DType type);

}  // namespace flatnet
