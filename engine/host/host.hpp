// The host's back end: the `Backend` that computes on this process's own processor and memory.
#pragma once

#include <memory>

#include "device/backend.hpp"

namespace flatnet::host {

const std::shared_ptr<Backend>& backend();

}  // namespace flatnet::host
