#pragma once

#include "networks.hpp"

namespace support {

/// A grid with dense and hashed levels, whose few entries collide. Its points include cells' edges, the ends
/// of [0, 1] and places outside.
Problem grid_problem(std::size_t axes, const HashGrid& grid, DType type, std::size_t rows);
/// All four encodings of six inputs, with dense layers between the tables. One input passes by.
Problem encodings_problem(DType type, std::size_t rows, std::size_t embedded_features = 3);
/// A first dense layer on rows that are mostly 0. Some are empty and some are full.
Problem sparse_problem(std::size_t width, std::size_t units, DType type, std::size_t rows,
                       bool expands = false);

/// With its columns out of order, and some values split in two.
Tensor sparse_tensor(const Values& values, Extent extent, DType type, const Device& device = Device::host());
Dataset sparse_dataset(const Problem& problem, const Device& device = Device::host());
/// As `check_against_oracle`, with sparse inputs.
void check_sparse(const Problem& problem, const std::vector<Way>& ways);

/// The weights after a pass over the rows in batches, where a weight of a table waits while its gradient is
/// 0.
Values oracle_table_steps(const Problem& problem, const Optimizer& settings, std::size_t batch, bool sparse);
void check_table_steps(const Problem& problem, const Optimizer& settings, const std::vector<Way>& ways,
                       bool sparse = false);

}  // namespace support
