#include "host/jit/winograd_gradient.hpp"

#include <cmath>

#include "host/jit/products.hpp"
#include "host/jit/winograd_blocks.hpp"
#include "host/memory.hpp"
#include "host/sum_order.hpp"
#include "schedule/plan.hpp"

namespace flatnet::host::jit {
namespace {

/// The indexes of the kernels' arguments. The two transformed ones point at a row of blocks within the band.
enum GradientArgument : std::uint8_t {
  gradient_scratch,
  gradient_result,
  gradient_image,
  gradient_deltas,
  transformed_inputs,
  transformed_deltas,
  gradient_arguments
};

/// A band has at least so many blocks, which repays loading and storing the products' sums.
constexpr std::size_t blocks_in_band = 32;

/// The layout of the scratch. First comes a vector that is NaN if a sum is not finite. Then come 16 matrices
/// each of a band's inputs, [block][channel], of its deltas, [block][filter], and of the sums,
/// [channel][filter]. A gap after each matrix keeps them out of one another's sets in the cache.
struct BandLayout {
  std::size_t blocks_across;
  std::size_t block_rows;
  std::size_t channels;
  std::size_t filters;

  BandLayout(const Geometry& g, std::size_t lanes)
      : blocks_across(ceil_div(g.across.output, 2)),
        block_rows(ceil_div(blocks_in_band, blocks_across)),
        channels(round_up(g.channels, lanes)),
        filters(round_up(g.filters, lanes)) {}

