// Lets a file be read more than once. For that, a pipe is copied to a temporary file that has no name.
#pragma once

#include <string>

#include "core/platform/files.hpp"

namespace flatnet::table {

class Rereadable {
 public:
  /// Unless a second reading is `needed`, this only holds the path. A pipe of over `most` bytes is refused.
  Rereadable(std::string path, bool needed, std::size_t most);

  /// Returns the path at which a new reader finds the start.
  [[nodiscard]] const std::string& rewound() const;

 private:
  std::string path_;
  platform::File copy_;
};

}  // namespace flatnet::table
