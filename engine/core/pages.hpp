// Converts large arrays without holding them twice. Weights pass through several forms between a file and a
// kernel, and these calls give the old form's memory back to the system as the new form grows.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "core/platform/memory.hpp"

namespace flatnet {

/// Like `reserve`, for a vector or a string. Filling a large array takes less time than the system does to
/// provide its memory in small pages, so this asks for huge ones.
template <class Values>
void reserve_pages(Values& values, std::size_t count) {
  constexpr std::size_t least_bytes = std::size_t{4} << 20;
  values.reserve(count);
  const std::span<std::byte> all = std::as_writable_bytes(std::span(values.data(), count));
  if (all.size() >= least_bytes) platform::prefer_huge_pages(all);
}

/// Gives the memory of these values back to the system, if that is worth a call. They must not be read again.
template <class T>
void release_pages(std::span<T> values) {
  constexpr std::size_t least_bytes = std::size_t{1} << 18;
  if (values.size_bytes() >= least_bytes) platform::discard_pages(std::as_writable_bytes(values));
}

/// Calls `use` with one part of the values after another, and releases each.
template <class T, class Use>
void drain(std::span<T> values, const Use& use) {
  constexpr std::size_t per_part = (std::size_t{4} << 20) / sizeof(T);
  const bool is_large = values.size() > per_part;
  for (std::size_t first = 0; first < values.size(); first += per_part) {
    const std::span<T> part = values.subspan(first, std::min(per_part, values.size() - first));
    use(part);
    if (is_large) release_pages(part);
  }
}

/// Appends `from` to `to`. Reserve the capacity of `to` first: that takes no memory until it is filled.
inline void drain_into(std::vector<double>& to, std::vector<double> from) {
  drain(std::span(from), [&](std::span<double> part) { to.insert(to.end(), part.begin(), part.end()); });
}

/// Returns the numbers of type `Stored` in `bytes`, which need not be aligned, and releases the bytes.
template <class Stored>
std::vector<double> drain_as_doubles(std::span<char> bytes) {
  std::vector<double> values;
  reserve_pages(values, bytes.size() / sizeof(Stored));
  drain(bytes, [&](std::span<char> part) {
    const std::size_t first = values.size();
    values.resize(first + part.size() / sizeof(Stored));
    for (std::size_t i = first; i < values.size(); ++i) {
      Stored value;
      std::memcpy(&value, &part[(i - first) * sizeof value], sizeof value);
      values[i] = static_cast<double>(value);
    }
  });
  return values;
}

}  // namespace flatnet
