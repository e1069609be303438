#include "table/columns/targets.hpp"

#include <algorithm>

#include "formats/numbers.hpp"
#include "table/columns/label_index.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

constexpr std::size_t most_guessed_classes = 10;

bool has_word(const std::vector<std::string>& words, std::initializer_list<std::string_view> wanted) {
  return std::ranges::find_first_of(words, wanted) != words.end();
}

/// Guesses whether three to ten different whole numbers are classes, rather than counts or grades. Throws if
/// it cannot tell.
bool few_numbers_are_classes(const std::string& name, const std::vector<Tally>& tallies, std::size_t rows,
                             const NoteCallback& on_note) {
  const std::vector<std::string> words = words_in(name);
  if (has_word(words, {"class", "classes", "label", "labels", "category", "kind", "type", "species", "digit",
                       "group", "cluster", "status", "code", "id", "diagnosis"}))
    return true;
  const auto [rarest, commonest] = std::ranges::minmax(tallies, {}, &Tally::count);
  const bool from_0 = tallies[0].label == "0";
  const bool is_plural = !words.empty() && words.back().ends_with('s') && words.back() != "targets";
  const bool is_even = commonest.count <= 3 * rarest.count;
  const bool tails_off = from_0 && tallies.size() > 4 &&
                         std::max(tallies[0].count, tallies[1].count) == commonest.count &&
                         10 * tallies.back().count <= commonest.count;
  if (has_word(words, {"count", "counts", "n", "num", "total"}) || tails_off ||
      (is_plural && from_0 && !is_even)) {
    note(on_note,
         "the target {} holds counts, which are learnt as numbers; `task` classify makes them classes",
         quote(name));
    return false;
  }
  // Among so few rows, uneven counts may be chance.
  if (is_even || rows < 30) return true;
  fail(
      "the target {} holds {} different whole numbers from {} to {}, which could be classes or quantities; "
      "say which with `task` classify or `task` regress",
      quote(name), tallies.size(), tallies.front().label, tallies.back().label);
}

/// Whether the one target column holds classes. What the settings say or imply comes before any guess.
bool holds_classes(const Samples& samples, const Survey& survey, const RunSettings& options,
                   const std::vector<LayerSpec>& layers) {
  if (!options.task.empty()) return options.task == "classify";
  const auto [head, last] = output_layer(layers);
  if (last == "softmax" || options.training.loss == Loss::cross_entropy) return true;
  if (survey.type == Table::Type::category) return true;
  const DataFile& file = samples.target_file();
  const bool has_words = survey.texts() > 0;
  if (!has_words && (!survey.tallies.is_complete() || survey.amounts.count > 0)) return false;

  const std::vector<Tally> tallies = survey.tallies.sorted();
  const std::vector<std::string> labels = labels_of(tallies);
  const std::size_t rows = survey.rows();
  const auto is_numeric = [](const std::string& label) {
    return parse_number(label, '.') && !has_unit_word(label);
  };
  // A few words among many numbers are typing errors, which reading the column as numbers will point out.
  const auto numbers = static_cast<std::size_t>(std::ranges::count_if(labels, is_numeric));
  if (2 * numbers <= labels.size() && labels.size() > most_guessed_classes &&
      (2 * labels.size() > rows || labels.size() > most_labels)) {
    fail(
        "the targets in {}, such as {}, are neither numbers nor a few repeated classes; write them as plain "
        "numbers, or give `task` classify",
        file.name(), quote(labels.back()));
  }
  if (numbers < labels.size()) {
    const bool has_codes = has_twin_codes(survey) && 10 * (rows - survey.numbers.count) >= rows;
    return has_codes ||
           (2 * numbers <= labels.size() && (numbers < 2 || 10 * (rows - survey.numbers.count) >= rows));
  }
  const bool whole = survey.is_whole;
  if (last == "sigmoid" && head == "1") return whole && labels.size() == 2;
  if (!layers.empty()) return whole && head == std::to_string(labels.size()) && labels.size() > 1;
  if (options.training.loss == Loss::mean_squared || options.training.loss == Loss::huber ||
      !options.training.loss_formula.empty())
    return false;
  if (has_twin_codes(survey)) return true;
  if (!whole || labels.size() < 2) return false;
  if (file.is(ArrayFormat::idx) && file.array()->kind != 'f' && file.columns() == 1) return true;
  if (2 * labels.size() > rows) return false;
  // Beside images, whole numbers from 0 without a gap are classes too, however many.
  const bool has_images = samples.data().shape().pixels() > 1;
  if (has_images && labels == numbered_classes(labels.size())) return true;
  if (labels.size() > most_guessed_classes) return false;
  return labels.size() == 2 || has_images || file.svmlight() != nullptr ||
         few_numbers_are_classes(file.name_of(survey.column), tallies, rows, options.on_note);
}

