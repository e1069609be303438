// Gives a model the names of the columns that it was trained on.
#pragma once

#include "table/read/samples.hpp"

namespace flatnet::table {

/// Returns the names that the files give, with one for each input column. An array that holds only inputs
/// gets no names.
Labels column_names(const Samples& samples);

/// Gives the samples' column names to a network that has none, such as an imported one. It also renames if
/// `target` is given, since that may be another column than the network learnt before.
void name_columns(Network& network, const Samples& samples, const RunSettings& options);

}  // namespace flatnet::table
