// Loads an existing model as the settings ask for it.
#pragma once

#include "flatnet/export.h"
#include "table/read/run_settings.hpp"

namespace flatnet::table {

/// Returns the model at `path`, with any precision, date format and names that the settings give.
FLATNET_INTERNAL Network load_model(const std::string& path, const RunSettings& options);

/// Returns the network for a window of one step, whose rows and labels are those of its stream. A `Stream`
/// must have accepted the network.
FLATNET_INTERNAL Network with_one_step(const Network& network);

}  // namespace flatnet::table
