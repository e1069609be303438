#pragma once

#include "samples.hpp"

namespace flatnet::cli {

/// The untrained network for these samples, with its scaling and labels: from `--layers`, or a sensible one.
Network new_network(const Samples& samples, const Options& options);

}  // namespace flatnet::cli
