#include "host/jit/maps.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "host/sum_order.hpp"

namespace flatnet::host::jit {
namespace {

/// The most reductions in one map. Each keeps its running total in a register all through a loop.
constexpr std::size_t most_totals = 8;
/// Each piece of a long slice gets code of its own.
constexpr std::size_t longest_written_sum = 4096;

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

/// Returns the view that the loops follow. A map with no axis of its own but with per-channel weights is seen
/// as [pixel][channel], so that its weights lie along a slice.
ir::AxisView loop_view(const FusedMap& map) {
  const std::size_t channels = channels_of(map);
  if (map.axis.length > 1) return map.axis;
  return channels > 1 ? ir::AxisView{map.axis.size() / channels, channels}
                      : ir::AxisView{1, 1, map.axis.size()};
}

/// Writes the loops of a map. A vector lies along the inner axis, with a slice in each lane
/// (`across_slices`). Where the inner axis is 1, a vector lies along one slice (`along_slice`).
class MapWriter {
 public:
  MapWriter(Kernel& kernel, const FusedMap& map, const StepAddresses& places, std::size_t tile_lanes)
      : kernel_(kernel),
        map_(map),
        lanes_(kernel.target().lanes),
        axis_(loop_view(map)),
        in_flight_(vectors_in_flight(kernel.target())),
        partials_(totals_of(map) == 0 ? 1
                                      : sum_order(map.axis, lanes_, size_of(kernel.target().type)).partials),
        scalars_(places.scalars),
        first_result_(places.in.size() + map.parameters.size()) {
    const bool weights_along_slices = axis_.inner == 1;
    axis_.inner *= tile_lanes;
    const Steps element{axis_.length * axis_.inner, axis_.inner, 1};
    const Steps slice = map.axis.length > 1 ? Steps{axis_.inner, 0, 1} : element;
    for (std::size_t k = 0; k < places.in.size(); ++k)
      add_operand(places.in[k], map.broadcast[k] ? slice : element);
    for (const Range weights : map.parameters) {
      const Steps channel = weights_along_slices ? Steps{0, 1, 0} : Steps{0, 0, 1};
      add_operand(places.weights + weights.start, weights.count > 1 ? channel : Steps{});
    }
    for (std::size_t k = 0; k < places.out.size(); ++k) {
      Address result = places.out[k];
      // Padding is safe only after the last element. Elsewhere a whole vector would overwrite other results.
      result.padded = result.padded && axis_.outer == 1 && (is_along_slice() || axis_.length == 1);
      add_operand(result, is_reduced(k) ? slice : element);
    }
  }

  void run() {
    if (is_along_slice() && totals_of(map_) == 1 && axis_.length <= in_flight_ * lanes_)
      return short_slices();
    kernel_.repeat(axis_.outer, cursors(starts_, outer),
                   [&](const Addresses& at) { is_along_slice() ? along_slice(at) : across_slices(at); });
  }

 private:
  enum Axis : std::uint8_t { outer, length, inner };
  /// How far an operand moves for a step along each axis.
  using Steps = std::array<std::size_t, 3>;
  /// For each result, some vectors that are to be reduced, or their totals. The list of a result that is not
  /// reduced is empty.
  using Totals = std::vector<std::vector<Id>>;

  /// Where one vector is: its index along the axis and along the inner axis, and how many elements remain.
  struct Position {
    std::size_t along_axis;
    std::size_t column;
    std::size_t count;
  };

  void add_operand(Address start, Steps steps) {
    starts_.push_back(start);
    steps_.push_back(steps);
  }
  [[nodiscard]] bool is_along_slice() const { return axis_.inner == 1 && axis_.length > 1; }
  [[nodiscard]] bool is_reduced(std::size_t result) const {
    return map_.axis.length > 1 && map_.reductions[result];
  }
  [[nodiscard]] bool is_max(std::size_t result) const {
    return map_.reductions[result] == ir::Reduction::Kind::max;
  }
  [[nodiscard]] expr::Op operation_of(std::size_t result) const {
    return is_max(result) ? expr::Op::max : expr::Op::add;
  }
  [[nodiscard]] double neutral(std::size_t result) const {
    return is_max(result) ? -std::numeric_limits<double>::infinity() : -0.0;
  }

  [[nodiscard]] Cursors cursors(const Addresses& at, Axis axis) const {
    Cursors all(at.size());
    for (std::size_t k = 0; k < at.size(); ++k) all[k] = {at[k], steps_[k][axis]};
    return all;
  }

  [[nodiscard]] Address address(const Addresses& at, std::size_t operand, Position position) const {
    return at[operand] + position.along_axis * steps_[operand][length] +
           position.column * steps_[operand][inner];
  }

  Id combined(std::size_t result, Id a, Id b) {
    return trace_operation(operation_of(result), kernel_.traced(a), kernel_.traced(b)).id(kernel_.trace());
  }

