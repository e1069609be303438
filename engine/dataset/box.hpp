// Draws the points of a `Box`.
#pragma once

#include <cstdint>

#include "flatnet/terms.hpp"

namespace flatnet {

/// Throws unless the sides have distinct names and finite ends in order.
void check_box(const Box& box);
/// Returns how many of the box's sides are not fixed.
std::size_t dimension_of(const Box& box);
/// Returns the box's own number of points, or the one that suits its dimension.
std::size_t point_count(const Box& box);

/// Returns `count` points that fill the box evenly, as rows of a value for each side. On a line they are a
/// grid with both ends. Otherwise they are a low-discrepancy sequence, which the key shifts.
std::vector<double> even_points(const Box& box, std::size_t count, std::uint64_t key);

/// Returns the points of the box. For an integral of up to three dimensions they are those of a Gauss rule,
/// with their weights in a last column.
Points points_in(const Box& box, bool integrates, std::uint64_t key);

}  // namespace flatnet
