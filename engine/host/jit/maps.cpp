#include "host/jit/maps.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "host/sum_order.hpp"

namespace flatnet::host::jit {
namespace {

/// Each holds a register all through a loop.
constexpr std::size_t most_totals = 8;

std::size_t channels_of(const FusedMap& map) {
  std::size_t channels = 1;
  for (const Range weights : map.parameters) channels = std::max(channels, weights.count);
  return channels;
}

std::size_t totals_of(const FusedMap& map) {
  if (map.axis.length == 1) return 0;
  return static_cast<std::size_t>(
      std::ranges::count_if(map.reductions, [](auto kind) { return kind.has_value(); }));
}

/// A map without lines of its own goes pixel by pixel, so that its weights lie along a line.
ir::AxisView lines_of(const FusedMap& map) {
  const std::size_t channels = channels_of(map);
  if (map.axis.length > 1) return map.axis;
  return channels > 1 ? ir::AxisView{map.axis.size() / channels, channels}
                      : ir::AxisView{1, 1, map.axis.size()};
}

/// The loops of a map. Its vectors lie along the inner axis, or along the lines where that axis is 1.
class MapWriter {
 public:
  MapWriter(Kernel& kernel, const FusedMap& map, const Places& places, std::size_t tile_lanes)
      : kernel_(kernel),
        map_(map),
        lanes_(kernel.target().lanes),
        axis_(lines_of(map)),
        in_flight_(vectors_in_flight(kernel.target())),
        partials_(totals_of(map) == 0 ? 1
                                      : sum_order(map.axis, lanes_, size_of(kernel.target().type)).partials),
        scalars_(places.scalars),
        first_result_(places.in.size() + map.parameters.size()) {
    const bool weights_along_lines = axis_.inner == 1;
    axis_.inner *= tile_lanes;
    const Steps cell{axis_.length * axis_.inner, axis_.inner, 1};
    const Steps line = map.axis.length > 1 ? Steps{axis_.inner, 0, 1} : cell;
    for (std::size_t k = 0; k < places.in.size(); ++k)
      add_operand(places.in[k], map.broadcast[k] ? line : cell);
    for (const Range weights : map.parameters) {
      const Steps channel = weights_along_lines ? Steps{0, 1, 0} : Steps{0, 0, 1};
      add_operand(places.weights + weights.start, weights.count > 1 ? channel : Steps{});
    }
    for (std::size_t k = 0; k < places.out.size(); ++k) {
      Address result = places.out[k];
      // A whole vector at the end of one run of cells would reach into the next.
      result.padded = result.padded && axis_.outer == 1 && (is_along() || axis_.length == 1);
      add_operand(result, is_reduced(k) ? line : cell);
    }
  }

  void run() {
    kernel_.repeat(axis_.outer, walks(starts_, outer),
                   [&](const Addresses& at) { is_along() ? along(at) : across(at); });
  }

 private:
  enum Axis : std::uint8_t { outer, length, inner };
  /// How far an operand moves for a step along each axis.
  using Steps = std::array<std::size_t, 3>;
  /// For each result, some vectors of its terms or of its totals. It has none unless it is reduced.
  using Totals = std::vector<std::vector<Id>>;

  /// One vector of cells.
  struct Spot {
    std::size_t in_line;
    std::size_t column;
    std::size_t count;
  };

  void add_operand(Address start, Steps steps) {
    starts_.push_back(start);
    steps_.push_back(steps);
  }
  [[nodiscard]] bool is_along() const { return axis_.inner == 1 && axis_.length > 1; }
  [[nodiscard]] bool is_reduced(std::size_t result) const {
    return map_.axis.length > 1 && map_.reductions[result];
  }
  [[nodiscard]] bool is_max(std::size_t result) const {
    return map_.reductions[result] == ir::Reduction::Kind::max;
  }
  [[nodiscard]] double neutral(std::size_t result) const {
    return is_max(result) ? -std::numeric_limits<double>::infinity() : -0.0;
  }

  [[nodiscard]] Walks walks(const Addresses& at, Axis axis) const {
    Walks all(at.size());
    for (std::size_t k = 0; k < at.size(); ++k) all[k] = {at[k], steps_[k][axis]};
    return all;
  }

