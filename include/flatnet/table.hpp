#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/trainer.hpp"

namespace flatnet {

/// Named columns of equal length, in memory.
class Table {
 public:
  /// What a data frame knows of a column, and a CSV file does not.
  enum class Type : std::uint8_t {
    unknown,
    text,      ///< Among categories or classes, only an empty text is a gap, and NA is a value.
    category,  ///< The same, and it holds categories or classes even if they are numbers.
  };

  struct Column {
    std::string name;
    std::vector<double> numbers{};
    std::vector<std::string> texts{};
    std::vector<std::int32_t> places{};  ///< Of each row's text, in a column of text.
    Type type = Type::unknown;
  };

  /// NaN is a missing value. All three throw if the column is not as long as the others.
  Table& add_numbers(const std::string& name, std::vector<double> numbers);
  /// Each text means what it would in a CSV file: a category, a date, an amount, a number or a gap.
  Table& add_texts(const std::string& name, std::vector<std::string> texts);
  /// The same for texts that repeat: row r holds `texts[places[r]]`.
  Table& add_texts(const std::string& name, std::vector<std::string> texts, std::vector<std::int32_t> places);
  /// Gives the column that was added last its type.
  Table& declare(Type type);

  [[nodiscard]] const std::vector<Column>& columns() const { return columns_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }

  /// For the engine's own use, in `train`: sparse rows on the host that are all the inputs. The columns then
  /// hold only numbers, for the targets and the weights.
  Tensor sparse_inputs;

 private:
  Table& add(Column column, std::size_t rows);

  std::vector<Column> columns_;
  std::size_t rows_ = 0;
};

/// What a file may leave open.
struct FileFormat {
  std::optional<bool> header{};
  std::optional<char> delimiter{};
  std::optional<char> decimal{};
  bool skip_empty_rows = false;
  std::string encoding{};     ///< As iconv names it. By default UTF-8, or UTF-16 after a byte order mark.
  std::string date_format{};  ///< dmy, mdy, ymd or strptime's pattern, for dates that leave it open.

  bool operator==(const FileFormat&) const = default;
};

/// Takes a line that says what was done to a column or to some rows.
using NoteCallback = std::function<void(const std::string&)>;

/// The options of `flatnet train`, under the same names and with the same defaults.
struct TableSettings {
  // Lists of names, numbers from 1 and ranges, with commas between.
  std::string target{};  ///< By default the last column.
  std::string ignore{};
  std::string categorical{};
  std::string numeric{};
  std::string log_scale{};
  std::string row_weights{};

  std::string task{};   ///< "classify" or "regress", if the target is not to decide.
  bool strict = false;  ///< Refuse what would be filled in or left out. The model then does so too.
  FileFormat format{};
  NoteCallback on_note{};

  std::string layers{};
  std::string input_shape{};
  std::optional<DType> precision{};
  bool no_scaling = false;
  std::string start = "auto";
  std::uint64_t seed = 1;

  std::optional<std::size_t> epochs{};
  std::optional<std::size_t> batch{};
  std::string optimizer{};
  std::map<std::string, double> optimizer_settings{};  ///< By the names of its fields, such as "rate".
  std::string loss = "auto";
  std::string loss_formula{};
  std::optional<double> huber_delta{};
  std::string class_weights{};
  std::string rate_decay{};  ///< By default "cosine", for an optimiser that follows a rate.
  std::optional<std::size_t> decay_epochs{};
  std::optional<double> decay_factor{};
  std::size_t warmup_steps = 0;
  double clip = 0;
  std::optional<double> validation_share{};  ///< 0 also saves the trial that gives a held-out score.
  std::size_t patience = 0;
  std::string validation{};                 ///< A file of rows to validate on, in place of a share.
  const Table* validation_table = nullptr;  ///< Or such rows in memory.
  /// A column. The trial holds out whole groups of its values, or if they are dates the latest rows.
  std::string split_by{};
};

/// How well the targets are told in rows that had no part in the scaling, the categories or the weights.
struct HeldOutScore {
  std::size_t rows = 0;
  bool is_accuracy = false;  ///< Or else R².
  double score = 0;
  double baseline = 0;      ///< Of always answering the training rows' mean, or their commonest class.
  double auc = unmeasured;  ///< For classes. Unlike the accuracy, it tells how well a rare one is found.
  std::string caveat{};  ///< Says what rows that were drawn at random do not cover, if the table suggests it.
};

struct TableModel {
  Network network;
  std::optional<HeldOutScore> held_out;
};

/// All that `flatnet train` does, with the same result. `fit` gives the callbacks and the interrupt.
/// An interrupt gives the model as it then is, or `InterruptedError` if training had not begun.
TableModel train(const Table& table, const TableSettings& settings = {}, const Device& device = {},
                 const FitOptions& fit = {});
TableModel train(const std::filesystem::path& file, const TableSettings& settings = {},
                 const Device& device = {}, const FitOptions& fit = {});

/// Makes a model's inputs of raw cells, as `flatnet predict` does. Threads may share it.
class TableEncoder {
 public:
  explicit TableEncoder(const Network& network);

  /// A row of inputs for each row, on the host. Columns are found by name, and others are passed over. If the
  /// model has no names, they are taken in order. `on_note` hears of gaps, of new categories and of rows
  /// far outside the training range.
  [[nodiscard]] Tensor encode(const Table& table, const NoteCallback& on_note = {}) const;
  /// One row, from each column's name and text.
  [[nodiscard]] Tensor encode(const std::map<std::string, std::string>& row,
                              const NoteCallback& on_note = {}) const;
  /// The places among the model's classes of the labels in a table of one column.
  [[nodiscard]] std::vector<std::size_t> class_numbers(const Table& labels) const;
  /// The names of the columns that it reads, in the model's order. Empty if it has none.
  [[nodiscard]] const std::vector<std::string>& columns() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace flatnet
