#include "solve/rounds.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "dataset/box.hpp"
#include "flatnet/evaluator.hpp"
#include "formats/json.hpp"
#include "optimize/minimizer.hpp"
#include "ranks/shard.hpp"
#include "solve/energy_watch.hpp"
#include "solve/gaps.hpp"
#include "solve/grids.hpp"

namespace flatnet {

// NOLINTBEGIN: the library's macros.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Box::Side, name, low, high)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Box, sides, points)
// NOLINTEND

}  // namespace flatnet

namespace flatnet::equations {

// NOLINTNEXTLINE: the library's macro.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EnergyWatch, formulas, names, own_points, points_between, growths)

namespace {

constexpr const char* rounds_note = "rounds";
constexpr std::size_t round_epochs = 250;
/// An energy gains from breaking a condition, until the condition's weight is so large that the gain is lost
/// in the other errors. A weight that large from the start would leave the optimiser no room to move, and a
/// still larger one would cost accuracy elsewhere. A condition on a mean or at a few points can bear more.
constexpr double first_penalty = 1e2;
constexpr double last_penalty = 1e5;
constexpr double last_penalty_of_few = 1e8;

/// One term's part in the rounds.
struct TermPlan {
  double last_factor = 0;    ///< For a condition beside an energy, the factor to which its own is to rise.
  bool is_balanced = false;  ///< Its weight rises while it lags behind the others.
  bool is_redrawn = false;
  bool has_delay = false;        ///< It has one input, and takes the network at another point too.
  double factor = 1;             ///< On the term's own weight.
  std::vector<double> points{};  ///< Those last drawn in its box. Before that it has the box's usual points.
  Box box{};                     ///< If it has sides, it takes the place of the term's grid.
};

struct RoundPlan {
  std::vector<TermPlan> terms;
  std::vector<EnergyWatch> watches;
  bool ends_early = false;
  std::size_t first_epoch = 0;   ///< The epochs that were done when this round began.
  std::vector<double> losses{};  ///< At the end of each earlier round, without the factors.
  /// The weights and unknowns with which the watched energies were calmest, and their unrest then.
  std::vector<double> calm_weights{};
  Unknowns calm_unknowns{};
  double least_unrest = 0;
};

// NOLINTBEGIN: the library's macros.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TermPlan, last_factor, is_balanced, is_redrawn, has_delay, factor, points,
                                   box)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RoundPlan, terms, watches, ends_early, first_epoch, losses, calm_weights,
                                   calm_unknowns, least_unrest)
// NOLINTEND

RoundPlan read_plan(const std::string& text, const std::vector<Term>& terms) {
  RoundPlan plan;
  try {
    parse_json(text).get_to(plan);
  } catch (const nlohmann::json::exception&) {
    plan.terms.clear();
  }
  const auto suits = [](const TermPlan& own, const Term& term) {
    const std::size_t sides = term.points.box.sides.size();
    return sides == 0 ? !own.is_redrawn && own.points.empty() : own.points.size() % sides == 0;
  };
  if (!std::ranges::equal(plan.terms, terms, suits)) fail("the checkpoint's rounds do not suit these terms");
  return plan;
}

Points as_points(const Box& box, const std::vector<double>& values) {
  Points points{Tensor::from(values, {values.size() / box.sides.size(), box.sides.size()})};
  for (const Box::Side& side : box.sides) points.names.push_back(side.name);
  return points;
}

/// Returns new points for a term's box. Half of them are spread evenly. The others are picked from a finer
/// set, with chances in proportion to the residual there.
std::vector<double> redrawn_points(const Term& term, const Evaluator& solution, std::uint64_t key) {
  constexpr std::size_t candidates_for_each = 8;
  const Box& box = term.points.box;
  const std::size_t count = point_count(box);
  const std::size_t width = box.sides.size();
  const std::size_t picks = count / 2;
  std::vector<double> points = even_points(box, count - picks, key);
  const std::vector<double> candidates =
      even_points(box, candidates_for_each * count, random::draw(key, width));
  const std::vector<double> residuals =
      solution.evaluate(term.residuals, as_points(box, candidates)).to_vector<double>();
  std::vector<double> reach(candidates.size() / width);
  for (std::size_t at = 0; at < residuals.size(); ++at)
    reach[at / term.residuals.size()] += std::isfinite(residuals[at]) ? std::abs(residuals[at]) : 0;
  std::partial_sum(reach.begin(), reach.end(), reach.begin());
  for (std::size_t pick = 0; pick < picks; ++pick) {
    const double share =
        (static_cast<double>(pick) + random::uniform(key, pick)) / static_cast<double>(picks);
    const auto chosen =
        static_cast<std::size_t>(std::ranges::lower_bound(reach, share * reach.back()) - reach.begin());
    std::ranges::copy(std::span(candidates).subspan(chosen * width, width), std::back_inserter(points));
  }
  return points;
}

