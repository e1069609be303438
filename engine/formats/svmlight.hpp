// Reads sparse rows in the text format of svmlight and LIBSVM.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "flatnet/tensor.hpp"
#include "formats/file.hpp"

namespace flatnet {

/// Whether the first lines are like `1 3:0.5 17:2`. If every pair could be a time such as 10:30, and tabs set
/// them apart, the file is taken for CSV, unless svmlight is `expected`.
bool is_svmlight(FileReader& file, bool expected);

/// The contents of a whole file, whose indexes may start at 0 or at 1.
class SvmlightFile {
 public:
  explicit SvmlightFile(FileReader& file);

  /// Returns 0 if the file has the index 0, or else what scikit-learn's comment in the file says, if it has
  /// one.
  [[nodiscard]] std::optional<std::size_t> first_index() const {
    return has_index_0_ ? 0 : stated_first_index_;
  }
  [[nodiscard]] bool has_index_0() const { return has_index_0_; }
  [[nodiscard]] std::size_t largest_index() const { return largest_index_; }
  /// Keeps only the `count` indexes from `first` on, and returns how many non-zeros it has dropped.
  std::size_t keep_indexes(std::size_t first, std::size_t count);
  /// Returns the rows as `load_svmlight` does. They are moved out, so it can be called only once.
  Dataset take_rows(std::size_t first_index, std::size_t width);

 private:
  void read_line(std::string_view line);
  void read_pair(std::string_view word);
  [[noreturn]] void reject(const std::string& cause) const;

  std::string name_;
  std::size_t line_ = 0;
  std::vector<double> labels_;
  std::vector<std::int64_t> offsets_{0};
  std::vector<std::int32_t> indexes_;
  std::vector<double> values_;
  std::size_t largest_index_ = 0;
  bool has_index_0_ = false;
  std::optional<std::size_t> stated_first_index_;
};

}  // namespace flatnet
