// Shapes the blocks in which a GPU's work-group computes a matrix product or a long sum. The opening of
// cl/block_product.cl draws a block, with its register tiles and slabs.
#pragma once

#include <numeric>

#include "schedule/plan.hpp"

namespace flatnet {

/// A product's M, N and K. A grouped convolution is `groups` independent products of this size.
struct ProductSize {
  std::size_t rows = 1;
  std::size_t columns = 1;
  std::size_t depth = 1;
  std::size_t groups = 1;
};

/// Where a product's work-items read an operand.
enum class Staging : std::uint8_t {
  in_place,  ///< It is in the tile already.
  slab,      ///< It is copied to local memory, a slab at a time.
  direct,    ///< It stays in global memory, since the device has no other.
};

struct BlockOperand {
  Staging staging = Staging::in_place;
  bool along_depth = true;  ///< It is contiguous along K, and not along M or N.
  bool in_vectors = false;  ///< Its slabs can be copied in aligned vectors.

  bool operator==(const BlockOperand&) const = default;
};

/// The part of a product's result that one work-group computes at a time. It is `down` x `across` register
/// tiles. Each tile has `split_k` work-items, which each sum a share of the K dimension.
struct Block {
  static constexpr std::size_t lanes = 4;
  /// With a larger split, adding up the partial sums would take longer than computing them.
  static constexpr std::size_t most_split = 64;

  RegisterTile tile{lanes, 1};
  std::size_t down = 1;
  std::size_t across = 1;
  std::size_t split_k = 1;
  BlockOperand left{};
  BlockOperand right{};
  std::size_t slab = 0;        ///< The steps of K that are staged in local memory at a time.
  std::size_t k_step = lanes;  ///< The steps of K in one iteration of a work-item's loop.

  /// Returns the least odd number of vectors that holds `width` elements, as elements. Rows that are so far
  /// apart are aligned, and neighbouring rows lie in different banks.
  static constexpr std::size_t odd_pitch(std::size_t width) { return (ceil_div(width, lanes) | 1U) * lanes; }

  [[nodiscard]] std::size_t rows() const { return down * tile.rows; }
  [[nodiscard]] std::size_t columns() const { return across * tile.vectors * lanes; }
  [[nodiscard]] std::size_t items() const { return down * across * split_k; }
  /// The register tiles whose rows interleave, as PATCH_DOWN in cl/block_layout.cl.
  [[nodiscard]] std::size_t patch_down() const { return std::gcd(down, std::size_t{8}); }
  /// The elements from one contiguous run to the next in an operand's slab, or 0 if it has no slab.
  [[nodiscard]] std::size_t left_pitch() const {
    return left.staging != Staging::slab ? 0 : left.along_depth ? odd_pitch(slab) : rows();
  }
  [[nodiscard]] std::size_t right_pitch() const {
    return right.staging != Staging::slab ? 0 : right.along_depth ? odd_pitch(columns()) : columns();
  }
  [[nodiscard]] std::size_t slab_elements() const {
    return (left.along_depth ? rows() : slab) * left_pitch() + slab * right_pitch();
  }
  /// Returns how many blocks cover a product.
  [[nodiscard]] std::size_t count(const ProductSize& size) const {
    return size.groups * ceil_div(size.rows, rows()) * ceil_div(size.columns, columns());
  }

  bool operator==(const Block&) const = default;
};

/// Two kinds of step are computed in blocks: matrix products, and gradients that are a plain sum for each
/// weight, such as a bias's. `product_size` and `block_of` take only such steps.
bool is_block_product(const Step& step);
bool is_block_sum(const Step& step);
ProductSize product_size(const Step& step, std::size_t rows);
Block block_of(const Plan& plan, const Step& step);

/// Returns the block for `ops::gemm`. There are only a few such blocks, so that products of any sizes share
/// their programs.
Block general_block(const Tuning& tuning, const ProductSize& size, bool left_along_depth,
                    bool right_along_depth);

/// Returns how many work-items share the reduction of one slice.
std::size_t reduction_split(const Plan& plan, const Step& step);
/// Returns how many work-items a map with reductions gives to one row, before it splits any slice.
std::size_t reduction_items(const FusedMap& map);

/// Returns how many vectors each work-item reads at once when it copies a tile's rows of this width.
std::size_t vectors_in_flight(const Plan& plan, std::size_t width);

/// Returns the local memory that these steps need for slabs, and for adding up split sums.
std::size_t staging_elements(const Plan& plan, std::size_t first_step, std::size_t end);

}  // namespace flatnet
