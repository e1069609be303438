#include "table/columns/column_roles.hpp"

#include <algorithm>
#include <set>

#include "formats/numbers.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

constexpr std::size_t most_strict_categories = 1000;

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

Role leave_out(const InputColumn& input, const std::string& cell, const std::string& reason,
               const char* setting, const ColumnPolicy& policy) {
  if (!policy.repairs)
    fail("{} is one of {}; leave the column out with `ignore`, or give {}", cell, reason, setting);
  note(policy.on_note, "{} is left out, since it has {}; {} keeps it", quote(input.name), reason, setting);
  return Role::left_out;
}

/// Whether the whole numbers look like a row counter: they are all different, and lie too densely for that to
/// be chance.
bool is_counter(const Survey& survey) {
  const auto rows = static_cast<double>(survey.rows());
  const double span = survey.highest - survey.lowest + 1;
  return survey.gaps.count == 0 && span >= rows && span <= 10 * rows &&
         (span == rows || rows * rows >= 16 * span) &&
         survey.values.distinct() == survey.values.values().size();
}

Role role_of_whole_numbers(const InputColumn& input, const Survey& survey, const ColumnPolicy& policy) {
  constexpr std::size_t fewest_rows = 10;
  if (survey.rows() < fewest_rows) return Role::number;
  const std::vector<std::string> words = words_in(input.name);
  const std::string last = words.empty() ? "" : words.back();
  const bool is_named_id =
      is_among(last, {"id", "uid", "rowid", "rownames"}) || (!words.empty() && words[0] == "id");
  const bool repeats = 2 * survey.values.distinct() <= survey.values.values().size();
  if ((is_named_id || names_ids(input.name)) && repeats) {
    if (!policy.repairs || !survey.tallies.is_complete()) return Role::number;
    note(policy.on_note,
         "{} holds ids that repeat, which are read as categories; `numeric` keeps them numbers",
         quote(input.name));
    return Role::category;
  }
  const bool may_be_named_id =
      last.ends_with("id") && survey.values.distinct() == survey.values.values().size();
  if (!is_named_id && !may_be_named_id && !is_counter(survey)) return Role::number;
  // An input that is swept over a range counts up just as an id does, so only the name can tell them apart. A
  // "number" must also start at 0 or 1, so that a Mach number stays an input.
  const bool numbers_rows =
      survey.lowest <= 1 &&
      (input.name == "X" || is_among(last, {"index", "number", "obs", "case", "record", "sample", "subject",
                                            "patient", "person", "customer"}));
  if (is_named_id || numbers_rows || (may_be_named_id && input.column == 0) ||
      is_among(last, {"idx", "key", "no", "nr", "row", "serial"}))
    return leave_out(input, survey.numbers.first, "whole numbers that only tell the rows apart, as in an id",
                     "`numeric`", policy);
  note(policy.on_note, "{} has another whole number in each row; if it is an id, leave it out with `ignore`",
       quote(input.name));
  return Role::number;
}

/// Whether the text is a number, or starts with a decimal fraction as 3.5 kg does.
bool is_measurement(std::string_view text) {
  const std::string_view first_word = text.substr(0, text.find(' '));
  return is_number(text) || (first_word.find_first_of(".,") != std::string_view::npos &&
                             !first_word.ends_with('.') && is_number(first_word));
}

/// Whether the text looks like an amount: 12 km, $483K, 5 ft 9 in, or a fraction after an unknown word as in
/// kr 12.50.
bool resembles_amount(std::string_view text) {
  const std::size_t second = text.find(' ', text.find(' ') + 1);
  if (second < text.size() && has_unit_word(text.substr(second))) text = text.substr(0, second);
  if (text.find(' ') < 4 && text.find_first_of(".,", 4) != std::string_view::npos) take_letters(text);
  text = trimmed(text.substr(0, text.find_last_not_of("kKMB") + 1));
  return parse_number(text, '.') || parse_number(text, ',');
}

