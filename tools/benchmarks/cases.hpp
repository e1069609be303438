// The cases that flatnet_timer can time. A case is prepared once, from files in a folder, and run many times.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "flatnet/flatnet.hpp"

namespace flatnet::timer {

/// Does the work once and returns its result.
using Case = std::function<Tensor()>;
using Cases = std::map<std::string, Case>;

/// Reads a file of raw floats as a tensor with `columns` columns.
Tensor read_floats(const std::filesystem::path& path, std::size_t columns,
                   const Device& device = Device::host());
/// Throws the C interface's latest error, unless the status is FLATNET_OK.
void check(int status);

/// Returns every tensor operation by its name in tensors.py. The folder has the matrices a, b and c.
Cases tensor_cases(const std::filesystem::path& folder, const Device& device);
/// Returns a case that reads 64 MiB on all cores, to measure the memory's bandwidth.
Case read_case();
/// Returns the case named WORK:NETWORK:ROWS, with :BATCH for training, and :BATCH:SCHEDULE to force a
/// schedule. The folder has the network's weights, inputs and targets. A name that starts with a language
/// goes to `interface_case`.
Case network_case(const std::string& name, const std::filesystem::path& folder, const Device& device);
/// Returns a case that calls flatnet from C++, C or Fortran. `parts` are LANGUAGE, WORK, ROWS and CALLS. The
/// folder has model.flatnet, and its inputs and targets.
Case interface_case(const std::vector<std::string>& parts, const std::filesystem::path& folder);
/// Returns a case that streams the folder's inputs through its model.flatnet, `block` steps to a call. The
/// language is "c++" or "c", and the case is named blocks:LANGUAGE:BLOCK.
Case stream_case(const std::string& language, std::size_t block, const std::filesystem::path& folder);
/// Returns a case that calls the network's embedded OpenCL function from a user's kernel. A work-item takes
/// one row, or `several`. The number of rows must be a multiple of 256.
Case kernel_case(const Network& network, const Tensor& inputs, const Tensor& outputs, bool several);

}  // namespace flatnet::timer
