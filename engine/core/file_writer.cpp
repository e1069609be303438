#include "core/file_writer.hpp"

#include <cerrno>
#include <system_error>

#include "core/fail.hpp"

namespace flatnet {

namespace fs = std::filesystem;

FileWriter::FileWriter(const fs::path& path) : path_(path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = platform::open_to_write(path);
  } else {
    if (fs::exists(status)) {
      // A rename needs only the folder's permission, so it would replace a file that its owner has protected.
      if (platform::is_write_protected(path)) reject(last_error());
      // The file behind a link is the one to replace.
      path_ = fs::canonical(path);
      permissions_ = status.permissions();
    }
    errno = ENOENT;
    if (path_.has_filename()) file_ = platform::create_temporary(path_.parent_path(), temporary_);
  }
  if (!file_) reject(last_error());
  // A later writer can remove an abandoned temporary file only if it can open the file for writing.
  if (permissions_ != fs::perms::unknown)
    platform::set_permissions(file_, permissions_ | fs::perms::owner_write);
}

// The temporary file is removed before it is closed, since another writer may take its name after that.
FileWriter::~FileWriter() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void FileWriter::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) reject(last_error());
}

void FileWriter::rewrite_start(std::string_view bytes) {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) reject(last_error());
  write(bytes);
}

void FileWriter::commit() {
  if (std::fflush(file_.get()) != 0) reject(last_error());
  if (!temporary_.empty()) {
    // The old file may have been protected while the new one was written.
    if (!platform::sync_to_disk(file_) || platform::is_write_protected(path_)) reject(last_error());
    std::error_code failure;
    fs::rename(temporary_, path_, failure);
    if (failure) reject(failure.message());
    temporary_.clear();
    if (permissions_ != fs::perms::unknown) platform::set_permissions(file_, permissions_);
  }
  if (std::fclose(file_.release()) != 0) reject(last_error());
}

void FileWriter::reject(const std::string& cause) const {
  fail("cannot write {}: {}", printable(path_.string()), cause);
}

}  // namespace flatnet
