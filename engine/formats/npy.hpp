// Writes NumPy's .npy format. npy.cpp also reads that format's header, for `ArrayReader`.
#pragma once

#include <filesystem>

#include "flatnet/tensor.hpp"
#include "formats/file.hpp"

namespace flatnet {

/// Writes a matrix some rows at a time. The file appears only on `commit`.
class FLATNET_INTERNAL NpyWriter {
 public:
  /// With `steps`, the array is [rows, steps, columns / steps].
  NpyWriter(const std::filesystem::path& path, DType type, std::size_t columns, std::size_t steps = 0);

  void write(const Tensor& rows);
  void commit();

 private:
  [[nodiscard]] std::string header() const;

  FileWriter file_;
  DType type_;
  Extent extent_;
  std::size_t steps_;
};

}  // namespace flatnet
