// Finds the fastest block for a product on a GPU, by an estimate of the instructions and the cycles of local
// memory that each shape takes.
#pragma once

#include "schedule/blocks.hpp"

namespace flatnet {

/// What a block may be.
struct BlockLimits {
  std::size_t accumulators;  ///< The most vectors in a register tile.
  std::size_t rows;
  std::size_t columns;
  bool splits = false;  ///< Work-items that are left without a register tile are used for split-K.
};

/// A product, with the ways in which its operands can be read.
struct BlockProblem {
  ProductSize size;
  BlockOperand left;
  BlockOperand right;
  std::size_t capacity;  ///< The local memory that the slabs should stay within, in elements.
};

Block fastest_block(const Tuning& tuning, const BlockProblem& problem, const BlockLimits& limits);

/// Estimates the time of a whole product in these blocks. The unit is one instruction of 32 work-items.
double block_cost(const Tuning& tuning, const Block& block, const ProductSize& size);

}  // namespace flatnet
