// Asks a driver about a device. Both functions throw Boost.Compute's error if the driver does not answer.
#pragma once

#include <CL/cl.h>

#include <string>

#include "flatnet/device.hpp"

namespace flatnet::opencl {

bool is_usable(cl_device_id handle);
DeviceInfo describe(cl_device_id handle, std::string id);

}  // namespace flatnet::opencl
