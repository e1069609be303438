// Reads the header of Encog's binary data file. A row holds its inputs, its ideals (Encog's word for targets)
// and its significance.
#include <array>
#include <cmath>
#include <cstring>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "formats/array.hpp"

namespace flatnet {

ArrayLayout read_egb_header(FileReader& file) {
  constexpr std::size_t magic_bytes = 8;
  std::array<double, 2> counts{};
  const std::string_view bytes = file.peek(magic_bytes + sizeof counts);
  if (bytes.size() < magic_bytes + sizeof counts) fail("{}: the Encog header is cut short", file.name());
  std::memcpy(counts.data(), bytes.data() + magic_bytes, sizeof counts);
  const auto is_count = [](double count, double least) {
    return count >= least && count <= limits::layer_values && count == std::floor(count);
  };
  if (!is_count(counts[0], 1) || !is_count(counts[1], 0))
    fail("{}: the Encog header is damaged: it promises {} inputs and {} ideals", file.name(), counts[0],
         counts[1]);
  file.skip(magic_bytes + sizeof counts);
  return {.format = ArrayFormat::egb,
          .sides = {static_cast<std::size_t>(counts[0] + counts[1]) + 1},
          .ideals = static_cast<std::size_t>(counts[1])};
}

}  // namespace flatnet
