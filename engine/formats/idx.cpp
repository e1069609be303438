#include "formats/idx.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/matrix.hpp"

namespace flatnet {
namespace {

template <class Stored>
Stored big_endian(const char* bytes) {
  std::array<char, sizeof(Stored)> reversed{};
  std::reverse_copy(bytes, bytes + sizeof(Stored), reversed.begin());
  return std::bit_cast<Stored>(reversed);
}

template <class Stored>
IdxArray decode(std::string_view data, std::size_t rows, Shape shape, const std::string& file, DType type) {
  const std::size_t needed =
      saturating_product({rows, shape.channels, shape.height, shape.width, sizeof(Stored)});
  if (needed != data.size()) {
    fail("{}: its header promises {} rows of {}, which is {} bytes, but {} follow", file, rows,
         to_string(shape), needed, data.size());
  }
  if (needed == 0) fail("{} holds no values", file);
  const Tensor values = Tensor::uninitialized({rows, shape.size()}, type);
  with_real(type, [&]<class T>(T) {
    T* const out = values.matrix().row<T>();
    for (std::size_t i = 0; i < values.size(); ++i)
      out[i] = static_cast<T>(big_endian<Stored>(data.data() + i * sizeof(Stored)));
  });
  return {values, shape, std::is_integral_v<Stored>};
}

}  // namespace

bool is_idx(std::string_view bytes) { return bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0; }

IdxArray parse_idx(std::string_view bytes, const std::string& file, DType type) {
  const std::size_t rank = big_endian<std::uint8_t>(&bytes[3]);
  if (rank < 1 || rank > 4) fail("{}: an IDX file needs 1 to 4 dimensions, not {}", file, rank);
  if (bytes.size() < 4 + 4 * rank) fail("{}: the IDX header is cut short", file);
  const auto side = [&](std::size_t axis) -> std::size_t {
    return big_endian<std::uint32_t>(&bytes[4 + 4 * axis]);
  };
  Shape shape{rank == 2 || rank == 4 ? side(1) : 1};
  if (rank >= 3) shape = {shape.channels, side(rank - 2), side(rank - 1)};
  const std::string_view data = bytes.substr(4 + 4 * rank);
  switch (bytes[2]) {
    case 0x08: return decode<std::uint8_t>(data, side(0), shape, file, type);
    case 0x09: return decode<std::int8_t>(data, side(0), shape, file, type);
    case 0x0B: return decode<std::int16_t>(data, side(0), shape, file, type);
    case 0x0C: return decode<std::int32_t>(data, side(0), shape, file, type);
    case 0x0D: return decode<float>(data, side(0), shape, file, type);
    case 0x0E: return decode<double>(data, side(0), shape, file, type);
    default: fail("{}: unknown IDX element type {}", file, static_cast<int>(bytes[2]));
  }
}

}  // namespace flatnet
