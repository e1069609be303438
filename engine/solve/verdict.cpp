#include "solve/verdict.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "flatnet/evaluator.hpp"
#include "solve/energy_verdict.hpp"
#include "solve/gaps.hpp"
#include "solve/sizes.hpp"

namespace flatnet::equations {
namespace {

/// Finds the residual that is furthest past its tolerance.
class WorstResidual {
 public:
  WorstResidual(const PointSurvey& survey, const Network& solution, const Sizes& sizes)
      : survey_(survey),
        solution_(solution, Device::host()),
        sizes_(sizes),
        whole_sizes_(residual_sizes(survey, sizes)) {}

  /// Checks a term's residuals at the points of this sample. Each may be off by the share `allowed` of its
  /// size. Returns the largest share by which one is off.
  double consider(const TermSample& term, std::size_t place, double allowed) {
    const std::size_t points = term.rows.size();
    const std::vector<double> values =
        solution_.evaluate(term.residuals, term.as_points(solution_.outline())).to_vector<double>();
    double largest = 0;
    for (std::size_t k = 0; k < term.residuals.size(); ++k) {
      // Near a singular point a residual is huge, and that must not excuse it elsewhere.
      const std::vector<double> local = ResidualProbe(survey_, term, k).local_sizes(sizes_.guess, points);
      std::vector<double> sorted = local;
      std::ranges::sort(sorted);
      const double whole = whole_sizes_[place][k];
      const double least = sorted[points / 2] > 0 ? std::min(whole, sorted[points / 2]) : whole;
      double squares = 0;
      for (std::size_t row = 0; row < points; ++row) {
        const double size = sorted[points / 2] > whole ? whole : std::max(least, local[row]);
        // A new point may lie where a formula has no value.
        squares += std::fmax(0, std::pow(values[row * term.residuals.size() + k] / size, 2));
      }
      const double share = std::sqrt(squares / static_cast<double>(points));
      largest = std::max(largest, share);
      if (share <= excess_ * allowed) continue;
      excess_ = share / allowed;
      text_ = fmt::format("{} in term {} is off by {:.1f}% of its size", quote(term.residuals[k]), place + 1,
                          100 * share);
    }
    return largest;
  }

  /// A sample cannot tell the value of a mean, so a term with means is judged by its `loss` over all its
  /// points.
  void consider_loss(std::size_t place, double loss, bool is_scaled, double allowed) {
    const double share = std::sqrt(loss) / (is_scaled ? 1 : std::ranges::max(whole_sizes_[place]));
    if (!(share > excess_ * allowed)) return;
    excess_ = share / allowed;
    text_ = fmt::format("{} in term {} is off by {:.1f}% of its size",
                        quote(survey_.terms[place].residuals[0]), place + 1, 100 * share);
  }