  [[nodiscard]] Address address(const Addresses& at, std::size_t operand, Spot spot) const {
    return at[operand] + spot.in_line * steps_[operand][length] + spot.column * steps_[operand][inner];
  }

  Id combined(std::size_t result, Id a, Id b) {
    return trace_operation(is_max(result) ? expr::Op::max : expr::Op::add, kernel_.traced(a),
                           kernel_.traced(b))
        .id(kernel_.trace());
  }

  Totals start_totals(std::size_t vectors) {
    Totals totals(starts_.size() - first_result_);
    for (std::size_t result = 0; result < totals.size(); ++result) {
      while (is_reduced(result) && totals[result].size() < vectors)
        totals[result].push_back(kernel_.variable(kernel_.trace().constant(neutral(result))));
    }
    return totals;
  }

  math::Traced read(const Addresses& at, std::size_t operand, const std::vector<Spot>& spots) {
    const bool varies = steps_[operand][is_along() ? length : inner] != 0;
    std::vector<Id> ids;
    std::map<std::ptrdiff_t, Id> known;
    for (const Spot spot : spots) {
      const Address from = address(at, operand, spot);
      const auto [place, added] = known.try_emplace(from.offset);
      if (added) place->second = varies ? kernel_.load(from, spot.count) : kernel_.broadcast(from);
      ids.push_back(place->second);
    }
    return kernel_.traced(ids);
  }

  /// Stores the results that are not reduced, and gives the terms of the others.
  Totals compute(const Addresses& at, const std::vector<Spot>& spots) {
    std::vector<math::Traced> inputs(first_result_);
    for (std::size_t k = 0; k < inputs.size(); ++k) inputs[k] = read(at, k, spots);
    const std::array scalars{kernel_.traced(kernel_.broadcast(scalars_)),
                             kernel_.traced(kernel_.broadcast(scalars_ + 1))};
    const std::vector<math::Traced> results = trace_program(kernel_.trace(), map_.program, inputs, scalars);
    Totals terms(results.size());
    for (std::size_t result = 0; result < results.size(); ++result) {
      for (std::size_t i = 0; i < spots.size(); ++i) {
        const Id value = results[result].id(kernel_.trace(), i);
        if (is_reduced(result)) {
          terms[result].push_back(is_along() ? kernel_.first_lanes(value, spots[i].count, neutral(result))
                                             : value);
        } else {
          kernel_.store(value, address(at, first_result_ + result, spots[i]), spots[i].count);
        }
      }
    }
    return terms;
  }

  /// Deals each result's terms out to its running totals in turn.
  void add_terms(const Totals& totals, const Totals& terms) {
    for (std::size_t result = 0; result < totals.size(); ++result) {
      std::vector<Id> sums = totals[result];
      for (std::size_t i = 0; i < terms[result].size(); ++i)
        sums[i % sums.size()] = combined(result, sums[i % sums.size()], terms[result][i]);
      for (std::size_t i = 0; i < std::min(sums.size(), terms[result].size()); ++i)
        kernel_.assign(totals[result][i], sums[i]);
    }
  }

  void along(const Addresses& line) {
    const Totals totals = start_totals(1);
    kernel_.cut(axis_.length, in_flight_ * lanes_, walks(line, length),
                [&](const Addresses& at, std::size_t count) {
                  std::vector<Spot> spots;
                  for (std::size_t cell = 0; cell < count; cell += lanes_)
                    spots.push_back({cell, 0, count - cell});
                  add_terms(totals, compute(at, spots));
                });
    for (std::size_t result = 0; result < totals.size(); ++result) {
      if (totals[result].empty()) continue;
      // These shuffles pair the lanes as `merge_pairwise` does.
      Id total = totals[result][0];
      for (std::size_t span = 2; span <= lanes_; span *= 2) {
        const auto [even, odd] = kernel_.deinterleave(total, total, span);
        total = combined(result, even, odd);
      }
      kernel_.store(total, line[first_result_ + result], 1);
    }
  }

  /// So many neighbouring cells of each of `columns` lines, as [cell][vector].
  [[nodiscard]] std::vector<Spot> spots_across(std::size_t cells, std::size_t columns) const {
    std::vector<Spot> spots;
    for (std::size_t cell = 0; cell < cells; ++cell) {
      for (std::size_t column = 0; column < columns; column += lanes_)
        spots.push_back({cell, column, columns - column});
    }
    return spots;
  }

