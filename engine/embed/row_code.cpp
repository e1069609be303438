// Prints the steps of a one-row plan as plain loops over arrays, in C or OpenCL C.
#include <fmt/ranges.h>

#include <utility>

#include "core/fail.hpp"
#include "embed/parts.hpp"
#include "network/layers.hpp"

namespace flatnet::embed {
namespace {

/// The input or the output of a product: a range of a slot, and the stride of its elements' weights.
struct ProductSide {
  std::string slot;
  std::string start;
  std::size_t count;
  std::size_t weight_step;
};

class StepWriter : public codegen::CodeText {
 public:
  StepWriter(const Plan& plan, codegen::Dialect dialect) : CodeText(dialect, plan.type()), plan_(plan) {
    for (std::size_t slot = 0; slot < plan_.slots.size(); ++slot)
      line("{} v{}[{}];", element(), slot, plan_.slots[slot].width);
    std::size_t layer = none;
    for (std::size_t at = 0; at < plan_.steps.size(); ++at) {
      const Step& step = plan_.steps[at];
      if (at == 0 || !step.place.is_in_section_of(plan_.steps[at - 1].place)) {
        close_to(at > plan_.first_repeated() ? 2 : 1);
        if (at == plan_.first_repeated()) loop("direction", plan_.directions);
        if (step.place.loop.steps > 0) loop("iteration", step.place.loop.steps);
      }
      const std::size_t own = plan_.stages[step.place.stage].layer;
      if (std::exchange(layer, own) != own && layer != none)
        line("/* layer {}: {} */", layer, to_string(plan_.network.layers[layer].kind));
      x_ = step.in.empty() ? "" : name_of(step.in[0]);
      y_ = step.out.empty() ? "" : name_of(step.out.back());
      const std::size_t outside = depth();
      write(step);
      close_to(outside);
    }
    close_to(1);
  }

 private:
  static std::string name_of(SlotUse use) { return fmt::format("v{}", use.slot); }

  /// Returns element i of run k, at the loop's present step.
  static std::string in_run(const std::string& slot, ir::Runs runs, const Loop& loop) {
    const std::string time = loop.backward ? fmt::format("({} - iteration)", loop.steps - 1) : "iteration";
    return fmt::format("{}[k * {} + {}{} + i]", slot, runs.stride, runs.offset,
                       runs.per_step > 0 ? fmt::format(" + {} * {}", time, runs.per_step) : "");
  }

  void write(const Step& step) {
    const auto only_in_training = [] { fail("a step of training cannot be embedded"); };
    std::visit(Overloaded{[&](const ir::Load& each) { load(each, step.out[0].width); },
                          [&](const ir::Store& each) { store(each, step.in[0].width); },
                          [&](const FusedMap& each) { map(step, each, x_); },
                          [&](const FusedProduct& each) { product(step, each); },
                          [&](const FusedPool& each) { pool(step, each); },
                          [&](const ir::Transpose& each) {
                            loop("k", each.outer);
                            copy(fmt::format("{}[k * {} + i]", x_, each.length),
                                 fmt::format("{}[i * {} + k]", y_, each.outer), each.length);
                          },
                          [&](const ir::Piece& each) {
                            loop("k", each.runs);
                            copy(in_run(x_, each.from, step.place.loop), in_run(y_, each.to, step.place.loop),
                                 each.length);
                          },
                          [&](const ir::Gather& each) { gather(each); },
                          [&](const ir::MatMul& each) { matrices(step, each); },
                          [&](const ir::Constant& each) { constant(each, step.out[0].width); },
                          [&](const ir::Corners& each) { corners(step, each); },
                          [&](const ir::Lookup& each) { look_up(step, each); },
                          [&](const ScatterOperand&) { only_in_training(); },
                          [&](const ir::Mask&) { only_in_training(); },
                          [&](const ir::Accumulate&) { only_in_training(); },
                          [](const ir::Delay&) { fail("only the host's streams have delays across rows"); },
                          // Embedded code runs in one place, so there is nothing to transfer.
                          [](const Transfer&) {}},
               step.operation);
  }

  void copy(const std::string& from, const std::string& to, std::size_t count) {
    loop("i", count);
    line("{} = {};", to, from);
    close();
  }

  /// With vectors, opens a loop over the lanes, for work that differs from row to row. Inside it,
  /// `own_element` addresses the current row in a slot, and `in_array` addresses that row in one of the
  /// caller's arrays.
  void loop_over_rows() {
    if (uses_vectors()) open("for (int r = 0; r < LANES; ++r)");
  }