  Totals start_totals(std::size_t vectors) {
    Totals totals(starts_.size() - first_result_);
    for (std::size_t result = 0; result < totals.size(); ++result) {
      while (is_reduced(result) && totals[result].size() < vectors)
        totals[result].push_back(kernel_.variable(kernel_.trace().constant(neutral(result))));
    }
    return totals;
  }

  math::Traced read(const Addresses& at, std::size_t operand, const std::vector<Position>& positions) {
    const bool varies = steps_[operand][is_along_slice() ? length : inner] != 0;
    std::vector<Id> ids;
    std::map<std::ptrdiff_t, Id> known;
    for (const Position position : positions) {
      const Address from = address(at, operand, position);
      const auto [place, added] = known.try_emplace(from.offset);
      if (added) place->second = varies ? kernel_.load(from, position.count) : kernel_.broadcast(from);
      ids.push_back(place->second);
    }
    return kernel_.traced(ids);
  }

  /// Evaluates the formula at these positions. Stores the results that are not reduced, and returns the
  /// others.
  Totals compute(const Addresses& at, const std::vector<Position>& positions) {
    std::vector<math::Traced> inputs(first_result_);
    for (std::size_t k = 0; k < inputs.size(); ++k) inputs[k] = read(at, k, positions);
    const std::array scalars{kernel_.traced(kernel_.broadcast(scalars_)),
                             kernel_.traced(kernel_.broadcast(scalars_ + 1))};
    const std::vector<math::Traced> results = trace_program(kernel_.trace(), map_.program, inputs, scalars);
    Totals values(results.size());
    for (std::size_t result = 0; result < results.size(); ++result) {
      for (std::size_t i = 0; i < positions.size(); ++i) {
        const Id value = results[result].id(kernel_.trace(), i);
        if (is_reduced(result)) {
          values[result].push_back(
              is_along_slice() ? kernel_.first_lanes(value, positions[i].count, neutral(result)) : value);
        } else {
          kernel_.store(value, address(at, first_result_ + result, positions[i]), positions[i].count);
        }
      }
    }
    return values;
  }

  /// Adds each result's values to its running totals, round-robin.
  void add_to_totals(const Totals& totals, const Totals& values) {
    for (std::size_t result = 0; result < totals.size(); ++result) {
      std::vector<Id> sums = totals[result];
      for (std::size_t i = 0; i < values[result].size(); ++i)
        sums[i % sums.size()] = combined(result, sums[i % sums.size()], values[result][i]);
      for (std::size_t i = 0; i < std::min(sums.size(), values[result].size()); ++i)
        kernel_.assign(totals[result][i], sums[i]);
    }
  }

  /// Takes several slices together, so that they share the shuffles that reduce their lanes.
  void short_slices() {
    const auto result = static_cast<std::size_t>(
        std::ranges::find_if(map_.reductions, [](auto kind) { return kind.has_value(); }) -
        map_.reductions.begin());
    std::vector<Position> positions;
    for (std::size_t element = 0; element < axis_.length; element += lanes_)
      positions.push_back({element, 0, axis_.length - element});
    const std::size_t together = positions.size() > 4 ? 2 : std::min<std::size_t>(4, lanes_);
    kernel_.for_chunks(axis_.outer, together, cursors(starts_, outer),
                       [&](const Addresses& first, std::size_t count) {
                         const auto total_of = [&](std::size_t slice) {
                           Addresses at = first;
                           for (std::size_t k = 0; k < at.size(); ++k)
                             at[k] = at[k] + slice * steps_[k][outer];
                           const Totals values = compute(at, positions);
                           Id total = values[result][0];
                           for (const Id value : std::span(values[result]).subspan(1))
                             total = combined(result, total, value);
                           return total;
                         };
                         kernel_.store(kernel_.reduce_lanes(count, total_of, operation_of(result)),
                                       first[first_result_ + result], count);
                       });
  }

  /// Returns each reduction's total over one piece of a slice, in its first lane.
  Totals piece_totals(const Addresses& slice, Range piece) {
    Totals totals = start_totals(1);
    Addresses first(slice.size());
    for (std::size_t k = 0; k < first.size(); ++k) first[k] = address(slice, k, {piece.start, 0, 0});
    kernel_.for_chunks(piece.count, in_flight_ * lanes_, cursors(first, length),
                       [&](const Addresses& at, std::size_t count) {
                         std::vector<Position> positions;
                         for (std::size_t element = 0; element < count; element += lanes_)
                           positions.push_back({element, 0, count - element});
                         add_to_totals(totals, compute(at, positions));
                       });
    for (std::size_t result = 0; result < totals.size(); ++result) {
      for (Id& total : totals[result])
        total = kernel_.reduce_lanes(1, [&](std::size_t) { return total; }, operation_of(result));
    }
    return totals;
  }

