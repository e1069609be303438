// Spreads the training of lookup weights over the threads: the scatter into their gradient, and their update.
#include <algorithm>
#include <atomic>

#include "host/lookup_marks.hpp"
#include "host/memory.hpp"
#include "host/operations.hpp"
#include "host/threads.hpp"

namespace flatnet::host {
namespace {

constexpr std::size_t listed_blocks = 512;

/// A formula takes contiguous arrays, so the blocks are gathered into scratch and then copied back.
template <class T>
void apply_formula(const Update& update, const Formula& formula, std::span<const std::uint32_t> blocks) {
  constexpr std::size_t block = LookupSums::block;
  const std::size_t count = blocks.size() * block;
  T* const staging = thread_scratch(ScratchUse::staging).get<T>(4 * listed_blocks * block);
  const std::array arrays{update.state.row<T>(0), update.state.row<T>(1), update.state.row<T>(2),
                          update.gradients.row<T>()};
  std::array<T*, 4> staged{};
  std::array<typename FormulaCall<T>::Input, 4> inputs{};
  for (std::size_t a = 0; a < arrays.size(); ++a) {
    staged[a] = staging + a * count;
    inputs[a] = {staged[a], FormulaCall<T>::Input::Access::element, 0};
    for (std::size_t k = 0; k < blocks.size(); ++k)
      std::copy_n(arrays[a] + blocks[k] * block, block, staged[a] + k * block);
  }
  const FormulaCall<T> call{&formula, inputs, update.scalars, staged.data(), {1, count}};
  evaluate(&call);
  std::fill_n(staged[Update::gradient], count, T{0});
  for (std::size_t a = 0; a < arrays.size(); ++a) {
    for (std::size_t k = 0; k < blocks.size(); ++k)
      std::copy_n(staged[a] + k * block, block, arrays[a] + blocks[k] * block);
  }
}

class ThreadedScatter final : public ScatterRunner {
 public:
  explicit ThreadedScatter(const Scatter& scatter) : scatter_(scatter) {}

  void run(const Job& job, Workspace& /*workspace*/) override {
    const ir::Lookup& lookup = scatter_.lookup;
    const std::size_t contributions =
        job.rows * lookup.bags *
        (lookup.reads_sparse_rows() ? job.inputs.non_zeros->longest_row : lookup.bag_size);
    const std::size_t threads = threads_for(contributions * (4 + lookup.features / 2));
    const std::size_t splits = scatter_.deltas.by_element ? 1 : ceil_div(threads, lookup.parts.size());
    const std::size_t tasks = lookup.parts.size() * splits;
    // The last levels of a grid take longest, so they go first. A thread's first task is the same in every
    // step.
    std::atomic<std::size_t> claimed = threads;
    in_parallel(std::min(threads, tasks), [&](Share share) {
      for (std::size_t task = share.index; task < tasks; task = claimed++) {
        const std::size_t part = lookup.parts.size() - 1 - task / splits;
        scatter_into(scatter_, job, part, Share{task % splits, splits}.of(lookup.parts[part].count));
      }
    });
  }

 private:
  const Scatter& scatter_;
};

}  // namespace

std::unique_ptr<ScatterRunner> scatter_runner(const Scatter& scatter) {
  return std::make_unique<ThreadedScatter>(scatter);
}

void update_lookups(const Update& update) {
  const LookupMarks marks(update.marks, update.gradients.columns);
  const std::span groups = marks.groups();
  const auto marked = static_cast<std::size_t>(std::ranges::count(groups, 1));
  const Formula formula = update.is_adam ? Formula() : Formula(*update.rule);
  const auto apply = [&](std::span<const std::uint32_t> blocks) {
    if (update.is_adam) return run_adam_on_blocks(update, blocks);
    with_real(update.state.type, [&]<class T>(T) { apply_formula<T>(update, formula, blocks); });
  };
  in_parallel(threads_for(marked * 512), [&](Share share) {
    std::array<std::uint32_t, listed_blocks> blocks;
    std::size_t count = 0;
    const Range own = share.of(marked);
    auto group = groups.begin();
    for (std::size_t k = 0; k < own.start + own.count; ++k, ++group) {
      if (*group == 0)
        group += static_cast<const std::uint8_t*>(
                     std::memchr(&*group, 1, static_cast<std::size_t>(groups.end() - group))) -
                 &*group;
      if (k < own.start) continue;
      if (count + LookupMarks::group_blocks > blocks.size())
        apply(std::span(blocks).first(std::exchange(count, 0)));
      count += marks.take_blocks(static_cast<std::size_t>(group - groups.begin()), &blocks[count]);
    }
    if (count > 0) apply(std::span(blocks).first(count));
  });
  std::ranges::fill(groups, 0);
}

}  // namespace flatnet::host
