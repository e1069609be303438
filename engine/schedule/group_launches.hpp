#pragma once

#include <vector>

#include "schedule/plan.hpp"

/// How the launches of a GPU's layered plan are spread over the device. A launch is named by its first step.
namespace flatnet {

/// The rows are cut into tiles, and so many groups share each tile. Steps that share a launch have one group
/// for a tile.
struct Spread {
  std::size_t groups = 1;
  std::size_t tiles = 1;
};

Spread spread_of(const Plan& plan, std::size_t launch, std::size_t rows);

/// Neighbouring steps of a gradient launch that add to the same weights. A group takes one slice of the terms
/// of one block. With several slices each has its own sums in scratch, which a second launch merges.
struct GradientShare {
  Range steps;
  Range weights;
  std::size_t blocks = 1;
  std::size_t slices = 1;

  [[nodiscard]] std::size_t scratch_elements() const { return slices > 1 ? slices * weights.count : 0; }
};

std::vector<GradientShare> gradient_shares(const Plan& plan, std::size_t launch, std::size_t rows);
std::size_t scratch_elements(const std::vector<GradientShare>& shares);

/// A sum of so many copies of `count` values: the work-items that share a vector, and the groups.
struct Merge {
  std::size_t split = 1;
  std::size_t groups = 1;
};

Merge merge_of(const Tuning& tuning, std::size_t copies, std::size_t count);
/// Each share gets so many groups. There are none if no share has slices.
Merge merge_of(const Tuning& tuning, const std::vector<GradientShare>& shares);

}  // namespace flatnet
