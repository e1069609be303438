// Checks on the files that a command is to write.
#include "commands.hpp"
#include "core/fail.hpp"
#include "formats/file.hpp"

namespace flatnet::cli {

namespace fs = std::filesystem;

void check_output(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (fs::is_regular_file(output, absent) &&
        fs::equivalent(output, input == "-" ? "/dev/stdin" : input, absent))
      fail<UsageError>("writing {} would replace an input; choose another name", printable(output));
  }
  // Opening and closing a pipe would end its reader.
  if (!fs::is_fifo(output)) const FileWriter trial(output);
}

void check_distinct(const std::vector<std::pair<const char*, std::string>>& outputs) {
  std::map<fs::path, const char*> seen;
  for (const auto& [role, path] : outputs) {
    if (path.empty() || (fs::exists(path) && !fs::is_regular_file(path))) continue;
    const auto [other, is_new] = seen.emplace(fs::weakly_canonical(fs::absolute(path)), role);
    if (!is_new)
      fail<UsageError>("the {} would replace the {}; give them different names", other->second, role);
  }
}

}  // namespace flatnet::cli
