#pragma once

#include "table/read/samples.hpp"

namespace flatnet::table {

/// The names that the files give, with one for each input column. An array that is all inputs needs none.
Labels column_names(const Samples& samples);

/// Gives a network that has no names for its columns, as an imported one, those of the samples. So it
/// does if `target` is given, which may be another column than the one that the network learnt before.
void name_columns(Network& network, const Samples& samples, const Job& options);

}  // namespace flatnet::table
