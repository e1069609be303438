#include <cstring>

#include "core/limits.hpp"
#include "host/kernels.hpp"
#include "host/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/cells.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "host/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace flatnet::host::HWY_NAMESPACE {
namespace {

using expr::Op;

/// Long enough to hide the cost of choosing an operation, short enough for the first-level cache.
constexpr std::size_t block_bytes = 2048;

template <class T>
struct Operand {
  const T* data;
  std::size_t mask;  ///< 0 for a repeated value, so that every index reads the same vector.
};

/// One operation on one block.
template <class T>
struct Pass {
  std::array<Operand<T>, 3> operands;
  T* out;
  std::size_t count;
  bool stream;
  std::span<const T* const> upcoming{};  ///< Inputs to fetch from memory meanwhile.
};

template <class V, class Mask>
HWY_INLINE V truth(Mask mask) {
  return hn::IfThenElseZero(mask, math::constant<V>(1));
}

template <class V>
HWY_INLINE auto is_true(V x) {
  return hn::Not(hn::Eq(x, math::constant<V>(0)));
}

template <Op op, class V>
HWY_INLINE V apply(V a, V b, V c) {
  if constexpr (op == Op::input) return a;
  if constexpr (op == Op::negate) return hn::Neg(a);
  if constexpr (op == Op::abs) return hn::Abs(a);
  if constexpr (op == Op::sign) {
    return hn::IfThenElse(hn::Gt(hn::Abs(a), math::constant<V>(0)), hn::CopySign(math::constant<V>(1), a), a);
  }
  if constexpr (op == Op::floor) return hn::Floor(a);
  if constexpr (op == Op::sqrt) return hn::Sqrt(a);
  if constexpr (op == Op::exp) return math::exp(a);
  if constexpr (op == Op::expm1) return math::expm1(a);
  if constexpr (op == Op::log) return math::log(a);
  if constexpr (op == Op::log1p) return math::log1p(a);
  if constexpr (op == Op::sin) return math::sin(a);
  if constexpr (op == Op::cos) return math::cos(a);
  if constexpr (op == Op::tanh) return math::tanh(a);
  if constexpr (op == Op::sigmoid) return math::sigmoid(a);
  if constexpr (op == Op::softplus) return math::softplus(a);
  if constexpr (op == Op::erf) return math::erf(a);
  if constexpr (op == Op::relu) return relu(a);
  if constexpr (op == Op::add) return hn::Add(a, b);
  if constexpr (op == Op::subtract) return hn::Sub(a, b);
  if constexpr (op == Op::multiply) return hn::Mul(a, b);
  if constexpr (op == Op::divide) return hn::Div(a, b);
  if constexpr (op == Op::power) return math::power(a, b);
  if constexpr (op == Op::min) return smaller(a, b);
  if constexpr (op == Op::max) return larger(a, b);
  if constexpr (op == Op::less) return truth<V>(hn::Lt(a, b));
  if constexpr (op == Op::less_equal) return truth<V>(hn::Le(a, b));
  if constexpr (op == Op::equal) return truth<V>(hn::Eq(a, b));
  if constexpr (op == Op::not_equal) return truth<V>(hn::Not(hn::Eq(a, b)));
  if constexpr (op == Op::logical_and) return truth<V>(hn::And(is_true(a), is_true(b)));
  if constexpr (op == Op::logical_or) return truth<V>(hn::Or(is_true(a), is_true(b)));
  if constexpr (op == Op::gate) return gate(a, b);
  if constexpr (op == Op::select) return hn::IfThenElse(is_true(a), b, c);
}

/// The results from `i` on, where `left` values remain.
template <Op op, class T>
HWY_INLINE Vector<T> results(const Pass<T>& pass, std::size_t i, std::size_t left) {
  const auto operand = [&](std::size_t which) HWY_ATTR {
    if (which >= std::max<std::size_t>(arity(op), 1)) return splat(T{0});
    return load(pass.operands[which].data + (i & pass.operands[which].mask), left);
  };
  return apply<op>(operand(0), operand(1), operand(2));
}

template <Op op, class T>
void run_pass(const Pass<T>& given) {
  const Pass<T> pass = given;
  const std::size_t whole = pass.count / lanes<T> * lanes<T>;
  std::size_t i = 0;
  if (pass.stream || !pass.upcoming.empty()) {
    for (; i < whole; i += lanes<T>) {
      for (const T* const input : pass.upcoming) prefetch_ahead(input + i);
      const Vector<T> result = results<op>(pass, i, lanes<T>);
      if (pass.stream) {
        hn::Stream(result, Tag<T>(), pass.out + i);
      } else {
        hn::StoreU(result, Tag<T>(), pass.out + i);
      }
    }
  }
#pragma GCC unroll 2
  for (; i < whole; i += lanes<T>) hn::StoreU(results<op>(pass, i, lanes<T>), Tag<T>(), pass.out + i);
  if (i < pass.count) store(results<op>(pass, i, pass.count - i), pass.out + i, pass.count - i);
}

/// The pass of each operation. That of a leaf copies.
template <class T, std::size_t... code>
constexpr auto pass_table(std::index_sequence<code...> /*codes*/) {
  return std::array{&run_pass < arity(static_cast<Op>(code)) == 0 ? Op::input : static_cast<Op>(code),
                    T > ...};
}

template <class T>
class Interpreter {
 public:
  explicit Interpreter(const Cells<T>& cells)
      : cells_(cells),
        nodes_(cells.formula->program.nodes),
        scratch_(thread_scratch(ScratchUse::registers).get<T>(cells.formula->block_count * block)) {}

