#include "flatnet/table.hpp"

#include <algorithm>
#include <numeric>

#include "core/float_environment.hpp"
#include "formats/numbers.hpp"
#include "formats/safetensors.hpp"
#include "table/model/train_start.hpp"

namespace flatnet {
namespace {

TableModel train_job(table::Job job, const Device& device, FitOptions fit) {
  const DefaultVectorFloats floats;
  job.interrupt = fit.interrupt;
  table::check_all_apply(job);
  table::TrainStart start = table::train_start(job);
  Trainer trainer(std::move(start.point.network), start.point.options, device);
  fit.epochs = start.epochs;
  if (job.has_validation_rows()) fit.validation = start.validation.own;
  if (trainer.fit(start.data.own, fit).stop == Stop::interrupted) return {trainer.network(), std::nullopt};
  const Network model = table::finished_model(trainer.network(), start.point.notes);
  return {model, table::held_out_score(start, model, job)};
}

}  // namespace

Table& Table::add(Column column, std::size_t rows) {
  if (!is_utf8(column.name)) fail("the name of column {} is not UTF-8 text", columns_.size() + 1);
  column.name = std::string(trimmed(column.name));
  if (column.name.empty()) column.name = position_name(columns_.size());
  if (!columns_.empty() && rows != rows_)
    fail("the column {} has {} values, but {} has {}", quote(column.name), rows, quote(columns_[0].name),
         rows_);
  rows_ = rows;
  columns_.push_back(std::move(column));
  return *this;
}

Table& Table::add_numbers(const std::string& name, std::vector<double> numbers) {
  const std::size_t rows = numbers.size();
  return add({name, std::move(numbers)}, rows);
}

Table& Table::add_texts(const std::string& name, std::vector<std::string> texts) {
  if (texts.size() > INT32_MAX) fail("the column {} is past the limit of {} texts", quote(name), INT32_MAX);
  std::vector<std::int32_t> places(texts.size());
  std::iota(places.begin(), places.end(), 0);
  return add_texts(name, std::move(texts), std::move(places));
}

Table& Table::add_texts(const std::string& name, std::vector<std::string> texts,
                        std::vector<std::int32_t> places) {
  for (const std::int32_t place : places) {
    if (place < 0 || place >= std::ssize(texts))
      fail("the column {} has {} texts, so none is at place {}", quote(name), texts.size(), place);
  }
  for (std::string& text : texts) text = std::string(trimmed(text));
  const std::size_t rows = places.size();
  return add({name, {}, std::move(texts), std::move(places)}, rows);
}

Table& Table::declare(Type type) {
  if (columns_.empty()) fail("the table has no column to declare");
  columns_.back().type = type;
  return *this;
}

TableModel train(const Table& table, const TableSettings& settings, const Device& device,
                 const FitOptions& fit) {
  return train_job({settings, &table}, device, fit);
}

TableModel train(const std::filesystem::path& file, const TableSettings& settings, const Device& device,
                 const FitOptions& fit) {
  return train_job({settings, nullptr, file.string()}, device, fit);
}

struct TableEncoder::Parts {
  table::InputEncoder inputs;
  std::vector<std::string> columns;
  std::size_t column_count;
  table::LabelIndex classes;
};

TableEncoder::TableEncoder(const Network& network)
    : parts_(std::make_shared<Parts>(Parts{
          table::InputEncoder(network),
          are_positions(network.labels().inputs) ? std::vector<std::string>() : input_names(network.labels()),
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
