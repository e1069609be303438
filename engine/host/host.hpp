#pragma once

#include <memory>

#include "device/backend.hpp"

namespace flatnet::host {

const std::shared_ptr<Backend>& backend();

}  // namespace flatnet::host
