#include "table/encode/input_encoder.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

#include "core/basics.hpp"
#include "formats/numbers.hpp"
#include "host/threads.hpp"
#include "table/read/note.hpp"

namespace flatnet::table {

InputEncoder::InputEncoder(const Labels& labels, std::size_t inputs, DType type)
    : type_(type), inputs_(inputs), readings_(labels.readings), features_(features_of(labels, inputs)) {
  for (Feature& feature : features_) {
    const bool is_one_hot = feature.kind == Reading::Kind::category;
    non_zeros_ += is_one_hot ? 1 : feature.inputs;
    has_only_numbers_ &= feature.kind == Reading::Kind::number && feature.inputs == 1;
    const Reading plain;
    const Reading& own = readings_.empty() ? plain : readings_[feature.first_input];
    const double most = feature.kind == Reading::Kind::number && own.unit.empty() ? 1e37 : NAN;
    plain_limits_.push_back({-most, most});
    if (own.range)
      plain_limits_.back() = {std::max({-most, (*own.range)[0], own.limits[0]}),
                              std::min({most, (*own.range)[1], own.limits[1]})};
    categories_.push_back(
        is_one_hot || feature.kind == Reading::Kind::code
            ? std::make_unique<LabelIndex>(std::move(feature.categories), own.format == "text")
            : nullptr);
  }
}

InputEncoder::InputEncoder(const Network& network)
    : InputEncoder(network.labels(), network.inputs(), network.precision()) {
  // A hash grid cannot extrapolate, so any value outside the training range counts as far. Before the first
  // dense layer, a grid's places are those of the network's inputs.
  for (const Layer& layer : network.flat().layers) {
    if (layer.kind == LayerKind::dense) break;
    for (std::size_t input = 0; layer.kind == LayerKind::hash_grid && input < readings_.size(); ++input) {
      if (layer.places.empty() || std::ranges::count(layer.places, input) > 0)
        readings_[input].limits = readings_[input].range.value_or(readings_[input].limits);
    }
  }
}

bool InputEncoder::suits_sparse_rows(std::size_t rows) const {
  // Expanding sparse rows again takes some time, so a small table stays dense.
  constexpr std::size_t many_values = std::size_t{1} << 23;
  return is_worth_keeping_sparse({1, inputs_}, non_zeros_) ||
         (rows * inputs_ > many_values && 2 * non_zeros_ + 4 < inputs_);
}

bool InputEncoder::expects_comma(std::size_t feature) const {
  return !readings_.empty() && readings_[features_[feature].first_input].decimal_comma;
}

void InputEncoder::check_decimals(const Block& block, const Source& source) const {
  for (std::size_t feature = 0; feature < features_.size(); ++feature) {
    if (holds_number(features_[feature].kind))
      block.check_decimal(source.columns[feature], expects_comma(feature));
  }
}

void InputEncoder::check_unit(const Place& place, std::size_t feature, double number) const {
  const auto& [block, row, source, finite] = place;
  const std::size_t column = source.columns[feature];
  const std::string_view unit = unit_of(block.text(row, column).value_or(""));
  if (!unit.empty() && !repairs(source)) block.reject(row, column, "is not a plain number");
  if (readings_.empty()) return;
  const Reading& reading = readings_[features_[feature].first_input];
  if (fits_unit(unit, reading.unit)) return;
  if (!unit.empty()) block.reject(row, column, "has a unit that this column did not have in training");
  if (reading.range && number != 0)
    block.reject(row, column,
                 fmt::format("lacks the {} that this column had in training", quote(reading.unit)));
}

std::optional<double> InputEncoder::time(const Place& place, std::size_t feature) const {
  const auto& [block, row, source, finite] = place;
  const std::size_t column = source.columns[feature];
  const Reading& reading = readings_[features_[feature].first_input];
  const bool is_date = reading.kind == Reading::Kind::days;
  Surprises& seen = source.surprises[feature];
  const auto times_in = [&](std::size_t at) {
    std::vector<Time> times = block.times(at, column, seen.order.empty() ? reading.format : seen.order);
    if (is_date) std::erase_if(times, std::mem_fn(&Time::is_span));
    return times;
  };
  std::vector<Time> times = times_in(row);
  // Where the model's order does not apply, another date in the column may show the file's own.
  for (std::size_t other = 0; is_date && times.size() > 1 && times[0].value != times.back().value &&
                              seen.order.empty() && other < block.rows();
       ++other) {
    if (const auto shown = times_in(other); shown.size() == 1) seen.order = shown[0].form;
    if (!seen.order.empty()) times = times_in(row);
  }
  if (times.empty() || (!is_date && (!times[0].is_span() || !reading.unit.empty()))) return std::nullopt;
  const Time& found = times[0];
  if (found.form == Time::time_of_day && std::abs(reading.time) > 2)
    block.reject(row, column, "has no date, unlike the times in training");
  if (!found.form.empty()) (found.form == reading.format ? seen.kept_order : seen.broke_order) = true;
  if (std::ranges::count(times, found.value, &Time::value) < std::ssize(times) ||
      (seen.kept_order && seen.broke_order))
    block.reject(row, column,
                 "leaves the order of its column's dates or times in doubt; write them as 2024-01-31 "
                 "09:30:00, or give `date_format`");
  if (reading.range && found.has_zone == reading.unit.empty()) ++seen.other_zones;
  return found.value;
}

bool InputEncoder::is_far(std::size_t feature, double value) const {
  if (readings_.empty()) return false;
  const Reading& reading = readings_[features_[feature].first_input];
  if (!reading.range || (value >= reading.limits[0] && value <= reading.limits[1])) return false;
  // Rounding to float32 may have taken a value just past a limit.
  const auto is_near = [&](double end) { return value == static_cast<float>(end); };
  return reading.kind != Reading::Kind::constant && std::ranges::none_of(reading.limits, is_near);
}

std::optional<double> InputEncoder::value(const Place& place, std::size_t feature) const {
  const auto& [block, row, source, finite] = place;
  const Feature& own = features_[feature];
  const std::size_t column = source.columns[feature];
  const bool is_date = own.kind == Reading::Kind::days;
  const std::optional<double> number = block.amount(row, column, expects_comma(feature));
  const bool may_be_time = is_date || (repairs(source) && !block.number(row, column));
  std::optional<double> found = may_be_time ? time(place, feature) : std::nullopt;
  if (!found && !is_date && number && fits_float32(*number)) {
    check_unit(place, feature, *number);
    found = number;
  }
  if (found && own.kind == Reading::Kind::positive && *found <= 0)
    block.reject(row, column, "is not above 0, but the model takes its logarithm");
  if (found) return found;
  const bool is_gap = number ? std::isnan(*number) : means_no_number(block.text(row, column).value_or(""));
  if (is_gap && repairs(source)) {
    source.surprises[feature].gaps +=
        readings_[own.first_input + own.inputs - 1].kind == Reading::Kind::gap ? 0 : 1;
    return std::nullopt;
  }
  if (is_date)
    block.reject(row, column, is_gap ? missing_value : "is not a date or time such as 2024-01-31 09:30");
  return block.checked_number(row, column, type_,
                              finite || (!readings_.empty() && readings_[own.first_input].range));
}

template <class Put>
void InputEncoder::encode_category(const Place& place, std::size_t feature, const Put& put) const {
  const auto& [block, row, source, finite] = place;
  const Feature& own = features_[feature];
  const std::size_t column = source.columns[feature];
  const LabelIndex& index = *categories_[feature];
  const std::optional<std::size_t> found = repairs(source)
                                               ? index.find(block, row, column, true)
                                               : index.at(block, row, column, "categories for this column");
  if (found && own.kind == Reading::Kind::category) return put(own.first_input + *found, 1);
  if (found) return put(own.first_input, readings_[own.first_input].fill + 1 + static_cast<double>(*found));
  for (std::size_t input = own.first_input; input < own.first_input + own.inputs; ++input)
    put(input, readings_[input].fill);
  Surprises& surprises = source.surprises[feature];
  const std::string label = block.label(row, column);
  if (means_missing(label)) {
    ++surprises.gaps;
  } else if (surprises.new_values++ == 0) {
    surprises.first_new_value = label;
  }
}

double InputEncoder::plain_value(const Block& block, std::size_t row, const Source& source,
                                 std::size_t feature) const {
  const double plain = block.plain_number(row, source.columns[feature]);
  return plain >= plain_limits_[feature][0] && plain <= plain_limits_[feature][1] ? plain : NAN;
}

template <class PlainAt, class Put>
void InputEncoder::encode_row(const Place& place, const PlainAt& plain_at, const Put& put) const {
  bool is_far_row = false;
  for (std::size_t feature = 0; feature < features_.size(); ++feature) {
    if (categories_[feature]) {
      encode_category(place, feature, put);
      continue;
    }
    const Feature& own = features_[feature];
    const std::size_t column = place.source.columns[feature];
    if (const double plain = plain_at(feature); !std::isnan(plain)) {
      put(own.first_input, plain);
      continue;
    }
    const std::optional<double> cell = value(place, feature);
    if (cell && is_far(feature, *cell) && !std::exchange(is_far_row, true) && place.source.far_rows++ == 0)
      place.source.first_far_cell = place.block.describe(place.row, column);
    if (cell && own.kind == Reading::Kind::number) {
      put(own.first_input, *cell);
      continue;
    }
    for (std::size_t input = own.first_input; input < own.first_input + own.inputs; ++input) {
      const Reading& reading = readings_[input];
      const auto angle = [&] { return 2 * std::numbers::pi * std::fmod(*cell, reading.time) / reading.time; };
      if (!cell) {
        put(input, reading.fill);
        continue;
      }
      switch (reading.kind) {
        case Reading::Kind::positive: put(input, *cell); break;
        case Reading::Kind::constant:
          put(input, reading.fill);
          place.source.surprises[feature].new_values += *cell == reading.fill ? 0 : 1;
          break;
        case Reading::Kind::days: put(input, *cell - reading.time); break;
        case Reading::Kind::sine: put(input, std::sin(angle())); break;
        case Reading::Kind::cosine: put(input, std::cos(angle())); break;
        case Reading::Kind::number:
        case Reading::Kind::gap:
        case Reading::Kind::category:
        case Reading::Kind::code: break;
      }
    }
  }
}

Tensor InputEncoder::dense(const Block& block, Source& source, bool finite) const {
  if (has_only_numbers_ && block.is_array()) {
    Tensor numbers = block.numbers(source.columns, type_, finite && !repairs(source));
    if (!repairs(source) || numbers.is_sparse()) return numbers;
    // Only an array with a gap or an unusual value needs a look at each cell.
    const std::vector<double> low = ops::min(numbers, Per::column).to_vector<double>();
    const std::vector<double> high = ops::max(numbers, Per::column).to_vector<double>();
    std::size_t usual = 0;
    while (usual < inputs_ && std::isfinite(low[usual] + high[usual]) && !is_far(usual, low[usual]) &&
           !is_far(usual, high[usual]))
      ++usual;
    if (usual == inputs_) return numbers;
  }
  check_decimals(block, source);
  const bool has_categories_or_codes =
      std::ranges::any_of(categories_, [](const auto& each) { return each != nullptr; });
  Tensor inputs = Tensor::zeros({block.rows(), inputs_}, type_);
  with_real(type_, [&]<class T>(T) {
    const Matrix to = inputs.matrix();
    // The threads read the plain numbers. The other cells follow in order, since they may be noted or
    // refused.
    std::vector<char> is_done(to.rows, has_categories_or_codes ? 0 : 1);
    host::in_parallel(host::threads_for(4 * to.rows * features_.size()), [&](host::Share share) {
      const Range own = share.of(to.rows, 64);
      for (std::size_t row = own.start; row < own.start + own.count; ++row) {
        for (std::size_t feature = 0; feature < features_.size(); ++feature) {
          if (categories_[feature]) continue;
          const double plain = plain_value(block, row, source, feature);
          to.row<T>(row)[features_[feature].first_input] = static_cast<T>(plain);
          if (std::isnan(plain)) is_done[row] = 0;
        }
      }
    });
    for (std::size_t row = 0; row < to.rows; ++row) {
      if (is_done[row] != 0) continue;
      T* const out = to.row<T>(row);
      const auto plain_at = [&](std::size_t feature) {
        return std::exchange(out[features_[feature].first_input], T{0});
      };
      encode_row({block, row, source, finite}, plain_at,
                 [&](std::size_t input, double value) { out[input] = static_cast<T>(value); });
    }
  });
  return inputs;
}

Tensor InputEncoder::sparse(const Block& block, Source& source) const {
  check_decimals(block, source);
  return with_real(type_, [&]<class T>(T) {
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int32_t> columns;
    std::vector<T> values;
    for (std::size_t row = 0; row < block.rows(); ++row) {
      const auto plain_at = [&](std::size_t feature) { return plain_value(block, row, source, feature); };
      encode_row({block, row, source, true}, plain_at, [&](std::size_t input, double value) {
        // -0 is stored, so that the rows have the same checksum as dense ones.
        if (value == 0 && !std::signbit(value)) return;
        columns.push_back(static_cast<std::int32_t>(input));
        values.push_back(static_cast<T>(value));
      });
      offsets.push_back(std::ssize(columns));
    }
    return Tensor::sparse({inputs_, offsets, columns}, std::span<const T>(values));
  });
}

void InputEncoder::note_surprises(const Source& source, const NoteCallback& on_note) const {
  for (std::size_t feature = 0; feature < features_.size(); ++feature) {
    const Surprises& own = source.surprises[feature];
    const std::string& name = features_[feature].name;
    const bool is_text = categories_[feature] != nullptr;
    if (own.gaps > 0)
      note(on_note, "{}: {} missing value(s), of which training had none, count as {}", quote(name), own.gaps,
           is_text ? "an average category" : "the median");
    if (own.new_values > 0 && is_text)
      note(on_note, "{}: {} value(s) that the model has not learnt, such as {}, count as an average category",
           quote(name), own.new_values, quote(own.first_new_value));
    if (own.new_values > 0 && !is_text)
      note(on_note, "{} was constant in training, so its {} other value(s) have no effect", quote(name),
           own.new_values);
    if (own.other_zones > 0)
      note(on_note, "{}: {} time(s) {} a time zone, unlike those in training; times without one count as UTC",
           quote(name), own.other_zones,
           readings_[features_[feature].first_input].unit.empty() ? "have" : "lack");
  }
  if (source.far_rows > 0)
    note(on_note,
         "{} row(s) lie far outside the range of the training rows, so their predictions are unreliable; the "
         "first is {}",
         source.far_rows, source.first_far_cell);
}

}  // namespace flatnet::table
