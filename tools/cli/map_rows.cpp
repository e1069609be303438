#include "map_rows.hpp"

#include "job.hpp"

namespace flatnet::cli {
namespace {

Range part_of(std::size_t rows, std::size_t rank, std::size_t ranks) {
  const std::size_t start = rows * rank / ranks;
  return {start, rows * (rank + 1) / ranks - start};
}

/// Maps one block among the ranks. Returns false at the end of the rows.
bool map_block(const RowMap& map, const Network& network, Ranks& ranks, std::string& result) {
  const Tensor block = ranks.rank() == 0 ? map.next().dense() : Tensor();
  if (!ranks.any(block.defined())) return false;
  std::vector<std::string_view> parts;
  for (std::size_t rank = 0; block.defined() && rank < ranks.size(); ++rank)
    parts.push_back(bytes_of(block.view(part_of(block.rows(), rank, ranks.size()))));
  const std::string own = ranks.scatter(parts);
  result.clear();
  if (!own.empty()) map.work(tensor_over(own, network.inputs(), network.precision()), result);
  const std::vector<std::string> results = ranks.gather(result);
  for (std::size_t rank = 0; rank < results.size(); ++rank) {
    const Range rows = part_of(block.rows(), rank, ranks.size());
    if (rows.count > 0) map.take(results[rank], rows);
  }
  return true;
}

}  // namespace

void map_rows(const RowMap& map, const Network& network, Ranks* ranks) {
  std::string result;
  if (ranks != nullptr) {
    while (map_block(map, network, *ranks, result)) continue;
    return;
  }
  for (;; result.clear()) {
    const Tensor block = map.next();
    if (!block.defined()) return;
    map.work(block, result);
    map.take(result, {0, block.rows()});
  }
}

}  // namespace flatnet::cli
