// The largest sizes that flatnet accepts. They also keep the kernels' indexes within 32 bits.
#pragma once

#include <cstddef>

namespace flatnet::limits {

inline constexpr std::size_t layers = 4096;
inline constexpr std::size_t layer_values = std::size_t{1} << 26;
inline constexpr std::size_t network_values = std::size_t{1} << 28;
inline constexpr std::size_t weights = std::size_t{1} << 28;
/// The entries of an embedding, or of one level of a grid. Float32 counts exactly up to here.
inline constexpr std::size_t lookup_entries = std::size_t{1} << 24;
/// The levels of a grid, and the frequencies of one input.
inline constexpr std::size_t levels = 32;
inline constexpr std::size_t non_zeros = (std::size_t{1} << 31) - 1024;
inline constexpr std::size_t threads = 1024;
inline constexpr std::size_t members = std::size_t{1} << 24;
inline constexpr std::size_t embedded_values = std::size_t{1} << 14;
inline constexpr std::size_t window_taps = std::size_t{1} << 24;
inline constexpr std::size_t formula_length = 4096;
inline constexpr std::size_t formula_depth = 64;
inline constexpr std::size_t derivative_order = 4;
/// The derivatives in one term or one evaluation, counting those that they are derived from.
inline constexpr std::size_t derivatives = 1024;
inline constexpr std::size_t residuals = 4096;
inline constexpr std::size_t terms = 256;
/// The different `mean`s, and the different points of `at`, in one term or one evaluation.
inline constexpr std::size_t means = 64;
inline constexpr std::size_t sites = 64;
/// A box's points times its sides.
inline constexpr std::size_t box_values = std::size_t{1} << 26;
/// The directions of one derivative of a `NetworkFunction`. Each doubles the work.
inline constexpr std::size_t directions = 6;
/// Training notes the inputs' range only for so many inputs.
inline constexpr std::size_t ranged_inputs = 4096;
/// The weights for an optimiser that holds a full matrix. At this limit the matrix takes 2 GiB.
inline constexpr std::size_t matrix_weights = 16384;
/// The epochs before its latest `fit` that a trainer is sure to remember.
inline constexpr std::ptrdiff_t history = 100000;
inline constexpr std::size_t map_operands = 16;
inline constexpr std::size_t tensor_side = (std::size_t{1} << 31) - 1024;
inline constexpr std::size_t launch_values = std::size_t{1} << 30;

}  // namespace flatnet::limits