  [[nodiscard]] std::string own_element(const std::string& slot, const std::string& place) const {
    return uses_vectors() ? fmt::format("((real*){})[({}) * LANES + r]", slot, place)
                          : fmt::format("{}[{}]", slot, place);
  }

  [[nodiscard]] std::string in_array(std::string_view array, std::size_t width,
                                     const std::string& place) const {
    return uses_vectors() ? fmt::format("{}[r * {} + {}]", array, width, place)
                          : fmt::format("{}[{}]", array, place);
  }

  void load(const ir::Load& load, std::size_t width) {
    if (load.port == ir::Load::Port::direction)
      return copy(splat("i == direction ? 1 : 0"), y_ + "[i]", width);
    loop_over_rows();
    copy(in_array("inputs", width, "i"), own_element(y_, "i"), width);
  }

  void store(const ir::Store& store, std::size_t width) {
    loop_over_rows();
    copy(own_element(x_, "i"),
         store.port == ir::Store::Port::outputs
             ? in_array("outputs", width, "i")
             : in_array("jacobian", width * plan_.directions,
                        fmt::format("direction * {} + i * {}", store.to.offset, store.to.stride)),
         width);
  }

  /// Writes a fused map. It reads its first input from the array named `first`.
  void map(const Step& step, const FusedMap& fused, const std::string& first) {
    const auto [outer, length, inner] = fused.axis;
    std::string place = "i";
    if (length > 1) {
      loop("k", outer * inner);
      if (outer * inner > 1) place = fmt::format("(k / {0} * {1} + i) * {0} + k % {0}", inner, length);
    }
    for (std::size_t k = 0; k < fused.reductions.size(); ++k) {
      if (fused.reductions[k]) line("{} total{} = 0;", element(), k);
    }
    loop("i", length > 1 ? length : outer);
    std::vector<std::string> inputs;
    for (const bool broadcast : fused.broadcast) {
      const std::string slot = inputs.empty() ? first : name_of(step.in[inputs.size()]);
      inputs.push_back(fmt::format("{}[{}]", slot, broadcast ? "k" : place));
    }
    for (const auto [start, channels] : fused.parameters)
      inputs.push_back(splat(
          fmt::format("weights[{} + {}]", start,
                      channels == fused.axis.size() ? place : fmt::format("({}) % {}", place, channels))));
    const std::vector<std::string> values = write_formulas(*this, fused.program, inputs);
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (k < fused.reductions.size() && fused.reductions[k]) {
        fold(fused.reductions[k].value_or(ir::Reduction::Kind::sum), fmt::format("total{}", k), values[k]);
      } else {
        line("{}[{}] = {};", name_of(step.out[k]), place, values[k]);
      }
    }
    close();
    for (std::size_t k = 0; k < fused.reductions.size(); ++k) {
      if (fused.reductions[k]) line("{}[k] = total{};", name_of(step.out[k]), k);
    }
  }

  void fold(ir::Reduction::Kind kind, const std::string& total, const std::string& value) {
    switch (kind) {
      case ir::Reduction::Kind::sum: return line("{} += {};", total, value);
      case ir::Reduction::Kind::max:
        return line("{0} = i == 0 ? {1} : {1} > {0} || {1} != {1} ? {1} : {0};", total, value);
    }
  }

  void product(const Step& step, const FusedProduct& fused) {
    const Geometry& g = fused.contract.geometry;
    const bool forward = fused.contract.role == ir::Contract::Role::forward;
    const std::size_t size = (forward ? g.output() : g.input()).size();
    const std::string unit = g.is_dense() ? "i" : fmt::format("i % {}", g.filters);
    copy(fused.bias == none ? "0" : fmt::format("weights[{} + {}]", fused.bias, unit), y_ + "[i]", size);
    const std::size_t outside = depth();
    ProductSide channels{forward ? x_ : y_, "0", g.group_channels(), g.filters};
    ProductSide filters{forward ? y_ : x_, "0", g.group_filters(), 1};
    std::string weights = std::to_string(fused.contract.weights);
    if (!g.is_dense()) {
      loop("pixel", g.output().pixels());
      loop_over_taps(g);
      loop("group", g.groups);
      channels.start =
          fmt::format("(row * {} + column) * {} + group * {}", g.across.input, g.channels, channels.count);
      filters.start = fmt::format("pixel * {} + group * {}", g.filters, filters.count);
      weights += fmt::format(" + tap * {} + group * {}", channels.count * g.filters, filters.count);
    }
    forward ? add_product(filters, channels, weights) : add_product(channels, filters, weights);
    close_to(outside);
    if (fused.epilogue.is_identity() && step.out.size() == 1 && fused.epilogue.reads_input(0)) return;
    map(step, {fused.epilogue, {size}, std::vector<bool>(step.in.size())}, y_);
  }

