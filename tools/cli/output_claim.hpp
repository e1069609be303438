#pragma once

#include <filesystem>

namespace flatnet::cli {

/// While it lives, no other training can claim this file. It holds a lock on a hidden file beside it.
class OutputClaim {
 public:
  explicit OutputClaim(const std::filesystem::path& output);
  OutputClaim(const OutputClaim&) = delete;
  OutputClaim& operator=(const OutputClaim&) = delete;
  ~OutputClaim();

  /// False on a file system without locks too.
  [[nodiscard]] bool is_taken() const { return taken_; }

 private:
  std::filesystem::path lock_;
  int descriptor_;
  bool taken_;
};

}  // namespace flatnet::cli
