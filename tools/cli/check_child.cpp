#include "check_child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstring>
#include <sstream>

#include "core/fail.hpp"
#include "core/file_writer.hpp"

namespace flatnet::cli {
namespace {

[[noreturn]] void be_child(const std::function<void(const SendLine&)>& work, int to_parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What a driver prints must stay out of the report.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  work([&](const std::string& line) { dprintf(to_parent, "%s\n", line.c_str()); });
  dprintf(to_parent, "\n");
  // A whole exit, since drivers crash there too.
  std::exit(0);
}

}  // namespace

ChildOutcome run_in_child(const std::function<void(const SendLine&)>& work, std::chrono::seconds patience) {
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) fail("cannot start a process: {}", last_error());
  if (child == 0) be_child(work, ends[1]);

  // This end stays open, so only `waitpid` tells of the end. A driver's own children could hold the pipe
  // anyway.
  ChildOutcome outcome;
  std::string text;
  int status = 0;
  bool ended = false;
  for (std::chrono::steady_clock::time_point heard = std::chrono::steady_clock::now();;) {
    pollfd incoming{ends[0], POLLIN, 0};
    if (poll(&incoming, 1, ended ? 0 : 20) > 0) {
      std::array<char, PIPE_BUF> bytes{};
      text.append(bytes.data(),
                  static_cast<std::size_t>(std::max<ssize_t>(0, read(ends[0], bytes.data(), bytes.size()))));
      heard = std::chrono::steady_clock::now();
    } else if (ended) {
      break;
    } else if (waitpid(child, &status, WNOHANG) == child) {
      ended = true;
    } else if (std::chrono::duration_cast<std::chrono::seconds>(std::chrono::steady_clock::now() - heard) >=
               patience) {
      // It is not waited for: inside a stuck driver it may never die.
      kill(child, SIGKILL);
      outcome = {ChildOutcome::End::hung, fmt::format("no answer in {} s", patience.count())};
      break;
    }
  }
  for (const int end : ends) close(end);

  std::istringstream stream(text);
  bool complete = false;
  for (std::string line; !complete && std::getline(stream, line) && !stream.eof();) {
    complete = line.empty();
    if (!complete) outcome.lines.push_back(line);
  }
  if (ended && (status != 0 || !complete)) {
    outcome.end = ChildOutcome::End::crashed;
    outcome.cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                        : fmt::format("it exited with status {}", WEXITSTATUS(status));
  }
  return outcome;
}

}  // namespace flatnet::cli