  void add_product(const ProductSide& to, const ProductSide& from, const std::string& weights) {
    const bool sums_inside = to.weight_step != 1;
    if (uses_vectors() || (is_opencl() && !sums_inside)) {
      return line("add_product({} + {}, {}, {} + {}, {}, weights + {}, {}, {});", to.slot, to.start, to.count,
                  from.slot, from.start, from.count, weights, to.weight_step, from.weight_step);
    }
    // The inner loop reads consecutive weights.
    sums_inside ? loop("i", to.count) : loop("k", from.count);
    sums_inside ? loop("k", from.count) : loop("i", to.count);
    const auto at = [](const ProductSide& side, std::string_view name) {
      return side.start == "0" ? fmt::format("{}[{}]", side.slot, name)
                               : fmt::format("{}[{} + {}]", side.slot, side.start, name);
    };
    line("{} += {} * weights[{} + {}];", at(to, "i"), at(from, "k"), weights,
         sums_inside ? fmt::format("i * {} + k", to.weight_step)
                     : fmt::format("k * {} + i", from.weight_step));
  }

  /// Opens a loop over the taps of `pixel`'s window that land on the input, at `row` and `column`. With
  /// `counts`, the loop also counts them in `taps`.
  void loop_over_taps(const Geometry& g, bool counts = false, bool count_padding = false) {
    loop("tap", g.taps());
    line("const long row = pixel / {} * {} + tap / {} * {} - {};", g.across.output, g.down.stride,
         g.across.taps, g.down.dilation, g.down.before);
    line("const long column = pixel % {} * {} + tap % {} * {} - {};", g.across.output, g.across.stride,
         g.across.taps, g.across.dilation, g.across.before);
    if (counts && count_padding)
      line("if (row < {} && column < {}) ++taps;", g.down.input + g.down.after,
           g.across.input + g.across.after);
    line("if (row < 0 || row >= {} || column < 0 || column >= {}) continue;", g.down.input, g.across.input);
    if (counts && !count_padding) line("++taps;");
  }

  void pool(const Step& step, const FusedPool& fused) {
    using enum ir::Pool::Role;
    const Geometry& g = fused.pool.geometry;
    const ir::Pool::Role role = fused.pool.role;
    const std::string y = name_of(step.out[0]);
    const std::string wide = fmt::format("[(row * {} + column) * {} + i]", g.across.input, g.channels);
    const std::string narrow = fmt::format("[pixel * {} + i]", g.channels);
    const std::string tap = splat(fmt::format("({})tap", real()));
    const std::string has_won =
        step.in.size() > 1 ? fmt::format("{}{} == {}", name_of(step.in[1]), narrow, tap) : "";
    if (role == pick_transposed || role == average_transposed) copy("0", y + "[i]", g.input().size());
    loop("pixel", g.output().pixels());
    loop("i", g.channels);
    if (role == average || role == average_transposed) {
      line("{} taps = 0;", real());
      loop_over_taps(g, true, fused.pool.count_padding);
      close();
    }
    if (role == max) return max_pool(step, fused, wide, narrow, tap);
    if (role == pick || role == average) line("{}{} = 0;", y, narrow);
    loop_over_taps(g);
    if (role == pick) line("{0}{1} = {2} ? {3}{4} : {0}{1};", y, narrow, has_won, x_, wide);
    if (role == average) line("{}{} += {}{};", y, narrow, x_, wide);
    if (role == pick_transposed) line("{}{} += {} ? {}{} : 0;", y, wide, has_won, x_, narrow);
    if (role == average_transposed) line("{}{} += {}{} / taps;", y, wide, x_, narrow);
    close();
    if (role == average) line("{}{} /= taps;", y, narrow);
  }

  /// Of equal values the first wins. A NaN beats every number, and the first NaN wins.
  void max_pool(const Step& step, const FusedPool& fused, const std::string& wide, const std::string& narrow,
                const std::string& tap) {
    line("{} best = 0, winner = -1;", element());
    loop_over_taps(fused.pool.geometry);
    line("const {} value = {}{};", element(), x_, wide);
    line("winner = winner < 0 || value > best || (value != value && best == best) ? {} : winner;", tap);
    line("best = winner == {} ? value : best;", tap);
    close();
    line("{}{} = {};", name_of(step.out[0]), narrow, fused.rectifies ? "best < 0 ? 0 : best" : "best");
    if (step.out.size() > 1) line("{}{} = winner;", y_, narrow);
  }