class Rounds {
 public:
  Rounds(Trainer& trainer, const std::vector<Term>& terms, std::string& note)
      : trainer_(trainer), terms_(terms), note_(note), plan_(read_plan(note, terms)) {}

  Progress run(const FitOptions& fit) {
    const std::size_t last_epoch = epochs_done() + fit.epochs;
    FitOptions own = fit;
    bool is_stopped = false;
    bool is_overfitted = false;
    double seconds = 0;
    const auto with_time = [&](Progress progress) {
      progress.seconds += seconds;
      return progress;
    };
    // A round is cut off from within, so that a learning rate's schedule runs on through all the rounds.
    own.on_epoch = [&](const Progress& progress) {
      is_stopped = !fit.on_epoch(with_time(progress));
      is_overfitted = has_begun_to_overfit(progress.epoch);
      return !is_stopped && !is_overfitted &&
             (progress.epoch == last_epoch || progress.epoch < plan_.first_epoch + round_epochs);
    };
    own.on_progress = [&](const Progress& progress) {
      return !(is_stopped = !fit.on_progress(with_time(progress)));
    };
    // A checkpoint may have been written at the very end of a round.
    if (fit.epochs > 0 && epochs_done() >= plan_.first_epoch + round_epochs) begin_round();
    while (true) {
      own.epochs = last_epoch - epochs_done();
      Progress last = with_time(trainer_.fit(present_terms(), own));
      seconds = last.seconds;
      const bool has_ended = last.stop == Stop::converged || last.stop == Stop::stalled;
      if (ranks_ != nullptr) is_stopped = ranks_->any(is_stopped);
      if (ranks_ != nullptr ? ranks_->any(is_overfitted) : is_overfitted) {
        last.stop = Stop::stuck;
        return last;
      }
      if (is_stopped || last.epoch >= last_epoch || (!has_ended && last.stop != Stop::callback)) return last;
      if (const Stop stop = early_stop(last, has_ended); stop != Stop::running) {
        last.stop = stop;
        last.converged = stop == Stop::converged;
        return last;
      }
      begin_round();
    }
  }

 private:
  [[nodiscard]] std::size_t epochs_done() const {
    return trainer_.history().empty() ? 0 : trainer_.history().back().epoch;
  }

  [[nodiscard]] std::vector<Term> present_terms() const {
    std::vector<Term> terms = terms_;
    for (std::size_t place = 0; place < terms.size(); ++place) {
      const TermPlan& own = plan_.terms[place];
      terms[place].weight *= own.factor;
      if (!own.box.sides.empty()) terms[place].points = own.box;
      if (own.points.empty()) continue;
      Points& points = terms[place].points;
      points = as_points(points.box, own.points);
      points.values = own_rows(points.values, ranks_, trainer_.options().sharding);
    }
    return terms;
  }

  bool has_begun_to_overfit(std::size_t epoch) {
    constexpr std::size_t epochs_between_looks = 25;
    if (plan_.watches.empty() || epoch % epochs_between_looks != 0) return false;
    const Network network = trainer_.network();
    const Evaluator solution(network, Device::host());
    double unrest = 0;
    for (EnergyWatch& watch : plan_.watches) {
      watch.look(solution);
      unrest += watch.unrest();
    }
    if (std::ranges::any_of(plan_.watches,
                            [&](const EnergyWatch& watch) { return watch.has_grown(epoch >= round_epochs); }))
      return true;
    if (plan_.calm_weights.empty() || unrest < plan_.least_unrest) {
      plan_.calm_weights = network.flat().weights;
      plan_.calm_unknowns = network.unknowns();
      plan_.least_unrest = unrest;
    }
    note_ = nlohmann::json(plan_).dump();
    return false;
  }

  [[nodiscard]] double plain_loss() const {
    const std::vector<double>& losses = trainer_.history().back().term_losses;
    double loss = 0;
    for (std::size_t place = 0; place < terms_.size(); ++place)
      loss += terms_[place].weight * losses.at(place);
    return loss;
  }

