#pragma once

#include <array>
#include <cstdlib>

#include "table/job.hpp"

namespace flatnet::table {

/// The count of its non-zeros as int64, their columns and their values.
std::string bytes_of_sparse_row(const Tensor& rows, std::size_t row);

/// Deals the leader's rows to the ranks in turn, and collects this rank's. Without ranks it keeps them all.
class Dealer {
 public:
  explicit Dealer(Ranks* ranks) : ranks_(ranks) {}

  /// On the leader. `finish` gives no data set if no rows were dealt.
  void deal(const Dataset& rows);
  Dataset finish(bool with_weights);
  /// On the others, in place of those calls.
  Dataset receive();

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Part {
    std::size_t width = 0;
    DType type = DType::f32;
    bool sparse = false;
  };
  /// Starts each message. The inputs, targets and weights of its rows follow.
  struct Notice {
    std::array<Part, 3> parts{};
    std::size_t rows = 0;
    bool last = false;
  };

  void send(const std::vector<std::string>& messages);
  void take(std::string_view message);
  void take_sparse_rows(std::string_view& message);
  Dataset collected();

  Ranks* ranks_;
  Notice notice_;
  std::size_t dealt_ = 0;
  std::size_t kept_ = 0;
  /// From `realloc`, which grows a large block without holding it twice.
  std::array<std::unique_ptr<void, Free>, 3> memory_;
  // Of sparse inputs.
  std::vector<std::int64_t> offsets_{0};
  std::string columns_;
  std::string values_;
};

}  // namespace flatnet::table
