// Permutation importance. The sample's rows are in random order, so a permutation need only shift a column:
// row r takes the value of row r + shift. No row then keeps its own, and all the shifts together try every
// pair of rows.
#include "flatnet/importance.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "dataset/classes.hpp"
#include "explain/row_errors.hpp"
#include "explain/row_sample.hpp"
#include "network/features.hpp"
#include "network/layers.hpp"
#include "network/step_network.hpp"

namespace flatnet {
namespace explain {
namespace {

using SampledRows = std::vector<const SampledRow*>;

/// The rows that a shift changes, and their inputs after it.
struct Shifted {
  std::vector<std::size_t> rows;
  Tensor inputs;
};

Tensor stacked(const SampledRows& rows, std::vector<double> SampledRow::* part) {
  std::vector<double> all;
  for (const SampledRow* row : rows) all.insert(all.end(), (row->*part).begin(), (row->*part).end());
  return Tensor::from(all, {rows.size(), all.size() / rows.size()});
}

/// Shifts the inputs of one column at a time.
class Shifter {
 public:
  Shifter(const SampledRows& rows, bool is_sparse, const Network& network)
      : rows_(rows), width_(network.inputs()), all_(rows.size()), holders_(is_sparse ? width_ : 0) {
    std::iota(all_.begin(), all_.end(), 0);
    if (!is_sparse) dense_ = stacked(rows, &SampledRow::values).to(network.precision());
    for (const std::size_t row : all_) {
      for (const std::size_t input : rows[row]->columns) holders_[input].push_back(row);
    }
  }

  [[nodiscard]] Tensor unshifted() const { return dense_.defined() ? dense_ : sparse_rows(all_, {0, 0}, 0); }

  /// Gives each row the `inputs` of the row `shift` places further on. The result is valid until the next
  /// call.
  [[nodiscard]] Shifted shifted(Range inputs, std::size_t shift) {
    if (dense_.defined()) {
      shift_dense(inputs, shift);
      return {all_, dense_};
    }
    // A sparse row changes only if it loses a non-zero or gets one.
    std::vector<std::size_t> changed;
    for (std::size_t input = inputs.start; input < inputs.start + inputs.count; ++input) {
      for (const std::size_t row : holders_[input])
        changed.insert(changed.end(), {row, (row + rows_.size() - shift) % rows_.size()});
    }
    if (changed.empty()) return {};
    std::ranges::sort(changed);
    changed.erase(std::ranges::unique(changed).begin(), changed.end());
    return {changed, sparse_rows(changed, inputs, shift)};
  }

  void put_back(Range inputs) {
    if (dense_.defined()) shift_dense(inputs, 0);
  }

 private:
  [[nodiscard]] const SampledRow& donor(std::size_t row, std::size_t shift) const {
    return *rows_[(row + shift) % rows_.size()];
  }

  void shift_dense(Range inputs, std::size_t shift) {
    const Matrix matrix = dense_.matrix();
    with_real(matrix.type, [&]<class T>(T) {
      for (const std::size_t row : all_) {
        const double* const from = donor(row, shift).values.data() + inputs.start;
        std::transform(from, from + inputs.count, matrix.row<T>(row) + inputs.start,
                       [](double value) { return static_cast<T>(value); });
      }
    });
  }

  [[nodiscard]] Tensor sparse_rows(const std::vector<std::size_t>& rows, Range inputs,
                                   std::size_t shift) const {
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int32_t> columns;
    std::vector<double> values;
    const auto take = [&](const SampledRow& from, bool within) {
      for (std::size_t k = 0; k < from.columns.size(); ++k) {
        if ((static_cast<std::size_t>(from.columns[k]) - inputs.start < inputs.count) != within) continue;
        columns.push_back(from.columns[k]);
        values.push_back(from.values[k]);
      }
    };
    for (const std::size_t row : rows) {
      take(*rows_[row], false);
      take(donor(row, shift), true);
      offsets.push_back(std::ssize(columns));
    }
    return Tensor::sparse({width_, offsets, columns}, values);
  }

