// Large matrix products and transposes, cut into blocks for the caches and shared among the threads.
#include <atomic>

#include "core/basics.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"
#include "host/operations.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

// A packed block of b stays in the second-level cache while it is multiplied by one band of a's rows after
// another.
constexpr std::size_t block_depth = 512;
constexpr std::size_t block_row_bytes = 1024;
constexpr std::size_t band_rows = 24;
/// So few rows do not repay packing b.
constexpr std::size_t unpacked_rows = 12;

template <class T>
void multiply_part(const Gemm& gemm, const LayerEpilogue& epilogue, Range rows, Range columns) {
  constexpr std::size_t block_columns = block_row_bytes / sizeof(T);
  const std::size_t lanes = vector_sizes(dtype_of<T>).lanes;
  T* const packed = thread_scratch(ScratchUse::panels).get<T>(block_depth * block_columns);
  T* const band = thread_scratch(ScratchUse::staging).get<T>(2 * band_rows * block_depth);
  const std::size_t height = gemm.transpose_a ? 2 * band_rows : band_rows;
  for (std::size_t j = columns.start; j < columns.start + columns.count; j += block_columns) {
    for (std::size_t k = 0; k < gemm.depth(); k += block_depth) {
      Product<T> product{.columns = std::min(block_columns, columns.start + columns.count - j),
                         .depth = std::min(block_depth, gemm.depth() - k),
                         .b = packed,
                         .c_row_step = gemm.c.stride,
                         .bias = k == 0 && epilogue.bias ? epilogue.bias.row<T>() + j : nullptr,
                         .alpha = static_cast<T>(gemm.alpha),
                         .beta = k == 0 ? static_cast<T>(gemm.beta) : 1,
                         .epilogue = k + block_depth >= gemm.depth() ? epilogue.formula : Epilogue::none};
      const Packing<T> packing{gemm.transpose_b ? gemm.b.row<T>(j) + k : gemm.b.row<T>(k) + j,
                               product.depth,
                               product.columns,
                               gemm.transpose_b ? 1 : gemm.b.stride,
                               gemm.transpose_b ? gemm.b.stride : 1,
                               packed};
      // Whole vectors are read, so the last columns of b may have to be packed all the same.
      if (rows.count <= unpacked_rows && !gemm.transpose_b && product.columns % lanes == 0) {
        product.b = packing.source;
        product.b_stride = gemm.b.stride;
      } else {
        pack(&packing);
      }
      for (std::size_t i = rows.start; i < rows.start + rows.count; i += height) {
        product.rows = std::min(height, rows.start + rows.count - i);
        product.a = gemm.transpose_a ? band : gemm.a.row<T>(i) + k;
        product.a_row_step = gemm.transpose_a ? product.depth : gemm.a.stride;
        product.c = gemm.c.row<T>(i) + j;
        if (epilogue.y) product.y = epilogue.y.row<T>(i) + j;
        if (gemm.transpose_a) {
          const Transposition<T> block_of_a{gemm.a.row<T>(k) + i, product.depth, product.rows,
                                            gemm.a.stride,        band,          product.depth};
          transpose(&block_of_a);
        }
        multiply(&product);
      }
    }
  }
}

template <class T>
void transpose_block(const Matrix& from, const Matrix& to, std::size_t top, std::size_t left,
                     std::size_t side, bool lower_only) {
  const std::size_t rows = std::min(side, from.rows - top);
  const std::size_t columns = std::min(side, from.columns - left);
  if (!lower_only || left > top) {
    const Transposition<T> block{from.row<T>(top) + left, rows,     columns, from.stride,
                                 to.row<T>(left) + top,   to.stride};
    transpose(&block);
  } else if (left == top) {
    for (std::size_t i = top; i < top + rows; ++i) {
      for (std::size_t j = i + 1; j < top + columns; ++j) to.row<T>(j)[i] = from.row<T>(i)[j];
    }
  }
}

}  // namespace

