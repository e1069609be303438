// These run with the faulty driver preloaded.
#include <set>

#include "dispatch/choice.hpp"
#include "support/faults.hpp"

using namespace support;

namespace {

using StruckCalls = std::set<std::string>;

/// Whether `work` went through while the plan held. If not, its error must name the device.
bool survives(const FaultPlan& plan, const std::function<void()>& work, std::string& struck) {
  std::string message;
  fault_plan() = plan;
  try {
    work();
  } catch (const Error& error) {
    message = error.what();
  }
  struck = std::exchange(fault_plan(), {}).struck;
  if (message.empty()) return true;
  INFO(struck, ": ", message);
  CHECK(!struck.empty());
  CHECK(
      (message.find("on opencl:") != std::string::npos || message.find("on adopted:") != std::string::npos));
  return false;
}

/// Gives `round` a way to run its work with the first call failing, then the second, until none is left. Each
/// failure comes once alone, and once with all later calls failing too.
StruckCalls for_each_failing_call(
    const std::function<void(const std::function<bool(const std::function<void()>&)>&)>& round,
    const std::vector<bool>& lastings = {false, true}) {
  StruckCalls calls;
  for (const bool lasting : lastings) {
    std::string struck = "?";
    for (std::size_t spared = 0; !struck.empty(); ++spared) {
      INFO("after ", spared, " calls, lasting: ", lasting);
      round([&](const std::function<void()>& work) {
        return survives({"fail", "", spared, lasting}, work, struck);
      });
      calls.insert(struck);
    }
  }
  return calls;
}

void check_struck(const StruckCalls& calls, const StruckCalls& expected) {
  for (const std::string& call : expected) CHECK_MESSAGE(calls.contains(call), call);
}

Problem fault_problem() {
  Random random(71);
  return make_problem(Network::input(3).dense(5, "tanh").dense(2), Loss::mean_squared, DType::f32, 9, random);
}

/// Three launches for the problem's rows, so that a failure can come between them.
Schedule in_launches(Path path) { return {.path = path, .products = Products::generated, .launch_rows = 4}; }

void check_same_training(const Trainer& trainer, const Trainer& expected) {
  CHECK(trainer.state().steps == expected.state().steps);
  check_equal(trainer.network().flat().weights, expected.network().flat().weights);
  check_equal(trainer.state().moments, expected.state().moments);
}

}  // namespace

