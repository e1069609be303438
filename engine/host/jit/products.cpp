#include "host/jit/products.hpp"

#include <algorithm>

#include "host/sum_order.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::host::jit {
namespace {

/// The loop over k is unrolled to about this many multiply-adds, which hides the loop's own instructions.
constexpr std::size_t unrolled_products = 48;
/// Two multiply-add pipes with a latency of four cycles need this many independent sums.
constexpr std::size_t sums_in_flight = 8;

/// Cuts a product into panels of columns, and those into register tiles.
class ProductWriter {
 public:
  ProductWriter(Kernel& kernel, const Product& product)
      : kernel_(kernel), p_(product), target_(kernel.target()), lanes_(target_.lanes) {}

  void run() {
    // A single row has only its columns to give the processor independent sums.
    const std::size_t width = p_.depthwise ? 2 * lanes_ : p_.rows == 1 ? 8 * lanes_ : target_.panel;
    Addresses at{p_.left, p_.right, p_.bias};
    for (const Cursor& other : p_.extra_inputs) at.push_back(other.start);
    at.insert(at.end(), p_.results.begin(), p_.results.end());
    for (const Segment& segment : p_.segments) at.push_back(segment.start);
    const Cursors cursors = with_steps(at, p_.depthwise ? 1 : 0, std::max<std::size_t>(1, p_.packed_depth),
                                       p_.bias_by_row ? 0 : 1, 1);
    kernel_.for_chunks(p_.columns, width, cursors, [&](const Addresses& first, std::size_t columns) {
      const auto [argument, left_step, result_step] = p_.image_rows;
      if (argument == none) return panel(first, columns);
      kernel_.repeat_by_argument(argument, with_steps(first, left_step, 0, 0, result_step),
                                 [&](const Addresses& image_row) { panel(image_row, columns); });
    });
  }

 private:
  /// The order of a list of addresses. From `first_elementwise` on come the extra inputs, the results, and
  /// the segments.
  enum Operand : std::uint8_t { left, right, bias, first_elementwise };

  struct Tile {
    std::size_t first_row;
    std::size_t rows;
    std::size_t columns;
    std::size_t vectors;
  };

  /// Pairs each of a list of addresses with its operand's step.
  [[nodiscard]] Cursors with_steps(const Addresses& at, std::size_t by_left, std::size_t by_right,
                                   std::size_t by_bias, std::size_t by_elementwise) const {
    Cursors cursors{{at[left], by_left}, {at[right], by_right}, {at[bias], by_bias}};
    const std::size_t by_segment = p_.bias_by_row ? by_right : by_left;
    for (std::size_t k = first_elementwise; k < at.size(); ++k)
      cursors.push_back({at[k], k + p_.segments.size() < at.size() ? by_elementwise : by_segment});
    return cursors;
  }

  [[nodiscard]] std::size_t taps() const { return p_.across ? p_.across->taps : 1; }
  [[nodiscard]] Range taps_of(std::size_t row) const {
    return p_.across ? p_.across->taps_on_input(row) : Range{0, 1};
  }

  void panel(const Addresses& first, std::size_t columns) {
    const std::size_t vectors = ceil_div(columns, lanes_);
    for (const TileRun run : tile_runs(p_.rows, target_.registers() * 3 / 4, vectors, p_.across)) {
      Cursors cursors = with_steps(first, p_.left_row_step, 0, p_.bias_by_row ? 1 : 0, p_.result_row_step);
      for (std::size_t k = 0; k < p_.extra_inputs.size(); ++k)
        cursors[first_elementwise + k].step = p_.extra_inputs[k].step;
      for (Cursor& cursor : cursors)
        cursor = {cursor.start + run.first_row * cursor.step, run.rows * cursor.step};
      kernel_.repeat(run.tiles, cursors,
                     [&](const Addresses& at) { tile(at, {run.first_row, run.rows, columns, vectors}); });
    }
  }

  /// Returns cursors that advance with k: one for the left operand, then one for each vector of the right.
  [[nodiscard]] Cursors cursors_along_k(const Addresses& at, const Tile& tile) const {
    Cursors cursors{{at[left], p_.left_depth_step}};
    for (std::size_t column = 0; column < tile.columns; column += lanes_) {
      Cursor cursor{at[right] + column, p_.right_step};
      if (p_.packed_depth > 0) {
        const std::size_t start = column / target_.panel * target_.panel;
        cursor = {at[right] + start * p_.packed_depth + (column - start),
                  std::min(target_.panel, round_up(tile.columns - start, lanes_))};
        cursor.start.padded = true;
      }
      cursors.push_back({cursor.start + p_.first_k * cursor.step, cursor.step});
    }
    return cursors;
  }

