// The steps that only move values, for either layout of a tile.
#pragma once

#include <algorithm>

#include "host/kernels.hpp"

namespace flatnet::host {

template <class T>
void copy_runs(const T* from, std::size_t from_stride, T* to, std::size_t to_stride, std::size_t runs,
               std::size_t length) {
  if (from_stride == length && to_stride == length) {
    std::copy_n(from, runs * length, to);
  } else if (length == 1) {
    for (std::size_t run = 0; run < runs; ++run) to[run * to_stride] = from[run * from_stride];
  } else if (runs >= 16 && length <= 128) {
    const ShortRuns<T> all{from, from_stride, to, to_stride, runs, length};
    copy_short_runs(&all);
  } else {
    for (std::size_t run = 0; run < runs; ++run)
      std::copy_n(from + run * from_stride, length, to + run * to_stride);
  }
}

template <class T>
void run_load(const ir::Load& load, const StepRows<T>& rows) {
  const std::size_t width = rows.step->out[0].width;
  T* const to = rows.out[0];
  switch (load.port) {
    case ir::Load::Port::inputs:
    case ir::Load::Port::targets: break;
    case ir::Load::Port::direction:
      std::fill_n(to, rows.outer() * width * rows.inner(), T{0});
      for (std::size_t row = 0; row < rows.outer(); ++row)
        std::fill_n(to + (row * width + rows.job->direction) * rows.inner(), rows.inner(), T{1});
      return;
  }
  if (rows.tile_lanes != 0) return rows_in_lanes::load_data(&rows);
  const Matrix& data = rows.job->rows_for(load);
  if (data.non_zeros != nullptr) {
    std::fill_n(to, rows.rows * width, T{0});
    for (std::size_t row = 0; row < rows.rows; ++row)
      SparseRow<T>(data, rows.job->data_row(rows.first + row)).add_to(to + row * width);
    return;
  }
  if (!rows.job->order) return copy_runs(data.row<T>(rows.first), data.stride, to, width, rows.rows, width);
  const std::int64_t* const order = rows.job->order.template row<std::int64_t>() + rows.first;
  for (std::size_t row = 0; row < rows.rows; ++row) {
    // Shuffled rows defeat the hardware's prefetcher.
    if (row + 4 < rows.rows) __builtin_prefetch(data.row<T>(static_cast<std::size_t>(order[row + 4])));
    std::copy_n(data.row<T>(static_cast<std::size_t>(order[row])), width, to + row * width);
  }
}

template <class T>
void run_store(const ir::Store& store, const StepRows<T>& rows) {
  if (rows.tile_lanes != 0) return rows_in_lanes::store_data(&rows);
  const Job& job = *rows.job;
  const std::size_t width = rows.step->in[0].width;
  switch (store.port) {
    case ir::Store::Port::losses:
      for (const std::size_t which : {0, 1})
        std::copy_n(rows.in[which], rows.rows, job.losses.row<T>(which) + rows.first);
      return;
    case ir::Store::Port::outputs:
      return copy_runs(rows.in[0], width, job.outputs.row<T>(rows.first), job.outputs.stride, rows.rows,
                       width);
    case ir::Store::Port::derivatives:
      for (std::size_t row = 0; row < rows.rows; ++row) {
        T* const to = job.derivatives.row<T>(rows.first + row) + job.direction * store.to.offset;
        copy_runs(rows.in[0] + row * width, 1, to, store.to.stride, width, 1);
      }
  }
}

template <class T>
void run_constant(const ir::Constant& constant, const StepRows<T>& rows) {
  const std::size_t width = rows.step->out[0].width;
  T* const to = rows.out[0];
  for (std::size_t element = 0; element < width; ++element)
    std::fill_n(to + element * rows.inner(), rows.inner(),
                constant.values.empty() ? static_cast<T>(element) : static_cast<T>(constant.values[element]));
  copy_runs(to, 0, to + width, width, rows.outer() - 1, width);
}

template <class T>
void run_scatter_operand(const ScatterOperand& operand, const StepRows<T>& rows) {
  const Matrix& operands = rows.job->scatter_operands;
  const std::size_t width = rows.step->in[0].width;
  const bool in_lanes = rows.tile_lanes != 0;
  const Extent extent = in_lanes ? Extent{width, rows.rows} : Extent{rows.rows, width};
  const std::size_t from_stride = in_lanes ? rows.tile_lanes : width;
  const std::size_t to_stride = operand.by_element ? operands.stride : width;
  T* const to = operands.row<T>(operand.first_row) + rows.first * (operand.by_element ? 1 : width);
  if (operand.by_element == in_lanes)
    return copy_runs(rows.in[0], from_stride, to, to_stride, extent.rows, extent.columns);
  const Transposition<T> transposition{rows.in[0], extent.rows, extent.columns, from_stride, to, to_stride};
  transpose(&transposition);
}

template <class T>
void run_copy(const ir::Piece& piece, const StepRows<T>& rows) {
  const std::size_t inner = rows.inner();
  copy_runs(rows.in[0] + (piece.from.offset + rows.time * piece.from.per_step) * inner,
            piece.from.stride * inner,
            rows.out[0] + (piece.to.offset + rows.time * piece.to.per_step) * inner, piece.to.stride * inner,
            rows.outer() * piece.runs, piece.length * inner);
}

template <class T>
void run_delay(const ir::Delay& delay, const StepRows<T>& rows) {
  const std::size_t width = rows.step->out[0].width;
  const std::size_t row_step = rows.row_step(width);
  for (std::size_t element = 0; element < width; ++element) {
    T* const line = static_cast<T*>(rows.job->past) + delay.present + element * delay.pitch + rows.first;
    if (delay.remembers) copy_runs(rows.in[0] + element * rows.inner(), row_step, line, 1, rows.rows, 1);
    copy_runs(line - delay.lag, 1, rows.out[0] + element * rows.inner(), row_step, rows.rows, 1);
  }
}

template <class T>
void run_transpose(const ir::Transpose& shape, const StepRows<T>& rows) {
  const auto [outer, length] = shape;
  const std::size_t inner = rows.inner();
  for (std::size_t i = 0; rows.tile_lanes != 0 && i < outer; ++i)
    copy_runs(rows.in[0] + i * length * inner, inner, rows.out[0] + i * inner, outer * inner, length, inner);
  for (std::size_t row = 0; rows.tile_lanes == 0 && row < rows.rows; ++row) {
    const Transposition<T> image{rows.in[0] + row * outer * length,  outer, length, length,
                                 rows.out[0] + row * outer * length, outer};
    transpose(&image);
  }
}

}  // namespace flatnet::host
