// Prepares a training run on a table: it reads the rows, and makes, loads or resumes the network and its
// options. It also finishes the model after training.
#pragma once

#include "table/model/held_out.hpp"

namespace flatnet::equations {
struct PointSurvey;
}

namespace flatnet::table {

/// All that a training run needs in order to start.
struct TrainStart {
  /// Unless the run is resumed, this is the checkpoint of a run that has done nothing yet.
  Checkpoint point;
  TrainRows data;
  TrainRows validation{};
  std::size_t epochs = 0;     ///< The epoch at which the run ends.
  std::vector<Term> terms{};  ///< In place of the rows, for `solve`.
  HeldOutRows held_out{};     ///< A sample of the validation rows.
  std::optional<HeldOutScore> trial_score{};
  std::string score_caveat{};
  std::shared_ptr<const equations::PointSurvey> point_survey{};  ///< A survey of the terms' points.
};

/// Returns the checkpoint that `resume` names, and the epoch at which the run is to end. It reads no rows.
FLATNET_INTERNAL TrainStart resumed_start(const RunSettings& options);
/// Throws if the checkpoint was trained on rows with another checksum. A checkpoint without a checksum gets
/// this one.
FLATNET_INTERNAL void keep_to_same_rows(Checkpoint& point, const std::string& checksum,
                                        const RunSettings& options);

/// Among ranks only the leader calls this, and it sends the others their rows.
FLATNET_INTERNAL TrainStart train_start(const RunSettings& options);
/// Returns the ensemble of the trained network and any companions in `notes`. See `TrialResult`.
FLATNET_INTERNAL Network finished_model(const Network& trained, const Notes& notes);
/// Returns the score on the validation rows, or else the trial's score. It tells the user if the model is no
/// better than the baseline.
FLATNET_INTERNAL std::optional<HeldOutScore> held_out_score(const TrainStart& start, const Network& trained,
                                                            const RunSettings& options);

}  // namespace flatnet::table
