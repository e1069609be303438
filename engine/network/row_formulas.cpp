#include "network/row_formulas.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "expr/parse.hpp"
#include "expr/smoothness.hpp"

namespace flatnet {
namespace {

using Leaf = RowFormulas::Leaf;

/// Resolves the names in the formulas, and gives each name that is used a leaf.
class RowScope final : public expr::Scope {
 public:
  RowScope(const Network& network, const std::vector<std::string>& columns, const Unknowns& trained)
      : network_(network) {
    const Labels& labels = network.labels();
    const auto name_all = [&](const std::vector<std::string>& names, Leaf::Kind kind) {
      for (std::size_t index = 0; index < names.size(); ++index)
        meanings_.emplace(names[index], Leaf{kind, index, {}, names[index]});
    };
    name_all(labels.inputs, Leaf::Kind::input);
    name_all(labels.classes.size() == network.outputs() ? labels.classes : labels.targets,
             Leaf::Kind::output);
    for (const std::string& name : columns) {
      if (std::ranges::count(labels.inputs, name) == 0)
        meanings_.emplace(name, Leaf{Leaf::Kind::column, 0, {}, name});
    }
    for (std::size_t index = 0; index < trained.size(); ++index)
      meanings_.emplace(trained[index].first, Leaf{Leaf::Kind::unknown, index, {}, trained[index].first});
    for (const auto& [name, value] : network.unknowns()) {
      if (std::ranges::count(trained, name, &Unknowns::value_type::first) == 0)
        meanings_.emplace(name, Leaf{Leaf::Kind::unknown, none, {}, name});
    }
  }

  std::optional<expr::Id> find(std::string_view name) override {
    const Leaf* const meaning = only_meaning(name);
    if (meaning == nullptr) return std::nullopt;
    if (meaning->index != none) return id_of(*meaning);
    return graph_.constant(
        std::ranges::find(network_.unknowns(), name, &Unknowns::value_type::first)->second);
  }

  // Applies the chain rule over the leaves that the value depends on.
  expr::Id differentiate(expr::Id value, std::string_view variable) override {
    const Leaf* const by = only_meaning(variable);
    if (by == nullptr || by->kind != Leaf::Kind::input)
      fail("{} is not an input; the model's are {}", quote(variable),
           quote(fmt::format("{}", fmt::join(network_.labels().inputs, ", "))));
    const expr::Id zero = graph_.constant(0);
    expr::Id total = zero;
    expr::Program alone = graph_.program({value});
    nodes_ += alone.nodes.size() * alone.input_count();
    if (nodes_ > most_nodes) fail("its derivatives make it too long");
    const std::vector<std::size_t> read = alone.drop_unread_inputs();
    if (expr::may_jump(alone)) {
      std::vector<bool> varies;
      varies.reserve(read.size());
      for (const std::size_t index : read)
        varies.push_back(leaves_[index].kind == Leaf::Kind::output || leaves_[index] == *by);
      differentiated_.push_back({std::move(alone), std::move(varies), by->text, std::string(formula_)});
    }
    for (const std::size_t index : read) {
      const expr::Id slope = expr::differentiate(graph_, value, graph_.input(index), {});
      const expr::Id change = slope == zero ? zero : leaf_change(leaves_[index], *by);
      if (change == zero) continue;
      const expr::Id term = graph_.apply(expr::Op::multiply, slope, change);
      total = total == zero ? term : graph_.apply(expr::Op::add, total, term);
    }
    return total;
  }

  [[nodiscard]] std::string known() const override {
    std::set<std::string_view> names;
    for (const auto& meaning : meanings_) names.insert(meaning.first);
    return fmt::format("the names are {}", quote(fmt::format("{}", fmt::join(names, ", "))));
  }

  RowFormulas compile(const std::vector<std::string>& formulas) {
    std::vector<expr::Id> results(formulas.size());
    std::ranges::transform(formulas, results.begin(), [&](const std::string& text) {
      formula_ = text;
      return expr::parse(graph_, text, {}, this);
    });
    RowFormulas compiled{graph_.program(results), {}, {}, std::move(differentiated_)};
    for (const std::size_t index : compiled.program.drop_unread_inputs()) {
      Leaf& leaf = compiled.leaves.emplace_back(leaves_[index]);
      if (leaf.kind != Leaf::Kind::column) continue;
      leaf.index = compiled.columns.size();
      compiled.columns.push_back(leaf.text);
    }
    return compiled;
  }

 private:
  /// Derivatives of derivatives of long formulas grow exponentially.
  static constexpr std::size_t most_nodes = std::size_t{1} << 22;

