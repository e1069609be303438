#pragma once

#include "commands.hpp"
#include "formats/npy.hpp"

namespace flatnet::cli {

/// Writes a network's outputs a block at a time: as text, or as an array if the file's name ends in `.npy`.
class PredictionWriter {
 public:
  /// `width` is the numbers in a row.
  PredictionWriter(const Options& options, const Network& network, std::size_t width);

  void write(const Tensor& outputs);
  /// Only now does the file appear.
  void commit();

 private:
  void flush();

  std::optional<NpyWriter> array_;
  std::optional<FileWriter> file_;
  char delimiter_ = ',';
  std::vector<std::string> class_fields_;
  std::string text_;
};

}  // namespace flatnet::cli
