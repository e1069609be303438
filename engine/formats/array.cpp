#include "formats/array.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "device/matrix.hpp"
#include "flatnet/ops.hpp"
#include "formats/half.hpp"

namespace flatnet {
namespace {

template <class Stored>
Tensor decode_as(std::string_view bytes, std::size_t columns, bool big_endian) {
  using Exact = std::conditional_t<sizeof(Stored) <= 2 || std::is_same_v<Stored, float>, float, double>;
  Tensor values = Tensor::uninitialized({bytes.size() / sizeof(Stored) / columns, columns}, dtype_of<Exact>);
  auto* const out = values.matrix().row<Exact>();
  const bool swapped = big_endian != (std::endian::native == std::endian::big);
  for (std::size_t i = 0, count = values.size(); i < count; ++i) {
    std::array<char, sizeof(Stored)> element{};
    std::memcpy(element.data(), bytes.data() + i * sizeof(Stored), sizeof(Stored));
    if (swapped) std::ranges::reverse(element);
    out[i] = static_cast<Exact>(std::bit_cast<Stored>(element));
  }
  return values;
}

template <class... Stored>
Tensor decode_as_one_of(std::string_view bytes, std::size_t columns, const ArrayLayout& layout) {
  Tensor values;
  ((sizeof(Stored) == layout.element_bytes
        ? void(values = decode_as<Stored>(bytes, columns, layout.big_endian))
        : void()),
   ...);
  return values;
}

ArrayLayout read_header(FileReader& file, ArrayFormat format) {
  if (format == ArrayFormat::idx) return read_idx_header(file);
  return format == ArrayFormat::npy ? read_npy_header(file) : read_egb_header(file);
}

Shape shape_of(std::span<const std::size_t> sides) {
  Shape shape{1};
  if (sides.size() >= 2) {
    shape = {1, sides[sides.size() - 2], sides.back()};
    sides = sides.first(sides.size() - 2);
  }
  for (const std::size_t side : sides) shape.channels = saturating_product({shape.channels, side});
  return shape;
}

}  // namespace

std::optional<ArrayFormat> array_format(FileReader& file) {
  const std::string_view start = file.peek(8);
  if (start.starts_with("\x93NUMPY")) return ArrayFormat::npy;
  if (start.starts_with("ENCOG-00")) return ArrayFormat::egb;
  if (start.size() >= 4 && start[0] == 0 && start[1] == 0) return ArrayFormat::idx;
  return std::nullopt;
}

ArrayReader::ArrayReader(FileReader file, ArrayFormat format)
    : file_(std::move(file)), layout_(read_header(file_, format)), shape_(shape_of(layout_.sides)) {
  const std::size_t columns = saturating_product({shape_.channels, shape_.height, shape_.width});
  if (columns > limits::layer_values) {
    fail("{}: its header promises rows of {}, which is past the limit of {} values", file_.name(),
         to_string(shape_), limits::layer_values);
  }
  if (columns == 0) fail("{} holds no values", file_.name());
  layout_.fortran_order &= columns > 1;
  if (layout_.fortran_order) {
    check_size(file_.make_seekable());
  } else if (const std::optional<std::size_t> left = file_.bytes_left()) {
    check_size(*left);
  }
}

/// Throws unless `bytes`, the size of all that follows the header, suits the header.
void ArrayReader::check_size(std::size_t bytes) const {
  if (!layout_.rows) {
    if (bytes % row_bytes() != 0)
      fail("{} is cut short within row {}", file_.name(), bytes / row_bytes() + 1);
    return;
  }
  const std::size_t needed = saturating_product({*layout_.rows, row_bytes()});
  if (needed == bytes) return;
  fail("{}: its header promises {} rows of {}, which is {} bytes, but {} follow", file_.name(), *layout_.rows,
       to_string(shape_), needed, bytes < needed ? std::to_string(bytes) : "more");
}

Tensor ArrayReader::decode(std::string_view bytes) const {
  const std::size_t columns = shape_.size();
  if (layout_.kind == 'f') return decode_as_one_of<Half, float, double>(bytes, columns, layout_);
  if (layout_.kind == 'i')
    return decode_as_one_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(bytes, columns, layout_);
  return decode_as_one_of<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(bytes, columns, layout_);
}

Tensor ArrayReader::next(std::size_t most) {
  const std::size_t rows = std::min(most, layout_.rows.value_or(Range::to_end) - done_);
  const std::size_t wanted = saturating_product({rows, row_bytes()});
  if (layout_.rows && wanted > largest_file) {
    fail("{}: its header promises {} rows of {}, which is past the limit of {}", file_.name(), *layout_.rows,
         to_string(shape_), bytes_text(largest_file));
  }
  if (layout_.fortran_order) return next_in_fortran_order(rows);
  // One byte more shows whether the file ends where it should.
  const std::string_view bytes = file_.peek(std::max(wanted, wanted + 1));
  if (bytes.size() <= wanted || done_ + rows == layout_.rows) check_size(done_ * row_bytes() + bytes.size());
  Tensor values = decode(bytes.substr(0, wanted));
  file_.skip(values.rows() * row_bytes());
  done_ += values.rows();
  return values;
}

// In Fortran order the first index runs fastest, so each column is contiguous in the file.
Tensor ArrayReader::next_in_fortran_order(std::size_t rows) {
  const std::size_t element = layout_.element_bytes;
  const std::size_t columns = shape_.size();
  std::string bytes(rows * row_bytes(), 0);
  for (std::size_t column = 0; column < columns && rows > 0; ++column) {
    std::size_t place = 0;
    std::size_t rest = column;
    for (auto side = layout_.sides.rbegin(); side != layout_.sides.rend(); rest /= *side++)
      place = place * *side + rest % *side;
    file_.read_at((place * layout_.rows.value_or(0) + done_) * element,
                  std::span(bytes).subspan(column * rows * element, rows * element));
  }
  done_ += rows;
  return rows == 0 ? decode(bytes) : ops::transpose(decode(bytes).reshape({columns, rows}));
}

}  // namespace flatnet
