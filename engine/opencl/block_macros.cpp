#include "opencl/block_macros.hpp"

#include <fmt/format.h>

#include "opencl/product_macros.hpp"
#include "opencl/step_code.hpp"

namespace flatnet::opencl {
namespace {

constexpr const char* left_head = "LEFT(row, k, more_rows, more_k)";
constexpr const char* right_head = "RIGHT(k, column, more_k, more_columns)";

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
    extend(macros, is_block_sum(step_) ? sum_macros(block) : operand_macros(block));
    std::vector<std::string_view> files{"block_finish.cl"};
    if (keeps_sums()) files.emplace_back("block_keep.cl");
    if (is_block_product(step_)) files.emplace_back("block_multiply.cl");
    files.emplace_back(is_block_sum(step_) ? "block_sums.cl" : "block_product.cl");
    source.instantiate_all(files, macros);
  }

 private:
  using Role = ir::Contract::Role;

  [[nodiscard]] const ir::Contract& contract() const { return step_.product()->contract; }
  [[nodiscard]] bool keeps_sums() const { return step_.place.kept.first != none; }
  static std::string for_all_rows(std::size_t each) { return fmt::format("(job->rows * {})", each); }
  [[nodiscard]] std::string pixel_of(std::string_view pixel, std::string_view tap) const {
    return fmt::format("{}_pixel(WINDOW, {}, {})", contract().role == Role::transposed ? "output" : "input",
                       pixel, tap);
  }

  [[nodiscard]] Macros gradient_macros() const {
    return {
        {"START(row, column, count)", "ZERO"},
        {"EPILOGUE(sum, row, column, count)",
         fmt::format(
             "add_to_gradient(job, sum, {} + ((row) * GROUPS + group) * COLUMNS + (column), count, again)",
             step_.gradient_range().start)}};
  }

  /// Returns the macros that say which blocks and which k a group takes, and what becomes of the sums.
  [[nodiscard]] Macros loop_macros(const Block& block) const {
    const bool fused = plan_.path() == Path::fused;
    const bool gradient = step_.adds_to_gradient();
    const bool by_tile = fused || step_.place.chained;
    const bool chunked = gradient && !fused;
    const std::string depth = gradient ? for_all_rows(size_.depth) : std::to_string(size_.depth);
    const ProductSize in_tile = product_size(step_, plan_.tile_rows());
    std::string slots;
    for (std::size_t k = 0; !gradient && k < step_.slots().size(); ++k)
      slots += k < step_.in.size() ? fmt::format(", x{}", k) : fmt::format(", y{}", k - step_.in.size());
    constexpr std::size_t plain_depth = 1024;
    return {{"STAGING", "job->staging"},
            {"UNKNOWN_ZERO", "job->zero"},
            {"FIRST_BLOCK", by_tile ? "0" : "job->block"},
            {"BLOCK_STEP", by_tile ? "1" : "job->block_step"},
            {"ONE_BLOCK", flag(by_tile ? block.count(in_tile) == 1 : gradient)},
            {"FIRST_K", chunked ? "job->first_k" : "0"},
            {"END_K", chunked ? "job->end_k" : depth},
            {"LONG_SUM", flag(chunked || (gradient && in_tile.depth > plain_depth))},
            {"FINISH_PARAMETERS", "const Job* job" + (gradient ? "" : slot_parameters(plan_, step_))},
            {"WHOLE_PANELS", flag(size_.columns % block.columns() == 0)},
            {"IN_REGISTERS", flag(step_.place.kept.in_registers)},
            // Without the condition, a compiler puts every addition to registers off to the end of the tile,
            // which takes twice the registers.
            {"FINISH(sums, block, again)",
             keeps_sums() ? "if (works) NAMED(_keep)(item, sums, block, job->fresh && !(again), kept_sums)"
                          : fmt::format("NAMED(_finish)(sums, block, again, job{})", slots)}};
  }

  [[nodiscard]] Macros sum_macros(const Block& block) const {
    const std::string pitch = std::to_string(size_.columns + step_.in.back().padding);
    const std::string deltas =
        fmt::format("load_row(x{0} + (k) * {1} + (column), {1}, count)", step_.in.size() - 1, pitch);
    const std::size_t each = ceil_div(product_size(step_, plan_.tile_rows()).depth, block.split_k);
    const std::size_t most = plan_.tuning.fetched_values >= 16 ? 4 : 2;
    return {{"IN_FLIGHT", std::to_string(plan_.path() == Path::fused ? std::min(each, most) : most)},
            {"SUMMAND(row, k, column, count)",
             step_.product() == nullptr ? deltas
                                        : fmt::format("pixel_vector(x0, {}, COLUMNS, column, count) * {}",
                                                      pixel_of("k", "row"), deltas)}};
  }

