// The product of one row with a dense layer's packed weights, without the row's zeros.
#include "core/basics.hpp"
#include "host/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/row_product.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

/// Two multiply-add pipes with a latency of four cycles need this many independent sums.
constexpr std::size_t row_vectors = 8;

/// For each byte, the places of its set bits.
constexpr auto set_bits = [] {
  std::array<std::array<std::uint8_t, 8>, 256> all{};
  for (std::size_t byte = 0; byte < all.size(); ++byte) {
    for (std::uint8_t bit = 0, found = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1U) != 0) all[byte][found++] = bit;
    }
  }
  return all;
}();

/// The places of the non-zeros in one pass over the K dimension.
template <class T>
struct NonZeros {
  std::array<std::uint32_t, thresholds::pass_depth + 8> places;
  std::size_t count = 0;

  // Which inputs are 0 is unpredictable, so no branch depends on it.
  NonZeros(const T* row, Range pass) {
    const hn::CappedTag<T, 8> tag;
    const hn::Rebind<std::uint8_t, decltype(tag)> bytes;
    const hn::Rebind<std::uint32_t, decltype(tag)> whole;
    const std::size_t end = pass.start + pass.count;
    std::size_t found = 0;
    for (std::size_t k = pass.start; k < end; k += hn::Lanes(tag)) {
      const auto kept = hn::Not(hn::Eq(load(tag, row + k, end - k), hn::Zero(tag)));
      std::array<std::uint8_t, 8> mask{};
      hn::StoreMaskBits(tag, kept, mask.data());
      const auto own = hn::PromoteTo(whole, hn::LoadU(bytes, set_bits[mask[0]].data()));
      hn::StoreU(hn::Add(own, hn::Set(whole, static_cast<std::uint32_t>(k))), whole, &places[found]);
      found += hn::CountTrue(tag, kept);
    }
    count = found;
  }
};

/// Adds one pass to the `count` sums from `column` on, which are at most `vectors` vectors. Returns false if
/// a sum is -0, which a product of 0 that was left out might have turned into 0.
template <std::size_t vectors, class T>
bool add_pass(const Product<T>& p, const NonZeros<T>& inputs, bool is_first, std::size_t column,
              std::size_t count) {
  if constexpr (vectors > 1) {
    if (count <= (vectors - 1) * lanes<T>) return add_pass<vectors - 1>(p, inputs, is_first, column, count);
  }
  // Only the last panel can be narrower than the others.
  const auto panel_step = [](std::size_t v) {
    return std::min(panel_vectors, vectors - v / panel_vectors * panel_vectors) * lanes<T>;
  };
  const auto left = [&](std::size_t v) { return v + 1 < vectors ? lanes<T> : count - v * lanes<T>; };
  std::array<const T*, ceil_div(vectors, panel_vectors)> panels;
  for (std::size_t i = 0; i < panels.size(); ++i) panels[i] = p.b + (column + i * panel_width<T>)*p.depth;
  std::array<Vector<T>, vectors> sums;
#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v)
    sums[v] = is_first && p.bias != nullptr ? load(p.bias + column + v * lanes<T>, left(v)) : splat(T{0});
  for (const std::size_t k : std::span(inputs.places).first(inputs.count)) {
    const Vector<T> input = splat(p.a[k]);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) {
      const T* const weights = panels[v / panel_vectors] + k * panel_step(v) + v % panel_vectors * lanes<T>;
      sums[v] = hn::MulAdd(input, hn::LoadU(Tag<T>(), weights), sums[v]);
    }
  }
  const hn::RebindToUnsigned<Tag<T>> bits;
  bool is_sure = true;
#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v) {
    T* const to = p.c + column + v * lanes<T>;
    is_sure &= hn::AllFalse(bits, hn::Eq(hn::BitCast(bits, sums[v]), hn::BitCast(bits, splat(-T{0}))));
    store(is_first ? sums[v] : hn::Add(sums[v], load(to, left(v))), to, left(v));
  }
  return is_sure;
}

template <class T>
void multiply_non_zeros(const Product<T>& p) {
  constexpr std::size_t width = row_vectors * lanes<T>;
  const std::size_t pass_depth = pass_depth_for(p.depth);
  bool is_sure = true;
  for (std::size_t k = 0; k < p.depth; k += pass_depth) {
    const NonZeros<T> inputs(p.a, {k, std::min(pass_depth, p.depth - k)});
    for (std::size_t column = 0; column < p.columns; column += width)
      is_sure &= add_pass<row_vectors>(p, inputs, k == 0, column, std::min(width, p.columns - column));
  }
  if (!is_sure) return host::multiply(&p);
  for (std::size_t i = 0; p.epilogue != Epilogue::none && i < p.columns; i += lanes<T>) {
    const Vector<T> sum = load(p.c + i, p.columns - i);
    store(p.epilogue == Epilogue::relu ? relu(sum) : gate(load(p.y + i, p.columns - i), sum), p.c + i,
          p.columns - i);
  }
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(multiply_row, Product, multiply_non_zeros)
