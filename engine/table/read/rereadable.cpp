#include "table/read/rereadable.hpp"

#include <system_error>

#include "core/fail.hpp"
#include "formats/file.hpp"

namespace flatnet::table {

Rereadable::Rereadable(std::string path, bool needed, std::size_t most) : path_(std::move(path)) {
  std::error_code absent;
  if (!needed || (path_ != "-" && !std::filesystem::is_other(path_, absent))) return;
  FileReader source(path_);
  copy_.reset(std::tmpfile());
  // A copy of standard input takes its place and keeps the path `-`, so messages still name standard input.
  if (!copy_ || !source.copy_to(copy_, most) || (path_ == "-" && !platform::make_standard_input(copy_)))
    fail("cannot copy {} to a temporary file: {}", source.name(), last_error());
  if (path_ != "-") path_ = platform::path_of(copy_);
}

const std::string& Rereadable::rewound() const {
  if (copy_) platform::seek_to_start(copy_);
  return path_;
}

}  // namespace flatnet::table