  /// Returns why the run is to end after this round, or `Stop::running`.
  [[nodiscard]] Stop early_stop(const Progress& last, bool has_ended) const {
    // The residuals are in units of their sizes, so this leaves them at a hundred-thousandth.
    constexpr double small_loss = 1e-10;
    // A run is not worth going on with if so many rounds have not halved its loss.
    constexpr std::size_t patient_rounds = 8;
    constexpr std::size_t least_epochs = 2000;
    if (std::ranges::any_of(plan_.terms, [](const TermPlan& own) { return own.factor < own.last_factor; }))
      return Stop::running;
    // New points may show errors that the first ones did not.
    const bool tries_others = plan_.losses.empty() && std::ranges::any_of(plan_.terms, &TermPlan::is_redrawn);
    if (has_ended && !tries_others) return last.stop;
    if (!plan_.ends_early || last.epoch < least_epochs || !std::ranges::all_of(terms_, &Term::squared))
      return Stop::running;
    if (plain_loss() < small_loss) return Stop::converged;
    const bool is_slow = plan_.losses.size() >= patient_rounds &&
                         plain_loss() > plan_.losses[plan_.losses.size() - patient_rounds] / 2;
    return is_slow ? Stop::stalled : Stop::running;
  }

  void begin_round() {
    plan_.first_epoch = epochs_done();
    plan_.losses.push_back(plain_loss());
    balance();
    if (std::ranges::any_of(plan_.terms, &TermPlan::is_redrawn) &&
        (ranks_ == nullptr || ranks_->rank() == 0)) {
      const Evaluator solution(trainer_.network(), Device::host());
      for (std::size_t place = 0; place < terms_.size(); ++place) {
        TermPlan& own = plan_.terms[place];
        if (!own.is_redrawn) continue;
        own.points = redrawn_points(terms_[place], solution, random::draw(plan_.losses.size(), place));
        // Those begin with a grid from end to end.
        const std::size_t width = terms_[place].points.box.sides.size();
        if (own.has_delay && own.points.size() >= 2 * width)
          std::ranges::copy(
              points_towards(std::span(own.points).first(width), std::span(own.points).subspan(width, width)),
              std::back_inserter(own.points));
      }
    }
    note_ = nlohmann::json(plan_).dump();
    if (ranks_ == nullptr) return;
    ranks_->broadcast(note_);
    plan_ = read_plan(note_, terms_);
  }

  void balance() {
    for (TermPlan& own : plan_.terms) {
      if (own.factor < own.last_factor) own.factor = std::min(own.last_factor, 10 * own.factor);
    }
    // Each weight moves towards the root of its term's loss over the terms' mean loss.
    constexpr double least_factor = 0.1;
    const std::vector<double>& losses = trainer_.history().back().term_losses;
    double mean = 0;
    double count = 0;
    for (std::size_t place = 0; place < terms_.size(); ++place) {
      if (plan_.terms[place].is_balanced) mean += (losses[place] - mean) / ++count;
    }
    for (std::size_t place = 0; place < terms_.size() && mean > 0; ++place) {
      TermPlan& own = plan_.terms[place];
      if (!own.is_balanced) continue;
      own.factor = std::sqrt(own.factor * std::max(least_factor, std::sqrt(losses[place] / mean)));
    }
  }

  Trainer& trainer_;
  Ranks* ranks_ = trainer_.options().ranks.get();
  const std::vector<Term>& terms_;
  std::string& note_;
  RoundPlan plan_;
};

}  // namespace

void plan_rounds(Notes& notes, const PointSurvey& survey, const Network& network, bool ends_early) {
  RoundPlan plan{{}, energy_watches(survey, network), ends_early};
  for (const TermSample& term : survey.terms) {
    TermPlan& own = plan.terms.emplace_back();
    own.is_balanced = term.weight > 0 && !survey.has_signed_term() && !term.may_be_measurements();
    own.is_redrawn = term.is_drawn && term.is_pointwise() && term.points > 1;
    own.box = box_of_grid(survey, term, network);
    own.has_delay = has_delay(survey, term);
    if (term.weight == 0 || !term.is_squared() || !survey.has_signed_term()) continue;
    own.factor = std::max(1.0, first_penalty / term.weight);
    own.last_factor =
        (term.formulas->means() > 0 || term.points <= 4 ? last_penalty_of_few : last_penalty) / term.weight;
  }
  notes[rounds_note] = nlohmann::json(plan).dump();
}

Progress fit_in_rounds(Trainer& trainer, const std::vector<Term>& terms, Notes& notes,
                       const FitOptions& fit) {
  if (!notes.contains(rounds_note)) return trainer.fit(terms, fit);
  return Rounds(trainer, terms, notes[rounds_note]).run(fit);
}

Network solution_of(const Trainer& trainer, const std::vector<Term>& terms, const Notes& notes,
                    const Progress& last) {
  Network network = trainer.network();
  if (last.stop != Stop::stuck) return network;
  RoundPlan plan = read_plan(notes.at(rounds_note), terms);
  network.set_weights(std::move(plan.calm_weights));
  network.set_unknowns(std::move(plan.calm_unknowns));
  return network;
}

}  // namespace flatnet::equations
