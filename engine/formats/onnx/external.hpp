// Reads the files beside an ONNX model that hold its larger weights.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include "formats/onnx/onnx.hpp"

namespace flatnet::onnx {

class ExternalData {
 public:
  explicit ExternalData(WeightFolder folder) : folder_(std::move(folder)) {}

  /// Returns a tensor's bytes. `entries` hold its location, offset and length, and its shape needs `size`
  /// bytes.
  std::string read(const std::map<std::string, std::string>& entries, std::size_t size);

 private:
  [[nodiscard]] std::filesystem::path resolve(const std::string& location) const;

  WeightFolder folder_;
  std::map<std::filesystem::path, std::size_t> bytes_read_;
};

}  // namespace flatnet::onnx
