// Keeps the schedules that `flatnet tune` found in the disk cache. Each is for one device, one network's
// layers, and either evaluating or training.
#pragma once

#include <optional>

#include "flatnet/export.h"
#include "schedule/plan.hpp"

namespace flatnet::tuned {

/// Stores a schedule. Without one, it erases the schedule that was stored.
FLATNET_INTERNAL void remember(const FlatNetwork& network, Purpose purpose, const DeviceInfo& device,
                               const std::optional<Schedule>& schedule);

/// Plans as `make_plan` does. If the given schedule is the default, a stored one takes its place.
Plan plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device, const Schedule& schedule);

}  // namespace flatnet::tuned