  const SampledRows& rows_;
  std::size_t width_;
  std::vector<std::size_t> all_;
  std::vector<std::vector<std::size_t>> holders_;  ///< For each sparse input, the rows that have it.
  Tensor dense_;
};

/// Returns how many rows, times permutations, each column can have if the whole is to take some seconds.
std::size_t affordable_pairs(const Network& network, const SampledRows& rows, bool is_sparse,
                             std::size_t columns) {
  // These are in floating-point operations, of which a core does many while it copies or scores one value.
  constexpr double most_work = 2e11;
  constexpr double value_work = 500;
  constexpr double fewest_pairs = 64;
  double values = 0;
  for (const SampledRow* row : rows)
    values += static_cast<double>(row->values.size()) / static_cast<double>(rows.size());
  const double evaluations = is_sparse ? 1 + 2 * values : static_cast<double>(columns);
  const double handled = (is_sparse ? 100 + 4 * values : 4) + static_cast<double>(network.outputs());
  const double work = evaluations * (weight_flops(network.flat(), is_sparse) + value_work * handled);
  return static_cast<std::size_t>(std::clamp<double>(most_work / work, fewest_pairs, RowSample::most_rows));
}

void check_targets(const Network& network, const Tensor& targets) {
  if (has_state_but_no_window(network.flat()))
    fail("importance: this model's rows are the steps of a stream, so they cannot be permuted one by one");
  if (OutputSteps(network).count > 1)
    fail("importance: the model gives a sequence, but this needs one result for each row");
  const std::size_t outputs = network.outputs();
  const bool are_classes = holds_class_numbers(targets, outputs);
  if (!are_classes && targets.columns() != outputs)
    fail("importance: the model gives {} outputs, but the targets have {} columns", outputs,
         targets.columns());
  for (const double target : targets.to_vector<double>()) {
    if (!std::isfinite(target)) fail("importance: a target is {}", target);
    if (are_classes && (target < 0 || target >= static_cast<double>(outputs) || target != std::floor(target)))
      fail("importance: one column of targets holds classes from 0 to {}, but one is {}", outputs - 1,
           target);
  }
}

}  // namespace
}  // namespace explain

struct PermutationImportance::Parts {
  Evaluator evaluator;
  explain::RowSample sample;
};

PermutationImportance::PermutationImportance(const Evaluator& evaluator, std::uint64_t seed)
    : parts_(std::make_unique<Parts>(Parts{evaluator, {seed, evaluator.outline().outputs()}})) {}
PermutationImportance::PermutationImportance(PermutationImportance&&) noexcept = default;
PermutationImportance& PermutationImportance::operator=(PermutationImportance&&) noexcept = default;
PermutationImportance::~PermutationImportance() = default;

void PermutationImportance::add(const Tensor& inputs, const Tensor& targets) {
  const DefaultVectorFloats floats;
  const Network& network = parts_->evaluator.outline();
  if (inputs.columns() != network.inputs())
    fail("importance: the model takes {} inputs, but the rows have {}", network.inputs(), inputs.columns());
  if (inputs.rows() != targets.rows())
    fail("importance: there are {} rows of inputs, but {} of targets", inputs.rows(), targets.rows());
  const Tensor wanted = targets.to(Device::host());
  explain::check_targets(network, wanted);
  parts_->sample.add(inputs.to(Device::host()), wanted);
}

Importance PermutationImportance::measure() const {
  using namespace explain;
  const DefaultVectorFloats floats;
  const auto& [evaluator, sample] = *parts_;
  const Network& network = evaluator.outline();
  const std::vector<Feature> features = features_of(network.labels(), network.inputs());
  SampledRows rows = sample.rows();
  if (rows.size() < 2) fail("importance needs at least 2 rows to permute, but there are {}", rows.size());
  const std::size_t pairs = affordable_pairs(network, rows, sample.is_sparse(), features.size());
  rows.resize(std::min(rows.size(), pairs));
  Importance result{{}, rows.size(), std::min(pairs / rows.size(), rows.size() - 1)};

  Shifter shifter(rows, sample.is_sparse(), network);
  const RowErrors errors(network, evaluator.run(shifter.unshifted()), stacked(rows, &SampledRow::targets));
  const auto count = static_cast<double>(result.rows * result.permutations);
  for (const Feature& feature : features) {
    const Range inputs{feature.first_input, feature.inputs};
    RowError sum;
    for (std::size_t shift = 1; shift <= result.permutations; ++shift) {
      const Shifted changed = shifter.shifted(inputs, shift);
      if (changed.rows.empty()) break;
      errors.add_change(changed.rows, evaluator.run(changed.inputs), sum);
    }
    shifter.put_back(inputs);
    ColumnImportance own{result.columns.size(), feature.name};
    if (errors.has_numbers()) own.r2_fall = sum.unexplained / count;
    if (errors.has_classes()) {
      own.log_loss_rise = sum.log_loss / count;
      own.accuracy_fall = sum.miss / count;
    }
    result.columns.push_back(std::move(own));
  }
  std::ranges::sort(result.columns, {}, [](const ColumnImportance& own) {
    const double figure = own.log_loss_rise.value_or(own.r2_fall.value_or(0));
    return std::pair(std::isnan(figure) ? HUGE_VAL : -figure, own.column);
  });
  return result;
}

}  // namespace flatnet
