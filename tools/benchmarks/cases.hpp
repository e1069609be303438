#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "flatnet/flatnet.hpp"

namespace flatnet::timer {

/// Does the work once and gives its result.
using Case = std::function<Tensor()>;
using Cases = std::map<std::string, Case>;

/// A file of raw floats, in rows of so many.
Tensor read_floats(const std::filesystem::path& path, std::size_t columns,
                   const Device& device = Device::host());

Cases tensor_cases(const std::filesystem::path& folder, const Device& device);
/// Reads 64 MiB on all cores.
Case read_case();
/// `name` is WORK:NETWORK:ROWS:BATCH. The folder has the network's weights, inputs and targets.
Case network_case(const std::string& name, const std::filesystem::path& folder, const Device& device);
/// `parts` are LANGUAGE, WORK, ROWS and CALLS. The folder has model.flatnet, and its inputs and targets.
Case interface_case(const std::vector<std::string>& parts, const std::filesystem::path& folder);
/// The network's embedded OpenCL function in a kernel, for one row or several at a time. The rows are a
/// multiple of 256.
Case kernel_case(const Network& network, const Tensor& inputs, const Tensor& outputs, bool several);

}  // namespace flatnet::timer
