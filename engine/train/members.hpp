// The members of a population, compiled to be evaluated together, with their weights on the device.
#pragma once

#include <list>
#include <vector>

#include "core/pool.hpp"
#include "device/compiled.hpp"
#include "flatnet/network.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

class CompiledMembers {
 public:
  CompiledMembers(const std::vector<Network>& networks, const Device& device, const Schedule& schedule);
  CompiledMembers(const Network& shape, const Tensor& weights, const Device& device,
                  const Schedule& schedule);

  [[nodiscard]] bool have_one_shape() const {
    return families_.size() == 1 && !families_.front().compiled.plan().goal.as<task::MixedOutputs>();
  }
  /// Returns a row of weights for each member. The members must have one shape.
  [[nodiscard]] const Tensor& weights() const { return families_.front().weights; }
  void set_weights(const Tensor& weights);
  void set_weights(std::size_t member, std::span<const double> weights);

  /// The job covers all the members, and its matrices are on the device.
  void run(const Job& job);

 private:
  /// The members that share a plan.
  struct Family {
    Compiled compiled;
    Tensor weights;

    Family(const FlatNetwork& shape, const Goal& goal, const Tensor& values, const Device& device,
           const Schedule& schedule);
    void load(const Tensor& values) const;
  };
  struct Place {
    const Family* family;
    std::size_t index;
  };

  std::list<Family> families_;
  std::vector<Place> places_;  ///< Each member's family, and its index in that family.
  Pool<Workspace> workspaces_;
};

}  // namespace flatnet
