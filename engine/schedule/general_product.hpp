// Plans a matrix product of any size, as `ops::gemm` needs, for an OpenCL device.
#pragma once

#include "schedule/blocks.hpp"

namespace flatnet {

/// Returns the largest part of a product that one launch can finish before a display's watchdog would end it.
ProductSize largest_piece(const DeviceInfo& device, ProductSize size);

/// Whether CLBlast is asked for, or is the better choice.
bool uses_clblast(const DeviceInfo& device, Products products, const ProductSize& size);

/// On a GPU each group computes one block, over one of `chunks` parts of the K dimension.
struct ProductPlan {
  Block block;
  std::size_t chunks = 1;
};

ProductPlan plan_product(const DeviceInfo& device, DType type, const ProductSize& size, bool transpose_a,
                         bool transpose_b);

}  // namespace flatnet