  void run() {
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      const expr::Node& node = nodes_[id];
      if (node.op == Op::constant) repeat(id, static_cast<T>(node.value));
      if (node.op == Op::scalar) repeat(id, static_cast<T>(cells_.scalars[node.index]));
      if (node.op == Op::input && cells_.inputs[node.index].repeated)
        repeat(id, *cells_.inputs[node.index].data);
    }
    // Streaming stores need alignment, which a short first block brings about.
    const std::size_t misaligned = reinterpret_cast<std::uintptr_t>(cells_.outputs[0]) / sizeof(T) % lanes<T>;
    std::size_t start = cells_.stream && misaligned != 0 ? std::min(cells_.count, lanes<T> - misaligned) : 0;
    if (start != 0) run_block(0, start);
    for (; start < cells_.count; start += block) run_block(start, std::min(block, cells_.count - start));
    if (cells_.stream) hwy::FlushStream();
  }

 private:
  static constexpr std::size_t block = block_bytes / sizeof(T);

  [[nodiscard]] T* block_of(std::size_t id) const { return scratch_ + cells_.formula->blocks[id] * block; }
  void repeat(std::size_t id, T value) const { hn::StoreU(splat(value), Tag<T>(), block_of(id)); }

  [[nodiscard]] Operand<T> operand(expr::Id id, std::size_t start) const {
    const expr::Node& node = nodes_[id];
    if (node.op == Op::input && !cells_.inputs[node.index].repeated)
      return {cells_.inputs[node.index].data + start, none};
    return {block_of(id), arity(node.op) == 0 ? 0 : none};
  }

  void run_block(std::size_t start, std::size_t count) const {
    static constexpr auto passes =
        pass_table<T>(std::make_index_sequence<static_cast<std::size_t>(Op::select) + 1>());
    const std::vector<expr::Id>& outputs = cells_.formula->program.outputs;
    // A single result goes straight to its place. Several wait, since they may overwrite inputs.
    const bool direct = outputs.size() == 1 && arity(nodes_.back().op) > 0;
    // Each pass fetches one input's next values, so that memory stays busy through all of them.
    std::array<const T*, limits::map_operands> upcoming;
    std::size_t unfetched = 0;
    for (const auto& input : cells_.inputs) {
      if (cells_.stream && !input.repeated) upcoming[unfetched++] = input.data + start;
    }
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      const expr::Node& node = nodes_[id];
      if (arity(node.op) == 0) continue;
      const bool last = direct && id + 1 == nodes_.size();
      Pass<T> pass{{}, last ? cells_.outputs[0] + start : block_of(id), count, last && cells_.stream};
      for (std::size_t which = 0; which < arity(node.op); ++which)
        pass.operands[which] = operand(node.operands[which], start);
      const std::size_t fetched = last ? unfetched : std::min<std::size_t>(unfetched, 1);
      unfetched -= fetched;
      pass.upcoming = std::span(upcoming).subspan(unfetched, fetched);
      passes[static_cast<std::size_t>(node.op)](pass);
    }
    for (std::size_t which = 0; !direct && which < outputs.size(); ++which) {
      passes[0]({{operand(outputs[which], start)}, cells_.outputs[which] + start, count, cells_.stream});
    }
  }

  const Cells<T>& cells_;
  const std::vector<expr::Node>& nodes_;
  T* scratch_;
};

}  // namespace

void evaluate(Typed<Cells> cells) {
  cells.pass_to([](const auto* arguments) HWY_ATTR { Interpreter(*arguments).run(); });
}

}  // namespace flatnet::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flatnet::host {

HWY_EXPORT(evaluate);

void evaluate(Typed<Cells> cells) { HWY_DYNAMIC_DISPATCH(evaluate)(cells); }

Formula::Formula(expr::Program source) : program(std::move(source)), blocks(program.nodes.size()) {
  const auto operands = [&](std::size_t id) {
    return std::span(program.nodes[id].operands).first(arity(program.nodes[id].op));
  };
  std::vector<std::size_t> last_use(program.nodes.size());
  for (std::size_t id = 0; id < program.nodes.size(); ++id) {
    for (const expr::Id operand : operands(id)) last_use[operand] = id;
  }
  for (const expr::Id output : program.outputs) last_use[output] = none;
  // Leaves are set once for all blocks, so theirs are never shared.
  std::vector<std::uint32_t> free;
  for (std::size_t id = 0; id < program.nodes.size(); ++id) {
    for (const expr::Id operand : operands(id)) {
      if (last_use[operand] != id || operands(operand).empty()) continue;
      free.push_back(blocks[operand]);
      last_use[operand] = none;
    }
    if (free.empty() || operands(id).empty()) free.push_back(static_cast<std::uint32_t>(block_count++));
    blocks[id] = free.back();
    free.pop_back();
  }
}

}  // namespace flatnet::host
#endif
