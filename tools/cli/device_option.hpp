#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// The devices that `--device` lists, with their shares. A rank gets its part of the machine's.
DeviceShares devices_of(const Options& options);
/// For work that takes one device.
Device device_of(const Options& options);
/// An evaluator on those devices.
Evaluator evaluator_for(Network network, const DeviceShares& devices, const Options& options);

}  // namespace flatnet::cli
