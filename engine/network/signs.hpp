#pragma once

#include <vector>

#include "expr/activation.hpp"
#include "flatnet/flat_network.hpp"

namespace flatnet {

/// For each layer, what is known of the values that its activation takes, whatever the weights and inputs.
std::vector<expr::Sign> activation_input_signs(const FlatNetwork& network);

}  // namespace flatnet
