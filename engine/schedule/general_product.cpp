#include "schedule/general_product.hpp"

#include <algorithm>

namespace flatnet {

ProductSize largest_piece(const DeviceInfo& device, ProductSize size) {
  while (2 * static_cast<double>(size.rows) * static_cast<double>(size.columns) *
             static_cast<double>(size.depth) >
         launch_flops(device)) {
    std::size_t* const longest =
        std::max({&size.depth, &size.rows, &size.columns}, [](auto* a, auto* b) { return *a < *b; });
    *longest = ceil_div(*longest, 2);
  }
  return size;
}

bool uses_clblast(const DeviceInfo& device, Products products, const ProductSize& size) {
  if (products != Products::automatic) return products == Products::clblast;
  // CLBlast cannot split a long sum among groups, so a small result would leave most of a GPU idle.
  constexpr std::size_t side = 128;
  return device.kind == DeviceKind::gpu && std::min(size.rows, size.columns) > side &&
         size.rows * size.columns >= side * side * tuning_for(device, DType::f32).units;
}

ProductPlan plan_product(const DeviceInfo& device, DType type, const ProductSize& size, bool transpose_a,
                         bool transpose_b) {
  const Tuning tuning = tuning_for(device, type);
  const Block block = general_block(tuning, size, !transpose_a, transpose_b);
  if (block.count(size) >= tuning.units) return {block};
  constexpr std::size_t least_depth = 256;
  const std::size_t capacity =
      device.buffer_bytes / size_of(type) / (size.rows * round_up(size.columns, Block::lanes));
  return {block,
          std::max<std::size_t>(1, std::min({size.depth / least_depth,
                                             ceil_div(4 * tuning.units, block.count(size)), capacity}))};
}

}  // namespace flatnet
