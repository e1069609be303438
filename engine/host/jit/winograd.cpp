#include "host/jit/winograd.hpp"

#include <cmath>

#include "host/jit/products.hpp"
#include "host/jit/winograd_blocks.hpp"
#include "ir/as_forward.hpp"
#include "schedule/plan.hpp"

namespace flatnet::host::jit {
namespace {

using math::Traced;

/// The indexes of a kernel's arguments. The image points at the first image row that the row of blocks reads.
enum BlockArgument : std::uint8_t { block_scratch, block_weights, block_image, first_block_result };

/// The layout of the scratch. First comes a vector that is NaN if a sum was not finite. Then come 16 matrices
/// of transformed inputs, [block][channel], and 16 of sums, [block][filter]. A gap after each matrix keeps
/// them out of one another's sets in the cache.
struct BlockLayout {
  std::size_t blocks;
  std::size_t channels;
  std::size_t filters;

  BlockLayout(const Geometry& g, std::size_t lanes)
      : blocks(ceil_div(g.across.output, 2)),
        channels(round_up(g.channels, lanes)),
        filters(round_up(g.filters, lanes)) {}

  [[nodiscard]] std::size_t inputs_step() const { return blocks * channels + slot_slack; }
  [[nodiscard]] std::size_t sums_step() const { return blocks * filters + slot_slack; }
  [[nodiscard]] std::size_t sums_start() const { return slot_slack + block_values * inputs_step(); }
  [[nodiscard]] std::size_t size() const { return sums_start() + block_values * sums_step(); }
};

/// Writes the kernel for one row of blocks.
class BlockRowWriter {
 public:
  BlockRowWriter(const Target& target, const FusedProduct& fused, const Geometry& geometry, BlockExtent down)
      : kernel_(target),
        fused_(fused),
        g_(geometry),
        layout_(geometry, target.lanes),
        down_(down),
        scratch_(kernel_.argument(block_scratch)) {
    scratch_.padded = true;
  }

  const Kernel& run(const void* packed) {
    const Address inputs = scratch_ + slot_slack;
    const Address sums = scratch_ + layout_.sums_start();
    transform_block_inputs(kernel_, g_, down_, kernel_.argument(block_image), {inputs, layout_.channels},
                           layout_.inputs_step());

    const Cursors by_value{{inputs, layout_.inputs_step()},
                           {kernel_.fixed(packed), g_.channels * layout_.filters},
                           {sums, layout_.sums_step()}};
    kernel_.repeat(block_values, by_value, [&](const Addresses& at) {
      write_product(kernel_, {.rows = layout_.blocks,
                              .columns = g_.filters,
                              .depth = g_.channels,
                              .left = at[0],
                              .left_row_step = layout_.channels,
                              .right = at[1],
                              .packed_depth = g_.channels,
                              .results = {at[2]},
                              .result_row_step = layout_.filters});
    });

    Cursors by_block{{sums, layout_.filters},
                     {fused_.bias == none ? Address{} : kernel_.argument(block_weights) + fused_.bias}};
    for (std::size_t k = 0; k < fused_.epilogue.outputs.size(); ++k)
      by_block.push_back({kernel_.argument(first_block_result + k), 2 * g_.filters});
    const Id check = kernel_.variable(kernel_.trace().constant(0));
    for_block_vectors(kernel_, g_.across, g_.filters, by_block,
                      [&](const Addresses& at, BlockExtent across, std::size_t count) {
                        transform_sums(at, across, count, check);
                      });
    kernel_.store(check, scratch_);
    return kernel_;
  }

 private:
  /// Computes A' m A from the sums m of one vector of filters of one block, and applies the bias and the
  /// epilogue.
  void transform_sums(const Addresses& at, BlockExtent across, std::size_t count, Id check) {
    const auto transformed = [](const std::array<Traced, block_side>& m) {
      return std::array{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
    };
    std::array<std::array<Traced, 2>, block_side> rows;
    for (std::size_t y = 0; y < block_side; ++y) {
      std::array<Traced, block_side> row;
      for (std::size_t x = 0; x < block_side; ++x)
        row[x] = kernel_.traced(kernel_.load(at[0] + (y * block_side + x) * layout_.sums_step()));
      rows[y] = transformed(row);
    }
    std::vector<Id> sums;
    Traced total = kernel_.traced(kernel_.trace().constant(0));
    for (std::size_t x = 0; x < across.results; ++x) {
      const std::array column = transformed({rows[0][x], rows[1][x], rows[2][x], rows[3][x]});
      for (const Traced& sum : std::span(column).first(down_.results)) {
        sums.push_back(sum.id(kernel_.trace()));
        total = total + sum;
      }
    }
    // Zero times anything but a finite number is NaN.
    kernel_.add_product(check, total.id(kernel_.trace()), kernel_.trace().constant(0));
    std::array values{kernel_.traced(sums)};
    if (at[1].pointer != none) values[0] = values[0] + kernel_.traced(kernel_.load(at[1], count));
    const std::vector<Traced> results = trace_program(kernel_.trace(), fused_.epilogue, values);
    for (std::size_t k = 0; k < results.size(); ++k) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        const std::size_t pixel = i % down_.results * g_.across.output + i / down_.results;
        kernel_.store(results[k].id(kernel_.trace(), i), at[2 + k] + pixel * g_.filters, count);
      }
    }
  }

