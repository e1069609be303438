#include "formats/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"

namespace flatnet {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t piece = std::size_t{1} << 18;
/// Real data does not pack this tightly; a file that is made to exhaust memory does.
constexpr std::size_t largest_gzip_ratio = 500;
constexpr std::size_t unpacked_freely = std::size_t{32} << 20;

std::string too_large() { return fmt::format("it is past the limit of {}", bytes_text(largest_file)); }

}  // namespace

FileReader::FileReader(const fs::path& path)
    : name_(path == "-" ? "standard input" : printable(path.string())),
      descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      file_(gzdopen(descriptor_, "rb"), gzclose),
      spool_(nullptr, std::fclose) {
  if (!file_) reject(last_error());
  struct stat status{};
  const bool whole_file =
      fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) && lseek(descriptor_, 0, SEEK_CUR) == 0;
  if (whole_file && gzdirect(file_.get()) != 0) size_ = static_cast<std::size_t>(status.st_size);
}

void FileReader::fill() {
  const std::size_t held = buffer_.size();
  if (held > largest_file) reject(too_large());
  buffer_.resize(held + piece);
  const int count = gzread(file_.get(), buffer_.data() + held, piece);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status != Z_OK) reject(status == Z_ERRNO ? last_error() : "its gzip data is damaged or cut short");
  buffer_.resize(held + static_cast<std::size_t>(count));
  unpacked_ += static_cast<std::size_t>(count);
  ended_ = static_cast<std::size_t>(count) < piece;
  const auto packed = gzoffset(file_.get());
  if (packed <= 0 || unpacked_ / largest_gzip_ratio <= static_cast<std::size_t>(packed)) return;
  if (unpacked_ > unpacked_freely)
    reject(fmt::format("it unpacks to over {} times its size; if that is right, unpack it first",
                       largest_gzip_ratio));
  // Unpacking is far quicker than parsing, so a suspect is unpacked until it is cleared or refused.
  if (!ended_) fill();
}

std::string_view FileReader::peek(std::size_t count) {
  while (buffer_.size() - start_ < count && !ended_) {
    buffer_.erase(0, std::exchange(start_, 0));
    if (size_ && count > buffer_.capacity()) buffer_.reserve(std::min(count, *size_) + piece);
    fill();
  }
  return std::string_view(buffer_).substr(start_);
}

std::optional<std::size_t> FileReader::bytes_left() const {
  if (!size_) return std::nullopt;
  return *size_ - std::min(*size_, unpacked_ - (buffer_.size() - start_));
}

void FileReader::check_fits() const {
  if (size_ > largest_file) reject(too_large());
}

std::size_t FileReader::make_seekable() {
  if (const std::optional<std::size_t> left = bytes_left()) {
    origin_ = unpacked_ - (buffer_.size() - start_);
    return *left;
  }
  spool_.reset(std::tmpfile());
  if (!spool_) reject("it needs a temporary file: " + last_error());
  descriptor_ = fileno(spool_.get());
  std::size_t total = 0;
  for (std::string_view bytes; !(bytes = peek(1)).empty(); total += bytes.size()) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), spool_.get()) != bytes.size() ||
        std::fflush(spool_.get()) != 0)
      reject("it needs a temporary file: " + last_error());
    skip(bytes.size());
  }
  return total;
}

void FileReader::read_at(std::size_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(origin_ + offset));
    if (count <= 0) reject(count == 0 ? "it is cut short" : last_error());
    offset += static_cast<std::size_t>(count);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void FileReader::reject(const std::string& cause) const { fail("cannot read {}: {}", name_, cause); }

std::string read_file(const fs::path& path) {
  FileReader reader(path);
  reader.check_fits();
  reader.peek(Range::to_end);
  return std::move(reader.buffer_);
}

}  // namespace flatnet