  /// Returns the macro for a piece of the left operand, which is each pixel's window. A place in a window
  /// counts as [tap][channel of the group].
  [[nodiscard]] Macros::value_type left_piece(bool in_vectors) const {
    const Geometry& g = contract().geometry;
    const bool gradient = step_.adds_to_gradient();
    const std::size_t channels = contract().role == Role::transposed ? g.filters : g.channels;
    const std::string pitch = std::to_string(channels);
    if (g.is_pointwise()) return gradient ? left_macro("x0", "1", pitch) : left_macro("x0", pitch, "1");
    const char* const row = "((row) + (more_rows))";
    const char* const k = "((k) + (more_k))";
    const char* const place = gradient ? row : k;
    return {left_head,
            fmt::format("pixel_{4}(x0, {0}, {1}, group * {2} + {3} % {2}{5})",
                        pixel_of(gradient ? k : row, fmt::format("{} / {}", place, channels / g.groups)),
                        channels, channels / g.groups, place, in_vectors ? "vector" : "value",
                        in_vectors ? ", LANES" : "")};
  }

  [[nodiscard]] Macros::value_type right_piece() const {
    const Geometry& g = contract().geometry;
    const std::string weights = fmt::format("job->weights + {}", contract().weights);
    const std::string filters = std::to_string(g.filters);
    switch (contract().role) {
      case Role::forward: return right_macro(weights + " + group * COLUMNS", filters, "1");
      case Role::gradient: return right_macro("x1 + group * COLUMNS", filters, "1", "TILE");
      case Role::transposed: break;
    }
    if (g.is_pointwise()) return right_macro(weights, "1", filters);
    return {right_head,
            fmt::format(
                "({0})[({3} / {1} * COLUMNS + (column) + (more_columns)) * {2} + group * {1} + {3} % {1}]",
                weights, g.group_filters(), g.filters, "((k) + (more_k))")};
  }

  [[nodiscard]] Macros operand_macros(const Block& block) const {
    const bool gradient = step_.adds_to_gradient();
    const bool left_in_place = block.left.staging == Staging::in_place;
    const bool right_in_place = block.right.staging == Staging::in_place;
    const bool whole_slabs = !gradient && block.slab > 0 && size_.depth % block.slab == 0;
    const bool whole_steps = block.slab % block.k_step == 0 && size_.depth % block.k_step == 0;
    return {left_piece(block.left.in_vectors),
            right_piece(),
            {"LEFT_PITCH", std::to_string(left_in_place ? step_.in[0].pitch() : block.left_pitch())},
            {"RIGHT_PITCH", std::to_string(right_in_place ? step_.in[1].pitch() : block.right_pitch())},
            {"WHOLE_TILES",
             flag(!left_in_place || plan_.tile_rows() % (block.patch_down() * block.tile.rows) == 0)},
            {"ONE_SLAB", flag(!gradient && block.split_k == 1 && size_.depth <= block.slab)},
            {"WHOLE_SLABS", flag(whole_slabs)},
            {"HAS_TAIL", flag(right_in_place || (left_in_place && !whole_steps))}};
  }

  const Plan& plan_;
  const Step& step_;
  std::string name_;
  ProductSize size_;  ///< For one row.
};

}  // namespace

Macros::value_type left_macro(std::string_view start, std::string_view row_step, std::string_view k_step) {
  return {
      left_head,
      fmt::format(
          "*(TILE const LEFT_PIECE*)({0} + ((row) * {1} + (k) * {2}) + ((more_rows) * {1} + (more_k) * {2}))",
          start, row_step, k_step)};
}

Macros::value_type right_macro(std::string_view start, std::string_view k_step, std::string_view column_step,
                               std::string_view space) {
  return {right_head, fmt::format("*({3} const RIGHT_PIECE*)({0} + ((k) * {1} + (column) * {2}) + ((more_k) "
                                  "* {1} + (more_columns) * {2}))",
                                  start, k_step, column_step, space)};
}

Macros block_macros(const Block& block) {
  return {{"TILE_ROWS", std::to_string(block.tile.rows)},
          {"TILE_VECTORS", std::to_string(block.tile.vectors)},
          {"DOWN", std::to_string(block.down)},
          {"ACROSS", std::to_string(block.across)},
          {"SPLIT_K", std::to_string(block.split_k)},
          {"SLAB", std::to_string(block.slab)},
          {"K_STEP", std::to_string(block.k_step)},
          {"LEFT_BY_ROW", flag(block.left.along_depth)},
          {"RIGHT_ALONG_DEPTH", flag(block.right.along_depth)},
          {"LEFT_IN_PLACE", flag(block.left.staging == Staging::in_place)},
          {"RIGHT_IN_PLACE", flag(block.right.staging == Staging::in_place)},
          {"LEFT_PIECE", block.left.in_vectors ? "vec" : "real"},
          {"RIGHT_PIECE", block.right.in_vectors ? "vec" : "real"}};
}

void append_block_step(Source& source, const Plan& plan, const Step& step, const std::string& name) {
  BlockForm(plan, step, name).append(source);
}

}  // namespace flatnet::opencl
