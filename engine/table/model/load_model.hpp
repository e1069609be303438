// Loads an existing model as the settings ask for it.
#pragma once

#include "flatnet/export.h"
#include "table/read/run_settings.hpp"

namespace flatnet::table {

/// Returns the model at `path`, with any precision, date format and class names that the settings give.
FLATNET_INTERNAL Network load_model(const std::string& path, const RunSettings& options);

}  // namespace flatnet::table
