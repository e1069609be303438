#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/blocks.hpp"

namespace flatnet::opencl {

/// What `block_finish.cl` and `block_product.cl` need to know of a block's shape and its slabs.
Macros block_macros(const Block& block);

/// Prints a GPU's function for a product, or for a sum into the gradient. One whose sums are held also gets
/// `name`_finish, which stores them.
void append_block_step(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
