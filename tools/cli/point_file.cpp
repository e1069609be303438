#include "point_file.hpp"

namespace flatnet::cli {

PointFile::PointFile(const std::string& path, const Options& options, const Network& network,
                     const std::vector<std::string>& formulas, const Unknowns& trained)
    : file_(path, {options.format}, false),
      type_(network.precision()),
      columns_(file_.all_but(file_.listed(options.ignore, "--ignore"))) {
  const std::vector<std::string> header =
      file_.has_header() ? file_.names_of(columns_) : std::vector<std::string>{};
  try {
    names_ = columns_read(network, formulas, header, trained);
    is_whole_ = compile_formulas(network, formulas, header, trained).needs_all_rows();
  } catch (const Error& error) {
    fail("{}: {}", file_.name(), error.what());
  }
  if (file_.has_header()) {
    Columns read = point_columns(names_, header);
    for (std::size_t& place : read) place = columns_[place];
    columns_ = std::move(read);
  } else if (columns_.size() != network.inputs()) {
    fail("{} has no header and {} columns, but the model has {} inputs", file_.name(), columns_.size(),
         network.inputs());
  }
}

Tensor PointFile::next() {
  if (!is_whole_) return next_block();
  std::vector<double> all;
  for (Tensor block = next_block(); block.defined(); block = next_block())
    std::ranges::copy(block.to_vector<double>(), std::back_inserter(all));
  return all.empty() ? Tensor()
                     : Tensor::from(all, {all.size() / columns_.size(), columns_.size()}).to(type_);
}

Tensor PointFile::next_block() {
  constexpr std::size_t block_values = 1 << 18;
  const Block block = file_.next(std::max<std::size_t>(1, block_values / file_.columns()));
  return block.rows() == 0 ? Tensor() : block.numbers(columns_, type_, true);
}

}  // namespace flatnet::cli
