#pragma once

#include <memory>
#include <vector>

#include "device/backend.hpp"

namespace flatnet::opencl {

class Runtime;

/// One for each usable device. The first call loads the drivers.
const std::vector<std::shared_ptr<Backend>>& backends();
/// The one for a caller's `cl_command_queue`. It lives as long as it is held.
std::shared_ptr<Backend> backend_for(void* queue);
/// Throws for the host.
Runtime& runtime_behind(Backend& backend);

}  // namespace flatnet::opencl
