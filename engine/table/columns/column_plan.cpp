#include "table/columns/column_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <map>

#include "network/features.hpp"
#include "table/columns/column_names.hpp"
#include "table/columns/input_labels.hpp"
#include "table/columns/problems.hpp"
#include "table/columns/targets.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

void run_surveys(AllRows& rows, std::span<Survey> inputs, std::span<Survey> targets = {}) {
  if (inputs.empty() && targets.empty()) return;
  rows.for_each([&](const SampleBlock& block) {
    for (Survey& survey : inputs) survey.add(block.data);
    for (Survey& survey : targets) survey.add(block.targets());
  });
  for (Survey& survey : inputs) survey.values.sort();
  for (Survey& survey : targets) survey.values.sort();
}

/// Returns an empty survey that reads cells as `survey` does. It is one of `columns` surveys that share the
/// memory.
Survey fresh_like(const Survey& survey, bool wants_labels, std::size_t columns) {
  return {survey.column, wants_labels, Reservoir(columns), survey.format, survey.numbers_are_dates};
}

void note_constants(const Labels& labels, const NoteCallback& on_note) {
  std::vector<std::string> names;
  for (std::size_t input = 0; input < labels.readings.size(); ++input) {
    if (labels.readings[input].kind == Reading::Kind::constant) names.push_back(labels.inputs[input]);
  }
  if (!names.empty())
    note(on_note, "{} column(s) hold one number throughout, which will have no effect: {}", names.size(),
         quote(fmt::format("{}", fmt::join(names, ", "))));
}

}  // namespace

void ColumnPlan::list_inputs(const Samples& samples, const RunSettings& options) {
  const DataFile& data = samples.data();
  std::map<std::size_t, Role> declared;
  logarithms_ = data.listed(options.log_scale, "`log_scale`");
  for (const std::size_t column : data.listed(options.numeric, "`numeric`")) declared[column] = Role::number;
  for (const std::size_t column : logarithms_) declared[column] = Role::logarithm;
  for (const std::size_t column : data.listed(options.categorical, "`categorical`")) {
    if (!declared.emplace(column, Role::category).second)
      fail<UsageError>("{} cannot be both `categorical` and a number", quote(data.name_of(column)));
  }
  const Columns& targets = samples.target_columns();
  const auto log_targets =
      options.labels.empty()
          ? std::ranges::count_if(targets, [&](std::size_t column) { return takes_logarithm(column); })
          : 0;
  has_log_targets_ = log_targets > 0;
  if (has_log_targets_ && log_targets != std::ssize(targets))
    fail<UsageError>("`log_scale` takes all of the targets, or none");
  if (declared.empty() && (!data.has_cells() || !options.input_shape.empty())) return;
  for (const std::size_t column : samples.input_columns()) {
    InputColumn& input = inputs_.emplace_back(InputColumn{column, data.name_of(column)});
    if (declared.contains(column)) input.declared = declared.at(column);
  }
}

ColumnPlan::ColumnPlan(Samples& samples, AllRows& rows, const RunSettings& options,
                       const std::vector<LayerSpec>& layers, const Network* trunk) {
  const DataFile& data = samples.data();
  const bool is_free = data.has_cells() && options.input_shape.empty() && trunk == nullptr;
  // A lone input is never taken for an id, since the targets have nothing else to depend on.
  policy_ = {is_free && !options.strict, is_free && samples.input_columns().size() > 1, options.on_note};
  check_date_format(options.format.date_format);
  list_inputs(samples, options);
  const bool trunk_reads = trunk != nullptr && !trunk->labels().readings.empty();
  if (trunk_reads) {
    inputs_.clear();
    const Columns own = data.named(input_names(trunk->labels()));
    for (const std::size_t column : own) {
      if (!std::ranges::binary_search(samples.input_columns(), column))
        fail("{} is one of the model's inputs, so it cannot be a target or be left out",
             quote(data.name_of(column)));
    }
    samples.set_inputs(own);
  }
  for (const InputColumn& input : inputs_) {
    const bool may_be_labels =
        input.declared == Role::category || (!policy_.repairs && data.has_cells()) || names_ids(input.name);
    surveys_.push_back({input.column, may_be_labels, Reservoir(inputs_.size()), options.format.date_format});
  }
  std::vector<Survey> targets;
  const Columns& target_columns = samples.target_columns();
  if (target_columns.size() == 1 || samples.target_file().has_cells() || has_log_targets_) {
    for (const std::size_t column : target_columns)
      targets.push_back({column, target_columns.size() == 1, Reservoir(target_columns.size())});
  }
  run_surveys(rows, surveys_, targets);
  settle_surveys(rows);

  Problems problems;
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    problems.collect([&] { inputs_[i].role = role_of(inputs_[i], surveys_[i], policy_); });
  std::vector<std::string> classes;
  problems.collect([&] {
    classes = target_classes_of(samples, targets, options, layers, {!options.strict, false, options.on_note});
  });
  problems.throw_any(data.name());
  if (!inputs_.empty()) {
    Columns kept;
    for (const InputColumn& input : inputs_) {
      if (input.role != Role::left_out) kept.push_back(input.column);
    }
    samples.set_inputs(kept);
  }
  names_ = column_names(samples);
  names_.classes = std::move(classes);
  if (!trunk_reads) return;
  names_.inputs = trunk->labels().inputs;
  names_.categories = trunk->labels().categories;
  names_.readings = trunk->labels().readings;
}

void ColumnPlan::settle_surveys(AllRows& rows) {
  std::vector<Survey> again;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    std::optional<Role>& declared = inputs_[i].declared;
    if (!declared && surveys_[i].type == Table::Type::category) declared = Role::category;
    surveys_[i].numbers_fit_dates &= !declared;
    if (policy_.repairs && declared != Role::category && surveys_[i].settle())
      again.push_back(fresh_like(surveys_[i], false, inputs_.size()));
  }
  run_surveys(rows, again);
  for (Survey& survey : again)
    *std::ranges::find(surveys_, survey.column, &Survey::column) = std::move(survey);
}

bool ColumnPlan::takes_logarithm(std::size_t column) const {
  return std::ranges::count(logarithms_, column) > 0;
}

Labels ColumnPlan::labels(std::size_t most_one_hot, AllRows* rows) const {
  Labels labels = names_;
  if (inputs_.empty()) return labels;
  std::vector<Survey> own;
  // A model that repairs nothing refuses new categories, so it must get the categories of all the rows.
  if (rows != nullptr && policy_.repairs) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].role != Role::left_out)
        own.push_back(fresh_like(surveys_[i], inputs_[i].role == Role::category, inputs_.size()));
    }
    run_surveys(*rows, own);
  }
  const NoteCallback on_note = rows == nullptr ? policy_.on_note : nullptr;
  labels.inputs.clear();
  for (std::size_t i = 0, next = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].role != Role::left_out)
      add_inputs(labels, inputs_[i], own.empty() ? surveys_[i] : own[next++],
                 policy_.repairs ? most_one_hot : most_labels, on_note);
  }
  if (std::ranges::all_of(labels.categories, &std::string::empty)) labels.categories.clear();
  if (!policy_.repairs) labels.readings.clear();
  note_constants(labels, on_note);
  return labels;
}

}  // namespace flatnet::table
