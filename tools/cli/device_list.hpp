#pragma once

#include <string>
#include <vector>

namespace flatnet::cli {

struct DeviceList {
  std::vector<std::string> names;
  std::vector<double> shares;  ///< Empty if none is given.
};

/// `--device`, as in opencl:0=3,host=1.
DeviceList listed_devices(const std::string& text);

}  // namespace flatnet::cli
