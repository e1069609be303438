// Imports the `.eg` files in which Encog 3 saves a network.
#pragma once

#include <string_view>

#include "flatnet/network.hpp"

namespace flatnet {

/// Whether Encog wrote these bytes, in any version and for any kind of model.
bool is_encog(std::string_view bytes);

/// Imports a feed-forward `BasicNetwork`, in float64. Its weights are the file's, input layer first.
Network import_encog(std::string_view bytes);

}  // namespace flatnet
