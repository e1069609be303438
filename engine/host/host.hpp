#pragma once

#include <memory>

#include "device/backend.hpp"

namespace flatnet::host {

const std::shared_ptr<Backend>& backend();

/// A matrix over the caller's own contiguous memory.
Matrix borrow(const void* values, DType type, Extent extent);

}  // namespace flatnet::host
