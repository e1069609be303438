// A random sample, of bounded size, of rows that come a block at a time.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "flatnet/tensor.hpp"

namespace flatnet::explain {

struct SampledRow {
  std::vector<std::int32_t> columns;  ///< The column of each value, if the rows are sparse.
  std::vector<double> values;
  std::vector<double> targets;
};

/// Gives each row a random key, and keeps the rows with the smallest keys that fit.
class RowSample {
 public:
  static constexpr std::size_t most_rows = 100'000;

  /// A row's `outputs` count towards its size, since they will be held beside it.
  RowSample(std::uint64_t seed, std::size_t outputs) : seed_(seed), outputs_(outputs) {}

  /// Both tensors must be on the host. The inputs must be sparse in every call, or in none.
  void add(const Tensor& inputs, const Tensor& targets);
  [[nodiscard]] bool is_sparse() const { return is_sparse_; }
  /// Returns the rows in random order, so that any number of them from the front is a random sample too.
  [[nodiscard]] std::vector<const SampledRow*> rows() const;

 private:
  void keep(std::uint64_t key, SampledRow row);

  std::uint64_t seed_;
  std::size_t outputs_;
  bool is_sparse_ = false;
  std::size_t target_columns_ = 0;
  std::size_t seen_ = 0;
  std::size_t values_ = 0;
  std::uint64_t smallest_dropped_ = UINT64_MAX;
  std::map<std::uint64_t, SampledRow> kept_;
};

}  // namespace flatnet::explain
