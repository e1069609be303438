#include "formats/file.hpp"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/pages.hpp"

namespace flatnet {
namespace {

constexpr std::size_t piece = std::size_t{1} << 18;
/// Real data does not pack this tightly; a file that is made to exhaust memory does.
constexpr std::size_t largest_gzip_ratio = 500;
constexpr std::size_t unpacked_freely = std::size_t{32} << 20;

std::string too_large(std::size_t most) {
  return fmt::format("it is past the limit of {}", bytes_text(most));
}

}  // namespace

FileReader::FileReader(const std::filesystem::path& path)
    : name_(path == "-" ? "standard input" : printable(path.string())),
      descriptor_(platform::open_to_read(path)),
      file_(gzdopen(descriptor_, "rb"), gzclose) {
  if (!file_) reject(last_error());
  size_ = platform::size_if_unread(descriptor_);
  if (size_ && gzdirect(file_.get()) == 0) size_.reset();
}

void FileReader::fill() {
  const std::size_t held = buffer_.size();
  if (held > largest_file) reject(too_large(largest_file));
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
  // Unpacking is far quicker than parsing, so a suspect file is unpacked on until it passes or is refused.
  if (!ended_) fill();
}

std::string_view FileReader::peek(std::size_t count) {
  while (buffer_.size() - start_ < count && !ended_) {
    buffer_.erase(0, std::exchange(start_, 0));
    if (size_ && count > buffer_.capacity()) reserve_pages(buffer_, std::min(count, *size_) + piece);
    fill();
  }
  return std::string_view(buffer_).substr(start_);
}

std::optional<std::size_t> FileReader::bytes_left() const {
  if (!size_) return std::nullopt;
  return *size_ - std::min(*size_, position());
}

void FileReader::check_fits() const {
  if (size_ > largest_file) reject(too_large(largest_file));
}

bool FileReader::copy_to(const platform::File& copy, std::size_t most) {
  for (std::string_view bytes; !(bytes = peek(1)).empty(); skip(bytes.size())) {
    if (unpacked_ > most) reject(too_large(most));
    if (std::fwrite(bytes.data(), 1, bytes.size(), copy.get()) != bytes.size()) return false;
  }
  return std::fflush(copy.get()) == 0;
}

std::size_t FileReader::make_seekable() {
  const std::size_t first = position();
  if (const std::optional<std::size_t> left = bytes_left()) {
    origin_ = first;
    return *left;
  }
  spool_.reset(std::tmpfile());
  if (!spool_ || !copy_to(spool_, Range::to_end)) reject("it needs a temporary file: " + last_error());
  descriptor_ = platform::descriptor_of(spool_);
  return position() - first;
}

void FileReader::read_at(std::size_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const std::ptrdiff_t count = platform::read_at(descriptor_, origin_ + offset, bytes);
    if (count <= 0) reject(count == 0 ? "it is cut short" : last_error());
    offset += static_cast<std::size_t>(count);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void FileReader::reject(const std::string& cause) const { fail("cannot read {}: {}", name_, cause); }

std::string read_file(const std::filesystem::path& path) {
  FileReader reader(path);
  reader.check_fits();
  reader.peek(Range::to_end);
  return std::move(reader.buffer_);
}

}  // namespace flatnet
