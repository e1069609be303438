#pragma once

#include <optional>

#include "schedule/plan.hpp"

/// The schedules that `flatnet tune` found, for one device, one network's layers, and evaluating or training.
namespace flatnet::tuned {

/// No schedule forgets the one that was found.
void remember(const FlatNetwork& network, Purpose purpose, const DeviceInfo& device,
              const std::optional<Schedule>& schedule);

/// As `make_plan`, but a schedule that leaves everything open stands for the one that was found, if there is
/// one.
Plan plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device, const Schedule& schedule);

}  // namespace flatnet::tuned
