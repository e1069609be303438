#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include "formats/onnx/onnx.hpp"

namespace flatnet::onnx {

/// The files beside a model that hold its larger weights.
class ExternalData {
 public:
  explicit ExternalData(WeightFolder folder) : folder_(std::move(folder)) {}

  /// `entries` are a tensor's location, offset and length; `size` is the bytes that its shape needs.
  std::string read(const std::map<std::string, std::string>& entries, std::size_t size);

 private:
  [[nodiscard]] std::filesystem::path resolve(const std::string& location) const;

  WeightFolder folder_;
  std::map<std::filesystem::path, std::size_t> bytes_read_;
};

}  // namespace flatnet::onnx
