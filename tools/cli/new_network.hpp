#pragma once

#include "all_rows.hpp"

namespace flatnet::cli {

/// The untrained network for these samples, with its scaling and labels: from `--layers`, or a sensible one.
Network new_network(const Samples& samples, AllRows& rows, const Options& options);

/// Gives a network that has no names for its columns, as an imported one, those of the samples. So it
/// does if `--target` is given, which may be another column than the one that the network learnt before.
void name_columns(Network& network, const Samples& samples, const Options& options);

}  // namespace flatnet::cli
