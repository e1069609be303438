// The program under the real mpirun, against one process.
#include <fmt/format.h>

#include "formats/npy.hpp"
#include "support/shell.hpp"

using namespace support;
using nlohmann::json;

namespace {

/// It keeps to this machine's loopback and shared memory.
std::string mpirun(int ranks) { return fmt::format("timeout -k 5 200 " FLATNET_MPIRUN " -n {}", ranks); }

std::size_t count_of(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

bool has_temporary_file(const Shell& shell) {
  return std::ranges::any_of(std::filesystem::directory_iterator(shell.path()),
                             [](const auto& entry) { return entry.path().extension() == ".tmp"; });
}

/// The last category, the last class and the weights above 1 come only near the end.
std::string mixed_table(int rows) {
  Random random(91);
  std::string table = "x,colour,fixed,drift,weight,kind\n";
  for (int row = 0; row < rows; ++row) {
    const double x = random.reals(1)[0];
    const bool late = row > rows - 20;
    table += fmt::format("{:.3f},{},0.1,{},{},{}\n", x,
                         late ? "teal" : random.pick<std::string>({"red", "red", "Red", "blue"}), row,
                         late ? 3 : 1,
                         late    ? "odd"
                         : x > 0 ? "up"
                                 : "down");
  }
  return table;
}

Values log_of(const Shell& shell) {
  return numbers_in(shell.read("log.csv").substr(shell.read("log.csv").find('\n')));
}

void check_same_model(const Shell& shell, const std::string& name, const std::string& expected_name) {
  const Network actual = load(shell / name);
  const Network expected = load(shell / expected_name);
  CHECK(actual.labels() == expected.labels());
  CHECK(actual.precision() == expected.precision());
  REQUIRE(actual.flat().weight_index == expected.flat().weight_index);
  check_by_layer(expected.flat(), actual.flat().weights, expected.flat().weights,
                 expected.precision() == DType::f32 ? tolerance(DType::f32) : 1e-10);
}

/// `before` may pipe the data in.
void check_trains_alike(const Shell& shell, const std::string& arguments, const std::vector<int>& sizes,
                        const std::string& before = "") {
  INFO(arguments);
  const std::string train = "train " + arguments + " --log log.csv --json -o ";
  shell.flatnet(train + "one.flatnet", 0, before);
  const Values log = log_of(shell);
  const std::string messages = shell.read("err");
  for (const int size : sizes) {
    CHECK(json::parse(shell.flatnet(train + "many.flatnet", 0, before + mpirun(size)))["ranks"] == size);
    check_same_model(shell, "many.flatnet", "one.flatnet");
    check_close(log_of(shell), log, 1e-6);
    CHECK(shell.read("err").substr(0, shell.read("err").find("epoch")) ==
          messages.substr(0, messages.find("epoch")));
    CHECK(count_of(shell.read("err"), "\n") == count_of(messages, "\n"));
  }
}

/// Starts a job in the background, runs `then` once `file` has some content, and returns the job's exit
/// status.
int disturb(const Shell& shell, const std::string& job, const std::string& file, const std::string& then) {
  const std::string script = fmt::format(
      "cd '{}'; {} >out 2>err & job=$!; until [ -s {} ]; do kill -0 $job || exit 99; sleep 0.01; done; {}; "
      "wait $job",
      shell.path().string(), job, file, then);
  return WEXITSTATUS(std::system(script.c_str()));
}

/// Each rank leaves its process id in the file pidRANK.
std::string noted_ranks(int ranks) {
  return mpirun(ranks) + " sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"' '" FLATNET_PROGRAM
                         "' ";
}

}  // namespace

TEST_CASE("2 and 3 ranks fit and train what one process does") {
  const Shell shell;
  // Three blocks, and a count that neither divides.
  shell.write("rows.csv", mixed_table(70001));
  check_trains_alike(
      shell,
      "rows.csv --target kind --row-weights weight --class-weights balanced --validation 0.1 --patience 2 "
      "--layers 16:tanh,dropout0.2,3:softmax --clip 0.5 --batch 1000 --epochs 2 --precision f64",
      {2, 3});
  check_trains_alike(shell, "rows.csv --target x --layers 8:tanh,1 --optimizer sgd --batch 5000 --epochs 1",
                     {3});
}

TEST_CASE("ranks train from standard input, from label files and on few rows") {
  const Shell shell;
  shell.write("rows.csv", mixed_table(61));
  check_trains_alike(shell,
                     "- --target kind --validation rows.csv --optimizer irprop+ --epochs 5 --precision f64",
                     {2}, "cat rows.csv | ");
  std::filesystem::rename(shell / "one.flatnet", shell / "start.flatnet");
  check_trains_alike(shell, "rows.csv --from start.flatnet --epochs 2", {3});
  // The search for a weight decay.
  check_trains_alike(shell, "rows.csv --target x --patience 2 --precision f64", {2});
  CHECK(has(shell.read("err"), "weight decay"));
  // A rank has no rows, and only the count shows that the labels have a header.
  shell.write("two.csv", "1,5\n2,3\n");
  shell.write("labels.csv", "animal\ncat\ndog\n");
  check_trains_alike(shell, "two.csv --labels labels.csv --batch 1 --epochs 3 --precision f64", {3});
}

TEST_CASE("ranks on OpenCL train as one process does") {
  const Shell shell;
  shell.write("rows.csv", mixed_table(301));
  check_trains_alike(shell,
                     "rows.csv --target x --layers 8:tanh,dropout0.2,1 --optimizer sgd --epochs 2 --device "
                     "opencl --path table",
                     {2});
}

TEST_CASE("ranks predict and score in the input's order") {
  const Shell shell;
  shell.write("rows.csv", mixed_table(100001));
  shell.write("two.csv", mixed_table(2));
  shell.flatnet(
      "train rows.csv --target kind --layers 8:tanh,3:softmax --batch 5000 --epochs 1 -o m.flatnet");
  const std::string alone = shell.flatnet("predict m.flatnet rows.csv");
  shell.flatnet("predict m.flatnet rows.csv -o p.csv", 0, mpirun(3));
  CHECK((shell.read("p.csv") == alone));
  CHECK(shell.flatnet("predict m.flatnet -", 0, "cat two.csv | " + mpirun(3)) ==
        shell.flatnet("predict m.flatnet two.csv"));
  shell.flatnet("predict m.flatnet rows.csv --jacobian -o one.npy");
  shell.flatnet("predict m.flatnet rows.csv --jacobian -o many.npy", 0, mpirun(2));
  CHECK((shell.read("many.npy") == shell.read("one.npy")));
  CHECK(json::parse(shell.flatnet("score m.flatnet rows.csv --json", 0, mpirun(2))) ==
        shell.report("score m.flatnet rows.csv"));
}

TEST_CASE("an error on one rank ends the job with its message, once, and leaves no file") {
  const Shell shell;
  shell.write("rows.csv", mixed_table(70001) + "oops,red,0.1,1,1,up\n");
  shell.write("few.csv", mixed_table(100));
  shell.flatnet("train few.csv --target kind --epochs 1 -o m.flatnet");
  const auto check = [&](const std::string& arguments, int status, const std::string& cause,
                         const std::string& wrapper = "") {
    shell.write("result", "as it was");
    CHECK(shell.flatnet(arguments + " -o result", status, mpirun(3) + wrapper).empty());
    CHECK_MESSAGE(count_of(shell.read("err"), cause) == 1, shell.read("err"));
    CHECK(shell.read("result") == "as it was");
    CHECK(!has_temporary_file(shell));
  };
  const auto on_last_rank = [](const std::string& command) {
    return " sh -c 'if [ $OMPI_COMM_WORLD_RANK = 2 ]; then " + command + R"(; fi; exec "$0" "$@"')";
  };
  check("predict m.flatnet rows.csv", 1, "line 70003, column 'x': 'oops' is not a number");
  check("predict m.flatnet few.csv", 1, "there is no device 'opencl:99'",
        on_last_rank("export FLATNET_DEVICE=opencl:99"));
  check("train few.csv --target x --optimizer sgd --rate 1e20", 1, "became NaN or infinite");
  check("train few.csv", 2, "ranks 0 and 2 have different command lines",
        on_last_rank("set -- \"$@\" --seed 2"));
  check("train few.csv --epochs many", 2, "'many' is not a whole number");
}

TEST_CASE("a rank that is killed leaves no temporary file") {
  const Shell shell;
  shell.flatnet("train boxes.csv --target kind --layers 512:tanh,2:softmax --epochs 1 -o m.flatnet");
  const std::string endless = "mkfifo rows; (head -1 boxes.csv; yes 150,wide,140,5000) >rows & ";
  CHECK(disturb(shell, endless + noted_ranks(2) + "predict m.flatnet rows -o p.csv", ".flatnet-*.tmp",
                "kill -KILL $(cat pid1)") == 137);
  CHECK(!has_temporary_file(shell));
  CHECK(!std::filesystem::exists(shell / "p.csv"));
}

TEST_CASE("stopped ranks write a checkpoint from which any number of ranks go on") {
  const Shell shell;
  shell.write("rows.csv", mixed_table(20001));
  // Without --validation 0, a trial would go through all the 100,000 epochs before the first checkpoint.
  const std::string train =
      "train rows.csv --target kind --row-weights weight --layers 8:tanh,dropout0.1,3:softmax --validation 0 "
      "--optimizer sgd --rate 0.001 --rate-decay constant --batch 500 --precision f64 --log log.csv ";
  const std::string endless =
      noted_ranks(2) + train + "--epochs 100000 --checkpoint run.ckpt -o never.flatnet";
  // mpirun passes Ctrl-C on as SIGTERM to every rank. Here only one gets it.
  CHECK(disturb(shell, endless, "run.ckpt", "kill -TERM $(cat pid1)") == 143);
  CHECK(count_of(shell.read("err"), "--resume run.ckpt continues") == 1);
  CHECK(!std::filesystem::exists(shell / "never.flatnet"));
  const std::string epochs =
      fmt::format(" --epochs {}", load_checkpoint(shell / "run.ckpt").state.epochs + 1);
  shell.flatnet(train + epochs + " -o one.flatnet");
  const Values log = log_of(shell);
  for (const std::string& launcher : {std::string(), mpirun(3)}) {
    shell.flatnet(
        "train rows.csv --resume run.ckpt --checkpoint later.ckpt --log log.csv -o many.flatnet" + epochs, 0,
        launcher);
    check_same_model(shell, "many.flatnet", "one.flatnet");
    check_close(log_of(shell), log, 1e-6);
  }
}

TEST_CASE("a rank's memory falls with the ranks" * doctest::skip(sanitized)) {
  const Shell shell;
  const Tensor block = tensor(Random(92).reals(256 * 1024), {1024, 256});
  NpyWriter rows(shell / "rows.npy", DType::f32, 256);
  for (int i = 0; i < 192; ++i) rows.write(block);
  rows.commit();
  shell.flatnet("train rows.npy --layers 1 --epochs 1 --batch 4096 --device host -o m.flatnet", 0,
                mpirun(3) + " /usr/bin/time -a -o peaks -f %M");
  const Values kibibytes = numbers_in(shell.read("peaks"));
  CHECK(kibibytes.size() == 3);
  // Of 192 MiB, a third is the shard, and the rest of the allowance is for the program and its blocks.
  for (const double peak : kibibytes) CHECK(peak / 1024 < 128);
}

TEST_CASE("ranks share out the cores, and one of them reports") {
  const Shell shell;
  const std::string unset = "env -u OMP_NUM_THREADS -u POCL_MAX_PTHREAD_COUNT ";
  const json alone = json::parse(shell.flatnet("devices --json", 0, unset));
  const json shared = json::parse(shell.flatnet("devices --json", 0, unset + mpirun(2)));
  const int half = std::max(1, alone[0]["compute_units"].get<int>() / 2);
  for (const json& device : shared) {
    if (device["id"] == "host" || has(device["driver"], "Portable Computing Language"))
      CHECK(device["compute_units"] == half);
  }
  const json timing =
      json::parse(shell.flatnet("bench --layers 4 --input-shape 4 --train --rows 101 --json", 0, mpirun(2)));
  CHECK(timing["ranks"] == 2);
}

TEST_CASE("ranks solve an equation as one process does") {
  const Shell shell;
  shell.write("inside.csv", "t\n0\n0.2\n0.4\n0.6\n0.8\n");
  shell.write("start.csv", "t\n0\n");
  const std::string solve =
      "solve --inputs t --outputs u --layers 4:tanh,1 --term inside.csv 'd(u,t) + u' --term start.csv 'u - "
      "1' --epochs 5 -q -o ";
  shell.flatnet(solve + "alone.flatnet");
  shell.flatnet(solve + "shared.flatnet", 0, mpirun(3));
  check_close(load(shell / "shared.flatnet").flat().weights, load(shell / "alone.flatnet").flat().weights,
              1e-9);
}
