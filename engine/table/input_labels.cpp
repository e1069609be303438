#include "table/input_labels.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <complex>
#include <numbers>

namespace flatnet::table {
namespace {

using Kind = Reading::Kind;

void add(Labels& labels, const InputColumn& input, Reading reading, std::string label = "") {
  labels.inputs.push_back(input.name);
  labels.categories.push_back(std::move(label));
  labels.readings.push_back(std::move(reading));
}

/// Whether the dates go round the period, and do not all fall at one place in it.
bool shows_cycle(const Survey& survey, double period) {
  if (period > 1 && survey.highest - survey.lowest < std::max(0.95 * period, 14.0)) return false;
  std::complex<double> sum;
  for (const double time : survey.values.values())
    sum += std::polar(1.0, 2 * std::numbers::pi * time / period);
  return std::abs(sum) < 0.95 * static_cast<double>(survey.values.values().size());
}

void add_dates(Labels& labels, const InputColumn& input, const Survey& survey, const NoteCallback& on_note) {
  constexpr std::array<std::pair<const char*, double>, 3> cycles{
      {{"day", 1}, {"week", 7}, {"year", 365.2425}}};
  add(labels, input, {.kind = Kind::days, .time = survey.values.quantile(0.5)});
  std::string found;
  for (const auto& [name, period] : cycles) {
    if (!shows_cycle(survey, period)) continue;
    for (const Kind kind : {Kind::sine, Kind::cosine}) add(labels, input, {.kind = kind, .time = period});
    found += fmt::format("{} {}", found.empty() ? ", and as their places in the" : " and the", name);
  }
  note(on_note, "{}: {} date(s) or time(s) are read as a count of days{}", quote(input.name),
       survey.dates.count, found);
}

void add_categories(Labels& labels, const InputColumn& input, const Survey& survey, std::size_t most_one_hot,
                    const NoteCallback& on_note) {
  std::vector<Tally> tallies = survey.tallies.sorted();
  if (!input.declared) merge_spellings(tallies, "`categorical`", on_note);
  const bool has_word = std::ranges::count(tallies, missing_category, &Tally::label) > 0;
  // Last, whichever way the file writes a gap, so that the ways give one model.
  for (const std::string_view gap_label : {missing_category, std::string_view()}) {
    const auto found = std::ranges::find(tallies, gap_label, &Tally::label);
    if (found == tallies.end()) continue;
    if (gap_label.empty()) found->label = has_word ? empty_category : missing_category;
    note(on_note, "{}: {} of {} values are {}, which is a category of its own", quote(input.name),
         found->count, survey.rows(), gap_label.empty() ? "missing" : gap_label);
    std::rotate(found, found + 1, tallies.end());
  }
  if (tallies.size() <= most_one_hot) {
    for (Tally& each : tallies)
      add(labels, input,
          {Kind::category, static_cast<double>(each.count) / static_cast<double>(survey.rows())},
          std::move(each.label));
    return;
  }
  // The rare ones train the code that new categories will get.
  const std::size_t rare = std::erase_if(tallies, [](const Tally& each) { return each.count < 2; });
  note(on_note, "{}: {} categories get an embedding each, and {} that occur once share another",
       quote(input.name), tallies.size(), rare);
  add(labels, input,
      {.kind = Kind::code, .fill = static_cast<double>(code_count(labels)), .codes = labels_of(tallies)});
}

}  // namespace

std::size_t code_count(const Labels& labels) {
  std::size_t count = 0;
  for (const Reading& reading : labels.readings)
    count += reading.kind == Kind::code ? reading.codes.size() + 1 : 0;
  return count;
}

void add_inputs(Labels& labels, const InputColumn& input, const Survey& survey, std::size_t most_one_hot,
                const NoteCallback& on_note) {
  if (input.role == Role::category) return add_categories(labels, input, survey, most_one_hot, on_note);
  if (input.role == Role::date) {
    add_dates(labels, input, survey, on_note);
  } else if (input.role == Role::logarithm) {
    add(labels, input, {Kind::positive, survey.numbers.count > 0 ? survey.values.quantile(0.5) : 1});
  } else {
    add(labels, input,
        {survey.lowest < survey.highest ? Kind::number : Kind::constant, survey.values.quantile(0.5)});
  }
  labels.readings.back().unit = survey.unit;
  if (survey.gaps.count == 0) return;
  add(labels, input, {Kind::gap, 1});
  note(on_note, "{}: {} of {} values are missing; they get the median, and an input that marks them",
       quote(input.name), survey.gaps.count, survey.rows());
}

}  // namespace flatnet::table
