// Reads the header of an IDX file, the format of MNIST.
#include <map>

#include "core/fail.hpp"
#include "formats/array.hpp"

namespace flatnet {

ArrayLayout read_idx_header(FileReader& file) {
  const std::string_view bytes = file.peek(20);
  const auto byte = [&](std::size_t index) -> std::size_t {
    return static_cast<unsigned char>(bytes[index]);
  };
  const std::size_t rank = byte(3);
  if (rank < 1 || rank > 4) fail("{}: an IDX file needs 1 to 4 dimensions, not {}", file.name(), rank);
  if (bytes.size() < 4 + 4 * rank) fail("{}: the IDX header is cut short", file.name());
  const std::map<std::size_t, std::pair<char, std::size_t>> types{{0x08, {'u', 1}}, {0x09, {'i', 1}},
                                                                  {0x0B, {'i', 2}}, {0x0C, {'i', 4}},
                                                                  {0x0D, {'f', 4}}, {0x0E, {'f', 8}}};
  const auto type = types.find(byte(2));
  if (type == types.end()) fail("{}: unknown IDX element type {}", file.name(), byte(2));
  const auto side = [&](std::size_t axis) {
    const std::size_t at = 4 + 4 * axis;
    return byte(at) << 24 | byte(at + 1) << 16 | byte(at + 2) << 8 | byte(at + 3);
  };
  ArrayLayout layout{ArrayFormat::idx, type->second.first, type->second.second, true, false, side(0)};
  for (std::size_t axis = 1; axis < rank; ++axis) layout.sides.push_back(side(axis));
  file.skip(4 + 4 * rank);
  return layout;
}

}  // namespace flatnet
