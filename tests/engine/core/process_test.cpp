// What the system can do to a process: forks, kills, full disks, closed pipes and missing folders.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <thread>

#include "core/file_writer.hpp"
#include "device/disk_cache.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network model_of_size(std::uint64_t seed) { return Network::input(100).dense(100).build({.seed = seed}); }

std::size_t heap_in_use() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/// By how many bytes the heap grows over `cycles`, after half as many that fill the driver's threads' caches.
/// A container that doubles as it grows must do so within them.
double heap_growth(std::size_t cycles, const std::function<void()>& cycle) {
  for (std::size_t i = 0; i < cycles / 2; ++i) cycle();
  const std::size_t before = heap_in_use();
  for (std::size_t i = 0; i < cycles; ++i) cycle();
  return static_cast<double>(heap_in_use()) - static_cast<double>(before);
}

/// A quarter of what a pointer for each cycle would take. The allocator's caches for the driver's threads
/// fill in rare bursts of some kilobytes, so a run that fails is repeated at a length where only a leak
/// counts.
bool leaves_memory_flat(const std::function<void()>& cycle) {
  constexpr std::size_t cycles = sanitized ? 500 : 6000;
  return heap_growth(cycles, cycle) < 2 * cycles || heap_growth(4 * cycles, cycle) < 2 * (4 * cycles);
}

}  // namespace

TEST_CASE("a kill at any moment of saving leaves a whole model, and no growing litter") {
  const Folder folder;
  const std::array models{model_of_size(1), model_of_size(2)};
  save(models[0], folder / "model");
  const auto check_whole = [&] {
    const Values weights = load(folder / "model").flat().weights;
    CHECK((weights == models[0].flat().weights || weights == models[1].flat().weights));
    CHECK(files_in(folder.path()).size() <= 2);
  };
  // The signal for a file that grows too large kills at an exact byte.
  for (rlim_t bytes = 0; bytes < std::filesystem::file_size(folder / "model"); bytes += 4001) {
    const int status = status_of_child(forked([&] {
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      const rlimit limit{bytes, bytes};
      setrlimit(RLIMIT_FSIZE, &limit);
      save(models[1], folder / "model");
      return true;
    }));
    CHECK(WTERMSIG(status) == SIGKILL);
    CHECK(load(folder / "model").flat().weights == models[0].flat().weights);
    CHECK(files_in(folder.path()).size() == 2);
  }
  for (int round = 0; round < 60; ++round) {
    const pid_t child = forked([&]() -> bool {
      for (std::size_t turn = 0;; ++turn) save(models.at(turn % 2), folder / "model");
    });
    std::this_thread::sleep_for(std::chrono::microseconds(250 * round));
    kill(child, SIGKILL);
    CHECK(WTERMSIG(status_of_child(child)) == SIGKILL);
    check_whole();
  }
  save(models[0], folder / "model");
  CHECK(files_in(folder.path()).size() == 1);
}

TEST_CASE("writers in one folder keep out of each other's way") {
  namespace fs = std::filesystem;
  const Folder folder;
  folder.write("a", "old");
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "a", private_file);
  FileWriter first(folder / "a");
  first.write("first");
  FileWriter second(folder / "b");
  second.write("second");
  first.commit();
  second.commit();
  CHECK(folder.read("a") == "first");
  CHECK(folder.read("b") == "second");
  CHECK(fs::status(folder / "a").permissions() == private_file);
}

TEST_CASE("no writer replaces a write-protected file") {
  namespace fs = std::filesystem;
  const Folder folder;
  const Trainer trainer(line_network(), {}, Device::host());
  const auto save_model = [](const fs::path& path) { save(line_network(), path); };
  const std::vector<std::pair<std::string, std::function<void(const fs::path&)>>> writers{
      {"m.flatnet", save_model},
      {"m.h", save_model},
      {"run.ckpt", [&](const fs::path& path) { save_checkpoint(trainer, path); }},
      {"log.csv", [&](const fs::path& path) { save_log(trainer.history(), path); }},
      {"protected meanwhile", [](const fs::path& path) {
         fs::permissions(path, fs::perms::owner_all);
         FileWriter file(path);
         fs::permissions(path, fs::perms::owner_read);
         file.commit();
       }}};
  for (const auto& writer : writers) {
    INFO(writer.first);
    const auto is_refused = [&] {
      // Root may write to any file.
      constexpr uid_t nobody = 65534;
      if (geteuid() == 0 && (chown(folder.path().c_str(), nobody, nobody) != 0 || seteuid(nobody) != 0))
        return false;
      folder.write(writer.first, "precious");
      fs::permissions(folder / writer.first, fs::perms::owner_read);
      try {
        writer.second(folder / writer.first);
      } catch (const Error& error) {
        return std::string(error.what()).ends_with(writer.first + ": Permission denied");
      }
      return false;
    };
    CHECK(status_of_child(forked(is_refused)) == 0);
    CHECK(folder.read(writer.first) == "precious");
  }
  CHECK(files_in(folder.path()).size() == writers.size());
}

