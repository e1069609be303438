// Merges the partial results of a tensor's reduction.
#pragma once

#include <cmath>

#include "host/kernels.hpp"

namespace flatnet::host {

/// Whether `other` is a better minimum or maximum than `total`. NaN beats any number, and the first position
/// wins a tie.
inline bool beats(const Partial& other, const Partial& total, bool largest) {
  if (std::isnan(other.a) != std::isnan(total.a)) return std::isnan(other.a);
  if (other.a == total.a || std::isnan(other.a)) return other.b < total.b;
  return (other.a > total.a) == largest;
}

inline void merge(Reduction::Kind kind, Partial& total, const Partial& other) {
  using Kind = Reduction::Kind;
  const std::size_t count = total.count + other.count;
  if (total.count == 0) {
    total = other;
    return;
  }
  if (kind == Kind::sum || kind == Kind::mean) {
    // Knuth's two-sum keeps what the addition rounds away.
    const double sum = total.a + other.a;
    const double taken = sum - total.a;
    total.b += other.b + ((total.a - (sum - taken)) + (other.a - taken));
    total.a = sum;
  } else if (kind == Kind::product) {
    total.a *= other.a;
  } else if (kind == Kind::variance) {
    // Chan's rule for the union of two samples.
    const double gap = (other.origin - total.origin) + (other.a - total.a);
    const double share = static_cast<double>(other.count) / static_cast<double>(count);
    total.b += other.b + gap * gap * share * static_cast<double>(total.count);
    total.a += gap * share;
  } else if (beats(other, total, kind == Kind::max || kind == Kind::argmax)) {
    total = other;
  }
  total.count = count;
}

}  // namespace flatnet::host