  std::vector<Id> start_sums(Address biases, const Tile& tile) {
    std::vector<Id> starts(p_.bias_by_row ? tile.rows : tile.vectors, kernel_.trace().constant(0));
    for (std::size_t k = 0; biases.pointer != none && k < starts.size(); ++k)
      starts[k] = p_.bias_by_row ? kernel_.broadcast(biases + k)
                                 : kernel_.load(biases + k * lanes_, tile.columns - k * lanes_);
    std::vector<Id> sums(tile.rows * tile.vectors);
    for (std::size_t k = 0; k < sums.size(); ++k)
      sums[k] = kernel_.variable(starts[p_.bias_by_row ? k / tile.vectors : k % tile.vectors]);
    return sums;
  }

  /// Records the multiply-adds of a register tile for one k.
  void add_products(const Addresses& at, const Tile& tile, std::size_t tap, std::span<const Id> sums) {
    std::vector<Id> rights(tile.vectors);
    for (std::size_t v = 0; v < tile.vectors; ++v)
      rights[v] = kernel_.load(at[1 + v], tile.columns - v * lanes_);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      const Range on_input = taps_of(tile.first_row + row);
      if (tap < on_input.start || tap >= on_input.start + on_input.count) continue;
      const Address own = at[0] + row * p_.left_row_step;
      const Id shared = kernel_.broadcast(own);
      for (std::size_t v = 0; v < tile.vectors; ++v) {
        const Id factor = p_.depthwise ? kernel_.load(own + v * lanes_, tile.columns - v * lanes_) : shared;
        kernel_.add_product(sums[row * tile.vectors + v], factor, rights[v]);
      }
    }
  }

  /// Records the loop over `depth` for one tap.
  void add_tap(const Cursors& cursors, std::size_t depth, const Tile& tile, std::size_t tap,
               const std::vector<Id>& sums) {
    if (p_.depth_argument != none)
      return kernel_.repeat_by_argument(p_.depth_argument, cursors,
                                        [&](const Addresses& at) { add_products(at, tile, tap, sums); });
    const std::size_t size = tile.rows * tile.vectors;
    const std::size_t unrolled = round_up(ceil_div(unrolled_products, size), sums.size() / size);
    const std::size_t chunk = depth < 2 * unrolled ? depth : unrolled;
    kernel_.for_chunks(depth, chunk, cursors, [&](Addresses at, std::size_t count) {
      for (std::size_t k = 0; k < count; ++k) {
        add_products(at, tile, tap, std::span(sums).subspan(k * size % sums.size(), size));
        for (std::size_t side = 0; side < at.size(); ++side) at[side] = at[side] + cursors[side].step;
      }
    });
  }

  void add_window(const Addresses& at, const Tile& tile, const std::vector<Id>& sums) {
    const Cursors by_k = cursors_along_k(at, tile);
    Cursors by_window_row = by_k;
    for (Cursor& cursor : by_window_row) cursor.step *= taps() * p_.depth;
    by_window_row[0].step = p_.left_down_step;
    kernel_.repeat(p_.taps_down, by_window_row, [&](const Addresses& window_row) {
      for (std::size_t tap = 0; tap < taps(); ++tap) {
        Cursors cursors = by_k;
        for (std::size_t side = 0; side < cursors.size(); ++side)
          cursors[side].start =
              window_row[side] + tap * (side == 0 ? p_.left_across_step : p_.depth * cursors[side].step);
        add_tap(cursors, p_.depth, tile, tap, sums);
      }
    });
  }

  void add_segments(const Addresses& at, const Tile& tile, const std::vector<Id>& sums) {
    Cursors cursors = cursors_along_k(at, tile);
    const Address* start = &at[at.size() - p_.segments.size()];
    for (const Segment& segment : p_.segments) {
      if (!p_.bias_by_row) cursors[0] = {*start, segment.step};
      for (std::size_t v = 0; p_.bias_by_row && v < tile.vectors; ++v)
        cursors[1 + v] = {*start + v * lanes_, segment.step};
      add_tap(cursors, segment.units, tile, 0, sums);
      for (Cursor& cursor : cursors) cursor.start = cursor.start + segment.units * cursor.step;
      ++start;
    }
  }

