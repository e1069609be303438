#include "host/jit/products.hpp"

#include <algorithm>

#include "host/sum_order.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::host::jit {
namespace {

/// A loop's body has about so many multiply-adds, which hides the loop's own instructions.
constexpr std::size_t unrolled_products = 48;
/// Two multiply-add pipes with a latency of four need so many independent sums.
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
    for (const Walk& other : p_.others) at.push_back(other.start);
    at.insert(at.end(), p_.results.begin(), p_.results.end());
    const Walks walks = moving(at, p_.depthwise ? 1 : 0, std::max<std::size_t>(1, p_.packed_terms),
                               p_.bias_by_row ? 0 : 1, 1);
    kernel_.cut(p_.columns, width, walks, [&](const Addresses& first, std::size_t columns) {
      const auto [entry, left_step, result_step] = p_.repeats;
      if (entry == none) return panel(first, columns);
      kernel_.repeat_as_told(entry, moving(first, left_step, 0, 0, result_step),
                             [&](const Addresses& line) { panel(line, columns); });
    });
  }

 private:
  /// A list of addresses starts with these, and goes on with the others and the results.
  enum Operand : std::uint8_t { left, right, bias, first_cells };

  struct Tile {
    std::size_t first_row;
    std::size_t rows;
    std::size_t columns;
    std::size_t vectors;
  };

  static Walks moving(const Addresses& at, std::size_t by_left, std::size_t by_right, std::size_t by_bias,
                      std::size_t by_cells) {
    Walks walks{{at[left], by_left}, {at[right], by_right}, {at[bias], by_bias}};
    for (const Address cells : std::span(at).subspan(first_cells)) walks.push_back({cells, by_cells});
    return walks;
  }

  [[nodiscard]] std::size_t taps() const { return p_.across ? p_.across->taps : 1; }
  [[nodiscard]] Range taps_of(std::size_t row) const {
    return p_.across ? p_.across->taps_on_input(row) : Range{0, 1};
  }

  void panel(const Addresses& first, std::size_t columns) {
    const std::size_t vectors = ceil_div(columns, lanes_);
    for (const TileRun run : tile_runs(p_.rows, target_.registers() * 3 / 4, vectors, p_.across)) {
      Walks walks = moving(first, p_.left_row_step, 0, p_.bias_by_row ? 1 : 0, p_.result_row_step);
      for (std::size_t k = 0; k < p_.others.size(); ++k) walks[first_cells + k].step = p_.others[k].step;
      for (Walk& walk : walks) walk = {walk.start + run.first_row * walk.step, run.rows * walk.step};
      kernel_.repeat(run.tiles, walks,
                     [&](const Addresses& at) { tile(at, {run.first_row, run.rows, columns, vectors}); });
    }
  }

  /// The left side, and then each vector of the right, as they move from one term to the next.
  [[nodiscard]] Walks terms(const Addresses& at, const Tile& tile) const {
    Walks walks{{at[left], p_.left_depth_step}};
    for (std::size_t column = 0; column < tile.columns; column += lanes_) {
      Walk walk{at[right] + column, p_.right_step};
      if (p_.packed_terms > 0) {
        const std::size_t start = column / target_.panel * target_.panel;
        walk = {at[right] + start * p_.packed_terms + (column - start),
                std::min(target_.panel, round_up(tile.columns - start, lanes_))};
        walk.start.padded = true;
      }
      walks.push_back({walk.start + p_.first_term * walk.step, walk.step});
    }
    return walks;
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

  void add_term(const Addresses& at, const Tile& tile, std::size_t tap, std::span<const Id> sums) {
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

  void add_tap(const Walks& walks, const Tile& tile, std::size_t tap, const std::vector<Id>& sums) {
    if (p_.depth_entry != none)
      return kernel_.repeat_as_told(p_.depth_entry, walks,
                                    [&](const Addresses& at) { add_term(at, tile, tap, sums); });
    const std::size_t size = tile.rows * tile.vectors;
    const std::size_t unrolled = ceil_div(unrolled_products, size);
    const std::size_t chunk = p_.depth < 2 * unrolled ? p_.depth : unrolled;
    kernel_.cut(p_.depth, chunk, walks, [&](Addresses at, std::size_t count) {
      for (std::size_t k = 0; k < count; ++k) {
        add_term(at, tile, tap, std::span(sums).subspan(k * size % sums.size(), size));
        for (std::size_t side = 0; side < at.size(); ++side) at[side] = at[side] + walks[side].step;
      }
    });
  }

  void tile(const Addresses& at, const Tile& tile) {
    std::vector<Id> sums = start_sums(at[bias], tile);
    const std::size_t size = sums.size();
    while (p_.any_order && sums.size() + size <= sums_in_flight && sums.size() / size < p_.depth / 4)
      std::ranges::copy(start_sums({}, tile), std::back_inserter(sums));
    const Walks by_term = terms(at, tile);
    Walks by_line = by_term;
    for (Walk& walk : by_line) walk.step *= taps() * p_.depth;
    by_line[0].step = p_.left_line_step;
    kernel_.repeat(p_.lines, by_line, [&](const Addresses& line) {
      for (std::size_t tap = 0; tap < taps(); ++tap) {
        Walks walks = by_term;
        for (std::size_t side = 0; side < walks.size(); ++side)
          walks[side].start = line[side] + tap * (side == 0 ? p_.left_tap_step : p_.depth * walks[side].step);
        add_tap(walks, tile, tap, sums);
      }
    });
    for (std::size_t k = sums.size(); k-- > size;) {
      // The parts are added up as a binary tree.
      Id& earlier = sums[(k / size - 1) / 2 * size + k % size];
      earlier = (kernel_.traced(earlier) + kernel_.traced(sums[k])).id(kernel_.trace());
    }
    sums.resize(size);
    // The sums fill most registers, so only a few go through the epilogue at a time.
    const std::size_t together = p_.rows == 1 ? vectors_in_flight(target_) : 4;
    for (std::size_t first = 0; first < sums.size(); first += together)
      finish(at, tile, first, std::span(sums).subspan(first, std::min(together, sums.size() - first)));
  }

  void finish(const Addresses& at, const Tile& tile, std::size_t first, std::span<const Id> sums) {
    const auto column = [&](std::size_t i) { return (first + i) % tile.vectors * lanes_; };
    const auto place = [&](std::size_t operand, std::size_t i) {
      const std::size_t row_step = operand < p_.others.size() ? p_.others[operand].step : p_.result_row_step;
      return at[first_cells + operand] + (first + i) / tile.vectors * row_step + column(i);
    };
    std::vector<math::Traced> values{kernel_.traced(sums)};
    if (p_.adds) {
      std::vector<Id> earlier(sums.size());
      for (std::size_t i = 0; i < earlier.size(); ++i)
        earlier[i] =
            kernel_.load(place(p_.others.size() + p_.results.size() - 1, i), tile.columns - column(i));
      values[0] = values[0] + kernel_.traced(earlier);
    }
    for (std::size_t other = 0; other < p_.others.size(); ++other) {
      std::vector<Id> ids(sums.size());
      for (std::size_t i = 0; i < ids.size(); ++i) {
        // The directions of a Jacobian share a slope, which is then worked out once.
        const bool is_known = p_.others[other].step == 0 && i >= tile.vectors;
        ids[i] = is_known ? ids[i - tile.vectors] : kernel_.load(place(other, i), tile.columns - column(i));
      }
      values.push_back(kernel_.traced(ids));
    }
    if (p_.epilogue != nullptr) values = trace_program(kernel_.trace(), *p_.epilogue, values);
    for (std::size_t result = 0; result < p_.results.size(); ++result) {
      for (std::size_t i = 0; i < sums.size(); ++i)
        kernel_.store(values[result].id(kernel_.trace(), i), place(p_.others.size() + result, i),
                      tile.columns - column(i));
    }
  }

  Kernel& kernel_;
  const Product& p_;
  Target target_;
  std::size_t lanes_;
};

}  // namespace

void write_product(Kernel& kernel, const Product& product) { ProductWriter(kernel, product).run(); }

void write_dense_product(Kernel& kernel, const Product& product) {
  const std::size_t terms = product.any_order ? product.depth : terms_in_pass(product.depth);
  for (std::size_t first = 0; first < product.depth; first += terms) {
    Product pass = product;
    pass.depth = std::min(terms, product.depth - first);
    pass.left = product.left + first * product.left_depth_step;
    pass.first_term = first;
    pass.adds = first > 0;
    if (pass.adds) pass.bias = {};
    if (first + terms < product.depth) {
      pass.epilogue = nullptr;
      pass.others.clear();
      pass.results = {product.results.back()};
    }
    write_product(kernel, pass);
  }
}

}  // namespace flatnet::host::jit