TEST_CASE("processes on one cache read whole entries or none") {
  const Folder folder;
  const Setting cache("FLATNET_CACHE_DIR", folder.path());
  std::vector<pid_t> children;
  for (const char letter : {'a', 'b', 'c'}) {
    children.push_back(forked([&] {
      for (int round = 0; round < 100; ++round) {
        disk_cache::write(disk_cache::Shelf::programs, "key", std::string(20000, letter));
        const std::string read = disk_cache::read(disk_cache::Shelf::programs, "key").value_or("?");
        if (read != std::string(20000, read[0])) return false;
      }
      return true;
    }));
  }
  for (const pid_t child : children) CHECK(status_of_child(child) == 0);
  CHECK(files_in(folder / "programs").size() == 1);
}

TEST_CASE("two programs fill one cache at once, and a third reads it") {
  const Shell shell;
  save(line_network(), shell / "line.flatnet");
  shell.write("one.csv", "1\n");
  const Setting cache("FLATNET_CACHE_DIR", shell / "cache");
  const std::string predict = "predict line.flatnet one.csv --raw --device opencl";
  const std::string in_background = "'" FLATNET_PROGRAM "' " + predict;
  // The third could not build anything.
  const std::string third =
      shell.flatnet(predict, 0,
                    "{ " + in_background + " >first & " + in_background + " >second; wait; } && " +
                        with_faulty_driver("fail clCreateProgramWithSource"));
  for (const std::string& text : {shell.read("first"), shell.read("second"), third})
    check_equal(numbers_in(text), {3});
}

TEST_CASE("a full disk is an error that leaves the old file") {
  const Shell shell;
  save(model_of_size(1), shell / "large.flatnet");
  check_error([&] { save(line_network(), "/dev/full"); }, {"cannot write /dev/full", "No space left"});
  for (const std::string name : {"old.flatnet", "old.h", "old.weights"}) {
    shell.write(name, "old");
    shell.flatnet("convert large.flatnet " + name, 1, "ulimit -f 8 &&");
    CHECK(has(shell.read("err"), "cannot write"));
    CHECK(has(shell.read("err"), "File too large"));
    CHECK(shell.read(name) == "old");
  }
  for (const auto& file : files_in(shell.path())) CHECK(file.extension() != ".tmp");
  save(line_network(), shell / "line.flatnet");
  shell.write("one.csv", "1\n");
  for (const std::string command :
       {"predict line.flatnet one.csv", "inspect line.flatnet", "check --device host"}) {
    shell.flatnet(command, 1, R"(sh -c '"$0" "$@" >/dev/full')");
    CHECK_MESSAGE(has(shell.read("err"), "cannot write"), shell.read("err"));
  }
}

TEST_CASE("training is saved though nobody reads its progress") {
  const Shell shell;
  // Descriptor 4 is a pipe whose reader has gone.
  const std::string closed_pipe = "rm -f pipe && mkfifo pipe && exec 3<>pipe 4>pipe 3<&- && ";
  const std::string train =
      "train boxes.csv --target kind --layers 4:tanh,2:softmax --epochs 3 --device host -o ";
  shell.flatnet(train + "heard.flatnet");
  shell.flatnet(train + "piped.flatnet", 0, closed_pipe + R"(sh -c '"$0" "$@" 2>&4')");
  shell.flatnet(train + "full.flatnet", 0, R"(sh -c '"$0" "$@" 2>/dev/full')");
  shell.flatnet(train + "unreported.flatnet", 1, closed_pipe + R"(sh -c '"$0" "$@" >&4')");
  for (const char* name : {"piped.flatnet", "full.flatnet", "unreported.flatnet"})
    CHECK(shell.read(name) == shell.read("heard.flatnet"));
  // Like any filter, `predict` just ends.
  shell.flatnet("predict heard.flatnet boxes.csv", 128 + SIGPIPE,
                closed_pipe + R"(sh -c '"$0" "$@" >&4; exit $?')");
}

