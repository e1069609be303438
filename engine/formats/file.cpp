#include "formats/file.hpp"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <memory>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "core/basics.hpp"
#include "core/fail.hpp"

namespace flatnet {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const fs::path& path) {
  const auto reject = [&](const std::string& cause) {
    fail("cannot read {}: {}", printable(path.string()), cause);
  };
  const std::string too_large = fmt::format("it is past the limit of {}", bytes_text(largest_file));
  std::error_code unknown_size;
  const std::uintmax_t stored = fs::file_size(path, unknown_size);
  if (!unknown_size && stored > largest_file) reject(too_large);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) reject(last_error());
  std::string bytes;
  std::vector<char> block(std::size_t{1} << 18);
  for (int count = 0; (count = gzread(file.get(), block.data(), static_cast<unsigned>(block.size()))) > 0;) {
    if (bytes.size() + static_cast<std::size_t>(count) > largest_file) reject(too_large);
    bytes.append(block.data(), static_cast<std::size_t>(count));
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status != Z_OK) reject(status == Z_ERRNO ? last_error() : "its gzip data is damaged or cut short");
  return bytes;
}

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

void FileWriter::commit() {
  if (std::fflush(file_) != 0 || (!temporary_.empty() && fsync(fileno(file_)) != 0)) reject();
  if (std::fclose(std::exchange(file_, nullptr)) != 0) reject();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) reject();
  temporary_.clear();
}

void FileWriter::reject() const { fail("cannot write {}: {}", printable(path_.string()), last_error()); }

}  // namespace flatnet
