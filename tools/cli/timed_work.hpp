#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// The model, or else the layers that the options list.
Network network_to_time(const Options& options);

/// On the device if a buffer there can hold it; otherwise runs include streaming it from the host.
Tensor random_rows(Extent extent, DType type, const Device& device);

}  // namespace flatnet::cli