  [[nodiscard]] std::size_t inputs_step() const { return block_rows * blocks_across * channels + slot_slack; }
  [[nodiscard]] std::size_t deltas_step() const { return block_rows * blocks_across * filters + slot_slack; }
  [[nodiscard]] std::size_t sums_step() const { return channels * filters + slot_slack; }
  [[nodiscard]] std::size_t deltas_start() const { return slot_slack + block_values * inputs_step(); }
  [[nodiscard]] std::size_t sums_start() const { return deltas_start() + block_values * deltas_step(); }
  [[nodiscard]] std::size_t size() const { return sums_start() + block_values * sums_step(); }
};

Address in_scratch(Kernel& kernel, GradientArgument argument) {
  Address address = kernel.argument(argument);
  address.padded = true;
  return address;
}

/// Adds the kernel that transforms the inputs and the deltas of a row of blocks.
std::size_t add_transforms(Module& module, const Geometry& g, const BandLayout& layout, BlockExtent down) {
  Kernel kernel(module.target());
  transform_block_inputs(kernel, g, down, kernel.argument(gradient_image),
                         {in_scratch(kernel, transformed_inputs), layout.channels}, layout.inputs_step());
  // The last row of A is negative. `add_finish` applies that sign, for all the blocks at once.
  const auto transformed = [](const math::Traced& a, const math::Traced& b) {
    return std::array{a, a + b, a - b, b};
  };
  const auto transform = [&](const Addresses& at, BlockExtent across, std::size_t count) {
    const auto delta = [&](std::size_t y, std::size_t x) {
      const Address pixel = at[0] + (y * g.across.output + x) * g.filters;
      return kernel.traced(y < down.results && x < across.results ? kernel.load(pixel, count)
                                                                  : kernel.trace().constant(0));
    };
    const std::array rows{transformed(delta(0, 0), delta(0, 1)), transformed(delta(1, 0), delta(1, 1))};
    for (std::size_t x = 0; x < block_side; ++x) {
      const std::array column = transformed(rows[0][x], rows[1][x]);
      for (std::size_t y = 0; y < block_side; ++y)
        kernel.store(column[y].id(kernel.trace()), at[1] + (y * block_side + x) * layout.deltas_step());
    }
  };
  const Cursors by_block{{kernel.argument(gradient_deltas), 2 * g.filters},
                         {in_scratch(kernel, transformed_deltas), layout.filters}};
  for_block_vectors(kernel, g.across, g.filters, by_block, transform);
  return module.add(kernel);
}

std::size_t add_band_products(Module& module, const Geometry& g, const BandLayout& layout,
                              std::size_t block_rows, bool accumulates) {
  Kernel kernel(module.target());
  const Address scratch = in_scratch(kernel, gradient_scratch);
  const Cursors by_value{{scratch + slot_slack, layout.inputs_step()},
                         {scratch + layout.deltas_start(), layout.deltas_step()},
                         {scratch + layout.sums_start(), layout.sums_step()}};
  kernel.repeat(block_values, by_value, [&](const Addresses& at) {
    write_product(kernel, {.rows = g.channels,
                           .columns = layout.filters,
                           .depth = block_rows * layout.blocks_across,
                           .left = at[0],
                           .left_row_step = 1,
                           .left_depth_step = layout.channels,
                           .right = at[1],
                           .right_step = layout.filters,
                           .results = {at[2]},
                           .result_row_step = layout.filters,
                           .accumulates = accumulates});
  });
  return module.add(kernel);
}

/// Calls `visit(sums, place, count)` with the 16 sums of each vector of weights, and its place in the
/// gradient of the first tap.
template <class Visit>
void for_sum_vectors(Kernel& kernel, const Geometry& g, const BandLayout& layout, const Visit& visit) {
  const Cursors by_channel{{in_scratch(kernel, gradient_scratch) + layout.sums_start(), layout.filters},
                           {kernel.argument(gradient_result), g.filters}};
  kernel.repeat(g.channels, by_channel, [&](const Addresses& channel) {
    const Cursors by_filter{{channel[0], 1}, {channel[1], 1}};
    kernel.for_chunks(g.filters, kernel.target().lanes, by_filter,
                      [&](const Addresses& at, std::size_t count) {
                        std::array<math::Traced, block_values> sums;
                        for (std::size_t k = 0; k < block_values; ++k)
                          sums[k] = kernel.traced(kernel.load(at[0] + k * layout.sums_step()));
                        visit(sums, at[1], count);
                      });
  });
}

std::size_t add_check(Module& module, const Geometry& g, const BandLayout& layout) {
  Kernel kernel(module.target());
  const Id check = kernel.variable(kernel.trace().constant(0));
  for_sum_vectors(kernel, g, layout, [&](std::array<math::Traced, block_values> sums, Address, std::size_t) {
    merge_pairwise(block_values, [&](std::size_t a, std::size_t b) { sums[a] = sums[a] + sums[b]; });
    // Zero times anything but a finite number is NaN.
    kernel.add_product(check, sums[0].id(kernel.trace()), kernel.trace().constant(0));
  });
  kernel.store(check, in_scratch(kernel, gradient_scratch));
  return module.add(kernel);
}

/// Adds the kernel that adds G' m G to the gradient, where m is the sums.
std::size_t add_finish(Module& module, const Geometry& g, const BandLayout& layout) {
  using math::Traced;
  Kernel kernel(module.target());
  const auto transformed = [&](const Traced& a, const Traced& b, const Traced& c, const Traced& d) {
    const Traced half = kernel.traced(kernel.trace().constant(0.5));
    const Traced mean = (b + c) * half;
    return std::array{a + mean, (b - c) * half, mean - d};
  };
  for_sum_vectors(
      kernel, g, layout, [&](const std::array<Traced, block_values>& m, Address place, std::size_t count) {
        std::array<std::array<Traced, 3>, block_side> rows;
        for (std::size_t y = 0; y < block_side; ++y)
          rows[y] = transformed(m[y * block_side], m[y * block_side + 1], m[y * block_side + 2],
                                m[y * block_side + 3]);
        for (std::size_t x = 0; x < 3; ++x) {
          const std::array column = transformed(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
          for (std::size_t y = 0; y < 3; ++y) {
            const Address tap = place + (y * 3 + x) * g.channels * g.filters;
            kernel.store((kernel.traced(kernel.load(tap, count)) + column[y]).id(kernel.trace()), tap, count);
          }
        }
      });
  return module.add(kernel);
}

}  // namespace

bool WinogradGradient::suits(const ir::Contract& contract) {
  // With few blocks, transforming the sums back would cost what the products save.
  return contract.role == ir::Contract::Role::gradient && repays_transforms(contract.geometry) &&
         contract.geometry.output().pixels() >= 64;
}

WinogradGradient::WinogradGradient(Module& module, const Geometry& geometry)
    : module_(module), geometry_(geometry) {
  const BandLayout layout(geometry, module.target().lanes);
  for (const Range block_rows : runs_of_blocks(geometry.down))
    transforms_.insert(
        transforms_.end(), block_rows.count,
        add_transforms(module, geometry, layout, BlockExtent(geometry.down, block_rows.start)));
  // The first band starts the sums, and the last may be lower than the others.
  const auto kind_of = [&](std::size_t band) {
    return std::pair(std::min(layout.block_rows, transforms_.size() - band * layout.block_rows), band > 0);
  };
  for (const Range bands : runs_of(ceil_div(transforms_.size(), layout.block_rows), kind_of)) {
    const auto [block_rows, accumulates] = kind_of(bands.start);
    products_.insert(products_.end(), bands.count,
                     add_band_products(module, geometry, layout, block_rows, accumulates));
  }
  check_ = add_check(module, geometry, layout);
  finish_ = add_finish(module, geometry, layout);
}

template <class T>
bool WinogradGradient::run(const T* image, const T* deltas, T* gradient) const {
  const Geometry& g = geometry_;
  const std::size_t lanes = module_.target().lanes;
  const BandLayout layout(g, lanes);
  T* const scratch = thread_scratch(ScratchUse::panels).get<T>(layout.size());
  std::array<Argument, gradient_arguments> arguments{{{scratch}, {gradient}}};
  for (std::size_t row = 0; row < transforms_.size(); ++row) {
    const std::size_t first_block = row % layout.block_rows * layout.blocks_across;
    arguments[gradient_image].pointer = image + top_of_blocks(g.down, row) * g.across.input * g.channels;
    arguments[gradient_deltas].pointer = deltas + 2 * row * g.across.output * g.filters;
    arguments[transformed_inputs].pointer = scratch + slot_slack + first_block * layout.channels;
    arguments[transformed_deltas].pointer = scratch + layout.deltas_start() + first_block * layout.filters;
    module_.call(transforms_[row], arguments.data());
    if ((row + 1) % layout.block_rows == 0 || row + 1 == transforms_.size())
      module_.call(products_[row / layout.block_rows], arguments.data());
  }
  module_.call(check_, arguments.data());
  if (std::any_of(scratch, scratch + lanes, [](T check) { return std::isnan(check); })) return false;
  module_.call(finish_, arguments.data());
  return true;
}

template bool WinogradGradient::run(const float*, const float*, float*) const;
template bool WinogradGradient::run(const double*, const double*, double*) const;

}  // namespace flatnet::host::jit
