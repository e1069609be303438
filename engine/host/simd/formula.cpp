// Evaluates a `Formula` without generated code. It applies one operation at a time to a block of elements
// that fits the first-level cache.
#include <bit>

#include "core/limits.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/formula.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "host/simd/math-inl.hpp"
#include "host/simd/slices-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

using expr::Op;

/// How a pass treats memory that is too large for any cache.
template <class T>
struct Streaming {
  bool writes;                         ///< The pass's stores bypass the caches.
  std::span<const T* const> upcoming;  ///< Inputs to fetch meanwhile.
};

template <Op op, class V>
HWY_INLINE V apply(V a, V b, V c) {
  if constexpr (op == Op::power) {
    return math::power(a, b);
  } else if constexpr (op == Op::fmod) {
    return math::by_lane(a, b, [](hn::TFromV<V> x, hn::TFromV<V> y) { return std::fmod(x, y); });
  } else {
    return math::apply<op, math::Real<hn::TFromV<V>>>(a, b, c).v;
  }
}

/// Applies one operation to one block. A block may be very short, so the arguments are few enough to pass in
/// the processor's registers.
template <Op op, class T>
void run_pass(const Operand<T>* registers, const Formula::Instruction& instruction, std::size_t count,
              const Streaming<T>* streaming) {
  const Operand<T> a = registers[instruction.operands[0]];
  const Operand<T> b = registers[instruction.operands[1]];
  const Operand<T> c = registers[instruction.operands[2]];
  const Operand<T> to = registers[instruction.result];
  T* const out = to.data;
  constexpr std::size_t operands = arity(op);
  const auto results = [=](std::size_t i, std::size_t left) __attribute__((always_inline)) HWY_ATTR {
    const Vector<T> first = a.at(i, left);
    return apply<op>(first, operands > 1 ? b.at(i, left) : first, operands > 2 ? c.at(i, left) : first);
  };
  const std::size_t whole = count / lanes<T> * lanes<T>;
  std::size_t i = 0;
  if (HWY_UNLIKELY(streaming != nullptr)) {
    const auto [writes, upcoming] = *streaming;
    for (; i < whole; i += lanes<T>) {
      for (const T* const input : upcoming) prefetch_ahead(input + i);
      const Vector<T> result = results(i, lanes<T>);
      writes ? hn::Stream(result, Tag<T>(), out + i) : hn::StoreU(result, Tag<T>(), out + i);
    }
  }
#pragma GCC unroll 2
  for (; i < whole; i += lanes<T>) hn::StoreU(results(i, lanes<T>), Tag<T>(), out + i);
  if (i < count) store(results(i, count - i), out + i, count - i + to.slack);
}

/// Returns the `run_pass` of each operation. An operation without operands copies.
template <class T, std::size_t... code>
constexpr auto all_passes(std::index_sequence<code...> /*codes*/) {
  return std::array{&run_pass < arity(static_cast<Op>(code)) == 0 ? Op::input : static_cast<Op>(code),
                    T > ...};
}

/// Takes one block of elements at a time through a formula. Every register has a block of scratch.
template <class T>
class FormulaRunner {
 public:
  explicit FormulaRunner(const FormulaCall<T>& call)
      : call_(call),
        formula_(*call.formula),
        scratch_(thread_scratch(ScratchUse::registers)
                     .get<T>(formula_.registers * (stride + sizeof(Operand<T>) / sizeof(T)) +
                             formula_.reductions.size() * partials_capacity<T>)),
        partials_(scratch_ + formula_.registers * stride),
        registers_(
            reinterpret_cast<Operand<T>*>(partials_ + formula_.reductions.size() * partials_capacity<T>)),
        run_(call.axis.inner > 1 ? call.axis.inner : call.axis.length) {}

  void run() {
    for (std::size_t id = 0; id < formula_.registers; ++id)
      registers_[id] = {block_of(id), none, id < formula_.inputs + formula_.outputs ? 0 : lanes<T>};
    for (const auto& [node, place] : formula_.uniforms)
      repeat(place, static_cast<T>(node.op == Op::constant ? node.value : call_.scalars[node.index]));
    const ir::AxisView axis = call_.axis;
    const std::size_t runs = axis.inner > 1 ? axis.outer * axis.length : axis.outer;
    if (run_ <= block || (formula_.is_one_pass && runs == 1 && !call_.stream)) {
      const std::size_t most = runs == 1 || runs * run_ <= block ? runs : block / run_;
      for (std::size_t first = 0; first < runs; first += most)
        run_block({axis, first, std::min(most, runs - first), 0, run_});
    } else {
      run_long(runs, axis.inner > 1 ? axis.length : 1);
    }
    if (call_.stream) hwy::FlushStream();
  }

 private:
  using Access = typename FormulaCall<T>::Input::Access;
  static constexpr std::size_t block = block_bytes / sizeof(T);
  /// Filling a block may write up to a vector past its end.
  static constexpr std::size_t stride = block + 64 / sizeof(T);

  [[nodiscard]] T* block_of(std::size_t id) const { return scratch_ + id * stride; }

