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

/// Holds a seeded share of the rows out, and copies both parts to the host in their own order. If
/// `class_outputs` is the network's outputs and not 0, it takes that share of each class, but never a class's
/// only row.
Split split(const Dataset& data, double share, std::uint64_t seed, std::size_t class_outputs,
            const Shard& shard = {});

/// The rows that `split` holds out, given each row's class or all 0.
std::vector<bool> held_rows(const std::vector<float>& classes, double share, std::uint64_t seed);

}  // namespace flatnet
