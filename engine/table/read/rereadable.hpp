#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace flatnet::table {

/// A file that can be opened again. For that, a pipe is copied to a temporary file that has no name.
class Rereadable {
 public:
  /// Unless it is `needed`, this only holds the path. A pipe of over `most` bytes is refused.
  Rereadable(std::string path, bool needed, std::size_t most);

  /// The path at which a new reader finds the start.
  [[nodiscard]] const std::string& rewound() const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> copy_;
};

}  // namespace flatnet::table
