// Shapes the blocks in which a GPU's work-group computes a matrix product or a long sum. The opening of
// cl/block_product.cl draws a block, with its register tiles and slabs.
#pragma once

#include "schedule/plan.hpp"

namespace flatnet {

/// A product's M, N and K. A grouped convolution is `groups` independent products of this size.
struct ProductSize {
  std::size_t rows = 1;
  std::size_t columns = 1;
  std::size_t depth = 1;
  std::size_t groups = 1;
};

/// How an operand of a product gets into local memory.
enum class Staging : std::uint8_t {
  in_place,      ///< It is in the tile already.
  along_depth,   ///< It is copied a slab at a time, from memory that is contiguous along K.
  across_depth,  ///< The same, from memory that is contiguous along M or N.
};

/// The part of a product's result that one work-group computes at a time. It is `down` x `across` register
/// tiles. Each tile has `split_k` work-items, which each sum a share of the K dimension.
struct Block {
  static constexpr std::size_t lanes = 4;

  RegisterTile tile{lanes, 1};
  std::size_t down = 1;
  std::size_t across = 1;
  std::size_t split_k = 1;
  Staging left = Staging::in_place;
  Staging right = Staging::in_place;
  std::size_t slab = 0;     ///< The steps of K that are staged in local memory at a time.
  std::size_t padding = 0;  ///< Widens a slab that is staged along K, against bank conflicts.

  [[nodiscard]] std::size_t rows() const { return down * tile.rows; }
  [[nodiscard]] std::size_t columns() const { return across * tile.vectors * lanes; }
  /// The elements from one step of K to the next in an operand's slab, or 0 if the operand is not staged.
  [[nodiscard]] std::size_t left_pitch() const { return pitch(left, rows()); }
  [[nodiscard]] std::size_t right_pitch() const { return pitch(right, columns()); }
  [[nodiscard]] std::size_t slab_elements() const { return slab * (left_pitch() + right_pitch()); }
  /// Returns how many blocks cover a product.
  [[nodiscard]] std::size_t count(const ProductSize& size) const {
    return size.groups * ceil_div(size.rows, rows()) * ceil_div(size.columns, columns());
  }

 private:
  [[nodiscard]] std::size_t pitch(Staging staging, std::size_t width) const {
    return staging == Staging::in_place ? 0 : width + (staging == Staging::along_depth ? padding : 0);
  }
};

/// Two kinds of step are computed in blocks: matrix products, and gradients that are a plain sum for each
/// weight, such as a bias's. `product_size` and `block_of` take only such steps.
bool is_block_product(const Step& step);
bool is_block_sum(const Step& step);
ProductSize product_size(const Step& step, std::size_t rows);
Block block_of(const Plan& plan, const Step& step);

/// Returns the block for `ops::gemm`. There are only a few such blocks, so that products of any sizes share
/// their programs.
Block general_block(const Tuning& tuning, const ProductSize& size, Staging left, Staging right);

/// Returns how many work-items share the reduction of one slice.
std::size_t reduction_split(const Plan& plan, const Step& step);
/// Returns how many work-items a map with reductions gives to one row, before it splits any slice.
std::size_t reduction_items(const FusedMap& map);

/// Returns the local memory that these steps need for slabs, and for adding up split sums.
std::size_t staging_elements(const Plan& plan, std::size_t first_step, std::size_t end);

}  // namespace flatnet
