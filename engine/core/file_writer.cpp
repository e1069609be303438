#include "core/file_writer.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/fail.hpp"

namespace flatnet {

namespace fs = std::filesystem;

namespace {

bool still_names(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat held{};
  return lstat(path.c_str(), &named) == 0 && fstat(descriptor, &held) == 0 && named.st_ino == held.st_ino;
}

/// A writer locks its temporary file for as long as it lives.
void remove_if_abandoned(const fs::path& temporary) {
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && still_names(temporary, descriptor))
    unlink(temporary.c_str());
  close(descriptor);
}

/// A rename needs only the folder's permission, so it would replace a file that its owner has protected. This
/// leaves the cause in `errno`.
bool is_write_protected(const fs::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES;
}

/// Machines that share a folder may not see each other's locks, so each has names of its own.
fs::path temporary_name(std::size_t number) {
  utsname system{};
  uname(&system);
  return fmt::format(".flatnet-{:016x}-{}.tmp", std::hash<std::string_view>()(system.nodename), number);
}

}  // namespace

std::string last_error() { return std::generic_category().message(errno); }

FileWriter::FileWriter(const fs::path& path) : path_(path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = std::fopen(path.c_str(), "wb");
  } else {
    // The file behind a link is the one to replace.
    if (fs::exists(status)) {
      if (is_write_protected(path)) reject();
      path_ = fs::canonical(path);
      permissions_ = status.permissions();
    }
    errno = ENOENT;
    if (path_.has_filename()) open_temporary();
  }
  if (file_ == nullptr) reject();
}

void FileWriter::open_temporary() {
  for (std::size_t number = 0; file_ == nullptr; ++number) {
    temporary_ = path_.parent_path() / temporary_name(number);
    remove_if_abandoned(temporary_);
    file_ = std::fopen(temporary_.c_str(), "wbxe");
    if (file_ == nullptr) {
      if (errno != EEXIST) return;
      continue;
    }
    // Before it was locked, another writer may have taken it for abandoned.
    const bool taken = flock(fileno(file_), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (taken || !still_names(temporary_, fileno(file_))) std::fclose(std::exchange(file_, nullptr));
  }
  if (permissions_ != fs::perms::unknown) fchmod(fileno(file_), static_cast<mode_t>(permissions_) | S_IWUSR);
}

// The name is only this writer's while the file is open.
FileWriter::~FileWriter() {
  if (!temporary_.empty()) std::remove(temporary_.c_str());
  if (file_ != nullptr) std::fclose(file_);
}

void FileWriter::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) reject();
}

void FileWriter::rewrite_start(std::string_view bytes) {
  if (std::fseek(file_, 0, SEEK_SET) != 0) reject();
  write(bytes);
}

void FileWriter::commit() {
  if (std::fflush(file_) != 0) reject();
  if (!temporary_.empty()) {
    // The file may have been protected while this one was written.
    if (fsync(fileno(file_)) != 0 || is_write_protected(path_)) reject();
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) reject();
    temporary_.clear();
    if (permissions_ != fs::perms::unknown) fchmod(fileno(file_), static_cast<mode_t>(permissions_));
  }
  if (std::fclose(std::exchange(file_, nullptr)) != 0) reject();
}

void FileWriter::reject() const { fail("cannot write {}: {}", printable(path_.string()), last_error()); }

}  // namespace flatnet
