// Splits the text of an Encog `.eg` file into its keys and lists.
#pragma once

#include <map>
#include <string_view>
#include <vector>

namespace flatnet {

/// The sections of an `.eg` file that describe a network. It points into the file's bytes.
class EncogText {
 public:
  using Fields = std::vector<std::string_view>;

  explicit EncogText(std::string_view bytes);

  [[nodiscard]] std::string_view program_version() const { return version_; }
  /// For each layer, output first: the name and then the parameters.
  [[nodiscard]] const std::vector<Fields>& activations() const { return activations_; }
  [[nodiscard]] std::string_view word(std::string_view key) const;
  /// These throw unless the list has `size` entries.
  [[nodiscard]] std::vector<std::size_t> counts(std::string_view key, std::size_t size) const;
  [[nodiscard]] std::vector<double> reals(std::string_view key, std::size_t size) const;

 private:
  void read_header(std::string_view line);
  [[nodiscard]] std::string_view list(std::string_view key, std::size_t size) const;

  std::string_view version_;
  std::map<std::string_view, std::string_view> values_;
  std::vector<Fields> activations_;
};

/// Parses a number, and reads `?` as NaN. `where` is for the message.
double encog_number(std::string_view text, std::string_view where);

}  // namespace flatnet
