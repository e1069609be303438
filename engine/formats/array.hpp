// Reads binary arrays in the IDX, NumPy and Encog formats, a block of rows at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "flatnet/tensor.hpp"
#include "formats/file.hpp"

namespace flatnet {

enum class ArrayFormat : std::uint8_t { idx, npy, egb };

/// What the header of a binary array says.
struct ArrayLayout {
  ArrayFormat format = ArrayFormat::idx;
  char kind = 'f';  ///< As NumPy has it: b, i, u or f.
  std::size_t element_bytes = 8;
  bool big_endian = false;
  bool fortran_order = false;
  std::optional<std::size_t> rows{};  ///< Absent if they simply run to the end of the file.
  std::vector<std::size_t> sides{};   ///< The dimensions after the first.
  std::size_t ideals = 0;  ///< In Encog's rows, the columns between the inputs and the significance.
};

/// Each of these reads a header, and leaves the file at the first value.
ArrayLayout read_idx_header(FileReader& file);
ArrayLayout read_npy_header(FileReader& file);
ArrayLayout read_egb_header(FileReader& file);

/// Returns the format that the file's first bytes show, or nothing if it is not a binary array.
std::optional<ArrayFormat> array_format(FileReader& file);

/// Reads an array with a row for each entry of its first dimension.
class ArrayReader {
 public:
  ArrayReader(FileReader file, ArrayFormat format);

  [[nodiscard]] const ArrayLayout& layout() const { return layout_; }
  /// Returns the shape of a row. If a row has two or more dimensions, the last two are its height and width.
  [[nodiscard]] Shape shape() const { return shape_; }
  /// Returns the next `most` rows, or fewer if the file ends first. They are float32 if that loses nothing.
  Tensor next(std::size_t most);

 private:
  [[nodiscard]] std::size_t row_bytes() const { return shape_.size() * layout_.element_bytes; }
  void check_size(std::size_t bytes) const;
  [[nodiscard]] Tensor decode(std::string_view bytes) const;
  Tensor next_in_fortran_order(std::size_t rows);

  FileReader file_;
  ArrayLayout layout_;
  Shape shape_;
  std::size_t done_ = 0;
};

}  // namespace flatnet
