// Prints a GPU's products and sums, by choosing the macros of cl/block_product.cl and its relatives.
#pragma once

#include <string>

#include "opencl/source.hpp"
#include "schedule/blocks.hpp"

namespace flatnet::opencl {

/// Returns the macros that describe a block's shape and its slabs.
Macros block_macros(const Block& block);

/// Return the macros LEFT and RIGHT of block_product.cl, for a matrix at `start` with these strides.
Macros::value_type left_macro(std::string_view start, std::string_view row_step, std::string_view k_step);
Macros::value_type right_macro(std::string_view start, std::string_view k_step, std::string_view column_step,
                               std::string_view space = "global");

/// Prints a GPU's function for a product, or for a sum into the gradient. If the step keeps its sums in
/// registers, the kernel stores them later by calling `<name>_finish`.
void append_block_step(Source& source, const Plan& plan, const Step& step, const std::string& name);

}  // namespace flatnet::opencl
