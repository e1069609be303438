#pragma once

#include <cstdint>

#include "train/loss_parts.hpp"

namespace flatnet {

/// A number above 0 that tells these rows from others. Every rank calls it, and it does not depend on how
/// many they are.
std::uint64_t fingerprint(const LossParts& parts);

}  // namespace flatnet
