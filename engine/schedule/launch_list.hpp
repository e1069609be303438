// Lists the launches of an OpenCL plan with their work and their memory traffic, for `flatnet inspect` and
// the tests.
#pragma once

#include <string>
#include <vector>

#include "schedule/plan.hpp"

namespace flatnet {

struct Launch {
  std::string name;
  std::size_t groups = 0;  ///< It is 0 for CLBlast and for scatters, which choose their own.
  double flops = 0;
  /// The bytes that it reads and writes in global memory, with the weights counted once.
  std::size_t bytes = 0;
  std::size_t gradient_bytes = 0;  ///< The part of `bytes` that belongs to the gradient.
};

/// Returns the work-groups of a layered step in the CPU style.
std::size_t cpu_groups(const Plan& plan, const Step& step, std::size_t rows);

/// Returns the launches for `rows` rows of each member, which are at most `launch_rows`. In training the list
/// ends with the update, unless the fused launch takes whole steps. The launch that packs a CPU's weights is
/// left out.
std::vector<Launch> launches_of(const Plan& plan, std::size_t rows);

}  // namespace flatnet
