// Runs a command as one job on several MPI ranks: joining the job, and passing models between the ranks.
#pragma once

#include "commands.hpp"

namespace flatnet::cli {

/// Returns whether the ranks share the work of this command. Any other command runs on one rank.
bool is_for_every_rank(std::string_view command);
/// Returns the ranks if `mpirun` has given this command line to several, or else null. Only then is MPI
/// loaded.
std::shared_ptr<Ranks> join_job(std::span<char* const> words);
/// Throws unless the command line means the same on every rank.
void check_same_command(Ranks& ranks, std::span<char* const> words);

inline constexpr const char* how_to_join =
    "for one job, run 'mpirun flatnet ...' with Open MPI, or set FLATNET_JOIN=1 in a script below it";
/// Prints a note if a launcher started several processes but this one works alone, which may be a mistake.
void note_if_alone_among_several(const Options& options);

/// Returns whether this process is the leader, which reads the files, writes them and reports.
inline bool leads(const Options& options) { return !options.ranks || options.ranks->rank() == 0; }

/// Returns the command's model, which the leader loads and sends to the other ranks.
Network shared_model(const Options& options);
/// The leader sends its checkpoint, and every other rank must receive it.
void send_checkpoint(Ranks& ranks, const Checkpoint& point);
Checkpoint receive_checkpoint(Ranks& ranks);

}  // namespace flatnet::cli
