#include "table/svmlight_rows.hpp"

#include "core/fail.hpp"

namespace flatnet::table {
namespace {

std::vector<std::string> svmlight_columns(std::size_t first_index) {
  return {fmt::format("svmlight from index {}", first_index)};
}

std::size_t first_index_of(const SvmlightFile& file, const std::string& name,
                           const SvmlightOptions& options) {
  if (options.first_index) return *options.first_index;
  if (file.has_index_0()) return 0;
  if (file.largest_index() < options.width) {
    fail("the indexes in {} fit the model's {} inputs whether they start at 0 or at 1; give `first_index`",
         name, options.width);
  }
  return 1;
}

}  // namespace

SvmlightOptions SvmlightOptions::for_model(const Network& network, std::optional<std::size_t> first_index) {
  for (const std::size_t own : {0, 1}) {
    if (network.labels().columns == svmlight_columns(own))
      return {first_index.value_or(own), network.inputs(), true};
  }
  return {first_index, network.inputs()};
}

SvmlightRows::SvmlightRows(FileReader& file, const SvmlightOptions& options) : name_(file.name()) {
  SvmlightFile contents(file);
  first_index_ = first_index_of(contents, name_, options);
  if (first_index_ == 1 && contents.has_index_0()) {
    fail("{} has the index 0, but {}; give `first_index` 0 if its first input has that index", name_,
         options.model_is_from_file ? "the model's training file was read from index 1"
                                    : "`first_index` is 1");
  }
  if (options.model_is_from_file) dropped_ = contents.drop_indexes_from(options.width + first_index_);
  rows_ = contents.take_rows(first_index_, options.width);
  stays_sparse_ =
      is_worth_keeping_sparse(rows_.inputs.extent(), rows_.inputs.stored().non_zeros->values.size());
}

std::vector<std::string> SvmlightRows::column_labels() const { return svmlight_columns(first_index_); }

Block SvmlightRows::block(Range rows) const {
  rows.count = std::min(rows.count, rows_.inputs.rows() - rows.start);
  if (stays_sparse_) return {rows_.inputs.view(rows), rows_.targets.view(rows), name_, rows.start};
  const Tensor both = Tensor::uninitialized({rows.count, columns()}, DType::f64);
  both.view({}, {0, columns() - 1}).copy_from(rows_.inputs.view(rows).dense());
  both.view({}, {columns() - 1}).copy_from(rows_.targets.view(rows));
  return {both, name_, rows.start};
}

}  // namespace flatnet::table
