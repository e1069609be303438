// The operators that accumulate or sort along an axis: CumSum, CumProd and TopK. Each is a network of
// selections and formulas, whose depth grows with the logarithm of the axis's length.
#include <algorithm>
#include <bit>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

/// Returns `place(0)`, `place(1)` and so on, for `size` positions.
template <class Place>
Dims listed_places(const Call& call, std::size_t size, const Place& place) {
  Dims places = in_order(call.budget.spend(size));
  std::ranges::transform(places, places.begin(), place);
  return places;
}

/// Returns the running sums or products along an axis. It combines the neighbours in pairs, finds the pairs'
/// running totals, and fills in the totals between them. So the work is proportional to the length.
Rows running_totals(const Call& call, const Rows& x, std::size_t axis) {
  LayerBuilder& builder = call.builder;
  const std::size_t length = x.dims[axis];
  if (length == 1) return x;
  const auto combined = [&](const Rows& a, const Rows& b) {
    const Rows total = builder.combine(call.node.op == "CumSum" ? "a + b" : "a * b", {a, b});
    return call.type_of_input(0).type == Type::integer ? exact_or_nan(builder, total) : total;
  };
  const auto every_other = [&](std::size_t first, std::size_t size) {
    return builder.take(x, axis, listed_places(call, size, [&](std::size_t i) { return first + 2 * i; }));
  };
  const Rows evens = every_other(0, length / 2);
  const Rows at_odd_places = running_totals(call, combined(evens, every_other(1, length / 2)), axis);
  std::vector<Rows> parts{builder.take(x, axis, {0})};
  const std::size_t between = (length - 1) / 2;
  if (between > 0) {
    const Rows before = builder.take(at_odd_places, axis, in_order(between));
    parts.push_back(combined(before, every_other(2, between)));
  }
  parts.push_back(at_odd_places);
  return builder.take(builder.concat(parts, axis), axis, listed_places(call, length, [&](std::size_t i) {
                        return i / 2 + i % 2 * (between + 1);
                      }));
}

/// Sums along a sequence's steps with a state, so that the network can still be run as a stream.
Rows running_sums_over_steps(LayerBuilder& builder, const Rows& x, bool exclusive, bool reverse) {
  const Rows step = x.step();
  const Rows before = builder.zero_state(step, step.dims, reverse);
  const Rows after = builder.combine("a + b", {before, step});
  builder.remember(before, after);
  return (exclusive ? before : after).at_steps_of(x);
}

Constant running_constant(const Call& call, std::size_t axis, bool exclusive, bool reverse) {
  const Constant& source = call.weights(0);
  Constant result{.type = source.type, .dims = source.dims, .code = source.code};
  result.values.resize(call.budget.spend(source.values.size()));
  const bool adds = call.node.op == "CumSum";
  const std::size_t length = source.dims[axis];
  const std::size_t inner = count(std::span(source.dims).subspan(axis + 1));
  for (std::size_t line = 0; line * length < result.values.size(); ++line) {
    double total = adds ? 0 : 1;
    for (std::size_t step = 0; step < length; ++step) {
      const std::size_t at =
          (line / inner * length + (reverse ? length - 1 - step : step)) * inner + line % inner;
      const double before = total;
      total = adds ? total + source.values[at] : total * source.values[at];
      if (source.type == Type::f32) total = static_cast<float>(total);
      result.values[at] = exclusive ? before : total;
    }
  }
  return result;
}

Value accumulate_along(Call& call) {
  LayerBuilder& builder = call.builder;
  const Integers axes = call.integers(1, "");
  if (axes.size() != 1) fail("its axis must be one number");
  const std::size_t axis = index_in(axes[0], call.dims(0).size());
  const bool exclusive = call.integer("exclusive", 0) != 0;
  const bool reverse = call.integer("reverse", 0) != 0;
  if (!call.has_rows(0)) return share(running_constant(call, axis, exclusive, reverse));
  call.follow_rows();
  Rows x = call.rows(0);
  call.keep_rows_apart(x, axis);
  const bool adds = call.node.op == "CumSum";
  if (axis == x.time && adds && call.type_of_input(0).type != Type::integer)
    return running_sums_over_steps(builder, x, exclusive, reverse);
  const std::size_t length = x.dims[axis];
  const Dims order = listed_places(call, length, [&](std::size_t i) { return reverse ? length - 1 - i : i; });
  if (exclusive) {
    const Rows nothing = builder.filled(builder.take(x, axis, {0}), adds ? 0 : 1);
    x = length == 1
            ? nothing
            : builder.concat({nothing, builder.take(x, axis, {order.begin(), order.end() - 1})}, axis);
  } else {
    x = builder.take(x, axis, order);
  }
  return builder.take(running_totals(call, x, axis), axis, order);
}

