// Formats and writes the results of `predict` and `evaluate`, as CSV, TSV or .npy.
#pragma once

#include "commands.hpp"
#include "internal.hpp"

namespace flatnet::cli {

/// Turns a network's outputs into text, or into an array's bytes if the file's name ends in `.npy`.
class PredictionFormat {
 public:
  PredictionFormat(const Options& options, const Network& network);

  [[nodiscard]] bool is_array() const { return is_array_; }
  [[nodiscard]] DType type() const { return type_; }
  /// Returns the count of numbers in a row.
  [[nodiscard]] std::size_t width() const { return width_; }
  /// Returns the steps that an array's row is cut into, or 0 if it is flat.
  [[nodiscard]] std::size_t steps() const { return steps_; }
  /// Returns the header line, or an empty text if there is none. `kept` names the columns that come before
  /// the outputs.
  [[nodiscard]] std::string header(std::vector<std::string> kept) const;
  void append(const Tensor& outputs, std::string& bytes) const;
  /// Returns the `lines` that `append` has made, each after its row's cells in `columns`.
  [[nodiscard]] std::string after_cells(std::string_view lines, const Block& block, Range rows,
                                        const Columns& columns) const;

 private:
  DType type_;
  std::size_t width_;
  std::size_t steps_ = 0;
  bool is_array_ = false;
  char delimiter_ = ',';
  std::vector<std::string> names_;
  std::vector<std::string> class_fields_;
};

/// Writes what the format gives, a block at a time.
class PredictionWriter {
 public:
  PredictionWriter(const Options& options, const PredictionFormat& format,
                   std::vector<std::string> kept = {});

  void write(std::string_view bytes);
  /// Finishes the file, which does not appear under its name before this call.
  void commit();

 private:
  void put(std::string_view text);

  const PredictionFormat& format_;
  std::optional<NpyWriter> array_;
  std::optional<FileWriter> file_;
  std::string header_;  ///< It waits here to be written with the first rows.
};

}  // namespace flatnet::cli
