// The environment, libraries, ancestors and children of a process on Linux. Its limits are in cgroup.cpp.
#include "core/platform/process.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <fstream>
#include <sstream>

#include "core/fail.hpp"
#include "core/platform/files.hpp"

namespace flatnet::platform {
namespace {

std::string process_file(pid_t process, const char* name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, name)).rdbuf();
  return text.str();
}

pid_t parent_of(pid_t process) {
  const std::string status = process_file(process, "status");
  const std::size_t field = status.find("\nPPid:");
  return field == std::string::npos ? 0 : std::atoi(&status[field + std::size("PPid:")]);
}

/// Runs the work, and then sends an empty line to say that it is complete.
[[noreturn]] void be_child(const std::function<void(const SendLine&)>& work, int to_parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What a driver prints must stay out of the report.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  work([&](const std::string& line) { dprintf(to_parent, "%s\n", line.c_str()); });
  dprintf(to_parent, "\n");
  // The exit handlers must run, since a driver may crash in those too.
  std::exit(0);
}

}  // namespace

int process_id() { return getpid(); }

void set_variable(const char* name, const std::string& value, bool overwrite) {
  setenv(name, value.c_str(), overwrite ? 1 : 0);
}

void on_fork(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

// Given a bare name, `dlopen` searches this library's run path, and not that of the program.
void* load_symbol(const char* library, const char* symbol, std::string& cause) {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(parent_of), &own);
  const std::string beside = std::filesystem::path(own.dli_fname).replace_filename(library);
  void* const loaded =
      dlopen(access(beside.c_str(), F_OK) == 0 ? beside.c_str() : library, RTLD_NOW | RTLD_GLOBAL);
  void* const address = loaded == nullptr ? nullptr : dlsym(loaded, symbol);
  if (address == nullptr) cause = dlerror();
  return address;
}

bool ancestor_has_loaded(const std::string& library, const std::string& variable) {
  for (pid_t process = getppid(); process_file(process, "environ").find(variable + '=') != std::string::npos;
       process = parent_of(process)) {
    if (process_file(process, "maps").find('/' + library) != std::string::npos) return true;
  }
  return false;
}

ChildOutcome run_in_child(const std::function<void(const SendLine&)>& work, std::chrono::seconds patience) {
  using Clock = std::chrono::steady_clock;
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  const auto [from_child, to_parent] = open_pipe();
  const pid_t child = from_child ? fork() : -1;
  if (child < 0) fail("cannot start a process: {}", last_error());
  if (child == 0) be_child(work, descriptor_of(to_parent));

  // Only `waitpid` tells that the child has ended. The pipe cannot, since a driver's own children may hold it
  // open.
  ChildOutcome outcome;
  std::string text;
  int status = 0;
  bool ended = false;
  for (Clock::time_point heard = Clock::now();;) {
    pollfd incoming{descriptor_of(from_child), POLLIN, 0};
    if (poll(&incoming, 1, ended ? 0 : 20) > 0) {
      std::array<char, PIPE_BUF> bytes{};
      text.append(bytes.data(), static_cast<std::size_t>(
                                    std::max<ssize_t>(0, read(incoming.fd, bytes.data(), bytes.size()))));
      heard = Clock::now();
    } else if (ended) {
      break;
    } else if (waitpid(child, &status, WNOHANG) == child) {
      ended = true;
    } else if (std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - heard) >= patience) {
      // Nobody waits for the child, which may never die inside a stuck driver.
      kill(child, SIGKILL);
      outcome = {ChildOutcome::End::hung, fmt::format("no answer in {} s", patience.count())};
      break;
    }
  }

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

}  // namespace flatnet::platform
