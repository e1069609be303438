// The 16-bit floats that files may hold, with their conversions to float.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace flatnet {

/// A float16.
struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    const int exponent = (bits >> 10) & 31;
    const auto fraction = static_cast<float>(bits & 1023);
    float size = exponent == 0 ? fraction * 0x1p-24F : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) size = fraction == 0 ? HUGE_VALF : NAN;
    return (bits >> 15) != 0 ? -size : size;
  }
};

/// A bfloat16.
struct BrainHalf {
  std::uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace flatnet
