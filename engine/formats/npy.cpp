#include "formats/npy.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/array.hpp"
#include "formats/numbers.hpp"

namespace flatnet {
namespace {

constexpr std::size_t longest_header = 65536;

/// Returns what follows a key in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  std::size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find(':', at);
  return at == std::string_view::npos ? "" : trimmed(header.substr(at + 1));
}

void read_element_type(std::string_view value, ArrayLayout& layout, const std::string& file) {
  if (value.starts_with('['))
    fail("{} holds a structured array; save plain numbers, or save the table as CSV", file);
  const std::string_view type = value.empty() ? value : value.substr(1, value.find(value[0], 1) - 1);
  constexpr std::array<std::string_view, 12> known{"b1", "i1", "i2", "i4", "i8", "u1",
                                                   "u2", "u4", "u8", "f2", "f4", "f8"};
  if (type.find_first_of("<>|=") != 0 || std::ranges::count(known, type.substr(1)) == 0) {
    fail("{} has the element type {}; it must be a float, an integer or bool, and text belongs in a CSV file",
         file, quote(type));
  }
  layout.big_endian = type[0] == '>';
  layout.kind = type[1];
  layout.element_bytes = static_cast<std::size_t>(type[2] - '0');
}

/// Parses a tuple of counts, or returns nothing.
std::optional<std::vector<std::size_t>> read_sides(std::string_view value) {
  if (!value.starts_with('(') || value.find(')') == std::string_view::npos) return std::nullopt;
  std::vector<std::size_t> sides;
  for (value = trimmed(value.substr(1, value.find(')') - 1)); !value.empty();) {
    const std::size_t comma = std::min(value.find(','), value.size());
    std::string_view entry = trimmed(value.substr(0, comma));
    // Python 2 marks its long integers.
    if (entry.ends_with('L')) entry.remove_suffix(1);
    const std::optional<std::size_t> side = plain_number<std::size_t>(entry);
    if (!side) return std::nullopt;
    sides.push_back(*side);
    value = trimmed(value.substr(std::min(comma + 1, value.size())));
  }
  return sides;
}

}  // namespace

ArrayLayout read_npy_header(FileReader& file) {
  const std::string_view bytes = file.peek(12 + longest_header);
  const auto byte = [&](std::size_t index) -> std::size_t {
    return static_cast<unsigned char>(bytes[index]);
  };
  if (bytes.size() < 12) fail("{}: the .npy header is cut short", file.name());
  if (byte(6) < 1 || byte(6) > 3) fail("{} has the unknown .npy version {}", file.name(), byte(6));
  const std::size_t start = byte(6) == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t index = start; index-- > 8;) length = length << 8 | byte(index);
  if (length > std::min(longest_header, bytes.size() - start))
    fail("{}: the .npy header is damaged or cut short", file.name());
  const std::string_view header = bytes.substr(start, length);

  ArrayLayout layout{.format = ArrayFormat::npy};
  read_element_type(value_of(header, "descr"), layout, file.name());
  const std::string_view order = value_of(header, "fortran_order");
  layout.fortran_order = order.starts_with("True");
  const auto shape = read_sides(value_of(header, "shape"));
  if (!shape || !(layout.fortran_order || order.starts_with("False")))
    fail("{}: the .npy header is damaged: {}", file.name(), quote(header));
  if (shape->empty()) fail("{} holds a single number, not rows", file.name());
  layout.rows = shape->front();
  layout.sides.assign(shape->begin() + 1, shape->end());
  file.skip(start + length);
  return layout;
}

NpyWriter::NpyWriter(const std::filesystem::path& path, DType type, std::size_t columns, std::size_t steps)
    : file_(path), type_(type), extent_{0, columns}, steps_(steps) {
  file_.write(header());
}

// The header is always 128 bytes long, so that `commit` can overwrite it once the number of rows is known.
std::string NpyWriter::header() const {
  const std::string row =
      steps_ == 0 ? std::to_string(extent_.columns) : fmt::format("{}, {}", steps_, extent_.columns / steps_);
  const std::string description = fmt::format(
      "{{'descr': '<f{}', 'fortran_order': False, 'shape': ({}, {}), }}", size_of(type_), extent_.rows, row);
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + fmt::format("{:<117}\n", description);
}

void NpyWriter::write(const Tensor& rows) {
  with_real(type_, [&]<class T>(T) {
    const std::vector<T> values = rows.to_vector<T>();
    file_.write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  });
  extent_.rows += rows.rows();
}

void NpyWriter::commit() {
  file_.rewrite_start(header());
  file_.commit();
}

}  // namespace flatnet
