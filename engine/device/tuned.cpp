#include "device/tuned.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstring>

#include "core/basics.hpp"
#include "device/disk_cache.hpp"
#include "flatnet/error.hpp"
#include "network/layers.hpp"

namespace flatnet::tuned {
namespace {

using Fields = std::array<std::uint64_t, 8>;

std::string key_of(const FlatNetwork& network, Purpose purpose, const DeviceInfo& device) {
  std::string key =
      fmt::format("schedule 2 for purpose {} in {} on {}, {}, {} units", static_cast<int>(purpose),
                  to_string(network.precision), device.name, device.driver, device.compute_units);
  for (std::size_t index = 0; index < network.layers.size(); ++index) {
    const Layer& layer = network.layers[index];
    key += fmt::format("\n{} of {}: {}, {} weights, {}", to_string(layer.kind), fmt::join(layer.sources, ","),
                       to_string(network.layer_shapes[index]), network.weight_index[index + 1],
                       layer.activation.text);
  }
  return key;
}

std::optional<Schedule> recall(const std::string& key) {
  const std::optional<std::string> bytes = disk_cache::read(disk_cache::Shelf::schedules, key);
  Fields fields{};
  if (!bytes || bytes->size() != sizeof(fields)) return std::nullopt;
  std::memcpy(fields.data(), bytes->data(), sizeof(fields));
  return Schedule{.path = static_cast<Path>(fields[0]),
                  .style = static_cast<Style>(fields[1]),
                  .products = static_cast<Products>(fields[2]),
                  .tile_rows = fields[3],
                  .lanes = static_cast<Lanes>(fields[4]),
                  .group_size = fields[5],
                  .slab_depth = fields[6],
                  .held_values = fields[7]};
}

}  // namespace

void remember(const FlatNetwork& network, Purpose purpose, const DeviceInfo& device,
              const std::optional<Schedule>& schedule) {
  const std::string key = key_of(network, purpose, device);
  if (!schedule) return disk_cache::erase(disk_cache::Shelf::schedules, key);
  const auto code = [](auto choice) { return static_cast<std::uint64_t>(choice); };
  const Fields fields{code(schedule->path), code(schedule->style), code(schedule->products),
                      schedule->tile_rows,  code(schedule->lanes), schedule->group_size,
                      schedule->slab_depth, schedule->held_values};
  disk_cache::write(disk_cache::Shelf::schedules, key,
                    {reinterpret_cast<const char*>(fields.data()), sizeof(fields)});
}

Plan plan(const FlatNetwork& network, const Goal& goal, const DeviceInfo& device, const Schedule& schedule) {
  const bool open = schedule == Schedule{} && goal.members == 1 && !goal.formulas() && goal.directions == 0 &&
                    (goal.purpose() == Purpose::outputs || goal.purpose() == Purpose::training);
  if (const std::optional<Schedule> found =
          open ? recall(key_of(network, goal.purpose(), device)) : std::nullopt) {
    try {
      Plan planned = make_plan(network, goal, device, *found);
      planned.tuned = true;
      return planned;
    } catch (const ResourceError&) {  // NOLINT(bugprone-empty-catch): another loss or a lower limit needs
                                      // more room.
    }
  }
  return make_plan(network, goal, device, schedule);
}

}  // namespace flatnet::tuned