  void repeat(std::size_t id, T value) const {
    hn::StoreU(splat(value), Tag<T>(), block_of(id));
    registers_[id] = {block_of(id), 0, lanes<T>};
  }

  /// Cuts each run into blocks. The `height` runs that make up the same slices are taken one after another.
  void run_long(std::size_t runs, std::size_t height) const {
    // Streaming stores need alignment, which a short first block brings about.
    const std::size_t misaligned = reinterpret_cast<std::uintptr_t>(call_.outputs[0]) / sizeof(T) % lanes<T>;
    for (std::size_t first = 0; first < runs; first += height) {
      for (std::size_t column = 0, count = 0; column < run_; column += count) {
        count = std::min(call_.stream && column == 0 && misaligned != 0 ? lanes<T> - misaligned : block,
                         run_ - column);
        for (std::size_t own = first; own < first + height; ++own)
          run_block({call_.axis, own, 1, column, count});
      }
    }
  }

  HWY_INLINE void bind_input(std::size_t id, const ElementBlock& part, std::size_t start) const {
    const auto& input = call_.inputs[id];
    switch (input.access) {
      case Access::element: registers_[id].data = const_cast<T*>(input.data) + start; return;
      case Access::single: return repeat(id, *input.data);
      case Access::channel:
        return broadcast_channels(input.data, input.channels, call_.channel_run, start, part.size(),
                                  block_of(id));
      case Access::slice:
        if (part.axis.inner == 1 && part.runs == 1) return repeat(id, input.data[part.first_run]);
        // With a row in each lane, the mask alone repeats a row's one value for every unit.
        if (part.axis.outer == 1 && part.axis.inner > 1 && part.columns == run_ &&
            std::has_single_bit(run_) && run_ >= lanes<T>) {
          registers_[id] = {const_cast<T*>(input.data), run_ - 1, 0};
          return;
        }
        return broadcast_slices(input.data, part, block_of(id));
    }
  }

  HWY_INLINE void run_instruction(const Formula::Instruction& each, std::size_t count,
                                  const Streaming<T>* streaming = nullptr) const {
    static constexpr auto passes = all_passes<T>(std::make_index_sequence<expr::op_count>());
    // An indirect call costs as much as a narrow tile's whole pass, so the commonest operations are called by
    // name.
    if (each.op == Op::multiply) return run_pass<Op::multiply>(registers_, each, count, streaming);
    if (each.op == Op::add) return run_pass<Op::add>(registers_, each, count, streaming);
    if (each.op == Op::subtract) return run_pass<Op::subtract>(registers_, each, count, streaming);
    passes[static_cast<std::size_t>(each.op)](registers_, each, count, streaming);
  }

  /// Each pass fetches one input's next values, so that memory stays busy through all of them.
  HWY_NOINLINE void run_streaming(std::size_t start, std::size_t count) const {
    std::array<const T*, limits::map_operands> upcoming;
    std::size_t unfetched = 0;
    for (const auto& input : call_.inputs) {
      if (input.access == Access::element) upcoming[unfetched++] = input.data + start;
    }
    for (const Formula::Instruction& each : formula_.instructions) {
      const bool last = each.result == formula_.inputs;
      const std::size_t fetched = last ? unfetched : std::min<std::size_t>(unfetched, 1);
      unfetched -= fetched;
      const Streaming<T> streaming{last, std::span(upcoming).subspan(unfetched, fetched)};
      run_instruction(each, count, last || fetched > 0 ? &streaming : nullptr);
    }
    const Streaming<T> writing{true, {}};
    for (const Formula::Instruction& each : formula_.late_copies) run_instruction(each, count, &writing);
  }

  void run_block(const ElementBlock& part) const {
    const std::size_t start = part.first_run * run_ + part.first_column;
    for (std::size_t id = 0; id < formula_.inputs; ++id) bind_input(id, part, start);
    for (std::size_t id = 0; id < formula_.outputs; ++id)
      registers_[formula_.inputs + id].data = call_.outputs[id] + start;
    if (call_.stream) return run_streaming(start, part.size());
    for (const Formula::Instruction& each : formula_.instructions) run_instruction(each, part.size());
    T* partials = partials_;
    for (const auto& each : formula_.reductions) {
      const Reduced<T> values{registers_[each.from], each.factor ? &registers_[*each.factor] : nullptr};
      const SliceTotals<T> totals{sum_order(call_.row_axis, lanes<T>, sizeof(T)), call_.outputs[each.output],
                                  block_of(formula_.inputs + each.output), partials};
      reduce_slices(each.kind, values, part, totals);
      partials += partials_capacity<T>;
    }
    for (const Formula::Instruction& each : formula_.late_copies) run_instruction(each, part.size());
  }

  const FormulaCall<T>& call_;
  const Formula& formula_;
  T* scratch_;
  T* partials_;
  Operand<T>* registers_;
  std::size_t run_;  ///< The length of a run, as `ElementBlock` defines it.
};

template <class T>
void run_formula(const FormulaCall<T>& call) {
  FormulaRunner(call).run();
}

}  // namespace
}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

FLATNET_KERNEL(evaluate, FormulaCall, run_formula)
