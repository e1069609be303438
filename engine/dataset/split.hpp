// Splits a data set into training rows and validation rows.
#pragma once

#include <cstdint>

#include "ranks/shard.hpp"

namespace flatnet {

struct Split {
  Dataset training;
  Dataset validation;
  Shard training_shard{};
  Shard validation_shard{};
};

/// Holds out a random share of the rows. Both parts are copied to the host, and keep the rows' order. For a
/// stratified split, `class_outputs` is the network's number of outputs, and otherwise it is 0. A stratified
/// split takes the share from each class, but never takes a class's only row.
Split split(const Dataset& data, double share, std::uint64_t seed, std::size_t class_outputs,
            const Shard& shard = {});

/// Returns which rows `split` holds out. `classes` has each row's class, or all zeros if there are no
/// classes.
std::vector<bool> held_rows(const std::vector<float>& classes, double share, std::uint64_t seed);

}  // namespace flatnet
