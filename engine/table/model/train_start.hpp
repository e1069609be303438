#pragma once

#include "table/model/held_out.hpp"

namespace flatnet::equations {
struct PointSurvey;
}

namespace flatnet::table {

/// All that `train` needs, as the job and the files give it.
struct TrainStart {
  Checkpoint point;  ///< Of a run that has done nothing yet, unless it is resumed.
  TrainRows data;
  TrainRows validation{};
  std::size_t epochs = 0;     ///< In all.
  std::vector<Term> terms{};  ///< In place of the rows, for `solve`.
  HeldOutRows held_out{};     ///< Some of those that the run validates on.
  std::optional<HeldOutScore> trial_score{};
  std::string score_caveat{};
  std::shared_ptr<const equations::PointSurvey> point_survey{};  ///< Of the terms.
};

/// The checkpoint of `resume`, and the epoch at which the run is to end.
TrainStart resumed_start(const Job& options);
/// Throws if the checkpoint was trained on rows with another checksum, and else notes this one in it.
void keep_to_same_rows(Checkpoint& point, const std::string& checksum, const Job& options);

/// Among ranks only the leader calls it, and it deals the others their rows.
TrainStart train_start(const Job& options);
/// The trained network, averaged with any companions that the trial gave it.
Network finished_model(const Network& trained, const Notes& notes);
/// On the rows that the run has validated on, or else from its trial. It notes a score that is no gain.
std::optional<HeldOutScore> held_out_score(const TrainStart& start, const Network& trained,
                                           const Job& options);

}  // namespace flatnet::table