  void tile(const Addresses& at, const Tile& tile) {
    std::vector<Id> sums = start_sums(at[bias], tile);
    const std::size_t size = sums.size();
    // Split-K: further sets of sums, which consecutive k take round-robin.
    while (p_.any_order && sums.size() < sums_in_flight && sums.size() / size < p_.depth / 4 &&
           sums.size() + size <= target_.registers() * 3 / 4)
      std::ranges::copy(start_sums({}, tile), std::back_inserter(sums));
    p_.segments.empty() ? add_window(at, tile, sums) : add_segments(at, tile, sums);
    for (std::size_t k = sums.size(); k-- > size;) {
      // The splits are added up as a binary tree.
      Id& earlier = sums[(k / size - 1) / 2 * size + k % size];
      earlier = (kernel_.traced(earlier) + kernel_.traced(sums[k])).id(kernel_.trace());
    }
    sums.resize(size);
    // The sums fill most registers, so only a few go through the epilogue at a time.
    const std::size_t together = p_.rows == 1 ? vectors_in_flight(target_) : 4;
    for (std::size_t first = 0; first < sums.size(); first += together)
      finish(at, tile, first, std::span(sums).subspan(first, std::min(together, sums.size() - first)));
  }

  /// Applies the epilogue to some of a tile's sums, from index `first` on, and stores the results.
  void finish(const Addresses& at, const Tile& tile, std::size_t first, std::span<const Id> sums) {
    const auto column = [&](std::size_t i) { return (first + i) % tile.vectors * lanes_; };
    const auto place = [&](std::size_t operand, std::size_t i) {
      const std::size_t row_step =
          operand < p_.extra_inputs.size() ? p_.extra_inputs[operand].step : p_.result_row_step;
      return at[first_elementwise + operand] + (first + i) / tile.vectors * row_step + column(i);
    };
    std::vector<math::Traced> values{kernel_.traced(sums)};
    if (p_.accumulates) {
      std::vector<Id> earlier(sums.size());
      for (std::size_t i = 0; i < earlier.size(); ++i)
        earlier[i] =
            kernel_.load(place(p_.extra_inputs.size() + p_.results.size() - 1, i), tile.columns - column(i));
      values[0] = values[0] + kernel_.traced(earlier);
    }
    for (std::size_t other = 0; other < p_.extra_inputs.size(); ++other) {
      std::vector<Id> ids(sums.size());
      for (std::size_t i = 0; i < ids.size(); ++i) {
        // With a step of 0 all rows share this input, as a Jacobian's directions share a slope. Reusing the
        // loads lets the trace compute whatever follows from them only once.
        const bool is_known = p_.extra_inputs[other].step == 0 && i >= tile.vectors;
        ids[i] = is_known ? ids[i - tile.vectors] : kernel_.load(place(other, i), tile.columns - column(i));
      }
      values.push_back(kernel_.traced(ids));
    }
    if (p_.epilogue != nullptr) values = trace_program(kernel_.trace(), *p_.epilogue, values);
    for (std::size_t result = 0; result < p_.results.size(); ++result) {
      for (std::size_t i = 0; i < sums.size(); ++i)
        kernel_.store(values[result].id(kernel_.trace(), i), place(p_.extra_inputs.size() + result, i),
                      tile.columns - column(i));
    }
  }

  Kernel& kernel_;
  const Product& p_;
  Target target_;
  std::size_t lanes_;
};

}  // namespace

std::vector<Segment> part_of(std::span<const Segment> segments, Range units) {
  std::vector<Segment> part;
  std::size_t first = 0;
  for (const Segment& segment : segments) {
    const std::size_t start = std::max(first, units.start);
    const std::size_t end = std::min(first + segment.units, units.start + units.count);
    if (start < end)
      part.push_back({segment.start + (start - first) * segment.step, segment.step, end - start});
    first += segment.units;
  }
  return part;
}

void write_product(Kernel& kernel, const Product& product) { ProductWriter(kernel, product).run(); }

void write_dense_product(Kernel& kernel, const Product& product) {
  const std::size_t pass_depth = product.any_order ? product.depth : pass_depth_for(product.depth);
  for (std::size_t first = 0; first < product.depth; first += pass_depth) {
    Product pass = product;
    pass.depth = std::min(pass_depth, product.depth - first);
    pass.left = product.left + first * product.left_depth_step;
    pass.first_k = first;
    pass.segments = part_of(product.segments, {first, pass.depth});
    pass.accumulates = first > 0;
    if (pass.accumulates) pass.bias = {};
    if (first + pass_depth < product.depth) {
      pass.epilogue = nullptr;
      pass.extra_inputs.clear();
      pass.results = {product.results.back()};
    }
    write_product(kernel, pass);
  }
}

}  // namespace flatnet::host::jit