TEST_SUITE("failing calls" * doctest::skip()) {
  TEST_CASE("an evaluator is made again after any failure in its first build") {
    const Setting no_cache("FLATNET_CACHE_DIR", "");
    const auto round = [](const auto& attempt) {
      const Device device = fresh_device();
      const auto work = [&] { check_equal(run(Evaluator(line_network(), device), {1}), {3}); };
      if (!attempt(work)) work();
    };
    check_struck(for_each_failing_call(round, {false}),
                 {"clCreateBuffer", "clCreateProgramWithSource", "clBuildProgram", "clCreateKernel",
                  "clGetKernelWorkGroupInfo"});
  }

  TEST_CASE("an evaluator gives the right answer after any failed call") {
    const Problem problem = fault_problem();
    const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
    for (const Path path : {Path::fused, Path::layered}) {
      const StruckCalls calls = for_each_failing_call([&](const auto& attempt) {
        const Evaluator evaluator(problem.network, opencl_devices()[0], in_launches(path));
        const auto work = [&] {
          check_close(run(evaluator, problem.inputs), expected, tolerance(DType::f32));
        };
        attempt(work);
        work();
      });
      check_struck(calls, {"clCreateBuffer", "clSetKernelArg", "clEnqueueNDRangeKernel",
                           "clEnqueueWriteBuffer", "clEnqueueReadBuffer"});
    }
  }

  TEST_CASE("a stream gives the right answer after any failed call") {
    const Evaluator evaluator(line_network(), posing_gpu(), {.launch_rows = 20'000, .group_size = 4});
    const Values inputs = Random(73).integers(40'000);
    Values expected = inputs;
    for (double& value : expected) value = 2 * value + 1;
    const auto work = [&] { check_equal(run(evaluator, inputs), expected); };
    const auto round = [&](const auto& attempt) {
      attempt(work);
      work();
    };
    check_struck(for_each_failing_call(round, {false}),
                 {"clEnqueueMarkerWithWaitList", "clEnqueueBarrierWithWaitList"});
  }

  TEST_CASE("a trainer keeps every whole step through any failed call") {
    const Problem problem = fault_problem();
    const Dataset data = problem.dataset();
    for (const TrainOptions& options :
         {TrainOptions{.schedule = in_launches(Path::fused)},
          TrainOptions{.schedule = in_launches(Path::fused), .clip_norm = 0.1},
          TrainOptions{.optimizer = IRprop{}, .schedule = in_launches(Path::fused)}}) {
      Trainer expected(problem.network, options, opencl_devices()[0]);
      expected.fit(data, {.epochs = 3});
      const StruckCalls calls = for_each_failing_call([&](const auto& attempt) {
        std::optional<Trainer> trainer;
        const auto make = [&] { trainer.emplace(problem.network, options, opencl_devices()[0]); };
        attempt([&] {
          make();
          trainer->fit(data, {.epochs = 2});
        });
        if (!trainer) make();
        // An epoch is one step here.
        trainer->fit(data, {.epochs = 3 - trainer->state().steps});
        check_same_training(*trainer, expected);
      });
      check_struck(
          calls, {"clCreateBuffer", "clEnqueueFillBuffer", "clEnqueueCopyBuffer", "clEnqueueNDRangeKernel"});
    }
  }

  TEST_CASE("no part of a failed gradient, backward pass or step reaches the weights") {
    const Problem problem = fault_problem();
    const Dataset data = problem.dataset();
    const auto made = [&] {
      return Trainer(problem.network, {.schedule = in_launches(Path::fused), .clip_norm = 0.1},
                     opencl_devices()[0]);
    };
    const auto take_step = [&](Trainer& trainer) {
      trainer.backward(data.inputs, data.targets);
      trainer.step();
    };
    Trainer expected = made();
    take_step(expected);
    for_each_failing_call([&](const auto& attempt) {
      Trainer trainer = made();
      if (!attempt([&] { take_step(trainer); })) {
        check_error([&] { trainer.step(); }, {"no gradient"});
        take_step(trainer);
      }
      check_same_training(trainer, expected);
    });
    for_each_failing_call([&](const auto& attempt) {
      Trainer trainer = made();
      attempt([&] { static_cast<void>(trainer.gradient(data)); });
      take_step(trainer);
      check_same_training(trainer, expected);
    });
  }

  TEST_CASE("tensors keep their values through any failed call") {
    const Values numbers{1, 2, 3, 4, 5, 6};
    const auto round = [&](const auto& attempt) {
      const Tensor x = tensor(numbers, {2, 3}, DType::f32, opencl_devices()[0]);
      const auto work = [&] {
        const Tensor copy = x.view({}, {1, 2}).clone();
        copy.view({}, {0, 1}).copy_from(tensor({7, 8}, {2, 1}));
        check_equal(values(ops::sum(copy, Per::row)), {10, 14});
        check_equal(values(x.view({}, {2, 1})), {3, 6});
        opencl::wait_for(x.device(), {opencl::mark(x.device())});
        x.device().finish();
      };
      work();
      attempt(work);
      work();
      check_equal(values(x), numbers);
    };
    check_struck(for_each_failing_call(round),
                 {"clEnqueueCopyBufferRect", "clEnqueueWriteBufferRect", "clEnqueueReadBufferRect",
                  "clEnqueueMarkerWithWaitList", "clEnqueueBarrierWithWaitList", "clFlush", "clFinish"});
  }

  TEST_CASE("a product through CLBlast is right after any failed call") {
    const Tensor a = tensor({1, 2}, {1, 2}, DType::f32, opencl_devices()[0]);
    const Tensor b = tensor({3, 4}, {2, 1}, DType::f32, a.device());
    const auto work = [&] { check_equal(values(ops::gemm(a, b, {.products = Products::clblast})), {11}); };
    work();
    const StruckCalls calls = for_each_failing_call([&](const auto& attempt) {
      attempt(work);
      work();
    });
    check_struck(calls, {"clCreateKernel", "clEnqueueNDRangeKernel"});
  }
}

TEST_SUITE("small devices" * doctest::skip()) {
  TEST_CASE("a device without float64 says so, and does float32") {
    fault_plan() = {.hides_float64 = true};
    const Device device = fresh_device();
    Network network = line_network();
    check_equal(run(Evaluator(network, device), {1}), {3});
    network.set_precision(DType::f64);
    check_error([&] { Evaluator(network, device); }, {"has no float64"});
    check_error([&] { Trainer(network, {}, device); }, {"has no float64"});
    check_error([&] { ops::sum(tensor({1}, {1, 1}, DType::f64, device)); }, {"has no float64"});
    check_equal(run(Evaluator(network), {1}), {3});
    fault_plan() = {};
  }

  TEST_CASE("groups shrink to what the built kernels allow") {
    fault_plan() = {.kernel_group_size = 40};
    const Way way{fresh_device(), {.style = Style::gpu}, "small kernels"};
    CHECK(Evaluator(line_network(), way.device, way.schedule).plan().find("32 items a group") !=
          std::string::npos);
    check_gradient(fault_problem(), {way});
    fault_plan() = {};
  }

  TEST_CASE("a kernel that spills on a GPU is planned again for fewer registers") {
    const auto holds_sums = [](std::size_t private_bytes) {
      opencl_devices();
      fault_plan() = {.private_bytes = private_bytes, .poses_as_gpu = true};
      const Device real = fresh_device();
      DeviceInfo info = real.info();
      info.item_registers = 128;
      const Way way{
          Device(real.backend()->with_info(info)), {.path = Path::fused, .group_size = 16}, "spilling"};
      const Problem problem = fault_problem();
      check_gradient(problem, {way});
      Trainer trainer(problem.network, problem.options(way.schedule), way.device);
      trainer.fit(problem.dataset(), {.epochs = 1});
      fault_plan() = {};
      return trainer.plan().find("sums held") != std::string::npos;
    };
    CHECK(holds_sums(40));
    CHECK(!holds_sums(256));
  }

  TEST_CASE("a kernel that fails is noticed, and its device is not trusted again") {
    const Evaluator evaluator(line_network(), fresh_device());
    check_equal(run(evaluator, {1}), {3});
    fault_plan() = {"abort"};
    check_error([&] { run(evaluator, {1}); }, {"a kernel on adopted:", "failed"});
    fault_plan() = {};
    check_error([&] { run(evaluator, {1}); }, {"a kernel on adopted:", "failed"});
  }

  TEST_CASE("a device without 64-bit integers is refused") {
    opencl_devices();
    fault_plan() = {.hides_longs = true};
    check_error([] { fresh_device(); }, {"64-bit integers"});
    fault_plan() = {};
  }

  TEST_CASE("a driver's own tiny limits are kept to") {
    Random random(72);
    const Problem problem = make_problem(Network::input(3).dense(40, "tanh").dense(2), Loss::mean_squared,
                                         DType::f32, 700, random);
    fault_plan() = {.group_size = 3, .local_bytes = 128, .buffer_bytes = 4096};
    const Device device = fresh_device();
    const Schedule schedule{.style = Style::gpu};
    check_close(run(Evaluator(problem.network, device, schedule), problem.inputs),
                oracle::outputs(problem.network.flat(), problem.inputs), tolerance(DType::f32));
    check_close(
        Trainer(problem.network, problem.options(schedule), device).gradient(problem.dataset()).weights,
        oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets).weights,
        tolerance(DType::f32));
    check_error([&] { Evaluator(problem.network, device, {Path::fused, Style::gpu}); },
                {"does not fit", "layered"});
    check_error([&] { Evaluator(Network::input(40).dense(40).build(), device); }, {"largest buffer is 4"});
    fault_plan() = {};
  }
}

TEST_SUITE("busy GPU" * doctest::skip()) {
  TEST_CASE("auto passes over a GPU that is busy or full") {
    const FlatNetwork network = perceptron({256, 1024, 1024, 64}).build().flat();
    const auto chosen = [&](const char* failing) {
      fault_plan() = {.action = "fail", .call = failing, .lasting = true, .poses_as_gpu = true};
      return choose_device(network, {}, {.rows = 4096, .calls = 1e6, .training = true, .data_rows = 4096})
          .info()
          .kind;
    };
    CHECK(chosen("clCreateContext") == DeviceKind::host);
    CHECK(Device().info().kind == DeviceKind::host);
    CHECK(chosen("clCreateBuffer") == DeviceKind::host);
    CHECK(chosen("clEnqueueFillBuffer") == DeviceKind::host);
    CHECK(chosen("nothing") == DeviceKind::gpu);
  }
}

TEST_SUITE("program cache" * doctest::skip()) {
  TEST_CASE("a program comes from the cache only if it is whole and its own") {
    const Folder folder;
    const Setting cache("FLATNET_CACHE_DIR", folder.path());
    // What a new process would build to scale 1 by `factor`.
    const auto builds = [](double factor) {
      const Device device = fresh_device();
      check_equal(
          values(ops::map(std::to_string(factor) + " * x", {{"x", tensor({1}, {1, 1}, DType::f32, device)}})),
          {factor});
      return device.counters().builds;
    };
    CHECK(builds(2) == 1);
    CHECK(builds(2) == 0);
    REQUIRE(files_in(folder / "programs").size() == 1);
    const std::string entry = "programs" / files_in(folder / "programs")[0].filename();
    const std::string whole = folder.read(entry);
    std::string flipped = whole;
    flipped[whole.size() - 100] ^= 1;
    for (const std::string& damaged : {whole.substr(0, whole.size() - 100), flipped}) {
      folder.write(entry, damaged);
      CHECK(builds(2) == 1);
      CHECK(builds(2) == 0);
    }
    for (const char* call : {"clCreateProgramWithBinary", "clBuildProgram"}) {
      fault_plan() = {"fail", call};
      CHECK(builds(2) == 1);
    }
    fault_plan() = {.action = "fail", .call = "clGetProgramInfo", .lasting = true, .driver_version = "99"};
    CHECK(builds(2) == 1);
    fault_plan() = {.driver_version = "99"};
    CHECK(builds(2) == 1);
    CHECK(builds(2) == 0);
    fault_plan() = {};
    CHECK(builds(2) == 0);

    const Setting unusable("FLATNET_CACHE_DIR", folder / entry / "below a file");
    CHECK(builds(2) == 1);
  }

  TEST_CASE("a redefined activation does not get the cached program") {
    const Folder folder;
    const Setting cache("FLATNET_CACHE_DIR", folder.path());
    for (const auto& [factor, builds] : {std::pair(2.0, 1), std::pair(3.0, 1), std::pair(2.0, 0)}) {
      const Device device = fresh_device();
      check_equal(run(Evaluator(line_network(1, 0, {"k * x", {{"k", factor}}}), device), {1}), {factor});
      CHECK(device.counters().builds == builds);
    }
  }
}
