#include "train/loss_parts.hpp"

#include <bit>
#include <cmath>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/random.hpp"
#include "dataset/checks.hpp"
#include "dataset/classes.hpp"
#include "dataset/points.hpp"
#include "dataset/row_weights.hpp"
#include "dataset/split.hpp"
#include "device/sparse_rows.hpp"
#include "network/layers.hpp"
#include "train/unknowns.hpp"
#include "train/validator.hpp"

namespace flatnet {
namespace {

LossPart checked_part(const char* operation, const Network& network, const TrainOptions& options,
                      const Dataset& given) {
  check_data(operation, network, given);
  const Dataset data = with_padding_cleared(network, given);
  Shard shard(options.ranks.get(), data.inputs.rows(), options.sharding);
  if (shard.all_rows(data.inputs.rows()) == 0) fail("{}: the data has no rows", operation);
  check_class_numbers(operation, network, data.targets, shard);
  check_embedded_numbers(operation, network, data.inputs, shard);
  // With labels such as -1 and 1 the loss would fall without end.
  if (options.loss == Loss::binary_cross_entropy && !holds_class_numbers(data.targets, network))
    check_shares("binary cross-entropy needs", data.targets, shard);
  return {data, std::move(shard)};
}

BoundFormulas bind_term(const Network& network, const Term& term, const TrainOptions& options) {
  if (!std::isfinite(term.weight) || term.weight < 0)
    fail("its weight is {}; it must be at least 0", term.weight);
  Points points = drawn_points(network, term.residuals, term.points, options.unknowns, use_of(term));
  if (!term.points.box.sides.empty())
    points.values = own_rows(points.values, options.ranks.get(), options.sharding);
  BoundFormulas bound = flatnet::bind(network, term.residuals, points, options.unknowns, use_of(term));
  if (bound.formulas->means() > 0 && has_dropout(network.flat()))
    fail("dropout would change the network between finding a mean and using it; remove the dropout");
  using Kind = RowFormulas::Leaf::Kind;
  if (std::ranges::none_of(bound.formulas->leaves, [](const auto& leaf) {
        return leaf.kind == Kind::output || leaf.kind == Kind::unknown;
      }))
    fail("it depends on no output and no unknown, so training cannot change it");
  return bound;
}

/// The ranks add up their shares as doubles, which must stay exact.
constexpr std::uint64_t fingerprint_modulus = std::uint64_t{1} << 36;

template <class T>
std::uint64_t hash_of_row(const Matrix& rows, std::size_t row) {
  std::uint64_t sum = 0;
  const auto add = [&](std::size_t column, double value) {
    sum += random::draw(std::bit_cast<std::uint64_t>(value), column);
  };
  if (rows.non_zeros == nullptr) {
    for (std::size_t column = 0; column < rows.columns; ++column) add(column, rows.row<T>(row)[column]);
    return sum;
  }
  const SparseRow<T> sparse(rows, row);
  for (std::size_t k = 0; k < sparse.count; ++k)
    add(static_cast<std::size_t>(sparse.columns[k]), sparse.values[k]);
  return sum;
}

std::uint64_t hash_of_rows(const Tensor& tensor, const Shard& shard) {
  std::uint64_t sum = 0;
  if (tensor.defined()) {
    const Tensor values = tensor.to(Device::host()).to(tensor.type() == DType::f32 ? DType::f32 : DType::f64);
    const Matrix rows = values.stored();
    with_real(values.type(), [&]<class T>(T) {
      for (std::size_t row = 0; row < rows.rows; ++row)
        sum += random::draw(hash_of_row<T>(rows, row), shard.place(row));
    });
  }
  return static_cast<std::uint64_t>(shard.sum(static_cast<double>(sum % fingerprint_modulus))) %
         fingerprint_modulus;
}

}  // namespace

std::uint64_t LossParts::fingerprint() const {
  std::uint64_t hash = 0;
  const auto add = [&](const Dataset& data, const Shard& shard) {
    for (const Tensor* each : {&data.inputs, &data.targets, &data.weights})
      hash = random::draw(hash, hash_of_rows(*each, shard));
  };
  for (const LossPart& part : training) add(part.rows, part.shard);
  add(validation, validation_shard);
  for (const LossPart& part : validation_terms) add(part.rows, part.shard);
  return 1 + hash % fingerprint_modulus;
}

std::size_t LossParts::epoch_rows(std::size_t batch) const {
  std::size_t rows = 0;
  for (const LossPart& part : training)
    rows = std::max(rows,
                    std::min(part.shard.all_rows(part.rows.inputs.rows()), part.has_means() ? batch : none));
  return rows;
}

LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const Dataset& data) {
  return {{checked_part(operation, network, options, data)}};
}

