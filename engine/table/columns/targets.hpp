#pragma once

#include "table/columns/column_roles.hpp"
#include "table/columns/layer_spec.hpp"
#include "table/read/samples.hpp"

namespace flatnet::table {

/// The classes in the targets, or none if they are numbers. `surveys` has one for each target column, or none
/// for an array's many. Throws if that is unclear, or if the cells are neither.
std::vector<std::string> target_classes_of(const Samples& samples, const std::vector<Survey>& surveys,
                                           const Job& options, const std::vector<LayerSpec>& layers,
                                           const Leeway& leeway);

/// Labels 0, 1, 2... name outputs directly, so the data may lack some of them.
void fit_classes(std::vector<std::string>& classes, std::size_t outputs, const std::string& file);

}  // namespace flatnet::table
