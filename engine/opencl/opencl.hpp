// The entry to the OpenCL back end for the rest of the engine.
#pragma once

#include <memory>
#include <vector>

#include "device/backend.hpp"
#include "flatnet/export.h"

namespace flatnet::opencl {

class Runtime;

/// Returns a back end for each usable device. The first call loads the drivers.
const std::vector<std::shared_ptr<Backend>>& backends();
/// Returns a back end on a caller's `cl_command_queue`. Unlike those above, it is freed with its last owner.
std::shared_ptr<Backend> backend_for(void* queue);
/// Returns an OpenCL back end's runtime. It throws for the host.
FLATNET_INTERNAL Runtime& runtime_behind(Backend& backend);

}  // namespace flatnet::opencl
