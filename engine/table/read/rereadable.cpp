#include "table/read/rereadable.hpp"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/file.hpp"

namespace flatnet::table {

Rereadable::Rereadable(std::string path, bool needed, std::size_t most)
    : path_(std::move(path)), copy_(nullptr, std::fclose) {
  std::error_code absent;
  if (!needed || (path_ != "-" && !std::filesystem::is_other(path_, absent))) return;
  FileReader source(path_);
  const auto check = [&](bool holds) {
    if (!holds)
      fail("cannot copy {} to a temporary file: {}", source.name(), std::generic_category().message(errno));
  };
  copy_.reset(std::tmpfile());
  check(copy_ != nullptr);
  std::size_t total = 0;
  for (std::string_view bytes; !(bytes = source.peek(1)).empty(); source.skip(bytes.size())) {
    total += bytes.size();
    if (total > most) fail("cannot read {}: it is past the limit of {}", source.name(), bytes_text(most));
    check(std::fwrite(bytes.data(), 1, bytes.size(), copy_.get()) == bytes.size());
  }
  check(std::fflush(copy_.get()) == 0);
  // In this way messages still speak of standard input.
  if (path_ == "-") {
    check(dup2(fileno(copy_.get()), STDIN_FILENO) >= 0);
  } else {
    path_ = fmt::format("/dev/fd/{}", fileno(copy_.get()));
  }
}

const std::string& Rereadable::rewound() const {
  if (copy_) lseek(fileno(copy_.get()), 0, SEEK_SET);
  return path_;
}

}  // namespace flatnet::table
