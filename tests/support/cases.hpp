#pragma once

#include "support.hpp"

namespace support {

/// All the numbers in a CSV file without a header.
Values read_numbers(const std::filesystem::path& path);
/// The folders in `parent` whose names start with `prefix`, sorted. Fails the test if there is none.
std::vector<std::filesystem::path> folders_in(const std::filesystem::path& parent,
                                              const std::string& prefix = "");

/// The largest difference, as a share of its expected value or of 1, whichever is more. NaN counts as
/// infinite.
double worst_error(const Values& actual, const Values& expected);
/// That of a network on a folder's `input.csv`, against its `expected.csv`.
double case_error(const Network& network, const std::filesystem::path& folder, const Device& device);

/// A word for each layer after the input: its kind, and any activation but `linear` after a colon.
std::string outline(const Network& network);

}  // namespace support
