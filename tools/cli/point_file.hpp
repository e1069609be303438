// Reads the points at which formulas are evaluated: the columns of the network's inputs, and then any others
// that the formulas name. A file without a header holds just the inputs.
#pragma once

#include "commands.hpp"
#include "internal.hpp"

namespace flatnet::cli {

class PointFile {
 public:
  PointFile(const std::string& path, const Options& options, const Network& network,
            const std::vector<std::string>& formulas, const Unknowns& trained);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// Returns the next block of rows, or no tensor at the end. If the formulas need all the rows at once, as a
  /// mean does, they are one block.
  Tensor next();

 private:
  Tensor next_block();

  DataFile file_;
  DType type_;
  std::vector<std::string> names_;
  Columns columns_;
  bool is_whole_ = false;
};

}  // namespace flatnet::cli
