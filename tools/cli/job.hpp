#pragma once

#include "commands.hpp"

namespace flatnet::cli {

bool is_for_every_rank(std::string_view command);
/// The ranks, if `mpirun` has given this command line to several. Only then is MPI loaded.
std::shared_ptr<Ranks> join_job(std::span<char* const> words);
/// Throws unless the command line means the same on every rank.
void check_same_command(Ranks& ranks, std::span<char* const> words);

inline constexpr const char* how_to_join =
    "for one job, run 'mpirun flatnet ...' with Open MPI, or set FLATNET_JOIN=1 in a script below it";
/// For work that the user may have meant the processes to share.
void note_if_alone_among_several(const Options& options);

/// Whether this process reads the files, writes them and reports.
inline bool leads(const Options& options) { return !options.ranks || options.ranks->rank() == 0; }

/// The command's model, from the leader.
Network shared_model(const Options& options);
/// The leader gives its checkpoint, and the others get it.
void send_checkpoint(Ranks& ranks, const Checkpoint& point);
Checkpoint receive_checkpoint(Ranks& ranks);

}  // namespace flatnet::cli