LossParts with_validation(const Network& network, const TrainOptions& options, const Dataset& data,
                          const Dataset& validation) {
  LossParts all = loss_parts("fit", network, options, data);
  if (validation.inputs.defined()) {
    if (options.validation_share > 0) fail("fit: give validation data or a validation share, not both");
    LossPart held = checked_part("fit: validation", network, options, validation);
    return {std::move(all.training), held.rows, std::move(held.shard)};
  }
  if (options.validation_share > 0) {
    const bool by_class = splits_by_class(network.flat(), options);
    Split parts = split(all.training[0].rows, options.validation_share, options.seed,
                        by_class ? network.outputs() : 0, all.training[0].shard);
    return {{{parts.training, std::move(parts.training_shard)}},
            parts.validation,
            std::move(parts.validation_shard)};
  }
  if (options.patience > 0) fail("fit: early stopping needs validation data or a validation share");
  return all;
}

LossParts loss_parts(const char* operation, const Network& network, const TrainOptions& options,
                     const std::vector<Term>& terms, std::span<const double> unknown_scales) {
  if (terms.empty() || terms.size() > limits::terms)
    fail("{}: there are {} terms; there must be 1 to {}", operation, terms.size(), limits::terms);
  LossParts all;
  for (const Term& term : terms) {
    BoundFormulas bound;
    Shard shard;
    try {
      bound = bind_term(network, term, options);
      shard = Shard(options.ranks.get(), bound.rows.inputs.rows(), options.sharding);
      check_constant_columns(bound, shard);
    } catch (const Error& error) {
      fail("{}: term {}: {}", operation, all.training.size() + 1, error.what());
    }
    if (shard.all_rows(bound.rows.inputs.rows()) == 0)
      fail("{}: term {} has no points", operation, all.training.size() + 1);
    check_embedded_numbers(operation, network, bound.rows.inputs, shard);
    all.training.push_back(
        {bound.rows, std::move(shard), term.weight, with_scaled_unknowns(bound.formulas, unknown_scales)});
  }
  return all;
}

LossParts with_validation(const Network& network, const TrainOptions& options, const std::vector<Term>& terms,
                          const std::vector<Term>& validation, std::span<const double> unknown_scales) {
  // A term with fewer points is a condition, such as a boundary value, which would lose its meaning.
  constexpr std::size_t fewest_split_points = 20;
  LossParts all = loss_parts("fit", network, options, terms, unknown_scales);
  if (!validation.empty()) {
    if (options.validation_share > 0) fail("fit: give validation terms or a validation share, not both");
    all.validation_terms =
        loss_parts("fit: validation", network, options, validation, unknown_scales).training;
  }
  for (std::size_t place = 0; options.validation_share > 0 && place < terms.size(); ++place) {
    LossPart& part = all.training[place];
    // The points of an integral belong together.
    const bool is_integral =
        part.has_means() || std::ranges::count(part.residuals->columns, point_weight_column) > 0;
    if (is_integral || part.shard.all_rows(part.rows.inputs.rows()) < fewest_split_points) continue;
    Split parts = split(part.rows, options.validation_share, options.seed, 0, part.shard);
    all.validation_terms.push_back(
        {parts.validation, std::move(parts.validation_shard), part.weight, part.residuals});
    part.rows = parts.training;
    part.shard = std::move(parts.training_shard);
  }
  if (options.validation_share > 0 && !all.has_validation())
    fail("fit: a validation share needs a term of at least {} points that is no integral",
         fewest_split_points);
  if (options.patience > 0 && !all.has_validation())
    fail("fit: early stopping needs validation terms or a validation share");
  return all;
}

}  // namespace flatnet
