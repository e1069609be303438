#include "table/input_encoder.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/basics.hpp"
#include "formats/dates.hpp"
#include "formats/numbers.hpp"
#include "table/job.hpp"

namespace flatnet::table {

InputEncoder::InputEncoder(const Labels& labels, std::size_t inputs, DType type)
    : type_(type), inputs_(inputs), readings_(labels.readings), features_(features_of(labels, inputs)) {
  for (Feature& feature : features_) {
    const bool is_one_hot = feature.kind == Reading::Kind::category;
    non_zeros_ += is_one_hot ? 1 : feature.inputs;
    has_only_numbers_ &= feature.kind == Reading::Kind::number && feature.inputs == 1;
    categories_.push_back(is_one_hot || feature.kind == Reading::Kind::code
                              ? std::make_unique<LabelIndex>(std::move(feature.categories))
                              : nullptr);
  }
}

bool InputEncoder::suits_sparse_rows(std::size_t rows) const {
  // Expanding them again takes some time, which a small table need not spend.
  constexpr std::size_t many_values = std::size_t{1} << 23;
  return is_worth_keeping_sparse({1, inputs_}, non_zeros_) ||
         (rows * inputs_ > many_values && 2 * non_zeros_ + 4 < inputs_);
}

void InputEncoder::check_decimals(const Block& block, const Source& source) const {
  for (std::size_t feature = 0; feature < features_.size(); ++feature) {
    if (holds_number(features_[feature].kind)) block.check_decimal(source.columns[feature]);
  }
}

void InputEncoder::check_kind(const Place& place, std::size_t feature) const {
  const Feature& own = features_[feature];
  const std::size_t column = place.source.columns[feature];
  const std::string_view text = place.block.text(place.row, column).value_or("");
  if (own.kind == Reading::Kind::days) {
    if (is_time_of_day(text) && std::abs(readings_[own.first_input].time) > 2)
      place.block.reject(place.row, column, "has no date, unlike the times in training");
    return;
  }
  const std::string_view unit = unit_of(text);
  if (unit.empty() || (mends(place.source) && unit == readings_[own.first_input].unit)) return;
  place.block.reject(
      place.row, column,
      mends(place.source) ? "has a unit that this column did not have in training" : "is not a plain number");
}

std::optional<double> InputEncoder::value(const Place& place, std::size_t feature) const {
  const auto& [block, row, source, finite] = place;
  const Feature& own = features_[feature];
  const std::size_t column = source.columns[feature];
  const bool is_date = own.kind == Reading::Kind::days;
  const std::optional<double> found =
      is_date ? parse_date(block.text(row, column).value_or("")) : block.number(row, column);
  if (found && fits_float32(*found)) {
    check_kind(place, feature);
    if (own.kind == Reading::Kind::positive && *found <= 0)
      block.reject(row, column, "is not above 0, but the model takes its logarithm");
    return found;
  }
  const std::optional<double> number = block.number(row, column);
  const bool is_gap = number ? std::isnan(*number) : means_no_number(block.text(row, column).value_or(""));
  if (is_gap && mends(source)) {
    source.surprises[feature].gaps +=
        readings_[own.first_input + own.inputs - 1].kind == Reading::Kind::gap ? 0 : 1;
    return std::nullopt;
  }
  if (is_date)
    block.reject(row, column, is_gap ? missing_value : "is not a date or time such as 2024-01-31 09:30");
  return block.checked_number(row, column, type_, finite);
}

template <class Put>
void InputEncoder::encode_category(const Place& place, std::size_t feature, const Put& put) const {
  const auto& [block, row, source, finite] = place;
  const Feature& own = features_[feature];
  const std::size_t column = source.columns[feature];
  const LabelIndex& index = *categories_[feature];
  const std::optional<std::size_t> found = mends(source)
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

template <class Put>
void InputEncoder::encode_row(const Place& place, const Put& put) const {
  for (std::size_t feature = 0; feature < features_.size(); ++feature) {
    if (categories_[feature]) {
      encode_category(place, feature, put);
      continue;
    }
    const Feature& own = features_[feature];
    const double plain = own.kind == Reading::Kind::number
                             ? place.block.plain_number(place.row, place.source.columns[feature])
                             : NAN;
    if (fits_float32(plain)) {
      put(own.first_input, plain);
      continue;
    }
    const std::optional<double> cell = value(place, feature);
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
    Tensor numbers = block.numbers(source.columns, type_, finite && !mends(source));
    if (!mends(source) || numbers.is_sparse() || std::isfinite(ops::sum(numbers).item())) return numbers;
  }
  check_decimals(block, source);
  Tensor inputs = Tensor::zeros({block.rows(), inputs_}, type_);
  with_real(type_, [&]<class T>(T) {
    const Matrix to = inputs.matrix();
    for (std::size_t row = 0; row < to.rows; ++row) {
      T* const out = to.row<T>(row);
      encode_row({block, row, source, finite},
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
      encode_row({block, row, source, true}, [&](std::size_t input, double value) {
        // A checksum tells 0 from -0.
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
  }
}

}  // namespace flatnet::table
