#pragma once

#include "table/encode/moments.hpp"

namespace flatnet::table {

/// Moments that divide each sparse column by the mean size of its non-zeros. A scaling layer expands the
/// rows, which is slow, so they have no channels unless some column is too large or small to learn from as it
/// is.
Moments sparse_moments(AllRows& rows, const Columns& columns);

}  // namespace flatnet::table
