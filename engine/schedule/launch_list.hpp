#pragma once

#include <string>
#include <vector>

#include "schedule/plan.hpp"

namespace flatnet {

/// One launch on an OpenCL device, as people and tests look at it.
struct Launch {
  std::string name;
  std::size_t groups = 0;  ///< It is 0 for CLBlast's and a table's, which choose their own.
  double flops = 0;
  /// What it reads and writes in global memory, with the weights counted once.
  std::size_t bytes = 0;
  std::size_t gradient_bytes = 0;  ///< The part of those that is the gradient's.
};

/// The groups of a layered step in the CPU style.
std::size_t cpu_groups(const Plan& plan, const Step& step, std::size_t rows);

/// For so many rows of each member, which are at most `launch_rows`. In training it ends with the update,
/// unless the fused launch takes whole steps. The launch that packs a CPU's weights is left out.
std::vector<Launch> launches_of(const Plan& plan, std::size_t rows);

}  // namespace flatnet
