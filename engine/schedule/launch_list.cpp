#include "schedule/launch_list.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/group_launches.hpp"

namespace flatnet {
namespace {

std::size_t weights_read(const Step& step) {
  return step.product() != nullptr && !step.adds_to_gradient() ? step.product()->contract.weight_range().count
                                                               : 0;
}

/// Returns the values in each row that a step loads from the job or stores to it.
std::size_t port_width(const Step& step) {
  return step.as<ir::Load>() || step.as<ir::Store>() ? step.widest_row() * step.slots().size() : 0;
}

class LaunchList {
 public:
  LaunchList(const Plan& plan, std::size_t rows) : plan_(plan), rows_(rows), element_(size_of(plan.type())) {}

  std::vector<Launch> make() {
    if (plan_.path() == Path::fused) add_fused();
    for (std::size_t step = 0; plan_.path() == Path::layered && step < plan_.steps.size();
         step = plan_.end_of_launch(step)) {
      if (!plan_.steps[step].place.on_host && !plan_.steps[step].as<Transfer>()) add_layered(step);
    }
    add_scatters();
    if (plan_.goal.purpose() == Purpose::training) add_updates();
    return launches_;
  }

 private:
  static void add_gradient_bytes(Launch& launch, std::size_t bytes) {
    launch.gradient_bytes += bytes;
    launch.bytes += bytes;
  }

  void add_fused() {
    const std::size_t members = plan_.goal.members;
    const auto [parts, groups] = plan_.partition(rows_, members, plan_.tile().groups);
    const std::size_t tiles = ceil_div(ceil_div(rows_, parts), plan_.tile_rows());
    Launch launch{"fused", groups, plan_.flops_per_row * static_cast<double>(rows_ * members),
                  members * plan_.dense_weight_count() * element_};
    for (const Step& step : plan_.steps) {
      const std::size_t width = step.as<Transfer>() ? step.widest_row() : port_width(step);
      launch.bytes += members * rows_ * width * (step.place.repeated ? plan_.directions : 1) * element_;
      // Adding to sums is a read and a write, but a copy's first sum need not read.
      const KeptSums& kept = step.place.kept;
      const std::size_t stores = kept.first == none ? tiles : kept.shared ? 0 : 1;
      const std::size_t in_scratch = kept.first == none || kept.in_registers ? 0 : tiles;
      const std::size_t visits =
          2 * (stores + in_scratch) - (stores > 0 && plan_.overwrites_gradient() ? 1 : 0);
      add_gradient_bytes(launch, members * parts * visits * step.gradient_range().count * element_);
    }
    launches_.push_back(launch);
  }

  [[nodiscard]] std::string name_of(std::span<const Step> steps) const {
    const Stage& first = plan_.stages[steps.front().place.stage];
    std::string name =
        first.layer == none ? first.name : fmt::format("layer {}: {}", first.layer, first.name);
    if (steps.front().adds_to_gradient()) return steps.size() > 1 ? "gradients" : name + ", gradient";
    return steps.size() > 1 ? fmt::format("{}, and {} more steps", name, steps.size() - 1) : name;
  }

  void add_layered(std::size_t first) {
    const std::span steps = std::span(plan_.steps).subspan(first, plan_.end_of_launch(first) - first);
    Launch launch{name_of(steps)};
    if (const std::size_t length = steps[0].place.loop.steps; length > 0)
      launch.name +=
          fmt::format(", {} {} steps", plan_.launch_has_loop(first) ? "looping over" : "at each of", length);
    for (const Step& step : steps) {
      launch.flops += step_flops(step) * static_cast<double>(rows_);
      launch.bytes += (weights_read(step) + rows_ * port_width(step)) * element_;
      for (const SlotUse use : step.slots()) launch.bytes += rows_ * use.width * element_;
    }
    const bool in_groups = plan_.is_gpu_style() && steps[0].is_generated();
    if (in_groups && steps[0].adds_to_gradient())
      return add_gradients(launch, gradient_shares(plan_, first, rows_));
    if (in_groups) {
      const Spread spread = spread_of(plan_, first, rows_);
      launch.groups = spread.groups * spread.tiles;
    } else {
      const std::size_t chunks = std::min(steps[0].place.chunks, rows_);
      launch.groups = steps[0].is_generated() ? cpu_groups(plan_, steps[0], rows_) * chunks : 0;
      add_gradient_bytes(launch, 2 * chunks * steps[0].gradient_range().count * element_);
    }
    launches_.push_back(launch);
  }

  void add_gradients(Launch launch, const std::vector<GradientShare>& shares) {
    Launch merge{"merge of the gradients' slices", merge_of(plan_.tuning, shares).groups * shares.size()};
    for (const GradientShare& share : shares) {
      const std::size_t bytes = share.weights.count * element_;
      const bool chunked = share.chunks > 1;
      launch.groups += share.blocks * share.chunks;
      add_gradient_bytes(launch, share.chunks * (2 * share.steps.count - (chunked ? 1 : 0)) * bytes);
      if (chunked) add_gradient_bytes(merge, (share.chunks + 2) * bytes);
    }
    launches_.push_back(launch);
    if (merge.groups > 0) launches_.push_back(merge);
  }

  void add_scatters() {
    std::size_t touched = 0;
    for (const Scatter& scatter : plan_.scatters) {
      const ir::Lookup& lookup = scatter.lookup;
      const std::size_t reads =
          rows_ * lookup.bags * (lookup.reads_sparse_rows() ? typical_non_zeros : lookup.bag_size);
      touched += std::min(reads, lookup.entries()) * lookup.features;
      launches_.push_back(
          {plan_.is_gpu_style() ? "scatter into a table, in three launches" : "scatter into a table", 0, 0,
           reads * (2 + 2 * lookup.features) * element_});
    }
    if (touched > 0 && plan_.goal.purpose() == Purpose::training)
      launches_.push_back({"update of the tables", 0, 0, 8 * touched * element_});
  }

  void add_updates() {
    const std::size_t copies = plan_.copies_for(rows_);
    const std::vector<Range> ranges =
        plan_.goal.members > 1 ? std::vector<Range>{{0, plan_.gradient_stride()}} : plan_.dense_trainable();
    for (const Range weights : ranges) {
      if (plan_.takes_steps() && copies == 1) {
        launches_.back().name = "fused, with the update";
      } else {
        const std::size_t groups = plan_.is_gpu_style() ? merge_of(plan_.tuning, copies, weights.count).groups
                                                        : plan_.tuning.cpu_groups(weights.count);
        launches_.push_back({"update", groups});
      }
      // The weights and both their moments are read and written.
      launches_.back().bytes += 6 * weights.count * element_;
      add_gradient_bytes(launches_.back(),
                         copies * (plan_.overwrites_gradient() ? 1 : 2) * weights.count * element_);
    }
  }

  const Plan& plan_;
  std::size_t rows_;
  std::size_t element_;
  std::vector<Launch> launches_;
};

}  // namespace

std::size_t cpu_groups(const Plan& plan, const Step& step, std::size_t rows) {
  return plan.tuning.cpu_groups(rows * step.row_work());
}

std::vector<Launch> launches_of(const Plan& plan, std::size_t rows) { return LaunchList(plan, rows).make(); }

}  // namespace flatnet
