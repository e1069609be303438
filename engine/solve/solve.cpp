// The library's `solve`, which trains a network to satisfy equations at given points.
#include "flatnet/solve.hpp"

#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "dataset/points.hpp"
#include "solve/gaps.hpp"
#include "solve/rounds.hpp"
#include "solve/solve_start.hpp"
#include "solve/verdict.hpp"
#include "train/unknowns.hpp"

namespace flatnet {
namespace {

void refuse_table_settings(const TableSettings& settings) {
  const TableSettings usual;
  const auto refuse_if = [](const char* name, bool is_given) {
    if (is_given) fail<UsageError>("`{}` is for tables, not for equations", name);
  };
  const auto refuse = [&](const char* name, auto field) { refuse_if(name, settings.*field != usual.*field); };
  using Self = TableSettings;
  refuse("target", &Self::target);
  refuse("ignore", &Self::ignore);
  refuse("categorical", &Self::categorical);
  refuse("numeric", &Self::numeric);
  refuse("log_scale", &Self::log_scale);
  refuse("row_weights", &Self::row_weights);
  refuse("task", &Self::task);
  refuse("strict", &Self::strict);
  refuse("format", &Self::format);
  refuse("input_shape", &Self::input_shape);
  refuse_if("loss", settings.training.loss != Loss::automatic);
  refuse_if("loss_formula", !settings.training.loss_formula.empty());
  refuse_if("huber_delta", settings.given.huber_delta);
  refuse("class_weights", &Self::class_weights);
  refuse("validation", &Self::validation);
  refuse("validation", &Self::validation_table);
  refuse("split_by", &Self::split_by);
}

}  // namespace

Solution solve(const Equations& given, const TableSettings& settings, const Device& device,
               const FitOptions& fit) {
  const DefaultVectorFloats floats;
  table::RunSettings job{settings};
  table::mark_changed_as_given(job, fit);
  refuse_table_settings(job);
  std::vector<Term> terms = given.terms;
  if (terms.empty() || terms.size() > limits::terms)
    fail("solve: there are {} terms; there must be 1 to {}", terms.size(), limits::terms);
  job.solves = true;
  job.has_validation_terms = !fit.validation_terms.empty();
  std::ranges::copy(given.unknowns, std::back_inserter(job.training.unknowns));
  job.from = given.from ? "the model" : "";
  table::check_all_apply(job);
  Network outline = equations::outline(job, given.inputs, given.outputs, given.from);
  if (settings.precision) outline.set_precision(*settings.precision);
  const Unknowns unknowns = merged_unknowns(job.training.unknowns, outline);
  equations::PointSurvey survey(outline.inputs());
  for (std::size_t place = 0; place < terms.size(); ++place) {
    survey.add(place, terms[place], outline, unknowns);
    if (survey.terms[place].points == 0) fail("solve: term {} has no points", place + 1);
    const equations::TermSample& sample = survey.terms[place];
    if (std::vector<double> values = equations::further_points(survey, sample);
        !values.empty() && !job.no_scaling) {
      // Any further column is constant, so the first row's values serve for all the term's own points.
      const std::vector<double>& like = sample.rows.begin()->second;
      std::vector<double> own;
      for (const double input : flatnet::bind(outline, sample.residuals, terms[place].points, unknowns)
                                    .rows.inputs.to_vector<double>()) {
        own.push_back(input);
        own.insert(own.end(), like.begin() + 1, like.end());
      }
      values.insert(values.begin(), own.begin(), own.end());
      terms[place].points = sample.as_points(outline, values);
    }
  }
  table::TrainStart start = equations::solve_start(job, std::move(outline), !given.from, survey);
  Checkpoint& point = start.point;
  Trainer trainer(std::move(point.network), point.options, device, std::move(point.state));
  FitOptions own = fit;
  own.epochs = start.epochs;
  own.validation_terms = equations::scaled_like(fit.validation_terms, terms, point.notes);
  Progress last =
      equations::fit_in_rounds(trainer, equations::scaled_terms(terms, point.notes), point.notes, own);
  Network solution = equations::solution_of(trainer, terms, point.notes, last);
  const std::string warning =
      equations::judge(survey, solution, trainer, equations::is_scaled(point.notes), last);
  return {std::move(solution), last, warning};
}

}  // namespace flatnet
