#pragma once

#include <cmath>

#include "host/kernels.hpp"

namespace flatnet::host {

/// Whether `other` is the better extreme. NaN beats any number, and the first position wins a tie.
inline bool beats(const Partial& other, const Partial& held, bool largest) {
  if (std::isnan(other.a) != std::isnan(held.a)) return std::isnan(other.a);
  if (other.a == held.a || std::isnan(other.a)) return other.b < held.b;
  return (other.a > held.a) == largest;
}

inline void merge(Reduction::Kind kind, Partial& held, const Partial& other) {
  using Kind = Reduction::Kind;
  const std::size_t count = held.count + other.count;
  if (held.count == 0) {
    held = other;
    return;
  }
  if (kind == Kind::sum || kind == Kind::mean) {
    // Knuth's two-sum keeps what the addition rounds away.
    const double sum = held.a + other.a;
    const double taken = sum - held.a;
    held.b += other.b + ((held.a - (sum - taken)) + (other.a - taken));
    held.a = sum;
  } else if (kind == Kind::product) {
    held.a *= other.a;
  } else if (kind == Kind::variance) {
    // Chan's rule for the union of two samples.
    const double gap = (other.origin - held.origin) + (other.a - held.a);
    const double share = static_cast<double>(other.count) / static_cast<double>(count);
    held.b += other.b + gap * gap * share * static_cast<double>(held.count);
    held.a += gap * share;
  } else if (beats(other, held, kind == Kind::max || kind == Kind::argmax)) {
    held = other;
  }
  held.count = count;
}

}  // namespace flatnet::host
