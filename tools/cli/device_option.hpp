// Opens the devices that `--device` names.
#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// Returns the listed devices with their shares. A rank gets only its own part of the machine's devices.
DeviceShares devices_of(const Options& options);
/// Returns the device for work that takes only one. Throws if several are listed.
Device device_of(const Options& options);
/// Returns an evaluator on these devices. Among ranks, it resolves `auto` at once.
Evaluator evaluator_for(Network network, const DeviceShares& devices, const Options& options);

}  // namespace flatnet::cli