  /// Says which residual is the worst and how large it is. It is empty if all are within their tolerance.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  const PointSurvey& survey_;
  Evaluator solution_;
  const Sizes& sizes_;
  std::vector<std::vector<double>> whole_sizes_;
  double excess_ = 1;
  std::string text_;
};

Sizes sizes_of(const PointSurvey& survey, const Network& solution) {
  Sizes sizes = estimate_sizes(survey, solution, solution.unknowns());
  measure_outputs(survey, solution, sizes.guess);
  return sizes;
}

std::string worst_at_points(const PointSurvey& survey, const Network& solution, const Sizes& sizes,
                            double allowed, std::span<const double> losses = {}, bool is_scaled = true) {
  constexpr double allowed_noise = 0.15;
  WorstResidual worst(survey, solution, sizes);
  for (const bool measured : {true, false}) {
    for (std::size_t place = 0; place < survey.terms.size(); ++place) {
      const TermSample& term = survey.terms[place];
      if (term.weight == 0 || !term.is_pointwise() || term.may_be_measurements() != measured) continue;
      const double share = worst.consider(term, place, measured ? allowed_noise : allowed);
      // Training passes some of the noise on to the other terms.
      if (measured) allowed = std::max(allowed, std::min(share, allowed_noise) / 2);
    }
  }
  for (std::size_t place = 0; place < losses.size(); ++place) {
    const TermSample& term = survey.terms[place];
    if (term.weight > 0 && term.is_squared() && !term.is_pointwise())
      worst.consider_loss(place, losses[place], is_scaled, allowed);
  }
  return worst.text();
}

std::string worst_between_points(const PointSurvey& survey, const Network& solution, const Sizes& sizes) {
  constexpr double allowed = 0.1;
  constexpr double allowed_with_interpolated_columns = 0.5;
  WorstResidual worst(survey, solution, sizes);
  const std::vector<std::vector<double>> gaps = points_in_gaps(survey);
  for (std::size_t place = 0; place < gaps.size(); ++place) {
    if (gaps[place].empty() || !survey.terms[place].is_squared()) continue;
    TermSample term = survey.terms[place];
    const std::size_t width = term.rows.begin()->second.size();
    term.rows.clear();
    for (std::span rest = gaps[place]; !rest.empty(); rest = rest.subspan(width))
      term.rows.try_emplace(term.rows.size(), rest.begin(),
                            rest.begin() + static_cast<std::ptrdiff_t>(width));
    worst.consider(term, place, term.has_varying_column ? allowed_with_interpolated_columns : allowed);
  }
  return worst.text();
}

}  // namespace

bool is_rough_solution(const PointSurvey& survey, const Network& solution) {
  constexpr double allowed = 0.1;
  return worst_at_points(survey, solution, sizes_of(survey, solution), allowed).empty();
}

std::string judge(const PointSurvey& survey, const Network& solution, const Trainer& trainer, bool is_scaled,
                  Progress& last) {
  // A solution leaves far less than this share, and a function that only meets the conditions far more.
  constexpr double allowed = 0.005;
  // The residuals are in units of their sizes, so this loss is as good as 0.
  constexpr double small_loss = 1e-12;
  const Sizes sizes = sizes_of(survey, solution);
  if (const std::vector<std::size_t> free = undetermined_unknowns(survey, sizes.guess); !free.empty()) {
    return fmt::format(
        "the terms do not determine {}, since they are met if the unknowns are 0; write a number for one of "
        "those",
        quote(solution.unknowns()[free[0]].first));
  }
  if (std::string warning = energy_warning(survey, solution, sizes, trainer, last.stop); !warning.empty()) {
    if (last.stop == Stop::converged || last.stop == Stop::stalled) last.stop = Stop::stuck;
    last.converged = false;
    return warning;
  }
  const std::string at_points =
      worst_at_points(survey, solution, sizes, allowed, last.term_losses, is_scaled);
  const std::string between = at_points.empty() ? worst_between_points(survey, solution, sizes) : "";
  if (at_points.empty() && between.empty()) {
    if (last.stop == Stop::stalled && (std::abs(last.loss) < small_loss || survey.has_signed_term()))
      last.stop = Stop::converged;
    last.converged = last.stop == Stop::converged;
    return {};
  }
  if (last.stop == Stop::converged || last.stop == Stop::stalled) last.stop = Stop::stuck;
  last.converged = false;
  if (at_points.empty()) {
    return fmt::format(
        "this is no solution: it fits the points, but between them {}. Give the term more points, "
        "and check that the terms agree",
        between);
  }
  if (last.stop == Stop::patience) {
    return fmt::format(
        "the validation loss has stopped falling while {}. That is to be expected of noisy measurements, and "
        "otherwise this is no solution",
        at_points);
  }
  if (last.stop != Stop::stuck) {
    return fmt::format(
        "the loss is still large: {}. Unless that is noise in measurements, this is no solution "
        "yet; try more `epochs`",
        at_points);
  }
  return fmt::format(
      "stuck on a large loss: {}. Unless that is noise in measurements, this is no solution; check "
      "that the terms agree, or try other `layers` or another `seed`",
      at_points);
}

}  // namespace flatnet::equations
