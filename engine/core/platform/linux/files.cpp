// Files, pipes and the terminal on Linux.
#include "core/platform/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace flatnet::platform {

namespace fs = std::filesystem;

namespace {

/// Opens a file only to lock it. A symbolic link is not followed, since another user may have planted it.
File open_to_lock(const fs::path& path, int flags) {
  return File(fdopen(open(path.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0666), "w"));
}

/// Locks the file until it is closed. Returns false if another holds the lock, or if there are no locks.
bool try_lock(const File& file) { return flock(descriptor_of(file), LOCK_EX | LOCK_NB) == 0; }

bool still_names(const fs::path& path, const File& file) {
  struct stat named{};
  struct stat opened{};
  return lstat(path.c_str(), &named) == 0 && fstat(descriptor_of(file), &opened) == 0 &&
         named.st_ino == opened.st_ino;
}

/// A writer keeps its temporary file locked, so a file that can be locked has lost its writer.
void remove_if_abandoned(const fs::path& temporary) {
  const File file = open_to_lock(temporary, O_WRONLY | O_NONBLOCK);
  if (file && try_lock(file) && still_names(temporary, file)) unlink(temporary.c_str());
}

/// Machines that share a folder may not see each other's locks, so each machine has names of its own.
fs::path temporary_name(std::size_t number) {
  utsname system{};
  uname(&system);
  return fmt::format(".flatnet-{:016x}-{}.tmp", std::hash<std::string_view>()(system.nodename), number);
}

}  // namespace

int open_to_read(const fs::path& path) {
  return path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

int descriptor_of(const File& file) { return fileno(file.get()); }

std::optional<std::size_t> size_if_unread(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || lseek(descriptor, 0, SEEK_CUR) != 0)
    return std::nullopt;
  return static_cast<std::size_t>(status.st_size);
}

std::ptrdiff_t read_at(int descriptor, std::size_t offset, std::span<char> bytes) {
  return pread(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
}

File open_to_write(const fs::path& path) { return File(std::fopen(path.c_str(), "wb")); }

File create_temporary(const fs::path& folder, fs::path& name) {
  for (std::size_t number = 0;; ++number) {
    name = folder / temporary_name(number);
    remove_if_abandoned(name);
    File file(std::fopen(name.c_str(), "wbxe"));
    if (!file && errno != EEXIST) return nullptr;
    // Until the new file is locked, another writer may take it for abandoned and remove it.
    if (file && (try_lock(file) || errno != EWOULDBLOCK) && still_names(name, file)) return file;
  }
}

bool sync_to_disk(const File& file) { return fsync(descriptor_of(file)) == 0; }

void set_permissions(const File& file, fs::perms permissions) {
  fchmod(descriptor_of(file), static_cast<mode_t>(permissions));
}

bool is_write_protected(const fs::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES;
}

fs::path user_cache_folder() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache == '/') return cache;
  const char* const home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache" : fs::path();
}

void create_private_folder(const fs::path& path) { mkdir(path.c_str(), S_IRWXU); }

bool is_private(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid() && !S_ISLNK(status.st_mode) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::array<File, 2> open_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  return {File(fdopen(ends[0], "r")), File(fdopen(ends[1], "w"))};
}

std::string path_of(const File& file) { return fmt::format("/dev/fd/{}", descriptor_of(file)); }

const char* standard_input_path() { return "/dev/stdin"; }

bool make_standard_input(const File& file) { return dup2(descriptor_of(file), STDIN_FILENO) >= 0; }

void seek_to_start(const File& file) { lseek(descriptor_of(file), 0, SEEK_SET); }

std::optional<std::size_t> terminal_width() {
  if (isatty(STDERR_FILENO) == 0) return std::nullopt;
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

OutputClaim::OutputClaim(const fs::path& output)
    : path_(output.parent_path() / fmt::format(".{}.lock", output.filename().string())),
      lock_(open_to_lock(path_, O_CREAT | O_RDWR)),
      taken_(lock_ && !try_lock(lock_) && errno == EWOULDBLOCK) {}

OutputClaim::~OutputClaim() {
  if (lock_ && !taken_) unlink(path_.c_str());
}

}  // namespace flatnet::platform
