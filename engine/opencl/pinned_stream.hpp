#pragma once

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

/// The back end and its runtime must outlive it.
std::unique_ptr<Stream> pinned_stream(Backend& backend, Runtime& runtime);

}  // namespace flatnet::opencl