void gemm(const Gemm& gemm, const LayerEpilogue& epilogue) {
  const std::size_t rows = gemm.c.rows;
  const std::size_t columns = gemm.c.columns;
  const std::size_t panel = vector_sizes(gemm.c.type).panel;
  // Reading b or c takes as long as a few more rows or a few more k would.
  const std::size_t threads = threads_for(saturating_product({rows + 8, columns, gemm.depth() + 8}) / 16);
  // The columns are split first, since pieces with different columns pack different parts of b. With more
  // pieces than threads a faster core can take more, but each must be tall enough to repay packing its block.
  const std::size_t blocks = ceil_div(columns * size_of(gemm.c.type), block_row_bytes);
  std::size_t across = blocks;
  std::size_t down = std::clamp<std::size_t>(rows / 384, 1, ceil_div(8 * threads, blocks));
  if (threads == 1 || across * down < 4 * threads) {
    across = std::clamp<std::size_t>(columns / (2 * panel), 1, threads);
    while (threads % across != 0) --across;
    down = threads / across;
  }
  std::atomic<std::size_t> unclaimed = threads;
  with_real(gemm.c.type, [&]<class T>(T) {
    in_parallel(threads, [&](Share share) {
      for (std::size_t piece = share.index; piece < across * down; piece = unclaimed++) {
        const Range own_rows = Share{piece / across, down}.of(rows, 6);
        if (own_rows.count > 0)
          multiply_part<T>(gemm, epilogue, own_rows, Share{piece % across, across}.of(columns, panel));
      }
    });
  });
}

void gemm_by_weight_rows(const Gemm& gemm, const LayerEpilogue& epilogue, const Matrix& partial_sums) {
  const std::size_t parts = 1 + partial_sums.rows;
  const std::size_t rows = gemm.c.rows;
  const std::size_t columns = gemm.c.columns;
  with_real(gemm.c.type, [&]<class T>(T) {
    const std::size_t lanes = vector_sizes(gemm.c.type).lanes;
    in_parallel(parts, [&](Share share) {
      if (gemm.transpose_a) return multiply_part<T>(gemm, epilogue, share.of(rows, lanes), {0, columns});
      if (gemm.transpose_b) return multiply_part<T>(gemm, epilogue, {0, rows}, share.of(columns, lanes));
      // Split-K: the first part starts from the bias, and the others from 0.
      const Range own = share.of(gemm.depth(), lanes);
      const Gemm part{.a = gemm.a.column_range(own.start, own.count),
                      .b = gemm.b.row_range(own.start, own.count),
                      .c = share.index == 0
                               ? gemm.c
                               : partial_sums.row_range(share.index - 1, 1).reshaped(rows, columns)};
      multiply_part<T>(part, {.bias = share.index == 0 ? epilogue.bias : Matrix{}}, {0, rows}, {0, columns});
    });
    if (gemm.transpose_a || gemm.transpose_b) return;
    // Each thread adds up the columns that are its own rows of the next layer's weights.
    in_parallel(threads_for(4 * parts * rows * columns), [&](Share share) {
      const Range own = share.of(columns, lanes);
      for (std::size_t row = 0; row < rows; ++row) {
        const PartialSums<T> sums{gemm.c.row<T>(row) + own.start,
                                  partial_sums.row<T>() + row * columns + own.start,
                                  partial_sums.rows,
                                  partial_sums.stride,
                                  own.count,
                                  epilogue.formula == Epilogue::relu};
        add_partial_sums(&sums);
      }
    });
  });
}

void transpose(const Matrix& from, const Matrix& to, bool lower_only) {
  constexpr std::size_t side = 64;
  const std::size_t across = ceil_div(from.columns, side);
  const std::size_t blocks = ceil_div(from.rows, side) * across;
  with_real(from.type, [&]<class T>(T) {
    in_parallel(threads_for(from.size()), [&](Share share) {
      const Range own = share.of(blocks);
      for (std::size_t block = own.start; block < own.start + own.count; ++block) {
        transpose_block<T>(from, to, block / across * side, block % across * side, side, lower_only);
      }
    });
  });
}

}  // namespace flatnet::host
