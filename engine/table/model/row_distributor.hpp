#pragma once

#include <array>
#include <cstdlib>

#include "device/matrix.hpp"
#include "table/read/job.hpp"

namespace flatnet::table {

/// The count of its non-zeros as int64, their columns and their values.
std::string bytes_of_sparse_row(const Tensor& rows, std::size_t row);

/// Deals the leader's rows to the ranks in turn, and collects this rank's. Without ranks it keeps them all.
class RowDistributor {
 public:
  explicit RowDistributor(Ranks* ranks) : ranks_(ranks) {}

  /// On the leader. `finish` gives no data set if no rows were dealt.
  void deal(const Dataset& rows);
  Dataset finish(bool with_weights);
  /// On the others, in place of those calls.
  Dataset receive();

 private:
  /// Bytes from `realloc`, which grows a large block without holding it twice.
  struct Growing {
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    std::size_t size = 0;

    void append(std::string_view bytes);
  };
  struct Kept {
    std::array<Growing, 3> parts;  ///< Of sparse inputs, the first has each row's start and end.
    Growing columns;
    Growing values;
    NonZeros non_zeros;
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
  std::shared_ptr<Kept> own_ = std::make_shared<Kept>();
};

}  // namespace flatnet::table