TEST_CASE("a missing or unwritable home folder costs only the caches") {
  const Shell shell;
  save(line_network(), shell / "line.flatnet");
  shell.write("one.csv", "1\n");
  const std::string predict = "predict line.flatnet one.csv --raw";
  // Not even root can make a folder below a file.
  const std::string unwritable =
      "env -u XDG_CACHE_HOME -u FLATNET_CACHE_DIR -u POCL_CACHE_DIR HOME=\"$PWD/one.csv\" ";
  for (const std::string& home :
       {unwritable, std::string("env -u XDG_CACHE_HOME -u FLATNET_CACHE_DIR -u HOME ")}) {
    check_equal(numbers_in(shell.flatnet(predict, 0, home)), {3});
    check_equal(
        numbers_in(shell.flatnet(predict + " --device opencl", 0, home + "POCL_CACHE_DIR=\"$PWD/pocl\"")),
        {3});
  }
  shell.flatnet(predict + " --device opencl", 1, unwritable + "OCL_ICD_VENDORS=pocl.icd");
  CHECK(has(shell.read("err"), "POCL_CACHE_DIR"));
}

TEST_CASE("a planted leak is seen, however small and however it grows" * doctest::skip(sanitized)) {
  std::vector<void*> pointers;
  CHECK(!leaves_memory_flat([&] { pointers.push_back(nullptr); }));
  std::list<char> nodes;
  CHECK(!leaves_memory_flat([&] { nodes.push_back(0); }));
}

TEST_CASE("thousands of evaluators and trainers leave no memory behind" * doctest::test_suite("long")) {
  const Dataset data{tensor({1}, {1, 1}), tensor({0}, {1, 1})};
  std::vector<Way> ways = default_ways();
  ways.push_back({opencl_devices()[0], {.style = Style::gpu, .products = Products::clblast}, "CLBlast"});
  for (const Way& way : ways) {
    INFO(way.name);
    CHECK(leaves_memory_flat([&] {
      check_equal(run(Evaluator(line_network(), way.device, way.schedule), {1}), {3});
      if (way.schedule == Schedule{})
        check_equal(Trainer(line_network(), {}, way.device).gradient(data).weights, {6, 6});
    }));
  }
}

TEST_CASE("adopted contexts leave no memory behind") {
  const Setting no_cache("FLATNET_CACHE_DIR", "");
  CHECK(leaves_memory_flat(
      [] { check_equal(values(tensor({1}, {1, 1}, DType::f32, fresh_device(true))), {1}); }));
  // Each of these builds. CLBlast would keep over a megabyte of each context.
  const double growth = heap_growth(50, [] {
    const Schedule through_clblast{Path::layered, Style::gpu, Products::clblast};
    check_equal(run(Evaluator(line_network(), fresh_device(true), through_clblast), {1}), {3});
  });
  CHECK(growth < 50 * (64 << 10));
}

TEST_CASE("predicting takes little more memory than the model's weights as doubles" *
          doctest::skip(sanitized)) {
  const Shell shell;
  constexpr std::size_t inputs = 2500;
  // 100 MB in float32, nearly all in one matrix.
  const Network network = Network::input(inputs).dense(10000, "relu").dense(1).build();
  std::string row = "1";
  for (std::size_t i = 1; i < inputs; ++i) row += ",1";
  shell.write("row.csv", row + "\n");
  const Values expected = run(Evaluator(network, Device::host()), Values(inputs, 1));
  std::vector<std::string> names{"large.flatnet"};
  if (FLATNET_HAS_ONNX) names.emplace_back("large.onnx");
  for (const std::string& name : names) {
    INFO(name);
    save(network, shell / name);
    check_close(numbers_in(shell.flatnet("predict " + name + " row.csv --raw --device host", 0,
                                         "/usr/bin/time -o peak -f %M")),
                expected, 1e-7);
    CHECK(numbers_in(shell.read("peak")).at(0) * 1024 < 1.25 * 8 * 25e6);
  }
}
