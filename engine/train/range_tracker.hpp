// Notes the lowest and the highest value of each input over all the rows that a network is trained on.
#pragma once

#include "flatnet/network.hpp"
#include "flatnet/ranks.hpp"

namespace flatnet {

class FLATNET_INTERNAL RangeTracker {
 public:
  /// `start` may be empty.
  RangeTracker(std::size_t inputs, InputRange start);

  /// Takes in some rows, but not those whose `weights` are all 0. For rows on a device it only queues work.
  void add(const Tensor& inputs, const Tensor& weights = {});
  /// Takes in what the other ranks have seen. Every rank must call this.
  void share(Ranks& ranks);
  /// The range is empty if it is not known, as after sparse rows.
  [[nodiscard]] InputRange range() const;

 private:
  void add_on_device(const Tensor& inputs);
  /// Takes in the finite values of the rows that count, one value at a time.
  void add_carefully(const Tensor& inputs, const Tensor& weights);
  /// Returns `seen_`, widened by what a device has found.
  [[nodiscard]] InputRange all_seen() const;

  InputRange seen_;   ///< An input that has had no value yet reaches from +inf to -inf.
  Tensor on_device_;  ///< Three rows: the lowest values, the highest, and scratch.
};

}  // namespace flatnet
