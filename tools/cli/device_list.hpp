// Parses the text of `--device`, as in opencl:0=3,host=1. It opens no device, so the fuzzer can call it.
#pragma once

#include <string>
#include <vector>

namespace flatnet::cli {

struct DeviceList {
  std::vector<std::string> names;
  std::vector<double> shares;  ///< Empty if none is given.
};

DeviceList listed_devices(const std::string& text);

}  // namespace flatnet::cli
