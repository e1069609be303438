// The network and the rows that `bench` and `tune` time.
#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// Returns the model, or else a network of the layers that the options list.
Network network_to_time(const Options& options);

/// Returns random rows, on the device if a buffer there can hold them. Otherwise they stay on the host, and
/// the timed runs include streaming them.
Tensor random_rows(Extent extent, DType type, const Device& device);

}  // namespace flatnet::cli
