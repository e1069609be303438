#pragma once

#include <string>
#include <string_view>

#include "flatnet/network.hpp"

/// A network as source code that needs nothing of flatnet. `name` is a C identifier that starts every name in
/// the code, so that several networks can share a program. T is the network's `float` or `double`.
namespace flatnet {

/// OpenCL C for `void name_run(global const T* weights, const T* inputs, T* outputs)`, which a kernel calls
/// for one row in private memory. `weights` is a buffer of `network.flat().weights`, as T.
std::string to_opencl_c(const Network& network, std::string_view name);

/// A C99 header that holds the weights and `void name_run(const T* inputs, T* outputs)`.
std::string to_c_header(const Network& network, std::string_view name);

}  // namespace flatnet
