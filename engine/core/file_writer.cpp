#include "core/file_writer.hpp"

#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "core/fail.hpp"

namespace flatnet {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

FileWriter::FileWriter(const fs::path& path) : path_(path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = std::fopen(path.c_str(), "wb");
  } else {
    // The file behind a link is the one to replace.
    if (fs::exists(status)) path_ = fs::canonical(path);
    temporary_ = path_.parent_path() / fmt::format(".flatnet-{:08x}.tmp", std::random_device()());
    errno = ENOENT;
    if (path_.has_filename()) file_ = std::fopen(temporary_.c_str(), "wbx");
    if (file_ != nullptr && fs::exists(status)) fs::permissions(temporary_, status.permissions(), ignored);
  }
  if (file_ == nullptr) reject();
}

FileWriter::~FileWriter() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void FileWriter::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) reject();
}

void FileWriter::rewrite_start(std::string_view bytes) {
  if (std::fseek(file_, 0, SEEK_SET) != 0) reject();
  write(bytes);
}

void FileWriter::commit() {
  if (std::fflush(file_) != 0 || (!temporary_.empty() && fsync(fileno(file_)) != 0)) reject();
  if (std::fclose(std::exchange(file_, nullptr)) != 0) reject();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) reject();
  temporary_.clear();
}

void FileWriter::reject() const { fail("cannot write {}: {}", printable(path_.string()), last_error()); }

}  // namespace flatnet
