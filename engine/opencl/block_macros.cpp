#include "opencl/block_macros.hpp"

#include <fmt/format.h>

#include "opencl/product_macros.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {
namespace {

/// Instantiates `block_product.cl`, `block_sums.cl` or `depthwise.cl` for one step.
class BlockForm {
 public:
  BlockForm(const Plan& plan, const Step& step, std::string name)
      : plan_(plan), step_(step), name_(std::move(name)), size_(product_size(step, 1)) {}

  void append(Source& source) const {
    const bool gradient = step_.adds_to_gradient();
    Macros macros{{"NAME", name_},
                  {"SIGNATURE", signature(plan_, step_, name_)},
                  {"GROUPS", std::to_string(size_.groups)},
                  {"ROWS", gradient ? std::to_string(size_.rows) : for_all_rows(size_.rows)},
                  {"COLUMNS", std::to_string(size_.columns)}};
    if (step_.slides()) macros.emplace_back("WINDOW", window_literal(contract().geometry));
    extend(macros, gradient ? gradient_macros() : pixel_epilogue_macros(source, step_, name_, size_));
    if (!is_block_product(step_) && !gradient) {
      extend(macros, {{"TAPS", std::to_string(contract().geometry.taps())},
                      {"PIXEL(row, tap)", pixel_of("row", "tap")},
                      {"WEIGHTS", fmt::format("job->weights + {}", contract().weights)}});
      return source.instantiate("depthwise.cl", macros);
    }
    const Block block = block_of(plan_, step_);
    extend(macros, block_macros(block));
    extend(macros, loop_macros(block));
    extend(macros, is_block_sum(step_) ? sum_macros() : operand_macros(block));
    source.instantiate({"block_finish.cl", is_block_sum(step_) ? "block_sums.cl" : "block_product.cl"},
                       macros);
  }

 private:
  using Role = ir::Contract::Role;

  [[nodiscard]] const ir::Contract& contract() const { return step_.product()->contract; }
  static std::string for_all_rows(std::size_t each) { return fmt::format("(job->rows * {})", each); }
  [[nodiscard]] std::string pixel_of(std::string_view pixel, std::string_view tap) const {
    return fmt::format("{}_pixel(WINDOW, {}, {})", contract().role == Role::transposed ? "output" : "input",
                       pixel, tap);
  }

  [[nodiscard]] Macros gradient_macros() const {
    return {
        {"START(row, column, count)", "ZERO"},
        {"EPILOGUE(sum, row, column, count)",
         fmt::format("add_to_gradient(job, sum, {} + ((row) * GROUPS + group) * COLUMNS + (column), count)",
                     step_.gradient_range().start)}};
  }

  /// Returns the macros that say which blocks and which k a group takes, and what becomes of the sums.
  [[nodiscard]] Macros loop_macros(const Block& block) const {
    const bool fused = plan_.path() == Path::fused;
    const bool gradient = step_.adds_to_gradient();
    const bool chunked = gradient && !fused;
    const std::string depth = gradient ? for_all_rows(size_.depth) : std::to_string(size_.depth);
    const ProductSize in_tile = product_size(step_, plan_.tile_rows());
    std::string slots;
    for (std::size_t k = 0; !gradient && k < step_.slots().size(); ++k)
      slots += k < step_.in.size() ? fmt::format(", x{}", k) : fmt::format(", y{}", k - step_.in.size());
    constexpr std::size_t plain_depth = 1024;
    return {{"STAGING", "job->staging"},
            {"UNKNOWN_ZERO", "job->zero"},
            {"FIRST_BLOCK", fused ? "0" : "job->block"},
            {"BLOCK_STEP", fused ? "1" : "job->block_step"},
            {"ONE_BLOCK", flag(fused ? block.count(in_tile) == 1 : gradient)},
            {"FIRST_K", chunked ? "job->first_k" : "0"},
            {"END_K", chunked ? "job->end_k" : depth},
            {"LONG_SUM", flag(chunked || (gradient && in_tile.depth > plain_depth))},
            {"FINISH_PARAMETERS", "const Job* job" + (gradient ? "" : slot_parameters(plan_, step_))},
            {"FINISH(sums, group, row, column)",
             step_.place.first_register != none
                 ? "KEEP_IN_REGISTERS(sums)"
                 : fmt::format("NAMED(_finish)(sums, group, row, column, job{})", slots)}};
  }