  Kernel kernel_;
  const FusedProduct& fused_;
  const Geometry& g_;
  BlockLayout layout_;
  BlockExtent down_;
  Address scratch_;
};

}  // namespace

template <class T>
bool Winograd<T>::suits(const FusedProduct& product) {
  return product.contract.role != ir::Contract::Role::gradient &&
         repays_transforms(product.contract.geometry) && math::is_traceable(product.epilogue);
}

template <class T>
Winograd<T>::Winograd(Module& module, const FusedProduct& product)
    : module_(module),
      contract_(product.contract),
      geometry_(ir::as_forward(contract_).value_or(Geometry{})) {
  const BlockLayout layout(geometry_, module.target().lanes);
  const std::size_t packed = block_values * geometry_.channels * layout.filters;
  scratch_elements_ = layout.size();
  packed_ = memory_.get<T>(packed);
  std::fill_n(packed_, packed, T{0});
  for (const Range block_rows : runs_of_blocks(geometry_.down)) {
    BlockRowWriter writer(module.target(), product, geometry_, BlockExtent(geometry_.down, block_rows.start));
    entries_.insert(entries_.end(), block_rows.count, module.add(writer.run(packed_)));
  }
}

template <class T>
void Winograd<T>::pack_weights(const T* weights, Share share) {
  const auto [channels, filters] = std::pair(geometry_.channels, geometry_.filters);
  const Target& target = module_.target();
  const std::size_t padded = round_up(filters, target.lanes);
  const bool is_forward = contract_.role == ir::Contract::Role::forward;
  const auto transformed = [](T a, T b, T c) {
    return std::array<T, block_side>{a, (a + c + b) / 2, (a + c - b) / 2, c};
  };
  const Range own = share.of(channels);
  for (std::size_t channel = own.start; channel < own.start + own.count; ++channel) {
    for (std::size_t start = 0; start < filters; start += target.panel) {
      const std::size_t width = std::min(target.panel, padded - start);
      for (std::size_t filter = start; filter < std::min(filters, start + width); ++filter) {
        // The transposed convolution has its window rotated by 180 degrees.
        const T* const own_weights = weights + contract_.weights +
                                     (is_forward ? channel * filters + filter : filter * channels + channel);
        const auto tap = [&](std::size_t index) {
          return own_weights[(is_forward ? index : 8 - index) * channels * filters];
        };
        const std::array rows{transformed(tap(0), tap(1), tap(2)), transformed(tap(3), tap(4), tap(5)),
                              transformed(tap(6), tap(7), tap(8))};
        T* const to = packed_ + start * channels + channel * width + (filter - start);
        for (std::size_t x = 0; x < block_side; ++x) {
          const std::array column = transformed(rows[0][x], rows[1][x], rows[2][x]);
          for (std::size_t y = 0; y < block_side; ++y)
            to[(y * block_side + x) * channels * padded] = column[y];
        }
      }
    }
  }
}

template <class T>
bool Winograd<T>::run(const T* image, std::span<T* const> results, const T* weights, Share share) const {
  const Geometry& g = geometry_;
  T* const scratch = thread_scratch(ScratchUse::panels).get<T>(scratch_elements_);
  std::array<Argument, first_block_result + most_operands> arguments;
  arguments[block_scratch].pointer = scratch;
  arguments[block_weights].pointer = weights;
  const Range own = share.of(entries_.size());
  bool finite = true;
  for (std::size_t block_row = own.start; block_row < own.start + own.count; ++block_row) {
    const std::size_t top = top_of_blocks(g.down, block_row);
    arguments[block_image].pointer = image + top * g.across.input * g.channels;
    for (std::size_t k = 0; k < results.size(); ++k)
      arguments[first_block_result + k].pointer = results[k] + 2 * block_row * g.across.output * g.filters;
    module_.call(entries_[block_row], arguments.data());
    finite = finite && std::none_of(scratch, scratch + module_.target().lanes,
                                    [](T check) { return std::isnan(check); });
  }
  return finite;
}

template class Winograd<float>;
template class Winograd<double>;

}  // namespace flatnet::host::jit
