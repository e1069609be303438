#pragma once

#include <string>
#include <vector>

// The settings that list classes or layers.
namespace flatnet::table {

/// `class_weights`, as in spam=5,ham=1: a weight for each class, which is 1 if it is not listed.
std::vector<double> listed_weights(const std::string& list, const std::vector<std::string>& classes);
/// `freeze`, as in 1,3-5 or none, for a network of so many layers.
std::vector<std::size_t> listed_layers(const std::string& list, std::size_t layers);

}  // namespace flatnet::table
