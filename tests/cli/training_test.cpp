// The program's validation, weights, records and checkpoints.
#include <spawn.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <thread>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;
using nlohmann::json;

namespace {

/// Starts the program, sends it SIGINT soon after `file` appears, and returns its exit status.
int interrupt(const Shell& shell, const std::string& arguments, const std::string& file) {
  std::filesystem::remove(shell / file);
  std::string command =
      "cd '" + shell.path().string() + "' && exec '" FLATNET_PROGRAM "' " + arguments + " 2>err";
  std::string name = "sh";
  std::string flag = "-c";
  const std::array<char*, 4> words{name.data(), flag.data(), command.data(), nullptr};
  pid_t child = 0;
  REQUIRE(posix_spawnp(&child, "sh", nullptr, nullptr, words.data(), environ) == 0);
  int status = 0;
  while (!std::filesystem::exists(shell / file)) {
    REQUIRE(waitpid(child, &status, WNOHANG) == 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  kill(child, SIGINT);
  waitpid(child, &status, 0);
  REQUIRE(WIFEXITED(status));
  return WEXITSTATUS(status);
}

}  // namespace

TEST_CASE("Ctrl-C writes a checkpoint from which the run ends in the same bits") {
  const Shell shell;
  Random random(61);
  // Rows enough that the run is still going when the signal comes.
  for (const auto& [device, rows] :
       {std::pair("host", sanitized ? 1500 : 20000), std::pair("opencl --path table", 1500)}) {
    std::string table = "x,count,kind\n";
    for (const double x : random.reals(rows))
      table +=
          std::to_string(x) + "," + std::to_string(random.between(1, 5)) + (x * x > 0.3 ? ",out\n" : ",in\n");
    shell.write("rows.csv", table);
    const std::string train = std::string("train rows.csv --device ") + device;
    const std::string fresh =
        train +
        " --layers 8:tanh,dropout0.1,2:softmax --batch 1 --epochs 8 --patience 8 --clip 1 "
        "--row-weights count --class-weights balanced";
    const std::string resumed = train + " --resume point";
    const std::string records = " --log log --curve curve --checkpoint point -o model";
    shell.flatnet(fresh + " --log whole.log --curve whole.curve -o whole");

    std::filesystem::remove(shell / "model");
    CHECK(interrupt(shell, fresh + records, "log") == 130);
    CHECK(has(shell.read("err"), "--resume point"));
    const std::uint64_t steps = load_checkpoint(shell / "point").state.steps;
    CHECK(interrupt(shell, resumed + " --log log -o model", "log") == 130);
    CHECK(load_checkpoint(shell / "point").state.steps > steps);
    CHECK(!std::filesystem::exists(shell / "model"));
    CHECK(load_checkpoint(shell / "point").state.epochs < 8);
    shell.flatnet(resumed + records);
    CHECK(shell.read("model") == shell.read("whole"));
    CHECK(shell.read("log") == shell.read("whole.log"));
    CHECK(shell.read("curve") == shell.read("whole.curve"));

    shell.write("rows.csv", table + "0.5,1,in\n");
    shell.refuses(train + " --resume point -o model", 1, "rows differ");
  }
}

TEST_CASE("the program stops early and saves the best epoch") {
  const Shell shell;
  // The bias goes 1, 1.9, 2.71, 3.44, 4.1, 4.69, 5.22.
  Network start = Network::input(1).dense(1).build();
  start.set_weights({0, 0});
  save(start, shell / "start");
  shell.write("train.csv", "x,y\n0,10\n");
  shell.write("check.csv", "y,x\n4.5,0\n");
  const json report = shell.report(
      "train train.csv --from start --optimizer sgd --rate 0.05 --momentum 0 --rate-decay constant "
      "--validation "
      "check.csv --patience 2 --log log --checkpoint point -o model");
  CHECK(report["epochs"] == 8);
  CHECK(report["best_epoch"] == 6);
  check_each({report["validation_loss"], shell.report("score model check.csv")["mse"]}, {0.034444, 0.034444},
             1e-3);
  CHECK(shell.read("log").starts_with("epoch,loss,validation_loss\n1,100,12.25\n2,81,"));
  CHECK(shell.report("train train.csv --resume point -o again")["epochs"] == 8);
  CHECK(shell.read("again") == shell.read("model"));
}

TEST_CASE("a validation file's targets and weights are the training file's, in any order") {
  const Shell shell;
  shell.write("train.csv", "x,y,w\n1,10,1\n2,30,5\n3,20,2\n");
  shell.write("turned.csv", "y,w,x\n10,1,1\n30,5,2\n20,2,3\n");
  shell.write("bare.csv", "1,10,1\n2,30,5\n3,20,2\n");
  for (const char* columns : {"--target 2 --row-weights 3", "--target y --row-weights w"}) {
    const auto loss = [&](const std::string& file) -> double {
      return shell.report("train train.csv --layers 1 --epochs 2 -o model --validation " + file + " " +
                          columns)["validation_loss"];
    };
    check_equal({loss("turned.csv"), loss("bare.csv")}, Values(2, loss("train.csv")));
  }
}

TEST_CASE("a model that could not be written is refused before it is trained") {
  const Shell shell;
  shell.refuses("train boxes.csv --epochs 1 --log log -o model.eg", 1, "writes only");
  shell.refuses("train boxes.csv --epochs 1 --log log --layers 20000,1 -o model.cl", 1, "private memory");
  CHECK(!std::filesystem::exists(shell / "log"));
}

TEST_CASE("by default a small table is fitted closely if it is clean, and loosely if it is noisy") {
  const Shell shell;
  const auto fit = [&](double noise) {
    Random random(62);
    std::string table;
    for (int row = 0; row < 150; ++row) {
      const Values x = random.reals(5);
      for (const double input : std::span(x).first(4)) table += std::to_string(input) + ",";
      table += std::to_string(std::sin(3 * x[0]) + noise * x[4]) + "\n";
    }
    shell.write("rows.csv", table);
    shell.flatnet("train rows.csv -o model");
    return shell.report("score model rows.csv")["r2"].get<double>();
  };
  CHECK(fit(0) > 0.99);
  // The signal is a seventh of the variance there, and the rest could only be memorised.
  CHECK(fit(3) < 0.3);
}

TEST_CASE("the program weighs rows and classes") {
  const Shell shell;
  shell.write("rows.csv", "x,kind,count\n0,ham,3\n0,spam,1\n0,ham,3\n");
  const auto spam = [&](const std::string& options) {
    shell.flatnet("train rows.csv --layers 2:softmax -o model " + options);
    return numbers_in(shell.flatnet("predict model rows.csv --raw"))[1];
  };
  check_each({spam("--row-weights count"), spam("--ignore count --class-weights balanced"),
              spam("--row-weights count --class-weights spam=4")},
             {1.0 / 7, 0.5, 0.4}, 1e-3);
  shell.write("check.csv", "kind,x\nspam,0\n");
  const json checked =
      shell.report("train rows.csv --layers 2:softmax --row-weights count --validation check.csv -o model");
  check_each({checked["validation_loss"]}, {std::log(7)}, 1e-3);
  const std::string train = "train rows.csv -o model --ignore count ";
  shell.refuses(train + "--class-weights eggs=2", 2, "'eggs'");
  shell.refuses(train + "--class-weights spam", 2, "spam=5");
  shell.refuses(train + "--validation 20", 2, "20%");
  shell.refuses(train + "--log model", 2, "replace the log");
  shell.refuses(train + "--curve rows.csv", 2, "replace an input");
  shell.write("rows.csv", "x,y,count\n0,1.5,3\n1,2.5,-1\n");
  shell.refuses(train + "--class-weights balanced", 2, "classes");
  shell.refuses("train rows.csv --row-weights count -o model", 1, "line 3, column 'count': '-1'");
}

TEST_CASE("a resumed run does not write over the validation file that it remembers") {
  const Shell shell;
  shell.write("rows.csv", "x,y\n1,3.5\n2,5.5\n");
  shell.write("check.csv", "x,y\n3,7.5\n");
  shell.flatnet(
      "train rows.csv --validation check.csv --epochs 1 --checkpoint point --precision f64 -o model");
  shell.refuses("train rows.csv --resume point --precision f32 -o model", 2, "would round the checkpoint");
  shell.refuses("train rows.csv --resume point --log check.csv -o model", 2, "replace an input");
  CHECK(shell.read("check.csv") == "x,y\n3,7.5\n");
}

TEST_CASE("a run resumes to the same bits on any number of threads") {
  const Shell shell;
  Random random(63);
  std::string table;
  for (const double x : random.reals(2048))
    table += std::to_string(x) + "," + std::to_string(std::sin(3 * x)) + "\n";
  shell.write("rows.csv", table);
  const auto threads = [](int count) { return "OMP_NUM_THREADS=" + std::to_string(count); };
  for (const std::string path : {"fused", "layered"}) {
    const std::string train = "train rows.csv --device host --path " + path;
    const std::string fresh = train + " --layers 80:tanh,80:relu,1 --batch 1024 --rate-decay constant";
    shell.flatnet(fresh + " --epochs 2 -o whole", 0, threads(2));
    shell.flatnet(fresh + " --epochs 1 --checkpoint point -o model", 0, threads(2));
    const std::string resumed = train + " --resume point --checkpoint later --epochs 2 -o model";
    for (const int count : {1, 5}) {
      INFO(path, " on ", count);
      shell.flatnet(resumed, 0, threads(count));
      CHECK((shell.read("model") == shell.read("whole")));
      CHECK(has(shell.read("err"), "--all-threads uses 5") == (count == 5));
    }
    shell.flatnet(resumed + " --all-threads", 0, threads(5));
    CHECK(load_checkpoint(shell / "later").state.threads == 5);
  }
}

TEST_CASE("a model is not written under the name of source code") {
  const Shell shell;
  save(line_network(), shell / "line");
  for (const std::string name : {"m.cc", "m.cpp", "m.hpp", "m.cu", "m.f90", "m.F90", "m.py"}) {
    shell.refuses("convert line " + name, 2, ".cl, .c, .h or .weights");
    check_error([&] { save(line_network(), shell / name); }, {"source code", ".h (C and C++)"});
    CHECK(!std::filesystem::exists(shell / name));
  }
}

TEST_CASE("inspect gives the training plan with the training's source") {
  const Shell shell;
  save(line_network(), shell / "line");
  const auto has_loss = [&](const std::string& options) {
    return has(shell.report("inspect line --source --style cpu " + options)["source"], "store_losses(job");
  };
  CHECK(has_loss("--plan --train"));
  CHECK(!has_loss("--plan"));
}
