// `ops::gemm` and the transpose on an OpenCL device.
#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "opencl/backend.hpp"
#include "opencl/block_macros.hpp"
#include "opencl/commands.hpp"
#include "opencl/loop_guard.hpp"
#include "schedule/general_product.hpp"
#include "schedule/group_launches.hpp"

namespace flatnet::opencl {
namespace {

/// Returns the register tile of a CPU's product, whose sizes are not known when its program is built.
RegisterTile general_tile(const Tuning& tuning) { return tuning.register_tile(0, 1024); }

ProductSize size_of_product(const Gemm& gemm) { return {gemm.c.rows, gemm.c.columns, gemm.depth()}; }

/// Returns the product for some ranges of the rows, the columns and the K dimension. A later range of K adds
/// to the result of the earlier ones.
Gemm piece_of(Gemm gemm, Range rows, Range columns, Range depth) {
  const auto part = [](const Matrix& matrix, bool transposed, Range down, Range across) {
    if (transposed) std::swap(down, across);
    return matrix.row_range(down.start, down.count).column_range(across.start, across.count);
  };
  gemm.a = part(gemm.a, gemm.transpose_a, rows, depth);
  gemm.b = part(gemm.b, gemm.transpose_b, depth, columns);
  gemm.c = part(gemm.c, false, rows, columns);
  if (depth.start > 0) gemm.beta = 1;
  return gemm;
}

std::string gpu_gemm_source(const Gemm& gemm, const Tuning& tuning, const Block& block) {
  Source source(gemm.c.type, tuning, Team::grid, "long");
  source.include("matrices.cl");
  source.include("general_product.cl");
  Macros macros = block_macros(block);
  const auto chunk_start = [](const char* chunk) {
    return fmt::format("chunk_start(p->depth, {}, get_num_groups(1))", chunk);
  };
  extend(
      macros,
      {{"NAME", "multiply_blocks"},
       {"SIGNATURE", "INLINE void multiply_blocks(const Product* p)"},
       {"GROUPS", "1"},
       {"ROWS", "p->rows"},
       {"COLUMNS", "p->columns"},
       {"STAGING", "p->staging"},
       {"UNKNOWN_ZERO", "0"},
       {"FIRST_BLOCK", "get_group_id(0)"},
       {"BLOCK_STEP", "0"},
       {"ONE_BLOCK", "1"},
       {"FIRST_K", chunk_start("get_group_id(1)")},
       {"END_K", chunk_start("get_group_id(1) + 1")},
       {"LONG_SUM", "1"},
       gemm.transpose_a ? left_macro("p->a", "1", "p->a_stride") : left_macro("p->a", "p->a_stride", "1"),
       gemm.transpose_b ? right_macro("p->b", "1", "p->b_stride") : right_macro("p->b", "p->b_stride", "1"),
       {"LEFT_PITCH", std::to_string(block.left_pitch())},
       {"RIGHT_PITCH", std::to_string(block.right_pitch())},
       {"WHOLE_PANELS", "0"},
       {"ONE_SLAB", "0"},
       {"WHOLE_SLABS", "0"},
       {"WHOLE_TILES", "1"},
       {"HAS_TAIL", "0"},
       {"START(row, column, count)", "ZERO"},
       {"EPILOGUE(sum, row, column, count)", "store_product(p, sum, row, column, again)"},
       {"FINISH_PARAMETERS", "const Product* p"},
       {"FINISH(sums, block, again)", "NAMED(_finish)(sums, block, again, p)"}});
  source.instantiate_all({"block_finish.cl", "block_multiply.cl", "block_product.cl"}, macros);
  source.instantiate("merge.cl", {{"NAME", "merge_chunks"},
                                  {"PARAMETERS", "const Product* p"},
                                  {"MERGED(sum, i, count)", "store_merged(p, sum, i)"}});
  source.instantiate("group_gemm.cl",
                     {{"STAGING_ELEMENTS",
                       std::to_string(std::max(block.slab_elements(), tuning.group_size * Block::lanes))}});
  return source.text();
}

}  // namespace

std::shared_ptr<Program> OpenClBackend::matrix_program(DType type) {
  const Tuning tuned = tuning(type);
  Source source(type, tuned, Team::grid, "long");
  if (tuned.style == Style::gpu) {
    source.include("matrices.cl");
    return runtime_->build(source.text());
  }
  const RegisterTile tile = general_tile(tuned);
  source.define({{"PANEL_VECTORS", std::to_string(tile.vectors)}});
  source.include("transpose.cl");
  source.include("pack.cl");
  source.include("matrices.cl");
  const std::string parameters =
      "global const real* a, long a_offset, long row_step, long depth_step, global const vec* packed, global "
      "real* c, long c_offset, long c_stride, long rows, long columns, long depth, real alpha, real beta";
  source.product({{"SIGNATURE", fmt::format("INLINE void multiply_block({})", parameters)},
                  {"ROWS", "rows"},
                  {"COLUMNS", "columns"},
                  {"DEPTH", "depth"},
                  {"TILE_ROWS", std::to_string(tile.rows)},
                  {"TILE_VECTORS", "PANEL_VECTORS"},
                  {"WHOLE_TILES", "0"},
                  {"LEFT_START(row)", "(a_offset + (row) * row_step)"},
                  {"LEFT", "a"},
                  {"LEFT_STEP", "depth_step"},
                  {"RIGHT(k, v)", "(packed + packed_index(0, panel, k, panels, depth, PANEL_VECTORS))[v]"},
                  {"EPILOGUE_LOOP", "ROLLED"},
                  {"EPILOGUE(sum, row, column, count)",
                   "blend(sum, alpha, beta, c + c_offset + (row) * c_stride + (column), count)"}});
  source.append(
      fmt::format("\nkernel void multiply({}) {{\n  multiply_block(a, a_offset, row_step, depth_step, "
                  "packed, c, c_offset, c_stride, rows, columns, depth, alpha, beta);\n}}\n",
                  parameters));
  return runtime_->build(source.text());
}

// It takes b a block at a time, so that the packed copy stays small.
void OpenClBackend::cpu_gemm(const Gemm& gemm) {
  const DType type = gemm.c.type;
  const Tuning tuned = tuning(type);
  const RegisterTile tile = general_tile(tuned);
  const std::shared_ptr<Program> program = matrix_program(type);
  const std::size_t panel = tile.vectors * tuned.lanes;
  const std::size_t capacity = std::max<std::size_t>(1, info().buffer_bytes / size_of(type) / panel);
  const std::size_t block_depth = std::min({gemm.depth(), std::size_t{1024}, capacity});
  const std::size_t block_columns = panel * std::min(4096 / panel, capacity / block_depth);
  constexpr std::size_t block_rows = 2048;

  const std::scoped_lock lock(scratch_mutex_);
  for (std::size_t j = 0; j < gemm.c.columns; j += block_columns) {
    const std::size_t columns = std::min(block_columns, gemm.c.columns - j);
    for (std::size_t k = 0; k < gemm.depth(); k += block_depth) {
      const std::size_t depth = std::min(block_depth, gemm.depth() - k);
      const Matrix packed = scratch_[0].matrix(*this, type, depth, round_up(columns, panel));
      const std::size_t b_depth_step = gemm.transpose_b ? 1 : gemm.b.stride;
      const std::size_t b_column_step = gemm.transpose_b ? gemm.b.stride : 1;
      Arguments packing;
      packing.buffer(gemm.b).longs(gemm.b.offset + k * b_depth_step + j * b_column_step).buffer(packed);
      packing.longs(depth, columns, b_depth_step, b_column_step);
      runtime_->launch(*program, "pack_right", packing,
                       Grid::covering(tuned, packed.size() / panel, packed.size()));
      for (std::size_t i = 0; i < gemm.c.rows; i += block_rows) {
        const std::size_t rows = std::min(block_rows, gemm.c.rows - i);
        const std::size_t a_row_step = gemm.transpose_a ? 1 : gemm.a.stride;
        const std::size_t a_depth_step = gemm.transpose_a ? gemm.a.stride : 1;
        Arguments product;
        product.buffer(gemm.a)
            .longs(gemm.a.offset + i * a_row_step + k * a_depth_step, a_row_step, a_depth_step)
            .buffer(packed);
        product.matrix(gemm.c.row_range(i, rows).column_range(j, columns)).longs(rows, columns, depth);
        product.real(type, gemm.alpha).real(type, k == 0 ? gemm.beta : 1);
        runtime_->launch(*program, "multiply", product,
                         Grid::covering(tuned, ceil_div(rows, tile.rows) * ceil_div(columns, panel),
                                        rows * packed.size() / 8));
      }
    }
  }
}

void OpenClBackend::gpu_gemm(const Gemm& gemm, const DeviceInfo& device) {
  const DType type = gemm.c.type;
  const Tuning tuned = tuning_for(device, type);
  const ProductSize size = size_of_product(gemm);
  const auto [block, chunks] = plan_product(device, type, size, gemm.transpose_a, gemm.transpose_b);
  const std::shared_ptr<Program> program = runtime_->build(gpu_gemm_source(gemm, tuned, block));
  runtime_->check_fit(*program, "multiply", tuned.group_size, device.item_registers);

  const std::scoped_lock lock(scratch_mutex_);
  const std::size_t padded = size.rows * round_up(size.columns, Block::lanes);
  const Matrix scratch = chunks > 1 ? scratch_[0].matrix(*this, type, chunks, padded) : Matrix{};
  Arguments product;
  product.matrix(gemm.a).matrix(gemm.b).matrix(gemm.c).longs(size.rows, size.columns, size.depth);
  product.real(type, gemm.alpha).real(type, gemm.beta).buffer(scratch);
  runtime_->launch(*program, "multiply", product, {block.count(size), tuned.group_size, chunks});
  if (chunks == 1) return;
  const Merge merge = merge_of(tuned, chunks, padded);
  Arguments merging;
  merging.buffer(scratch).ints(chunks, merge.split).matrix(gemm.c).longs(size.rows, size.columns);
  runtime_->launch(*program, "merge_product", merging.real(type, gemm.alpha).real(type, gemm.beta),
                   {merge.groups, tuned.group_size});
}

void OpenClBackend::gemm_piece(const Gemm& gemm) {
  const DeviceInfo& device = info();
  // CLBlast's kernels would not tell that their loops were cut short.
  if (!cuts_loops(device) && fits_clblast(gemm) &&
      uses_clblast(device, gemm.products, size_of_product(gemm)) &&
      runtime_->clblast_parameters(gemm.c.type).suit(gemm)) {
    runtime_->clblast_gemm(gemm);
  } else if (tuning(gemm.c.type).style == Style::gpu) {
    until_kernels_fit(device, [&](const DeviceInfo& allowed) { gpu_gemm(gemm, allowed); });
  } else {
    cpu_gemm(gemm);
  }
}

void OpenClBackend::gemm(const Gemm& gemm) {
  for (const Matrix& input : {gemm.a, gemm.b}) check_readable(input);
  const ProductSize whole = size_of_product(gemm);
  const ProductSize piece = largest_piece(info(), whole);
  const auto range = [](std::size_t start, std::size_t most, std::size_t end) {
    return Range{start, std::min(most, end - start)};
  };
  for (std::size_t i = 0; i < whole.rows; i += piece.rows) {
    for (std::size_t j = 0; j < whole.columns; j += piece.columns) {
      for (std::size_t k = 0; k < whole.depth; k += piece.depth) {
        gemm_piece(piece_of(gemm, range(i, piece.rows, whole.rows), range(j, piece.columns, whole.columns),
                            range(k, piece.depth, whole.depth)));
      }
    }
  }
}

void OpenClBackend::transpose(const Matrix& from, const Matrix& to, bool lower_only) {
  check_readable(from);
  check_writable(to);
  const Tuning tuned = tuning(from.type);
  runtime_->launch(*matrix_program(from.type), "transpose",
                   Arguments().matrix(from).matrix(to).longs(from.rows, from.columns).ints(lower_only),
                   Grid::covering(tuned, ceil_div(from.rows, tuned.lanes) * from.columns, from.size()));
}

}  // namespace flatnet::opencl