  [[nodiscard]] const Leaf* only_meaning(std::string_view name) const {
    constexpr std::array kinds{"an input", "an output", "a column", "an unknown"};
    const auto [first, end] = meanings_.equal_range(name);
    if (first == end) return nullptr;
    const auto kind_of = [&](auto meaning) {
      return kinds.at(static_cast<std::size_t>(meaning->second.kind));
    };
    if (std::next(first) != end || name == "pi") {
      fail("{} means two things, {} and {}; rename one", quote(name), kind_of(first),
           std::next(first) != end ? kind_of(std::next(first)) : "the number");
    }
    return &first->second;
  }

  expr::Id id_of(const Leaf& leaf) {
    const auto [known, is_new] = places_.try_emplace(leaf.text, leaves_.size());
    if (is_new) leaves_.push_back(leaf);
    return graph_.input(known->second);
  }

  expr::Id leaf_change(Leaf leaf, const Leaf& by) {
    if (leaf.kind == Leaf::Kind::column)
      fail("the column {} has no derivative by {}", quote(leaf.text), quote(by.text));
    if (leaf.kind != Leaf::Kind::output) return graph_.constant(leaf == by ? 1 : 0);
    if (leaf.by.size() == limits::derivative_order)
      fail("derivatives go up to the order {}", limits::derivative_order);
    const std::string output = leaf.by.empty() ? leaf.text : leaf.text.substr(2, leaf.text.find(',') - 2);
    leaf.by.insert(std::ranges::upper_bound(leaf.by, by.index), by.index);
    leaf.text = "d(" + output;
    for (const std::size_t input : leaf.by) leaf.text += "," + network_.labels().inputs[input];
    leaf.text += ")";
    return id_of(leaf);
  }

  const Network& network_;
  std::multimap<std::string, Leaf, std::less<>> meanings_;  ///< An unknown without an index is a constant.
  expr::Graph graph_;
  std::vector<Leaf> leaves_;
  std::map<std::string, std::size_t> places_;  ///< Each leaf's index, by its text.
  std::size_t nodes_ = 0;
  std::string_view formula_;  ///< The formula that is being parsed.
  std::vector<RowFormulas::Differentiated> differentiated_;
};

}  // namespace

RowFormulas compile_formulas(const Network& network, const std::vector<std::string>& formulas,
                             const std::vector<std::string>& columns, const Unknowns& trained) {
  const Labels& labels = network.labels();
  if (labels.inputs.empty() || (labels.targets.empty() && labels.classes.empty()))
    fail(
        "formulas need names for the model's inputs and outputs; give them as the labels' inputs and "
        "targets");
  if (labels.inputs.size() != network.inputs() ||
      (labels.classes.empty() && labels.targets.size() != network.outputs()))
    fail("formulas need a name for each value of a whole window, but the model has the names of one step");
  if (formulas.empty() || formulas.size() > limits::residuals)
    fail("there are {} formulas; there must be 1 to {}", formulas.size(), limits::residuals);
  return RowScope(network, columns, trained).compile(formulas);
}

std::vector<std::string> columns_read(const Network& network, const std::vector<std::string>& formulas,
                                      const std::vector<std::string>& columns, const Unknowns& trained) {
  const std::vector<std::string> further = compile_formulas(network, formulas, columns, trained).columns;
  std::vector<std::string> all = columns.empty() ? columns : network.labels().inputs;
  all.insert(all.end(), further.begin(), further.end());
  point_columns(all, columns);
  return all;
}

std::vector<std::size_t> point_columns(const std::vector<std::string>& wanted,
                                       const std::vector<std::string>& columns) {
  std::vector<std::size_t> places;
  for (const std::string& name : wanted) {
    if (const auto count = std::ranges::count(columns, name); count != 1) {
      fail("the points have {} column {}; theirs are {}", count == 0 ? "no" : "more than one", quote(name),
           quote(fmt::format("{}", fmt::join(columns, ", "))));
    }
    places.push_back(static_cast<std::size_t>(std::ranges::find(columns, name) - columns.begin()));
  }
  return places;
}

void check_unknowns(const Unknowns& unknowns) {
  std::set<std::string_view> seen;
  for (const auto& [name, value] : unknowns) {
    if (!expr::is_name(name)) fail("an unknown cannot have the name {}", quote(name));
    if (!seen.insert(name).second) fail("two unknowns have the name {}", quote(name));
    if (!std::isfinite(value)) fail("the unknown {} is {}; it must be finite", quote(name), value);
  }
}

}  // namespace flatnet
