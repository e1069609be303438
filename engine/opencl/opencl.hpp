#pragma once

#include <memory>
#include <vector>

#include "device/backend.hpp"

namespace flatnet::opencl {

/// One for each usable device. The first call loads the drivers.
const std::vector<std::shared_ptr<Backend>>& backends();

}  // namespace flatnet::opencl
