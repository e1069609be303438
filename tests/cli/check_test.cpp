// `flatnet check`, with sound and with faulty drivers.
#include "support/faults.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

struct CheckShell : Shell {
  CheckShell() { save(line_network(), *this / "line.flatnet"); }

  /// The report on the host and the first OpenCL device.
  [[nodiscard]] nlohmann::json devices(const std::string& before, int status,
                                       const std::string& more = "") const {
    const auto report = nlohmann::json::parse(flatnet("check line.flatnet --json " + more, status, before));
    CHECK(report["passed"] == (status == 0));
    return report["devices"];
  }
};

}  // namespace

TEST_CASE("check passes a model on a sound driver, and the built-in set on the host") {
  const CheckShell shell;
  const nlohmann::json devices = shell.devices("", 0);
  REQUIRE(devices.size() == all_devices().size());
  for (const nlohmann::json& device : devices) {
    CHECK(device["verdict"] == "ok");
    for (const char* figure : {"outputs", "gradients"})
      CHECK(device["trials"][0][figure].get<double>() < 1e-6);
  }
  CHECK(devices[1]["trials"][0]["gradients"].get<double>() > 0);
  const std::string text = shell.flatnet("check --device host");
  for (const char* part :
       {"host", "convolution and pools", "Jacobians", "float64", "skipped: only for OpenCL"})
    CHECK(has(text, part));
  shell.refuses("check --device opencl:99", 1, "there is no device");
  shell.refuses("check absent.flatnet", 1, "No such file");
  save(line_network(1, 0, "log(x - 5)"), shell / "nan.flatnet");
  CHECK(has(shell.flatnet("check nan.flatnet --device host", 1), "nothing to compare"));
}

TEST_CASE("check names each way in which a driver goes wrong, and goes on to the next device") {
  const CheckShell shell;
  for (const auto& [plan, verdict, cause] : std::vector<std::array<std::string, 3>>{
           {"corrupt", "wrong", ""},
           {"poison", "wrong", "NaN"},
           {"crash clEnqueueWriteBuffer", "crashed", "Segmentation fault"},
           {"fail clBuildProgram", "failed", "did not build"},
           {"fail clCreateContext", "failed", "(-6)"},
           {"fail clCreateCommandQueue", "failed", "(-6)"}}) {
    INFO(plan);
    const nlohmann::json devices = shell.devices(with_faulty_driver(plan), 1, "--device opencl:0,host");
    CHECK(devices[0]["verdict"] == verdict);
    CHECK(has(devices[0]["trials"][0]["cause"], cause));
    CHECK(devices[1]["verdict"] == "ok");
    CHECK(has(shell.read("err"), "failed on 1 of 2 devices"));
  }
  const nlohmann::json stuck =
      shell.devices(with_faulty_driver("hang clGetPlatformIDs"), 1, "--device opencl --timeout 1");
  CHECK(stuck[0]["verdict"] == "hung");
  CHECK(shell.devices(with_faulty_driver("float32"), 0, "--precision f64")[1]["verdict"] == "skipped");
  CHECK(shell.devices(with_faulty_driver("float32"), 1, "--precision f64 --device opencl")[0]["verdict"] ==
        "failed");
}

TEST_CASE("check finds the driver that crashes the list, and checks the others") {
  const CheckShell shell;
  std::filesystem::create_directory(shell / "vendors");
  shell.write("vendors/broken.icd", FLATNET_CRASHING_DRIVER "\n");
  std::filesystem::copy("/etc/OpenCL/vendors/pocl.icd", shell / "vendors");
  const nlohmann::json devices = shell.devices("OCL_ICD_VENDORS=vendors", 1);
  REQUIRE(devices.size() == 4);
  CHECK(devices[0]["verdict"] == "ok");
  CHECK(devices[1]["verdict"] == "crashed");
  CHECK(devices[2]["verdict"] == "crashed");
  CHECK(has(devices[2]["driver_file"], "broken.icd"));
  CHECK(devices[3]["verdict"] == "ok");
}

TEST_CASE("a driver that cannot list its devices leaves the host") {
  const CheckShell shell;
  shell.write("one.csv", "1\n");
  for (const std::string call : {"clGetPlatformIDs", "clGetDeviceIDs", "clGetDeviceInfo"}) {
    CHECK(nlohmann::json::parse(
              shell.flatnet("check line.flatnet --json", 0, with_faulty_driver("fail " + call)))["devices"]
              .size() == 1);
    shell.flatnet("predict line.flatnet one.csv --device opencl", 1, with_faulty_driver("fail " + call));
    CHECK(has(shell.read("err"), "no OpenCL platform offers a device"));
  }
}

TEST_CASE("check passes its whole set on OpenCL, with CLBlast's large kernel" * doctest::test_suite("long")) {
  const CheckShell shell;
  const nlohmann::json trials = shell.report("check --device opencl")["devices"][0]["trials"];
  for (const nlohmann::json& trial : trials) CHECK_MESSAGE(trial["verdict"] == "ok", trial.dump());
  CHECK(std::ranges::count_if(
            trials, [](const nlohmann::json& trial) { return has(trial["name"], "large product"); }) == 2);
}
