// `solve` trains in rounds. Between two rounds it draws new points in each box, and changes the terms'
// weights. What a round works with is kept in the checkpoint's notes, so that a resumed run goes on alike.
#pragma once

#include "flatnet/files.hpp"
#include "flatnet/trainer.hpp"
#include "solve/point_survey.hpp"

namespace flatnet::equations {

/// Notes how a new run is to go through its rounds. With `ends_early`, it may stop before its last epoch once
/// more training would gain little.
void plan_rounds(Notes& notes, const PointSurvey& survey, const Network& network, bool ends_early);

/// Trains for up to `fit.epochs`. The terms are scaled already, and have this rank's points or a box. Without
/// a plan in the notes, this is one `fit`. It ends as `Stop::stuck` if an energy begins to be overfitted.
FLATNET_INTERNAL Progress fit_in_rounds(Trainer& trainer, const std::vector<Term>& terms, Notes& notes,
                                        const FitOptions& fit);
/// Returns the trainer's network or, if that call has ended as stuck, the one from before the overfitting.
FLATNET_INTERNAL Network solution_of(const Trainer& trainer, const std::vector<Term>& terms,
                                     const Notes& notes, const Progress& last);

}  // namespace flatnet::equations