/// Finds the best values along an axis, and their indices, with a bitonic sorting network. For the best k of
/// n it sorts blocks of about k, and then merges them in pairs and keeps the better half of each pair. That
/// takes about n log² k comparisons.
class BestFirst {
 public:
  /// The axis is padded to a power of two, with entries that rank behind all the others.
  BestFirst(const Call& call, const Rows& x, std::size_t axis, bool largest)
      : call_(call), builder_(call.builder), axis_(axis), largest_(largest) {
    const std::size_t length = x.dims[axis];
    values = builder_.take(
        x, axis, listed_places(call, std::bit_ceil(length), [&](std::size_t i) { return i % length; }));
    places_ = indices = builder_.broadcast(places_along(call, values.dims, axis), values.step().dims);
    if (size() > length)
      values =
          builder_.combine(fmt::format("b < {} ? a : {} / 0", length, largest ? -1 : 0), {values, places_});
  }

  void keep_best(std::size_t wanted) {
    const std::size_t block = std::bit_ceil(wanted);
    for (std::size_t half = 1; half < block; half *= 2) {
      exchange(2 * half - 1);
      finish_merge(half);
    }
    while (size() > block) {
      exchange(2 * block - 1);
      keep(listed_places(call_, size() / 2, [&](std::size_t i) { return i + i / block * block; }));
      places_ = builder_.take(places_, axis_, in_order(size()));
      finish_merge(block);
    }
    keep(in_order(wanted));
  }

  Rows values;
  Rows indices;

 private:
  [[nodiscard]] std::size_t size() const { return values.dims[axis_]; }

  void keep(const Dims& places) {
    values = builder_.take(values, axis_, places);
    indices = builder_.take(indices, axis_, places);
  }

  /// Sorts each block of this length, whose values rise and then fall, or the reverse.
  void finish_merge(std::size_t block) {
    for (std::size_t distance = block / 2; distance > 0; distance /= 2) exchange(distance);
  }

  /// Pairs each place i with the place i XOR `mask`, and moves the better of the two entries to the earlier
  /// one.
  void exchange(std::size_t mask) {
    const Dims partners = listed_places(call_, size(), [&](std::size_t i) { return i ^ mask; });
    const Rows other_values = builder_.take(values, axis_, partners);
    const Rows other_indices = builder_.take(indices, axis_, partners);
    // NaN is above every number, and of equal values the one with the lower index is better.
    const Rows is_better = builder_.combine(fmt::format("a == b || a != a && b != b ? c < d : {}",
                                                        largest_ ? "a > b || a != a" : "a < b || b != b"),
                                            {values, other_values, indices, other_indices});
    const std::string choice =
        fmt::format("a == (floor(d / {0}) == 2 * floor(d / {0} / 2)) ? b : c", std::bit_floor(mask));
    values = builder_.combine(choice, {is_better, values, other_values, places_});
    indices = builder_.combine(choice, {is_better, indices, other_indices, places_});
  }

  const Call& call_;
  LayerBuilder& builder_;
  std::size_t axis_;
  bool largest_;
  Rows places_;  ///< 0, 1, 2 and so on along the axis.
};

/// The results are always sorted, since `sorted` = 0 allows any order.
Value top_k(Call& call) {
  call.follow_rows();
  Rows x = call.rows(0);
  const std::size_t axis = index_in(call.integer("axis", -1), x.rank());
  call.keep_rows_apart(x, axis);
  if (axis == x.time) x = call.builder.joined(x);
  const std::int64_t wanted = scalar(call.real(1, "k", 0), Type::integer).integer(0);
  if (wanted < 1 || std::cmp_greater(wanted, x.dims[axis]))
    fail("its k is {}; it must be from 1 to {}", wanted, x.dims[axis]);
  BestFirst best(call, x, axis, call.integer("largest", 1) != 0);
  best.keep_best(static_cast<std::size_t>(wanted));
  call.later_type = ElementType::index();
  call.more_outputs = {
      exact_result(call, call.builder.broadcast(best.indices, best.values.dims), ElementType::index())};
  return best.values;
}

}  // namespace

void add_order_operators(Operators& operators) {
  operators.insert({{"CumSum", accumulate_along}, {"CumProd", accumulate_along}, {"TopK", top_k}});
}

}  // namespace flatnet::onnx