  /// Adds a piece's total to `sums`, which holds the total so far and what its rounding has lost.
  void fold_in(std::size_t result, std::vector<Id>& sums, Id part) {
    if (sums.empty()) {
      sums = {part, kernel_.trace().constant(0)};
    } else if (is_max(result)) {
      sums[0] = combined(result, sums[0], part);
    } else {
      const math::Traced corrected = kernel_.traced(part) - kernel_.traced(sums[1]);
      const math::Traced next = kernel_.traced(sums[0]) + corrected;
      const math::Traced excess =
          choose(magnitude(next) < HUGE_VAL, (next - kernel_.traced(sums[0])) - corrected, 0.0);
      sums = {next.id(kernel_.trace()), excess.id(kernel_.trace())};
    }
  }

  void along_slice(const Addresses& slice) {
    const std::size_t piece =
        totals_of(map_) == 0 ? axis_.length : block_bytes / size_of(kernel_.target().type);
    Totals sums(starts_.size() - first_result_);
    for (std::size_t start = 0; start < axis_.length; start += piece) {
      const Totals parts = piece_totals(slice, {start, std::min(piece, axis_.length - start)});
      for (std::size_t result = 0; result < sums.size(); ++result) {
        if (!parts[result].empty()) fold_in(result, sums[result], parts[result][0]);
      }
    }
    for (std::size_t result = 0; result < sums.size(); ++result) {
      if (!sums[result].empty()) kernel_.store(sums[result][0], slice[first_result_ + result], 1);
    }
  }

  /// Returns the vectors that cover the first `elements` of each of `columns` slices, as [element][vector].
  [[nodiscard]] std::vector<Position> positions_across(std::size_t elements, std::size_t columns) const {
    std::vector<Position> positions;
    for (std::size_t element = 0; element < elements; ++element) {
      for (std::size_t column = 0; column < columns; column += lanes_)
        positions.push_back({element, column, columns - column});
    }
    return positions;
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

  /// Returns some of the partial sums of `columns` slices. It visits only the elements that belong to those
  /// sums.
  Totals partial_sums(const Addresses& axis, std::size_t columns, Range partials) {
    const std::size_t vectors = ceil_div(columns, lanes_);
    Addresses first(axis.size());
    for (std::size_t k = 0; k < first.size(); ++k) first[k] = address(axis, k, {partials.start, 0, columns});
    if (axis_.length <= partials_) return compute(first, positions_across(partials.count, columns));
    Totals totals = start_totals(partials.count * vectors);
    // With a single partial sum, consecutive elements all belong to it, so an iteration may take several.
    const std::size_t elements = partials_ == 1 ? in_flight_ / vectors : partials.count;
    kernel_.for_chunks(axis_.length - partials.start, std::max(elements, partials_), cursors(first, length),
                       [&](const Addresses& at, std::size_t count) {
                         add_to_totals(totals,
                                       compute(at, positions_across(std::min(count, elements), columns)));
                       });
    return totals;
  }

  /// Each lane has a slice of its own. The partial sums do not all fit in the registers, so one group of them
  /// at a time is completed and merged. A group is a subtree of `merge_pairwise`, so its size does not change
  /// the order of the additions.
  void across_slices(const Addresses& axis) {
    const std::size_t most = std::min(in_flight_, most_totals / std::max<std::size_t>(1, totals_of(map_)));
    const std::size_t partials = std::min(partials_, axis_.length);
    const std::size_t group = std::bit_floor(std::min(most, partials));
    kernel_.for_chunks(
        axis_.inner, most / group * lanes_, cursors(axis, inner),
        [&](const Addresses& first, std::size_t columns) {
          const std::size_t vectors = ceil_div(columns, lanes_);
          Totals totals(starts_.size() - first_result_);
          for (std::size_t start = 0; start < partials; start += group) {
            const Totals sums =
                merged(partial_sums(first, columns, {start, std::min(group, partials - start)}), vectors);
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
  std::size_t partials_;  ///< The partial sums of each total, as in `SumOrder`.
  Address scalars_;
  std::size_t first_result_;  ///< The operands are the input slots, then the weights, then the results.
  Addresses starts_;
  std::vector<Steps> steps_;
};

}  // namespace

bool is_elementwise(const FusedMap& map) { return map.axis.length == 1 && channels_of(map) == 1; }

bool can_write_map(const FusedMap& map, std::size_t inner) {
  const ir::AxisView axis = loop_view(map);
  const std::size_t channels = axis.inner == 1 ? axis.length : inner == 1 ? axis.inner : 1;
  const std::size_t totals = totals_of(map);
  return math::is_traceable(map.program) && totals <= most_totals &&
         (totals == 0 ||
          axis.length <= (axis.inner * inner == 1 ? longest_written_sum : thresholds::longest_plain_sum)) &&
         std::ranges::all_of(map.parameters,
                             [&](Range weights) { return weights.count == 1 || weights.count == channels; });
}

void write_map(Kernel& kernel, const FusedMap& map, const StepAddresses& places, std::size_t inner) {
  MapWriter(kernel, map, places, inner).run();
}

}  // namespace flatnet::host::jit
