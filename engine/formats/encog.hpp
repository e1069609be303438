#pragma once

#include <string_view>

#include "flatnet/network.hpp"

namespace flatnet {

/// Whether Encog wrote this, in any version and for any kind of model.
bool is_encog(std::string_view bytes);

/// A feed-forward `BasicNetwork`, in float64. Its weights are the file's, input layer first.
Network import_encog(std::string_view bytes);

}  // namespace flatnet
