// Sends the rows that the leader reads to the ranks, round-robin, and collects this rank's shard. Without
// ranks, it collects all the blocks into one data set.
#pragma once

#include <array>
#include <string>

#include "device/matrix.hpp"
#include "flatnet/ranks.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet::table {

/// Returns a sparse row as bytes: the count of its non-zeros as int64, then their columns, and then their
/// values.
std::string bytes_of_sparse_row(const Tensor& rows, std::size_t row);

class FLATNET_INTERNAL RowDistributor {
 public:
  explicit RowDistributor(Ranks* ranks) : ranks_(ranks) {}

  /// The leader calls `distribute` for each block, and then `finish` for its own shard. The shard has no
  /// tensors if there was no block.
  void distribute(const Dataset& rows);
  Dataset finish(bool with_weights);
  /// Each other rank calls this in place of those two.
  Dataset receive();

 private:
  /// Bytes from `realloc`, which grows a large block without holding it twice.
  struct GrowingBytes {
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    std::size_t size = 0;

    void append(std::string_view bytes);
  };
  struct Shard {
    /// The inputs, targets and weights. For sparse inputs, the first has each row's start and end.
    std::array<GrowingBytes, 3> parts;
    GrowingBytes columns;
    GrowingBytes values;
    NonZeros non_zeros;
  };
  struct Part {
    std::size_t width = 0;
    DType type = DType::f32;
    bool sparse = false;
  };
  /// Starts each message. The inputs, targets and weights of its rows follow.
  struct Header {
    std::array<Part, 3> parts{};
    std::size_t rows = 0;
    bool last = false;
  };

  void send(const std::vector<std::string>& messages);
  void take(std::string_view message);
  void take_sparse_rows(std::string_view& message);
  Dataset collected();

  Ranks* ranks_;
  Header header_;
  std::size_t distributed_ = 0;
  std::size_t shard_rows_ = 0;
  std::shared_ptr<Shard> shard_ = std::make_shared<Shard>();
};

}  // namespace flatnet::table
