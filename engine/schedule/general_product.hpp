#pragma once

#include "schedule/blocks.hpp"

/// How a product of any size, as `ops::gemm` makes, is laid out on an OpenCL device.
namespace flatnet {

/// The most of it that one launch has time for.
ProductSize largest_piece(const DeviceInfo& device, ProductSize size);

/// Whether CLBlast is asked for, or is the better choice.
bool uses_clblast(const DeviceInfo& device, Products products, const ProductSize& size);

/// On a GPU a group takes one block, and one of so many slices of its terms.
struct ProductPlan {
  Block block;
  std::size_t slices = 1;
};

ProductPlan plan_product(const DeviceInfo& device, DType type, const ProductSize& size, bool transpose_a,
                         bool transpose_b);

}  // namespace flatnet
