// Trains a model on a raw table, in a file or in memory, and makes that model's inputs from new rows.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Named columns of equal length, in memory.
class FLATNET_API Table {
 public:
  /// What a data frame knows of a column, and a CSV file does not.
  enum class Type : std::uint8_t {
    unknown,
    text,      ///< Among categories or classes, only an empty text is a gap, and NA is a value.
    category,  ///< Like `text`, and the cells are categories or classes even if they are numbers.
  };

  struct Column {
    std::string name;
    std::vector<double> numbers{};
    std::vector<std::string> texts{};
    std::vector<std::int32_t> places{};  ///< In a column of text, each row's index into `texts`.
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

/// How a file of text is written. What is not given is guessed.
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

/// Marks fields of `TableSettings::training` as the caller's choice, even if they hold their default values.
struct GivenOptions {
  bool optimizer = false;
  bool optimizer_kind =
      false;  ///< Takes only the kind of optimiser, and chooses its settings to suit the data.
  bool batch = false;
  bool rate_decay = false;
  bool validation_share = false;  ///< A given share of 0 skips the trial for a held-out score.
  // These two only serve to refuse an option that would have no effect.
  bool huber_delta = false;
  bool step_decay = false;  ///< `decay_epochs` or `decay_factor`.
};

/// The options of `flatnet train`, with the same defaults.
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

  std::optional<std::size_t> epochs{};
  /// The trainer's options, whose `seed` also makes the starting weights. The optimiser, `batch`,
  /// `rate_decay` and `validation_share` are chosen to suit the data if they are left at their defaults. To
  /// insist on a default, such as Adam at its default rate, mark it in `given`.
  TrainOptions training{};
  GivenOptions given{};
  /// Settings for the optimiser, whether it is given or chosen, by the names of its fields, such as "rate".
  std::map<std::string, double> optimizer_settings{};
  /// "balanced", or weights by the classes' names, as in "spam=5,ham=1".
  std::string class_weights{};

  std::string validation{};                 ///< A file of rows to validate on, in place of a share.
  const Table* validation_table = nullptr;  ///< Or such rows in memory.
  /// A column by which the trial holds rows out: all the rows of a value together, or for dates the latest
  /// rows.
  std::string split_by{};
};

/// How well the model predicts rows that had no part in its scaling, its categories or its weights.
struct HeldOutScore {
  std::size_t rows = 0;
  bool is_accuracy = false;  ///< If false, `score` and `baseline` are R².
  double score = 0;
  /// The score of always answering the training rows' mean, or their commonest class.
  double baseline = 0;
  /// The area under the ROC curve, for classes. Unlike the accuracy, it tells how well a rare class is found.
  double auc = unmeasured;
  /// Says what a score on random rows does not cover, such as later dates, if the table has such a column.
  std::string caveat{};
};

struct TableModel {
  Network network;
  std::optional<HeldOutScore> held_out;
};

/// Does all that `flatnet train` does, with the same result. `fit` gives the callbacks and the interrupt. An
/// interrupt returns the model as it then is, or throws `InterruptedError` if training had not begun.
FLATNET_API TableModel train(const Table& table, const TableSettings& settings = {},
                             const Device& device = {}, const FitOptions& fit = {});
FLATNET_API TableModel train(const std::filesystem::path& file, const TableSettings& settings = {},
                             const Device& device = {}, const FitOptions& fit = {});

/// Makes a model's inputs from raw cells, as `flatnet predict` does. Threads may share it.
class FLATNET_API TableEncoder {
 public:
  explicit TableEncoder(const Network& network);

  /// Returns a row of inputs for each row, on the host. Columns are found by name, and others are ignored. If
  /// the model has no names, the columns are taken in order. `on_note` hears of gaps, of new categories and
  /// of rows far outside the training range.
  [[nodiscard]] Tensor encode(const Table& table, const NoteCallback& on_note = {}) const;
  /// Encodes one row, from each column's name and text.
  [[nodiscard]] Tensor encode(const std::map<std::string, std::string>& row,
                              const NoteCallback& on_note = {}) const;
  /// Returns the class number of each label in a table of one column.
  [[nodiscard]] std::vector<std::size_t> class_numbers(const Table& labels) const;
  /// Returns the names of the columns that the model reads, in its order. The list is empty if it has no
  /// names.
  [[nodiscard]] const std::vector<std::string>& columns() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace flatnet
