#pragma once

#include <string>
#include <vector>

// The options that list names with a number for each.
namespace flatnet::cli {

struct DeviceList {
  std::vector<std::string> names;
  std::vector<double> shares;  ///< Empty if none is given.
};

/// `--device`, as in opencl:0=3,host=1.
DeviceList listed_devices(const std::string& text);
/// `--class-weights`, as in spam=5,ham=1: a weight for each class, which is 1 if it is not listed.
std::vector<double> listed_weights(const std::string& list, const std::vector<std::string>& classes);
/// `--freeze`, as in 1,3-5 or none, for a network of so many layers.
std::vector<std::size_t> listed_layers(const std::string& list, std::size_t layers);

}  // namespace flatnet::cli
