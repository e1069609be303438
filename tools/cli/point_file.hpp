#pragma once

#include "commands.hpp"
#include "table/read/data_file.hpp"

namespace flatnet::cli {

/// Reads the columns of a file that formulas need: the network's inputs, and then any others. A file without
/// a header holds just the inputs.
class PointFile {
 public:
  PointFile(const std::string& path, const Options& options, const Network& network,
            const std::vector<std::string>& formulas, const Unknowns& trained);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// The next block of rows, or no tensor at the end.
  Tensor next();

 private:
  DataFile file_;
  DType type_;
  std::vector<std::string> names_;
  Columns columns_;
};

}  // namespace flatnet::cli
