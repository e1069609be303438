#include "table/columns/input_labels.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <complex>
#include <limits>
#include <numbers>
#include <numeric>

#include "formats/numbers.hpp"

namespace flatnet::table {
namespace {

using Kind = Reading::Kind;

void add(Labels& labels, const InputColumn& input, Reading reading, std::string label = "") {
  labels.inputs.push_back(input.name);
  labels.categories.push_back(std::move(label));
  labels.readings.push_back(std::move(reading));
}

/// Returns the limit above which a new value counts as far outside `values`. Those must be distinct and
/// sorted.
double upper_limit(std::vector<double> values) {
  // Up to three outliers, such as 999999, are set aside if they lie far above the rest.
  const std::size_t kept = std::max(std::max<std::size_t>(values.size(), 5) - 3, 3 * values.size() / 4);
  for (std::size_t top = kept; top < values.size(); ++top) {
    const double rest = values[top - 1] - values[std::min<std::size_t>(3, top / 4)];
    if (values[top] - values[top - 1] > 10 * rest) values.resize(top);
  }
  const std::size_t last = values.size() - 1;
  const double middle = std::midpoint(values[last / 2], values[(last + 1) / 2]);
  const double reach = values[last] - middle;
  // The highest of a few values, or of a heavy tail, says little about how high the next may be.
  const double tail = reach / (values[last - last / 10] - middle);
  const double factor = std::max(2 + 20 / static_cast<double>(last + 1), std::min(tail, 100.0));
  return middle + factor * reach;
}

/// Stores the column's range in the reading, with limits that new rows of the same kind rarely pass.
void set_range(Reading& reading, const Survey& survey) {
  if (!std::isfinite(survey.lowest) || !std::isfinite(survey.highest)) return;
  reading.range = {survey.lowest, survey.highest};
  const bool in_logarithms = reading.kind == Kind::positive;
  for (const double side : {-1, 1}) {
    std::vector<double> values = survey.values.values();
    values.insert(values.begin(), survey.lowest);
    values.push_back(survey.highest);
    for (double& value : values) value = side * (in_logarithms ? std::log(value) : value);
    if (side < 0) std::ranges::reverse(values);
    values.erase(std::ranges::unique(values).begin(), values.end());
    const double limit = side * upper_limit(std::move(values));
    constexpr double largest = std::numeric_limits<double>::max();
    reading.limits.at(side > 0 ? 1 : 0) =
        std::clamp(in_logarithms ? std::exp(limit) : limit, -largest, largest);
  }
}

/// Whether the dates cover a whole period (in days), and do not all fall at one phase of it.
bool shows_cycle(const Survey& survey, double period) {
  // The quantiles keep a placeholder such as 9999-12-31 from making the span look long.
  const double span = std::min(survey.highest - survey.lowest,
                               2 * (survey.values.quantile(0.9) - survey.values.quantile(0.1)));
  if (period > 1 && span < std::max(0.95 * period, 14.0)) return false;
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
  if (survey.zoned.count > 0 && survey.zoned.count < survey.dates.count)
    note(on_note, "{}: {} of them lack a time zone, and count as UTC", quote(input.name),
         survey.dates.count - survey.zoned.count);
}

void add_categories(Labels& labels, const InputColumn& input, const Survey& survey, std::size_t most_one_hot,
                    const NoteCallback& on_note) {
  std::vector<Tally> tallies = survey.tallies.sorted();
  if (!input.declared) merge_spellings(tallies, "`categorical`", on_note);
  const auto looks_missing = [](const Tally& each) {
    return !each.label.empty() && means_missing(each.label);
  };
  const bool is_text = survey.type != Table::Type::unknown && std::ranges::any_of(tallies, looks_missing);
  const std::string format = is_text ? "text" : "";
  const bool has_word = is_text || std::ranges::count(tallies, missing_category, &Tally::label) > 0;
  // The category for gaps comes last, so that the model is the same however the file writes a gap.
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
          {.kind = Kind::category,
           .fill = static_cast<double>(each.count) / static_cast<double>(survey.rows()),
           .format = format},
          std::move(each.label));
    return;
  }
  // Categories that occur only once share the code that new categories will get, so that this code is trained
  // too.
  const std::size_t rare = std::erase_if(tallies, [](const Tally& each) { return each.count < 2; });
  note(on_note, "{}: {} categories get an embedding each, and {} that occur once share another",
       quote(input.name), tallies.size(), rare);
  add(labels, input,
      {.kind = Kind::code,
       .fill = static_cast<double>(code_count(labels)),
       .codes = labels_of(tallies),
       .format = format});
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
  const std::size_t first = labels.readings.size();
  if (input.role == Role::date) {
    add_dates(labels, input, survey, on_note);
  } else if (input.role == Role::logarithm) {
    add(labels, input, {Kind::positive, survey.values.values().empty() ? 1 : survey.values.quantile(0.5)});
  } else {
    add(labels, input,
        {survey.lowest < survey.highest ? Kind::number : Kind::constant, survey.values.quantile(0.5)});
  }
  Reading& reading = labels.readings[first];
  reading.unit = survey.zoned.count > 0 ? "UTC" : survey.unit;
  if (survey.forms.contains(survey.format)) reading.format = survey.format;
  reading.decimal_comma = survey.decimal_comma && input.role != Role::date;
  set_range(reading, survey);
  if (reading.range && (survey.lowest < reading.limits[0] || survey.highest > reading.limits[1])) {
    const double value = survey.highest > reading.limits[1] ? survey.highest : survey.lowest;
    note(on_note, "{}: {} lies far beyond the other values; if it marks a gap, empty its cells",
         quote(input.name), input.role == Role::date ? "a date" : fmt::format("{}", value));
  }
  if (survey.gaps.count == 0) return;
  add(labels, input, {Kind::gap, 1});
  note(on_note, "{}: {} of {} values are missing; they get the median, and an input that marks them",
       quote(input.name), survey.gaps.count, survey.rows());
}

}  // namespace flatnet::table
