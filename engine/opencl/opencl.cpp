#include "opencl/opencl.hpp"

#include "core/fail.hpp"
#include "opencl/generator.hpp"
#include "opencl/operations.hpp"
#include "opencl/pinned_stream.hpp"
#include "opencl/pipelines.hpp"
#include "opencl/scatter.hpp"

namespace flatnet::opencl {
namespace {

class OpenClBackend final : public Backend {
 public:
  OpenClBackend(std::shared_ptr<Runtime> runtime, DeviceInfo info)
      : Backend(std::move(info)),
        owner_(std::move(runtime)),
        runtime_(*owner_),
        operations_(*this, runtime_) {}

  [[nodiscard]] Runtime& runtime() const { return runtime_; }

  [[nodiscard]] std::shared_ptr<Backend> with_info(DeviceInfo info) const override {
    return std::make_shared<OpenClBackend>(owner_, std::move(info));
  }
  [[nodiscard]] DeviceCounters counters() const override { return runtime_.counters(); }
  void finish() override { runtime_.finish(); }
  std::shared_ptr<void> borrow(const Matrix& on_host, bool written) override {
    if (!info().shared_memory) return nullptr;
    const std::size_t element = size_of(on_host.type);
    return runtime_.borrow(static_cast<std::byte*>(on_host.memory) + on_host.offset * element,
                           on_host.size() * element, written);
  }
  std::unique_ptr<Stream> stream() override {
    return info().shared_memory ? nullptr : pinned_stream(*this, runtime_);
  }
  void copy(const Matrix& from, const Matrix& to) override { runtime_.copy(from, to); }
  void zero(const Matrix& matrix) override { runtime_.zero(matrix); }

  void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
           const Matrix& out) override {
    for (const Matrix& input : inputs) check_readable(input);
    check_writable(out);
    operations_.map(program, inputs, scalars, out);
  }
  void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out) override {
    for (const Matrix& input : {x, reduction.factor}) check_readable(input);
    operations_.reduce(reduction, x, out);
  }
  void gemm(const Gemm& gemm) override {
    for (const Matrix& input : {gemm.a, gemm.b}) check_readable(input);
    operations_.gemm(gemm);
  }
  void transpose(const Matrix& from, const Matrix& to, bool lower_only) override {
    check_readable(from);
    check_writable(to);
    operations_.transpose(from, to, lower_only);
  }
  void update(const Update& update) override { operations_.update(update); }

  std::unique_ptr<Pipeline> compile(const Plan& plan) override {
    return plan.path() == Path::table ? interpreter_pipeline(plan, *this, runtime_)
                                      : fused_pipeline(plan, *this, runtime_);
  }
  std::unique_ptr<StepRunner> compile_steps(const Plan& plan) override {
    return layered_steps(plan, *this, runtime_);
  }
  std::unique_ptr<ScatterRunner> compile_scatter(const Plan& plan, const Scatter& scatter) override {
    return scatter_runner(plan, scatter, *this, runtime_);
  }
  [[nodiscard]] std::string source(const Plan& plan) const override {
    return plan.path() == Path::table ? interpreter_source(plan) : generate(plan).text;
  }

 private:
  std::shared_ptr<void> allocate_checked(std::size_t bytes) override { return runtime_.allocate(bytes); }

  std::shared_ptr<Runtime> owner_;
  Runtime& runtime_;
  Operations operations_;
};

std::vector<std::shared_ptr<Backend>> make_backends() {
  std::vector<std::shared_ptr<Backend>> all;
  for (const auto& runtime : Runtime::all())
    all.push_back(std::make_shared<OpenClBackend>(runtime, runtime->info()));
  return all;
}

}  // namespace

const std::vector<std::shared_ptr<Backend>>& backends() {
  // Never destroyed, like their runtimes.
  static const auto& all = *new std::vector<std::shared_ptr<Backend>>(make_backends());
  return all;
}

std::shared_ptr<Backend> backend_for(void* queue) {
  const std::shared_ptr<Runtime> runtime = Runtime::on_queue(queue);
  return std::make_shared<OpenClBackend>(runtime, runtime->info());
}

Runtime& runtime_behind(Backend& backend) {
  if (backend.is_host()) fail("the host is not an OpenCL device");
  return static_cast<OpenClBackend&>(backend).runtime();
}

}  // namespace flatnet::opencl
