#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "core/basics.hpp"

/// Weights pass through several forms between a file and a kernel. These calls give the old form's memory
/// back as the new one grows, so that a large model is never held twice.
namespace flatnet {

/// Gives the memory of these values back to the system, if that is worth a call. They must not be read again.
template <class T>
void release_pages(std::span<T> values) {
  constexpr std::size_t least_bytes = std::size_t{1} << 18;
  if (values.size_bytes() < least_bytes) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(values.data());
  const std::span<std::byte> whole =
      std::as_writable_bytes(values).subspan(round_up(address, page) - address);
  madvise(whole.data(), whole.size() / page * page, MADV_DONTNEED);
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

/// `to` should have the room reserved, which takes no memory until it is filled.
inline void drain_into(std::vector<double>& to, std::vector<double> from) {
  drain(std::span(from), [&](std::span<double> part) { to.insert(to.end(), part.begin(), part.end()); });
}

/// The numbers that `bytes` hold as `Stored`, aligned or not.
template <class Stored>
std::vector<double> drain_as_doubles(std::span<char> bytes) {
  std::vector<double> values;
  values.reserve(bytes.size() / sizeof(Stored));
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