  [[nodiscard]] Macros sum_macros() const {
    const std::string pitch = std::to_string(size_.columns + step_.in.back().padding);
    const std::string deltas =
        fmt::format("load_row(x{0} + (k) * {1} + (column), {1}, count)", step_.in.size() - 1, pitch);
    return {{"SUMMAND(row, k, column, count)",
             step_.product() == nullptr ? deltas
                                        : fmt::format("pixel_vector(x0, {}, COLUMNS, column, count) * {}",
                                                      pixel_of("k", "row"), deltas)}};
  }

  /// Returns the expression for one element of a pixel's window. `place` counts as [tap][channel of the
  /// group].
  [[nodiscard]] std::string window_value(const char* pixel, const char* place) const {
    const Geometry& g = contract().geometry;
    const std::size_t channels = contract().role == Role::transposed ? g.filters : g.channels;
    if (g.is_dense()) return fmt::format("x0[({}) * {} + ({})]", pixel, channels, place);
    return fmt::format("pixel_value(x0, {0}, {1}, group * {2} + ({3}) % {2})",
                       pixel_of(pixel, fmt::format("({}) / {}", place, channels / g.groups)), channels,
                       channels / g.groups, place);
  }

  [[nodiscard]] std::string right_value() const {
    const Geometry& g = contract().geometry;
    const std::string index = fmt::format("(k) * {} + group * COLUMNS + (column)", g.filters);
    switch (contract().role) {
      case Role::forward: return fmt::format("job->weights[{} + {}]", contract().weights, index);
      case Role::gradient: return fmt::format("x1[{}]", index);
      case Role::transposed: break;
    }
    if (g.is_dense())
      return fmt::format("job->weights[{} + (column) * {} + (k)]", contract().weights, g.filters);
    return fmt::format("job->weights[{0} + ((k) / {1} * COLUMNS + (column)) * {2} + group * {1} + (k) % {1}]",
                       contract().weights, g.group_filters(), g.filters);
  }

  [[nodiscard]] Macros operand_macros(const Block& block) const {
    const bool gradient = step_.adds_to_gradient();
    const bool left_in_place = block.left == Staging::in_place;
    const bool right_in_place = block.right == Staging::in_place;
    return {{"LEFT(row, k)", gradient ? window_value("k", "row") : window_value("row", "k")},
            {"RIGHT(k, column)", right_value()},
            {"LEFT_PITCH", std::to_string(left_in_place ? step_.in[0].pitch() : block.left_pitch())},
            {"RIGHT_PITCH", std::to_string(right_in_place ? step_.in[1].pitch() : block.right_pitch())},
            {"LEFT_BY_ROW", flag(left_in_place && !gradient)},
            {"WHOLE_TILES", flag(plan_.tile_rows() % block.tile.rows == 0)},
            {"HAS_TAIL", flag(right_in_place || (left_in_place && size_.depth % Block::lanes != 0))}};
  }

  const Plan& plan_;
  const Step& step_;
  std::string name_;
  ProductSize size_;  ///< For one row.
};

}  // namespace

Macros block_macros(const Block& block) {
  return {{"TILE_ROWS", std::to_string(block.tile.rows)},
          {"TILE_VECTORS", std::to_string(block.tile.vectors)},
          {"DOWN", std::to_string(block.down)},
          {"ACROSS", std::to_string(block.across)},
          {"SPLIT_K", std::to_string(block.split_k)},
          {"SLAB", std::to_string(block.slab)},
          {"LEFT_ALONG_DEPTH", flag(block.left == Staging::along_depth)},
          {"RIGHT_ALONG_DEPTH", flag(block.right == Staging::along_depth)}};
}

void append_block_step(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  BlockForm(plan, step, name).append(source);
}

}  // namespace flatnet::opencl