  /// Merges partial sums, which are [partial][vector], into one for each vector.
  Totals merged(Totals sums, std::size_t vectors) {
    for (std::size_t result = 0; result < sums.size(); ++result) {
      std::vector<Id>& own = sums[result];
      merge_pairwise(own.size() / vectors, [&](std::size_t a, std::size_t b) {
        for (std::size_t v = 0; v < vectors; ++v)
          own[a * vectors + v] = combined(result, own[a * vectors + v], own[b * vectors + v]);
      });
      own.resize(std::min(own.size(), vectors));
    }
    return sums;
  }

  /// Some of the partial sums of `columns` lines, from a loop over the cells that belong to those.
  Totals partial_sums(const Addresses& axis, std::size_t columns, Range partials) {
    const std::size_t vectors = ceil_div(columns, lanes_);
    Addresses first(axis.size());
    for (std::size_t k = 0; k < first.size(); ++k) first[k] = address(axis, k, {partials.start, 0, columns});
    if (axis_.length <= partials_) return compute(first, spots_across(partials.count, columns));
    Totals totals = start_totals(partials.count * vectors);
    // A single partial sum has all the cells, so each turn may take several of them.
    const std::size_t cells = partials_ == 1 ? in_flight_ / vectors : partials.count;
    kernel_.cut(axis_.length - partials.start, std::max(cells, partials_), walks(first, length),
                [&](const Addresses& at, std::size_t count) {
                  add_terms(totals, compute(at, spots_across(std::min(count, cells), columns)));
                });
    return totals;
  }

  /// Each lane has a line of its own. The partial sums do not all fit the registers, so a group of them at a
  /// time is completed and merged. A group is a branch of their tree, so its size does not change the order.
  void across(const Addresses& axis) {
    const std::size_t most = std::min(in_flight_, most_totals / std::max<std::size_t>(1, totals_of(map_)));
    const std::size_t partials = std::min(partials_, axis_.length);
    const std::size_t group = std::bit_floor(std::min(most, partials));
    kernel_.cut(axis_.inner, most / group * lanes_, walks(axis, inner),
                [&](const Addresses& first, std::size_t columns) {
                  const std::size_t vectors = ceil_div(columns, lanes_);
                  Totals totals(starts_.size() - first_result_);
                  for (std::size_t start = 0; start < partials; start += group) {
                    const Totals sums = merged(
                        partial_sums(first, columns, {start, std::min(group, partials - start)}), vectors);
                    for (std::size_t result = 0; result < totals.size(); ++result)
                      std::ranges::copy(sums[result], std::back_inserter(totals[result]));
                  }
                  totals = merged(std::move(totals), vectors);
                  for (std::size_t result = 0; result < totals.size(); ++result) {
                    for (std::size_t v = 0; v < totals[result].size(); ++v)
                      kernel_.store(totals[result][v], first[first_result_ + result] + v * lanes_,
                                    columns - v * lanes_);
                  }
                });
  }

  Kernel& kernel_;
  const FusedMap& map_;
  std::size_t lanes_;
  ir::AxisView axis_;
  std::size_t in_flight_;
  std::size_t partials_;  ///< Of each total, as in `SumOrder`.
  Address scalars_;
  std::size_t first_result_;  ///< The operands are the slots that it reads, its weights, and its results.
  Addresses starts_;
  std::vector<Steps> steps_;
};

}  // namespace

bool is_flat(const FusedMap& map) { return map.axis.length == 1 && channels_of(map) == 1; }

bool can_write_map(const FusedMap& map, std::size_t inner) {
  const ir::AxisView axis = lines_of(map);
  const std::size_t channels = axis.inner == 1 ? axis.length : inner == 1 ? axis.inner : 1;
  const std::size_t totals = totals_of(map);
  return math::is_traceable(map.program) && totals <= most_totals &&
         (totals == 0 || axis.length <= most_plain_terms) &&
         std::ranges::all_of(map.parameters,
                             [&](Range weights) { return weights.count == 1 || weights.count == channels; });
}

void write_map(Kernel& kernel, const FusedMap& map, const Places& places, std::size_t inner) {
  MapWriter(kernel, map, places, inner).run();
}

}  // namespace flatnet::host::jit
