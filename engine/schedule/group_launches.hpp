// Spreads the launches of a GPU's layered plan over work-groups. A launch is named by the index of its first
// step.
#pragma once

#include <vector>

#include "schedule/plan.hpp"

namespace flatnet {

/// A launch's grid: the rows are split into `tiles`, and `groups` work-groups share each tile. Chained steps
/// have one group for each tile.
struct Spread {
  std::size_t groups = 1;
  std::size_t tiles = 1;
};

Spread spread_of(const Plan& plan, std::size_t launch, std::size_t rows);

/// Neighbouring steps of a gradient launch that add to the same weights. The sum over the rows is split into
/// `chunks` (split-K), and a group computes one chunk of one block. With several chunks, each has its own
/// sums in scratch, which a second launch merges.
struct GradientShare {
  Range steps;
  Range weights;
  std::size_t blocks = 1;
  std::size_t chunks = 1;

  [[nodiscard]] std::size_t scratch_elements() const { return chunks > 1 ? chunks * weights.count : 0; }
};

std::vector<GradientShare> gradient_shares(const Plan& plan, std::size_t launch, std::size_t rows);
std::size_t scratch_elements(const std::vector<GradientShare>& shares);

/// The shape of a launch that sums several copies of an array. `split` work-items share the copies of each
/// vector.
struct Merge {
  std::size_t split = 1;
  std::size_t groups = 1;
};

Merge merge_of(const Tuning& tuning, std::size_t copies, std::size_t count);
/// Returns the merge of a gradient launch's chunks. `groups` counts for each share, and is 0 if no share has
/// chunks.
Merge merge_of(const Tuning& tuning, const std::vector<GradientShare>& shares);

}  // namespace flatnet