/// Whether the words among a column's numbers are typing errors, and not values of their own.
bool has_stray_words(const Survey& survey, const std::vector<Tally>& tallies, const ColumnPolicy& policy) {
  std::size_t number_cells = 0;
  std::size_t number_values = 0;
  std::size_t word_cells = 0;
  std::size_t word_values = 0;
  bool words_repeat = true;
  for (const Tally& each : tallies) {
    if (means_missing(each.label)) continue;
    const bool is_word = !is_measurement(each.label);
    (is_word ? word_cells : number_cells) += each.count;
    ++(is_word ? word_values : number_values);
    words_repeat &= is_number(each.label) || each.count > 2;
  }
  if (word_cells > number_cells && word_values >= number_values) return false;
  const bool are_grades = tallies.size() <= 20 && words_repeat;
  const bool are_codes = word_values > 20 && 10 * word_cells >= survey.rows();
  return !policy.repairs || !(are_grades || are_codes);
}

Role role_of_text(const InputColumn& input, const Survey& survey, const ColumnPolicy& policy) {
  const std::vector<Tally> tallies = survey.tallies.sorted();
  const std::string& cell = survey.words.count + survey.dates.count == 0 && policy.repairs
                                ? survey.other_unit
                                : survey.first_text();
  if (has_stray_words(survey, tallies, policy))
    fail(
        "{} is not a plain number, in a column of numbers; correct it, or give `categorical` or `ignore` for "
        "the column",
        cell);
  const std::size_t filled = survey.rows() - survey.gaps.count;
  const bool hardly_repeats = tallies.size() > 10 ? 2 * tallies.size() > filled
                                                  : tallies.size() > 5 && tallies.size() == survey.rows();
  // Dates or amounts in an unknown form would lose their meaning if they were left out as names, or read as
  // many categories. So they are refused.
  const auto is_lost = [&](bool (*resembles)(std::string_view)) {
    return policy.repairs && (hardly_repeats || tallies.size() > 50) &&
           survey.texts() > survey.numbers.count &&
           5 * std::ranges::count_if(tallies, resembles, &Tally::label) >= 4 * std::ssize(tallies);
  };
  if (is_lost(resembles_time))
    fail("{} is a time in an unknown form; give a pattern as `date_format`, or `categorical` or `ignore`",
         survey.first_text());
  // If there are many different units, the cells are addresses or codes, such as 12 Elm.
  std::set<std::string_view> units;
  for (const Tally& each : tallies) units.insert(unit_of(each.label));
  if (units.size() <= 10 && is_lost(resembles_amount))
    fail("{} is not an amount in its column's one unit; correct it, or give `categorical` or `ignore`", cell);
  const std::size_t most = policy.repairs ? most_labels : most_strict_categories;
  if (!survey.tallies.is_complete() && tallies.size() <= most)
    fail("{} comes after many numbers or dates; correct it, or give `categorical` or `ignore` for the column",
         cell);
  if (tallies.size() > most || !survey.tallies.is_complete()) {
    const std::string reason = fmt::format("more than {} different values", most);
    if (!policy.repairs)
      fail(
          "{} is one of {}, the limit for categories; if the column is an id, a date or free text, leave it "
          "out with `ignore`",
          cell, reason);
    note(policy.on_note, "{} is left out, since it has {}", quote(input.name), reason);
    return Role::left_out;
  }
  if (!hardly_repeats) return Role::category;
  return leave_out(input, cell,
                   fmt::format("{} different values in {} rows, as in a name, an id or free text",
                               tallies.size(), survey.rows()),
                   "`categorical`", policy);
}

