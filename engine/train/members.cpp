#include "train/members.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "host/threads.hpp"
#include "network/layers.hpp"
#include "network/precision.hpp"

namespace flatnet {
namespace {

using Indexes = std::vector<std::size_t>;

/// Returns the indexes of the networks, in a group for each shape.
std::vector<Indexes> sort_by_shape(const std::vector<Network>& networks) {
  std::vector<Indexes> groups;
  std::map<std::vector<std::uint32_t>, Indexes> groups_by_counts;
  for (std::size_t index = 0; index < networks.size(); ++index) {
    const FlatNetwork& own = networks[index].flat();
    Indexes& alike = groups_by_counts[own.layer_counts];
    const auto found = std::ranges::find_if(alike, [&](std::size_t group) {
      const FlatNetwork& other = networks[groups[group][0]].flat();
      return other.layers == own.layers && other.layer_shapes == own.layer_shapes;
    });
    if (found != alike.end()) {
      groups[*found].push_back(index);
    } else {
      alike.push_back(groups.size());
      groups.push_back({index});
    }
  }
  return groups;
}

/// Returns these networks' weights one after another, as a tensor of `rows` rows.
Tensor joined_weights(const std::vector<Network>& networks, const Indexes& which, std::size_t rows) {
  std::vector<double> all;
  for (const std::size_t index : which)
    std::ranges::copy(networks[index].flat().weights, std::back_inserter(all));
  return Tensor::from(all, {rows, all.size() / rows});
}

}  // namespace

CompiledMembers::Family::Family(const FlatNetwork& shape, const Goal& goal, const Tensor& values,
                                const Device& device, const Schedule& schedule)
    : compiled(shape, goal, device, schedule),
      weights(Tensor::uninitialized(values.extent(), shape.precision, device)) {
  load(values);
}

void CompiledMembers::Family::load(const Tensor& values) const {
  const Plan& plan = compiled.plan();
  if (!plan.goal.as<task::MixedOutputs>() && std::ranges::any_of(plan.network.layers, &Layer::positive)) {
    for (std::size_t member = 0; member < values.rows(); ++member)
      check_positive_weights(plan.network, values.view({member, 1}).to_vector<double>());
  }
  if (values.type() == DType::f64 && weights.type() == DType::f32) {
    // Converting the tensor would make a weight that is too large infinite. This throws instead.
    std::vector<double> wide = values.to_vector<double>();
    round_weights(wide, DType::f32);
  }
  weights.copy_from(values.to(weights.type()));
  compiled.load_weights(weights.matrix());
}

CompiledMembers::CompiledMembers(const Network& shape, const Tensor& weights, const Device& device,
                                 const Schedule& schedule) {
  families_.emplace_back(shape.flat(), Goal{.members = weights.rows()}, weights, device, schedule);
}

CompiledMembers::CompiledMembers(const std::vector<Network>& networks, const Device& device,
                                 const Schedule& schedule) {
  const std::vector<Indexes> groups = sort_by_shape(networks);
  if (groups.size() > 1 && device.info().kind != DeviceKind::host &&
      std::ranges::all_of(networks, [](const Network& each) { return can_interpret(each.flat()); })) {
    std::vector<FlatNetwork> shapes;
    shapes.reserve(networks.size());
    for (const Network& network : networks) shapes.push_back(without_weights(network.flat()));
    const FlatNetwork largest = *std::ranges::max_element(
        shapes, {}, [](const FlatNetwork& shape) { return shape.layer_index.back(); });
    const Goal goal{.task = task::MixedOutputs{std::make_shared<std::vector<FlatNetwork>>(std::move(shapes))},
                    .members = networks.size()};
    Indexes all(networks.size());
    std::iota(all.begin(), all.end(), 0);
    families_.emplace_back(
        largest, goal, joined_weights(networks, all, 1), device,
        Schedule{.path = Path::table, .style = schedule.style, .launch_rows = schedule.launch_rows});
    return;
  }
  places_.resize(networks.size());
  for (const Indexes& group : groups) {
    families_.emplace_back(networks[group[0]].flat(), Goal{.members = group.size()},
                           joined_weights(networks, group, group.size()), device, schedule);
    for (std::size_t index = 0; index < group.size(); ++index)
      places_[group[index]] = {&families_.back(), index};
  }
}

void CompiledMembers::set_weights(const Tensor& weights) { families_.front().load(weights); }

void CompiledMembers::set_weights(std::size_t member, std::span<const double> weights) {
  const Family& family = families_.front();
  upload(weights, family.weights.matrix().row_range(member, 1));
  family.compiled.load_weights(family.weights.matrix());
}

void CompiledMembers::run(const Job& job) {
  const Compiled& first = families_.front().compiled;
  if (families_.size() == 1) {
    first.run(job, *workspaces_.borrow());
    return;
  }
  const std::size_t threads =
      first.backend().is_host() ? host::threads_for(places_.size() * job.rows * 256) : 1;
  host::in_parallel(threads, [&](host::Share share) {
    const auto workspace = workspaces_.borrow();
    for (std::size_t member = share.index; member < places_.size(); member += share.count) {
      Job own = job.of_members({member, 1});
      own.members.first = places_[member].index;
      places_[member].family->compiled.run(own, *workspace);
    }
  });
}

}  // namespace flatnet
