// Decides whether a table's targets are classes or numbers.
#pragma once

#include "formats/layer_spec.hpp"
#include "table/columns/column_roles.hpp"
#include "table/read/samples.hpp"

namespace flatnet::table {

/// Returns the classes in the targets, or none if the targets are numbers. `surveys` has one survey for each
/// target column, or none for an array with several. Throws if the choice is unclear, or if the cells are
/// neither.
std::vector<std::string> target_classes_of(const Samples& samples, const std::vector<Survey>& surveys,
                                           const RunSettings& options, const std::vector<LayerSpec>& layers,
                                           const ColumnPolicy& policy);

/// Makes the classes match the network's outputs, or throws. The labels 0, 1, 2... name outputs directly, so
/// any that the data lacks are added.
void fit_classes(std::vector<std::string>& classes, std::size_t outputs, const std::string& file);

}  // namespace flatnet::table
