// Implements the public `TableEncoder`, which makes a model's inputs from a `Table`.
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "table/encode/input_encoder.hpp"
#include "table/read/data_file.hpp"

namespace flatnet {

struct TableEncoder::Parts {
  table::InputEncoder inputs;
  std::vector<std::string> columns;
  std::size_t column_count;
  table::LabelIndex classes;
};

TableEncoder::TableEncoder(const Network& network)
    : parts_(std::make_shared<Parts>(Parts{table::InputEncoder(network),
                                           are_positions(network.labels().inputs)
                                               ? std::vector<std::string>()
                                               : input_names(row_labels(network)),
                                           features_of(network.labels(), network.inputs()).size(),
                                           table::LabelIndex(table::classes_of(network))})) {}

const std::vector<std::string>& TableEncoder::columns() const { return parts_->columns; }

Tensor TableEncoder::encode(const Table& table, const NoteCallback& on_note) const {
  const DefaultVectorFloats floats;
  if (table.sparse_inputs.defined()) fail("sparse rows need no encoding");
  const table::DataFile file(table);
  table::Columns found = file.all_but({});
  if (!columns().empty() && file.names_of(found) != columns()) found = file.named(columns());
  if (found.size() != parts_->column_count)
    fail("the model takes {} columns, but {} were given", parts_->column_count, found.size());
  table::InputEncoder::Source source{std::move(found)};
  Tensor inputs = parts_->inputs.dense(table::Block(table, {}), source, false);
  parts_->inputs.note_surprises(source, on_note);
  return inputs;
}

Tensor TableEncoder::encode(const std::map<std::string, std::string>& row,
                            const NoteCallback& on_note) const {
  if (columns().empty())
    fail("the model has no names for its inputs, so a row must be a table with its columns in order");
  Table cells;
  for (const auto& [name, text] : row) cells.add_texts(name, {text});
  return encode(cells, on_note);
}

std::vector<std::size_t> TableEncoder::class_numbers(const Table& labels) const {
  if (labels.columns().size() != 1) fail("classes are one column, not {}", labels.columns().size());
  const table::Block block(labels, {});
  std::vector<std::size_t> numbers(block.rows());
  const Table::Column& column = labels.columns()[0];
  std::vector<std::size_t> of_text(column.texts.size(), Range::to_end);
  for (std::size_t row = 0; row < numbers.size(); ++row) {
    std::size_t unknown = Range::to_end;
    std::size_t& known =
        column.places.empty() ? unknown : of_text[static_cast<std::size_t>(column.places[row])];
    if (known == Range::to_end) known = parts_->classes.at(block, row, 0, "classes");
    numbers[row] = known;
  }
  return numbers;
}

}  // namespace flatnet
