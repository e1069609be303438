// Evaluates arrays that are not in the engine's layout, by converting a block of rows at a time. On the host,
// a block stays in the cache of the thread that converts it.
#pragma once

#include <algorithm>

#include "core/pool.hpp"
#include "device/backend.hpp"
#include "evaluate/strided.hpp"
#include "host/memory.hpp"
#include "host/threads.hpp"

namespace flatnet {

class StridedBlocks {
 public:
  /// Calls `run_block` with a `Job` for each block, possibly from several threads at once.
  template <class Run>
  void run(StridedRows arrays, DType type, bool on_host, const Run& run_block) {
    const std::size_t rows = arrays.inputs.rows();
    if (rows == 0) return;
    // A block's results must not replace inputs that are still to be read.
    Tensor inputs;
    if (may_overlap(arrays.inputs, arrays.outputs) || may_overlap(arrays.inputs, arrays.jacobian)) {
      inputs = Tensor::uninitialized({rows, arrays.inputs.width()}, type);
      read_rows(arrays.inputs, 0, inputs.matrix());
    }
    const Job direct{
        .rows = rows,
        .inputs = inputs.defined() ? inputs.matrix() : matrix_over(arrays.inputs, type),
        .outputs = matrix_over(arrays.outputs, type),
        .derivatives = arrays.jacobian.defined() ? matrix_over(arrays.jacobian, type) : Matrix{}};
    const std::size_t converted = (direct.inputs ? 0 : arrays.inputs.width()) +
                                  (direct.outputs ? 0 : arrays.outputs.width()) +
                                  (direct.derivatives ? 0 : arrays.jacobian.width());
    if (converted == 0) return run_block(direct);

    const std::size_t row_bytes = converted * size_of(type);
    const std::size_t most_rows = std::max<std::size_t>(1, largest_block_bytes / row_bytes);
    const std::size_t block_rows =
        on_host ? std::min(most_rows, round_up(ceil_div(cached_bytes, row_bytes), fewest_rows)) : most_rows;
    // With few blocks, the threads do better to share each one.
    const std::size_t threads = on_host && rows >= 2 * block_rows ? thread_count() : 1;
    const std::size_t shares = rows >= threads * block_rows ? threads : 1;
    host::in_parallel(shares, [&](host::Share share) {
      const ThreadLimit limit(shares > 1 ? 1 : none);
      const auto buffers = buffers_.borrow();
      const Range own = share.of(rows, std::min(block_rows, fewest_rows));
      for (std::size_t done = 0; done < own.count; done += block_rows)
        convert_and_run(arrays, direct, type, {own.start + done, std::min(block_rows, own.count - done)},
                        *buffers, run_block);
    });
  }

 private:
  static constexpr std::size_t cached_bytes = std::size_t{96} << 10;
  /// A block of fewer rows would not repay reading a wide network's weights.
  static constexpr std::size_t fewest_rows = 128;
  static constexpr std::size_t largest_block_bytes = std::size_t{32} << 20;

  using Buffers = std::array<host::Scratch, 3>;

  template <class Run>
  static void convert_and_run(const StridedRows& arrays, const Job& direct, DType type, Range rows,
                              Buffers& buffers, const Run& run_block) {
    const auto buffer = [&](std::size_t index, const Strided& array) {
      return host_matrix(buffers.at(index).get<char>(rows.count * array.width() * size_of(type)), type,
                         {rows.count, array.width()});
    };
    const bool converts_jacobian = arrays.jacobian.defined() && !direct.derivatives;
    Job job = direct.of_rows(rows);
    if (!direct.inputs) read_rows(arrays.inputs, rows.start, job.inputs = buffer(0, arrays.inputs));
    if (!direct.outputs) job.outputs = buffer(1, arrays.outputs);
    if (converts_jacobian) job.derivatives = buffer(2, arrays.jacobian);
    run_block(job);
    if (!direct.outputs) write_rows(job.outputs, arrays.outputs, rows.start);
    if (converts_jacobian) write_rows(job.derivatives, arrays.jacobian, rows.start);
  }

  Pool<Buffers> buffers_;
};

}  // namespace flatnet
