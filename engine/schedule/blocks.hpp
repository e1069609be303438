#pragma once

#include "schedule/plan.hpp"

/// How a GPU's group shares a block of a product or of a sum among its work-items.
namespace flatnet {

/// So many `groups` of a rows x columns result, whose cells are each a sum of `depth` terms.
struct ProductSize {
  std::size_t rows = 1;
  std::size_t columns = 1;
  std::size_t depth = 1;
  std::size_t groups = 1;
};

/// How an operand of a product gets into local memory.
enum class Staging : std::uint8_t {
  in_place,     ///< It is in the tile already.
  along_depth,  ///< It is copied a slab at a time, and a sum's terms are neighbours where it comes from.
  across_depth,
};

/// The items are `ways` layers of `down` x `across` register tiles. The layers split each sum.
struct Block {
  static constexpr std::size_t lanes = 4;

  RegisterTile tile{lanes, 1};
  std::size_t down = 1;
  std::size_t across = 1;
  std::size_t split_k = 1;
  Staging left = Staging::in_place;
  Staging right = Staging::in_place;
  std::size_t slab = 0;     ///< The terms that are staged at a time.
  std::size_t padding = 0;  ///< Of a slab that is written along the depth, against bank conflicts.

  [[nodiscard]] std::size_t rows() const { return down * tile.rows; }
  [[nodiscard]] std::size_t columns() const { return across * tile.vectors * lanes; }
  /// Of one term in a slab. It is 0 for an operand that is in place.
  [[nodiscard]] std::size_t left_pitch() const { return pitch(left, rows()); }
  [[nodiscard]] std::size_t right_pitch() const { return pitch(right, columns()); }
  [[nodiscard]] std::size_t slab_elements() const { return slab * (left_pitch() + right_pitch()); }
  [[nodiscard]] std::size_t count(const ProductSize& size) const {
    return size.groups * ceil_div(size.rows, rows()) * ceil_div(size.columns, columns());
  }

 private:
  [[nodiscard]] std::size_t pitch(Staging staging, std::size_t width) const {
    return staging == Staging::in_place ? 0 : width + (staging == Staging::along_depth ? padding : 0);
  }
};

/// Whether a step is a matrix product, and whether it is a plain sum for each weight. Only those have blocks.
bool is_block_product(const Step& step);
bool is_block_sum(const Step& step);
ProductSize product_size(const Step& step, std::size_t rows);
Block block_of(const Plan& plan, const Step& step);

/// Of `ops::gemm`. There are only a few such blocks, so that products of any sizes share their programs.
Block general_block(const Tuning& tuning, const ProductSize& size, Staging left, Staging right);

/// The work-items that share each line of a map's reductions.
std::size_t reduction_split(const Plan& plan, const Step& step);
/// The items among which a map with reductions divides one row, before any share a line.
std::size_t reduction_items(const FusedMap& map);

/// The local memory that these steps need for slabs and for adding up sums.
std::size_t staging_elements(const Plan& plan, std::size_t first_step, std::size_t end);

}  // namespace flatnet
