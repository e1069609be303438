// Counter-based random numbers. A draw depends only on a key and a counter, so any device can make the
// draws in any order.
#pragma once

#include <cstdint>

namespace flatnet::random {

/// Returns output number `counter` of a SplitMix64 generator whose seed is `key`.
constexpr std::uint64_t draw(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

/// Separate streams of one seed.
enum class Stream : std::uint8_t { weights, order, dropout };

constexpr std::uint64_t key(std::uint64_t seed, Stream stream, std::uint64_t counter) {
  return draw(draw(seed, static_cast<std::uint64_t>(stream)), counter);
}

/// Returns a number in [0, 1).
constexpr double uniform(std::uint64_t key, std::uint64_t counter) {
  return static_cast<double>(draw(key, counter) >> 11) * 0x1p-53;
}

/// MurmurHash3's finaliser. Dropout uses it because 32 bits vectorise well. `cl/job.cl` has the same
/// function.
constexpr std::uint32_t mix(std::uint32_t key, std::uint32_t counter) {
  std::uint32_t bits = key ^ (counter * 0x9e3779b9U);
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

/// A unit is dropped when its draw is below this.
constexpr std::uint32_t dropout_threshold(double rate) { return static_cast<std::uint32_t>(rate * 0x1p32); }

}  // namespace flatnet::random
