#pragma once

#include <CL/cl.h>

#include <string>

#include "flatnet/device.hpp"

/// What a driver says of a device. Both throw Boost.Compute's error if it does not answer.
namespace flatnet::opencl {

bool is_usable(cl_device_id handle);
DeviceInfo describe(cl_device_id handle, std::string id);

}  // namespace flatnet::opencl
