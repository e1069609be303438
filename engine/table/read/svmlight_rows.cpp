#include "table/read/svmlight_rows.hpp"

#include "core/fail.hpp"

namespace flatnet::table {
namespace {

std::vector<std::string> svmlight_columns(std::size_t first_index, bool is_assumed) {
  return {
      fmt::format("svmlight from {}index {}", first_index == 1 && !is_assumed ? "stated " : "", first_index)};
}

}  // namespace

SvmlightOptions SvmlightOptions::for_model(const Network& network, std::optional<std::size_t> first_index) {
  for (const auto& [own, assumed] : {std::pair(0U, false), {1U, false}, {1U, true}}) {
    if (network.labels().columns == svmlight_columns(own, assumed))
      return {first_index, network.inputs(), own, assumed};
  }
  return {first_index, network.inputs()};
}

SvmlightRows::SvmlightRows(FileReader& file, const SvmlightOptions& options) : name_(file.name()) {
  SvmlightFile contents(file);
  std::optional<std::size_t> known = options.first_index ? options.first_index : contents.first_index();
  if (options.was_assumed && options.first_index.value_or(contents.has_index_0() ? 0 : 1) == 0) {
    fail(
        "{} counts from 0, but the model's training file was taken to count from 1. If an index means the "
        "same in both, `first_index` 1 leaves the index 0 out; otherwise train with `first_index`",
        name_);
  }
  if (!known) known = options.trained_from;
  if (!known && contents.largest_index() < options.width) {
    fail("the indexes in {} fit the model's {} inputs whether they start at 0 or at 1; give `first_index`",
         name_, options.width);
  }
  is_assumed_ = options.was_assumed || !known;
  first_index_ = is_assumed_ ? 1 : known.value_or(1);
  if (options.trained_from) dropped_ = contents.keep_indexes(first_index_, options.width);
  rows_ = contents.take_rows(first_index_, options.width);
  stays_sparse_ =
      is_worth_keeping_sparse(rows_.inputs.extent(), rows_.inputs.stored().non_zeros->values.size());
}

std::vector<std::string> SvmlightRows::column_labels() const {
  return svmlight_columns(first_index_, is_assumed_);
}

Block SvmlightRows::block(Range rows) const {
  rows.count = std::min(rows.count, rows_.inputs.rows() - rows.start);
  if (stays_sparse_) return {rows_.inputs.view(rows), rows_.targets.view(rows), name_, rows.start};
  const Tensor both = Tensor::uninitialized({rows.count, columns()}, DType::f64);
  both.view({}, {0, columns() - 1}).copy_from(rows_.inputs.view(rows).dense());
  both.view({}, {columns() - 1}).copy_from(rows_.targets.view(rows));
  return {both, name_, rows.start};
}

}  // namespace flatnet::table
