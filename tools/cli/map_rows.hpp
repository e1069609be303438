// Streams blocks of rows through a network. Under `mpirun`, each block is split into a part for each rank.
#pragma once

#include <functional>

#include "commands.hpp"

namespace flatnet::cli {

struct RowMap {
  /// On the leader: returns the next block of inputs, or no tensor at the end.
  std::function<Tensor()> next;
  /// On every rank: appends the result for some rows.
  std::function<void(const Tensor& inputs, std::string& result)> work;
  /// On the leader, in the rows' order: takes the result for these rows of the latest block.
  std::function<void(std::string_view result, Range rows)> take;
};

void map_rows(const RowMap& map, const Network& network, Ranks* ranks);

}  // namespace flatnet::cli