std::vector<std::string> classes_in(const DataFile& file, const Survey& survey, const RunSettings& options) {
  std::vector<Tally> tallies = survey.tallies.sorted();
  if (survey.type == Table::Type::unknown ? std::ranges::any_of(tallies, means_missing, &Tally::label)
                                          : survey.empty.count > 0)
    fail("{} {}", survey.gaps.first, missing_value);
  if (options.task.empty() && survey.type != Table::Type::category && tallies.size() <= most_labels)
    merge_spellings(tallies, "`task` classify", options.on_note);
  if (tallies.size() < 2 || tallies.size() > most_labels || !survey.tallies.is_complete()) {
    fail("the target {} in {} holds {}, but there must be 2 to {}; `target` picks another column",
         quote(file.name_of(survey.column)), file.name(),
         tallies.size() < 2 ? "only one class" : "too many classes", most_labels);
  }
  return labels_of(tallies);
}

}  // namespace

std::vector<std::string> target_classes_of(const Samples& samples, const std::vector<Survey>& surveys,
                                           const RunSettings& options, const std::vector<LayerSpec>& layers,
                                           const ColumnPolicy& policy) {
  const DataFile& file = samples.target_file();
  const Columns& targets = samples.target_columns();
  // Whether several columns are the classes of a sequence's steps depends on the shape of the outputs.
  if (targets.size() != 1 && options.task == "classify" && !reads_sequence(layers))
    fail<UsageError>("`task` classify needs one target column, not {}", targets.size());
  const auto lists_target = [&](const std::string& list, const char* setting) {
    const Columns listed = options.labels.empty() ? samples.data().listed(list, setting) : Columns();
    return std::ranges::find_first_of(listed, targets) != listed.end();
  };
  const bool logarithm = lists_target(options.log_scale, "`log_scale`");
  const bool is_quantity = logarithm || lists_target(options.numeric, "`numeric`");
  if (is_quantity && options.task == "classify")
    fail<UsageError>("a target that holds classes cannot be in `numeric` or `log_scale`");
  for (const Survey& survey : surveys) {
    if (!survey.fault.empty()) throw Error(survey.fault);
    if (targets.size() == 1 && !is_quantity && holds_classes(samples, survey, options, layers))
      return classes_in(file, survey, options);
    if (survey.gaps.count > 0) fail("{} {}", survey.gaps.first, missing_value);
    // Spreadsheets often end with a row of totals, which would outweigh all the other rows.
    if (file.has_cells() && survey.values.distinct() >= 10 && survey.last == survey.highest &&
        std::abs(survey.sum - 2 * survey.last) < 1e-6 * survey.last)
      fail("the last row of {} has the sum of all the others as its target; remove that line of totals",
           file.name());
    check_numbers(file.name_of(survey.column), survey, logarithm, policy);
    if (!logarithm && options.labels.empty()) note_decades(file.name_of(survey.column), survey, policy);
  }
  if (options.task.empty() && lists_target(options.categorical, "`categorical`"))
    fail<UsageError>("`categorical` is for inputs; for a target that holds classes, give `task` classify");
  return {};
}

void fit_classes(std::vector<std::string>& classes, std::size_t outputs, const std::string& file) {
  if (classes.size() == (outputs == 1 ? 2 : outputs)) return;
  std::vector<std::string> numbered = numbered_classes(std::min(outputs, most_labels));
  const auto by_value = [](const std::string& label) { return std::pair(label.size(), label); };
  if (classes.size() > outputs || !std::ranges::includes(numbered, classes, {}, by_value, by_value)) {
    fail("the last layer has {} outputs, but the targets in {} hold {} classes", outputs, file,
         classes.size());
  }
  classes = std::move(numbered);
}

}  // namespace flatnet::table
