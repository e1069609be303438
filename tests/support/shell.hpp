#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support.hpp"

namespace support {

inline bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

/// Runs the program in a folder of its own, which starts with the table boxes.csv.
class Shell : public Folder {
 public:
  Shell() {
    Random random(51);
    std::string table = "width,kind,height,price\n";
    for (int row = 0; row < 300; ++row) {
      const Values x = random.reals(2, 100, 200);
      table += std::to_string(x[0]) + (x[0] > x[1] ? ",wide," : ",=tall,") + std::to_string(x[1]) + "," +
               std::to_string(50000 + 30 * x[0] - 20 * x[1]) + "\n";
    }
    write("boxes.csv", table);
  }

  /// Returns standard output, after checking the exit status.
  // NOLINTNEXTLINE(modernize-use-nodiscard): many runs matter only for their files.
  std::string flatnet(const std::string& arguments, int expected_status = 0,
                      const std::string& before = "") const {
    const std::string command =
        "cd '" + path().string() + "' && " + before + " '" FLATNET_PROGRAM "' " + arguments + " >out 2>err";
    const int status = std::system(command.c_str());
    INFO(arguments, "\n", read("err"));
    REQUIRE(WIFEXITED(status));
    REQUIRE(WEXITSTATUS(status) == expected_status);
    return read("out");
  }

  [[nodiscard]] nlohmann::json report(const std::string& arguments) const {
    return nlohmann::json::parse(flatnet(arguments + " --json"));
  }

  void refuses(const std::string& arguments, int status, const std::string& cause) const {
    CHECK(flatnet(arguments, status).empty());
    CHECK_MESSAGE(has(read("err"), cause), read("err"));
  }
};

inline Values numbers_in(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream stream(text);
  return {std::istream_iterator<double>(stream), {}};
}

}  // namespace support
