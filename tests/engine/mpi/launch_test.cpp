// The program below a launcher that has not started it as one job.
#include <fmt/format.h>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

/// It has the program on its path, a model y = 2x + 1, and a folder for each of two ranks with a row of its
/// own.
struct LaunchShell : Shell {
  LaunchShell() {
    save(line_network(), *this / "m.flatnet");
    for (const std::string rank : {"0", "1"}) {
      std::filesystem::create_directory(*this / ("job" + rank));
      write("job" + rank + "/d.csv", rank + "\n");
      write("job" + rank + "/out.csv", "-1\n");
    }
  }

  /// The exit status of two ranks of this command.
  [[nodiscard]] int mpirun(const std::string& command, const std::string& before = "") const {
    const std::string line =
        fmt::format("cd '{}' && PATH=\"$(dirname '" FLATNET_PROGRAM
                    "'):$PATH\" {} timeout -k 5 100 " FLATNET_MPIRUN " -n 2 {} >out 2>err",
                    path().string(), before, command);
    return WEXITSTATUS(std::system(line.c_str()));
  }

  [[nodiscard]] Values predictions() const { return numbers_in(read("job0/out.csv") + read("job1/out.csv")); }
};

const std::string predict_here = "flatnet predict ../m.flatnet d.csv --raw -o out.csv";
const std::string short_training = "flatnet train boxes.csv --layers 1 --epochs 2 --json";

}  // namespace

TEST_CASE("below mpirun, a script's commands each do their own work") {
  const LaunchShell shell;
  CHECK(shell.mpirun("sh -c 'cd job$OMPI_COMM_WORLD_RANK && " + predict_here + "'") == 0);
  check_equal(shell.predictions(), {1, 3});

  CHECK(shell.mpirun("sh -c 'test $OMPI_COMM_WORLD_RANK = 0 || flatnet inspect m.flatnet'") == 0);
  CHECK(has(shell.read("out"), "2 weights"));

  shell.write("script", "r=$OMPI_COMM_WORLD_RANK\n" + short_training +
                            " --seed $r -o m$r && flatnet convert m$r m$r.weights\n");
  CHECK(shell.mpirun("sh script") == 0);
  CHECK(!shell.read("m0.weights").empty());
  CHECK(shell.read("m0.weights").size() == shell.read("m1.weights").size());
  CHECK(shell.read("m0.weights") != shell.read("m1.weights"));

  CHECK(shell.mpirun("flatnet inspect m.flatnet : -n 1 flatnet convert m.flatnet own.weights") == 0);
  CHECK(shell.read("own.weights").size() == 8);
}

TEST_CASE("an MPI program may run the program itself") {
  const LaunchShell shell;
  CHECK(shell.mpirun("'" FLATNET_CALLS_A_COMMAND "' 'flatnet predict m.flatnet job1/d.csv --raw'") == 0);
  check_equal(numbers_in(shell.read("out")), {3, 3});
  CHECK(has(shell.read("err"), "it works alone"));
}

TEST_CASE("behind a wrapper the ranks are one job, unless it sends them to different folders") {
  const LaunchShell shell;
  CHECK(shell.mpirun("nice " + short_training + " -o model") == 0);
  CHECK(nlohmann::json::parse(shell.read("out"))["ranks"] == 2);

  shell.write("enter", "cd job$OMPI_COMM_WORLD_RANK && exec \"$@\"\n");
  CHECK(shell.mpirun("sh enter " + predict_here) == 2);
  CHECK(has(shell.read("err"), "ranks 0 and 1 have different working folders"));
  check_equal(shell.predictions(), {-1, -1});

  shell.write("feed", "exec \"$@\" <job$OMPI_COMM_WORLD_RANK/d.csv\n");
  CHECK(shell.mpirun("sh feed flatnet predict m.flatnet -") == 2);
  CHECK(has(shell.read("err"), "different standard inputs"));

  shell.write("on_last", "test $OMPI_COMM_WORLD_RANK = 0 || exec \"$@\"\n");
  CHECK(shell.mpirun("sh on_last flatnet inspect m.flatnet") == 0);
  CHECK(has(shell.read("out"), "2 weights"));
}

TEST_CASE("a script may ask for one job, and its later commands then run alone") {
  const LaunchShell shell;
  shell.write("script",
              short_training + " -o model >>report && cd job$OMPI_COMM_WORLD_RANK && " + predict_here + "\n");
  CHECK(shell.mpirun("sh script", "FLATNET_JOIN=1") == 0);
  CHECK(nlohmann::json::parse(shell.read("report"))["ranks"] == 2);
  check_equal(shell.predictions(), {1, 3});
}

TEST_CASE("processes of another launcher do not train into one file") {
  const Shell shell;
  // The first holds its claim while it waits for its rows.
  const std::string first = "export PMI_SIZE=2 && mkfifo rows && { '" FLATNET_PROGRAM
                            "' train rows --epochs 1 -q -o model >first 2>&1 & "
                            "exec 3>rows; } && ";
  shell.flatnet("train boxes.csv --epochs 1 -q -o model", 1,
                first + R"(sh -c '"$0" "$@"; status=$?; cat boxes.csv >&3; exit $status')");
  CHECK(has(shell.read("err"), "several processes (PMI_SIZE=2)"));
  CHECK(has(shell.read("err"), "another is writing model"));

  for (const std::string launcher : {"SLURM_STEP_NUM_TASKS=4", "PMIX_RANK=1"}) {
    shell.flatnet("train boxes.csv --epochs 1 -q -o own", 0, launcher);
    CHECK(has(shell.read("err"), "(" + launcher + "), and it works alone"));
    CHECK(!std::filesystem::exists(shell / ".own.lock"));
  }
  shell.flatnet("train boxes.csv --epochs 1 -q -o own", 0, "SLURM_NTASKS=4 SLURM_PROCID=0");
  CHECK(shell.read("err").empty());
}

TEST_CASE("a rank gives up on ranks that a wrapper has kept away" * doctest::test_suite("long")) {
  const LaunchShell shell;
  shell.write("on_last", "test $OMPI_COMM_WORLD_RANK = 0 && exec sleep 90\nexec \"$@\"\n");
  CHECK(shell.mpirun("sh on_last " + short_training + " -o model") == 1);
  CHECK(has(shell.read("err"), "the other ranks have not started flatnet"));
}