  void gather(const ir::Gather& gather) {
    const auto [outer, length, inner] = gather.from;
    open();
    line("const {} starts[] = {{{}}};", index(), fmt::join(gather.starts, ", "));
    line("const {} places[] = {{{}}};", index(), fmt::join(gather.sources, ", "));
    std::string factors;
    for (const double factor : gather.factors) factors += number(factor) + ", ";
    if (!factors.empty()) line("const {} factors[] = {{{}}};", real(), factors);
    copy("0", y_ + "[i]", outer * gather.length() * inner);
    loop("k", outer * gather.length());
    open(
        fmt::format("for ({0} j = starts[k % {1}]; j < starts[k % {1} + 1]; ++j)", index(), gather.length()));
    loop("i", inner);
    line("{0}[k * {1} + i] += {5}{2}[(k / {3} * {4} + places[j]) * {1} + i];", y_, inner, x_, gather.length(),
         length, factors.empty() ? "" : "factors[j] * ");
  }

  void matrices(const Step& step, const ir::MatMul& product) {
    const auto at = [](SlotUse use, ir::MatMul::Strides strides, const char* row, const char* column) {
      return fmt::format("{}[n * {} + {} * {} + {} * {}]", name_of(use), strides.batch, row, strides.row,
                         column, strides.column);
    };
    copy("0", y_ + "[i]", step.out[0].width);
    loop("n", product.batches);
    loop("j", product.rows);
    loop("k", product.depth);
    loop("i", product.columns);
    line("{} += {} * {};", at(step.out[0], product.result, "j", "i"), at(step.in[0], product.left, "j", "k"),
         at(step.in[1], product.right, "k", "i"));
  }

  void constant(const ir::Constant& constant, std::size_t width) {
    if (constant.values.empty()) return copy(fmt::format("({})i", real()), y_ + "[i]", width);
    for (std::size_t i = 0; i < constant.values.size(); ++i)
      line("{}[{}] = {};", y_, i, number(constant.values[i]));
  }

  /// An index wraps at 32 bits. C's `unsigned long` may have more, so the code masks it.
  void corners(const Step& step, const ir::Corners& grid) {
    const std::size_t axes = step.in.size();
    const std::string farthest = number(ir::Corners::farthest_cell);
    loop_over_rows();
    for (std::size_t level = 0; level < grid.levels.size(); ++level) {
      const ir::Corners::Level& own = grid.levels[level];
      loop("k", std::size_t{1} << axes);
      line("unsigned {} index = 0;", index());
      for (std::size_t axis = 0; axis < axes; ++axis) {
        line(
            "index {0}= (unsigned {1})(({1})({2} > -{3} ? {2} < {3} ? {2} : {3} : -{3}) + (k >> {4} & 1)) * "
            "{5}U;",
            own.hashed ? '^' : '+', index(), own_element(name_of(step.in[axis]), std::to_string(level)),
            farthest, axis, own.strides.at(axis));
      }
      line("{} = ({})((index & 0xffffffffU) % {}U);",
           own_element(y_, fmt::format("k * {} + {}", grid.levels.size(), level)), real(), own.entries);
      close();
    }
  }

  void look_up(const Step& step, const ir::Lookup& lookup) {
    copy("0", y_ + "[i]", step.out[0].width);
    open();
    std::string starts;
    for (const Range part : lookup.parts) starts += fmt::format("{}, ", part.start);
    line("const {} starts[] = {{{}{}}};", index(), starts, lookup.entries());
    loop("k", lookup.bag_size * lookup.bags);
    line("const {} bag = k % {}, part = {};", index(), lookup.bags, lookup.parts.size() > 1 ? "bag" : "0");
    loop_over_rows();
    line("const int inside = {0} >= 0 && {0} < ({1})(starts[part + 1] - starts[part]);", own_element(x_, "k"),
         real());
    line("const {0} entry = starts[part] + (inside ? ({0}){1} : 0);", index(), own_element(x_, "k"));
    loop("i", lookup.features);
    std::string read = "k";
    std::string written = fmt::format("bag * {} + i", lookup.features);
    if (lookup.role == ir::Lookup::Role::products) std::swap(read, written);
    line("{} += (inside ? {} : {}) * weights[{} + entry * {} + i];", own_element(y_, written),
         own_element(name_of(step.in[1]), read), number(std::nan("")), lookup.weights, lookup.features);
  }

  const Plan& plan_;
  std::string x_;  ///< The names of the current step's first input and last output.
  std::string y_;
};

}  // namespace

codegen::CodeText row_code(const Plan& plan, codegen::Dialect dialect) { return StepWriter(plan, dialect); }

}  // namespace flatnet::embed
