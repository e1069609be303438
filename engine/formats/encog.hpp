// Imports the `.eg` files in which Encog 3 saves a network.
#pragma once

#include <string_view>

#include "flatnet/network.hpp"

namespace flatnet {

/// Whether Encog wrote these bytes, in any version and for any kind of model.
bool is_encog(std::string_view bytes);

/// Imports a `BasicNetwork`, in float64. Its weights are the file's, input layer first. A network with
/// context neurons becomes a sequence of one step, whose stream computes what Encog does row after row.
Network import_encog(std::string_view bytes);

}  // namespace flatnet