/// Guesses the role of a column that the settings do not mention. A column with many cells that are not dates
/// is text, even if some look like dates, as the season 2011-12 does.
Role guessed_role(const InputColumn& input, const Survey& survey, const ColumnPolicy& policy) {
  if (policy.repairs && survey.dates.count > 0 &&
      survey.words.count + survey.measures.count + survey.numbers.count <=
          std::max<std::size_t>(survey.dates.count > 2 ? 1 : 0, survey.dates.count / 50)) {
    if (survey.dates.count + survey.gaps.count == survey.rows()) return Role::date;
    fail(
        "{} is not a date, in a column of dates; correct it, or give `categorical` or `ignore` for the "
        "column",
        (survey.words.count > 0      ? survey.words
         : survey.measures.count > 0 ? survey.measures
                                     : survey.numbers)
            .first);
  }
  if (survey.texts() > 0) return role_of_text(input, survey, policy);
  if (survey.numbers.count == 0 && policy.repairs) {
    note(policy.on_note, "{} is left out, since it has no values", quote(input.name));
    return Role::left_out;
  }
  if (!policy.guesses) return Role::number;
  if (has_twin_codes(survey)) {
    note(policy.on_note,
         "{} writes one number in two ways, as 3.1 and 3.10 do, so it is read as categories; `numeric` reads "
         "numbers",
         quote(input.name));
    return Role::category;
  }
  return survey.is_whole && survey.amounts.count == 0 ? role_of_whole_numbers(input, survey, policy)
                                                      : Role::number;
}

}  // namespace

bool has_twin_codes(const Survey& survey) {
  if (!survey.tallies.is_complete() || survey.amounts.count > 0) return false;
  const std::vector<Tally> tallies = survey.tallies.sorted();
  // Both spellings must repeat, since a single one may be a typing error.
  const auto are_twins = [](const Tally& a, const Tally& b) {
    return a.count > 1 && b.count > 1 && is_number(a.label) && label_key(a.label) == label_key(b.label);
  };
  return 2 * tallies.size() <= survey.rows() && tallies.size() <= 32 &&
         std::ranges::adjacent_find(tallies, are_twins) != tallies.end();
}

void check_numbers(const std::string& name, const Survey& survey, bool logarithm,
                   const ColumnPolicy& policy) {
  if (survey.texts() > 0) fail("{} is not a number", survey.first_text());
  if (!policy.repairs && survey.gaps.count > 0) fail("{} {}", survey.gaps.first, missing_value);
  if (!policy.repairs && survey.amounts.count > 0) fail("{} is not a plain number", survey.amounts.first);
  if (!survey.other_unit.empty())
    fail("{} has another unit than the {} in its column", survey.other_unit, survey.unit);
  if (logarithm && survey.not_positive.count > 0)
    fail("{} is not above 0, so `log_scale` cannot take its column", survey.not_positive.first);
  if (!survey.forms.empty()) note(policy.on_note, "{}: time spans are read as seconds", quote(name));
  if (survey.amounts.count > 0)
    note(policy.on_note, "{}: {} amount(s) are read without their {}", quote(name), survey.amounts.count,
         survey.unit);
}

void note_decades(const std::string& name, const Survey& survey, const ColumnPolicy& policy) {
  const double low = survey.values.quantile(0.05);
  if (survey.lowest > 0 && survey.values.quantile(0.95) >= 1000 * low &&
      survey.values.quantile(0.95) >= 10 * survey.values.quantile(0.5))
    note(policy.on_note, "{} spans {:.0f} decades; `log_scale` may suit it", quote(name),
         std::log10(survey.highest) - std::log10(survey.lowest));
}

Role role_of(const InputColumn& input, const Survey& survey, const ColumnPolicy& policy) {
  if (!survey.fault.empty()) throw Error(survey.fault);
  const Role role = input.declared ? *input.declared : guessed_role(input, survey, policy);
  if (role == Role::number || role == Role::logarithm)
    check_numbers(input.name, survey, role == Role::logarithm, policy);
  if (role == Role::number) note_decades(input.name, survey, policy);
  if (role != Role::category) return role;
  if (!policy.repairs && survey.empty.count > 0) fail("{} {}", survey.empty.first, missing_value);
  const std::size_t most = policy.repairs ? most_labels : most_strict_categories;
  if (!survey.tallies.is_complete() || survey.tallies.sorted().size() > most)
    fail("{} has more than {} different values, the limit for categories", quote(input.name), most);
  return role;
}

}  // namespace flatnet::table
