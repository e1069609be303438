#pragma once

#include <cstdint>

#include "flatnet/tensor.hpp"

namespace flatnet {

struct Split {
  Dataset training;
  Dataset validation;
};

/// Holds a seeded share of the rows out, and copies both parts to the host in their own order. With
/// `by_class` it takes that share of each class, but never a class's only row.
Split split(const Dataset& data, double share, std::uint64_t seed, bool by_class);

}  // namespace flatnet
