// Parses the settings that list classes or layers.
#pragma once

#include <string>
#include <vector>

namespace flatnet::table {

/// Parses `class_weights`, as in spam=5,ham=1. Returns a weight for each class, which is 1 if the class is
/// not listed.
std::vector<double> listed_weights(const std::string& list, const std::vector<std::string>& classes);
/// Parses `freeze`, as in 1,3-5 or none. `layers` is the number of the network's layers.
std::vector<std::size_t> listed_layers(const std::string& list, std::size_t layers);

}  // namespace flatnet::table
