#include "network/row_formulas.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "expr/parse.hpp"
#include "expr/smoothness.hpp"

namespace flatnet {
namespace {

using Leaf = RowFormulas::Leaf;

/// Returns an entry's place in the list, to which it is appended if it is new.
template <class Entry>
std::size_t place_in(std::vector<Entry>& list, const Entry& entry) {
  const auto place = static_cast<std::size_t>(std::ranges::find(list, entry) - list.begin());
  if (place == list.size()) list.push_back(entry);
  return place;
}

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
      if (name == point_weight_column) {
        point_weight_ = id_of({Leaf::Kind::column, 0, {}, name});
      } else if (std::ranges::count(labels.inputs, name) == 0) {
        meanings_.emplace(name, Leaf{Leaf::Kind::column, 0, {}, name});
      }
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
    const Leaf* const by = &input_named(variable);
    const expr::Id zero = graph_.constant(0);
    expr::Id total = zero;
    expr::Program alone = graph_.program({value});
    count_work(alone.nodes.size() * alone.input_count());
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

  expr::Id mean(expr::Id value) override {
    if (!varies_by_row(value)) return value;
    if (point_weight_) value = graph_.apply(expr::Op::multiply, *point_weight_, value);
    const std::size_t index = place_in(averaged_, value);
    if (index == limits::means) fail("there are over {} different means", limits::means);
    return id_of({Leaf::Kind::mean, index, {}, fmt::format("mean {}", index)});
  }

  expr::Id at(expr::Id value, const expr::Names& places) override {
    Site moved = own_inputs();
    for (const auto& [variable, place] : places) {
      for (const std::size_t read : leaves_read_by(place)) {
        if (leaves_[read].kind == Leaf::Kind::mean) fail("the point of `at` cannot depend on a mean");
      }
      moved[input_named(variable).index] = place;
    }
    std::map<std::size_t, std::size_t> moved_sites;
    return substituted(value, moved, moved_sites);
  }

  [[nodiscard]] std::string known() const override {
    std::set<std::string_view> names;
    for (const auto& meaning : meanings_) names.insert(meaning.first);
    return fmt::format("the names are {}", quote(fmt::format("{}", fmt::join(names, ", "))));
  }

  RowFormulas compile(const std::vector<std::string>& formulas, FormulaUse use) {
    std::vector<expr::Id> results(formulas.size());
    std::ranges::transform(formulas, results.begin(), [&](const std::string& text) {
      formula_ = text;
      return weighted(expr::parse(graph_, text, {}, this), use);
    });
    RowFormulas compiled{.program = {},
                         .leaves = {},
                         .columns = {},
                         .differentiated = std::move(differentiated_),
                         .constant_columns = constant_columns_,
                         .use = use};
    // The programs read only the leaves that are needed, which get new numbers in the same order.
    std::vector<expr::Id> renumbered(leaves_.size());
    const auto program_of = [&](const std::vector<expr::Id>& roots) {
      return graph_.program(graph_.call(graph_.program(roots), renumbered));
    };
    std::vector<expr::Id> averaged;
    std::vector<std::size_t> sites{0};
    std::vector<std::size_t> depths(leaves_.size());
    for (const std::size_t index : needed_leaves(results)) {
      renumbered[index] = graph_.input(compiled.leaves.size());
      Leaf leaf = leaves_[index];
      if (leaf.kind == Leaf::Kind::column) leaf.index = place_in(compiled.columns, leaf.text);
      if (leaf.kind == Leaf::Kind::mean) {
        for (const std::size_t read : leaves_read_by(averaged_[leaf.index]))
          depths[index] = std::max(depths[index], depths[read]);
        compiled.mean_depth = std::max(compiled.mean_depth, ++depths[index]);
        leaf.index = place_in(averaged, averaged_[leaf.index]);
      }
      leaf.site = place_in(sites, leaf.site);
      compiled.leaves.push_back(std::move(leaf));
    }
    // A column may drop out, as from a derivative. The formulas still name it, and it may have to be
    // constant.
    for (const Leaf& leaf : leaves_) {
      if (leaf.kind == Leaf::Kind::column && leaf.text != point_weight_column)
        place_in(compiled.columns, leaf.text);
    }
    compiled.program = program_of(results);
    if (!averaged.empty()) compiled.averaged = program_of(averaged);
    for (const std::size_t site : std::span(sites).subspan(1))
      compiled.sites.push_back(program_of(sites_[site - 1]));
    return compiled;
  }

 private:
  /// The value of each of the network's inputs at one point.
  using Site = std::vector<expr::Id>;

  /// Derivatives of derivatives of long formulas grow exponentially.
  void count_work(std::size_t nodes) {
    constexpr std::size_t most_nodes = std::size_t{1} << 22;
    nodes_ += nodes;
    if (nodes_ > most_nodes) fail("its derivatives make it too long");
  }

  [[nodiscard]] std::vector<std::size_t> leaves_read_by(expr::Id value) const {
    return graph_.program({value}).drop_unread_inputs();
  }

  /// Returns the leaves that the results need, also by way of a mean or another point, in rising order.
  [[nodiscard]] std::set<std::size_t> needed_leaves(const std::vector<expr::Id>& results) const {
    std::set<std::size_t> needed;
    std::set<std::size_t> seen_sites{0};
    for (std::vector<expr::Id> roots = results; !roots.empty();) {
      for (const std::size_t index : graph_.program(std::exchange(roots, {})).drop_unread_inputs()) {
        const Leaf& leaf = leaves_[index];
        if (!needed.insert(index).second) continue;
        if (leaf.kind == Leaf::Kind::mean) roots.push_back(averaged_[leaf.index]);
        if (seen_sites.insert(leaf.site).second)
          std::ranges::copy(sites_[leaf.site - 1], std::back_inserter(roots));
      }
    }
    return needed;
  }

  [[nodiscard]] bool varies_by_row(expr::Id value) const {
    return std::ranges::any_of(leaves_read_by(value), [&](std::size_t index) {
      return leaves_[index].kind != Leaf::Kind::mean && leaves_[index].kind != Leaf::Kind::unknown;
    });
  }

  /// Makes the plain mean of a term's residual, or of its square, the quadrature rule's weighted mean.
  expr::Id weighted(expr::Id residual, FormulaUse use) {
    if (!point_weight_ || use == FormulaUse::values || !varies_by_row(residual)) return residual;
    return graph_.apply(
        expr::Op::multiply, residual,
        use == FormulaUse::sums ? *point_weight_ : graph_.apply(expr::Op::sqrt, *point_weight_));
  }

  Site own_inputs() {
    Site inputs;
    for (const std::string& name : network_.labels().inputs)
      inputs.push_back(id_of({Leaf::Kind::input, inputs.size(), {}, name}));
    return inputs;
  }

  /// Returns the value with the inputs moved to another point. `moved_sites` remembers where the points of
  /// inner `at`s have gone.
  expr::Id substituted(expr::Id value, const Site& moved, std::map<std::size_t, std::size_t>& moved_sites) {
    expr::Program alone = graph_.program({value});
    count_work(alone.nodes.size());
    std::vector<expr::Id> replacements;
    for (const std::size_t index : alone.drop_unread_inputs()) {
      Leaf leaf = leaves_[index];
      if (leaf.kind == Leaf::Kind::column) place_in(constant_columns_, leaf.text);
      if (leaf.kind == Leaf::Kind::output) leaf.site = moved_site(leaf.site, moved, moved_sites);
      replacements.push_back(leaf.kind == Leaf::Kind::input ? moved[leaf.index] : id_of(leaf));
    }
    return graph_.call(alone, replacements)[0];
  }

  std::size_t moved_site(std::size_t site, const Site& moved,
                         std::map<std::size_t, std::size_t>& moved_sites) {
    if (const auto known = moved_sites.find(site); known != moved_sites.end()) return known->second;
    Site place = site == 0 ? moved : sites_[site - 1];
    for (std::size_t input = 0; site > 0 && input < place.size(); ++input)
      place[input] = substituted(place[input], moved, moved_sites);
    const std::size_t found = place == own_inputs() ? 0 : 1 + place_in(sites_, place);
    if (found > limits::sites) fail("`at` names over {} different points", limits::sites);
    return moved_sites[site] = found;
  }

  [[nodiscard]] const Leaf& input_named(std::string_view name) const {
    const Leaf* const meaning = only_meaning(name);
    if (meaning == nullptr || meaning->kind != Leaf::Kind::input)
      fail("{} is not an input; the model's are {}", quote(name),
           quote(fmt::format("{}", fmt::join(network_.labels().inputs, ", "))));
    return *meaning;
  }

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
    const auto [known, is_new] = places_.try_emplace({leaf.kind, leaf.text, leaf.site}, leaves_.size());
    if (is_new) leaves_.push_back(leaf);
    return graph_.input(known->second);
  }

  // The leaf is a copy, since this adds to `leaves_`.
  expr::Id leaf_change(Leaf leaf, const Leaf& by) {  // NOLINT(performance-unnecessary-value-param)
    if (leaf.kind == Leaf::Kind::column) place_in(constant_columns_, leaf.text);
    if (leaf.kind != Leaf::Kind::output) return graph_.constant(leaf == by ? 1 : 0);
    if (leaf.site == 0) return partial_derivative(leaf, by.index);
    // The other point may move with the variable.
    const expr::Id zero = graph_.constant(0);
    expr::Id total = zero;
    for (std::size_t input = 0; input < network_.inputs(); ++input) {
      const expr::Id speed = differentiate(sites_[leaf.site - 1][input], by.text);
      if (speed == zero) continue;
      const expr::Id term = graph_.apply(expr::Op::multiply, speed, partial_derivative(leaf, input));
      total = total == zero ? term : graph_.apply(expr::Op::add, total, term);
    }
    return total;
  }

  expr::Id partial_derivative(Leaf leaf, std::size_t by) {
    if (leaf.by.size() == limits::derivative_order)
      fail("derivatives go up to the order {}", limits::derivative_order);
    const std::string output = leaf.by.empty() ? leaf.text : leaf.text.substr(2, leaf.text.find(',') - 2);
    leaf.by.insert(std::ranges::upper_bound(leaf.by, by), by);
    leaf.text = "d(" + output;
    for (const std::size_t input : leaf.by) leaf.text += "," + network_.labels().inputs[input];
    leaf.text += ")";
    return id_of(leaf);
  }

  const Network& network_;
  std::multimap<std::string, Leaf, std::less<>> meanings_;  ///< An unknown without an index is a constant.
  expr::Graph graph_;
  std::vector<Leaf> leaves_;
  /// Each leaf's index, by its kind, its text and its site.
  std::map<std::tuple<Leaf::Kind, std::string, std::size_t>, std::size_t> places_;
  std::vector<Site> sites_;
  std::vector<expr::Id> averaged_;  ///< What each mean is taken of.
  std::vector<std::string> constant_columns_;
  std::optional<expr::Id> point_weight_;
  std::size_t nodes_ = 0;
  std::string_view formula_;  ///< The formula that is being parsed.
  std::vector<RowFormulas::Differentiated> differentiated_;
};

}  // namespace

RowFormulas compile_formulas(const Network& network, const std::vector<std::string>& formulas,
                             const std::vector<std::string>& columns, const Unknowns& trained,
                             FormulaUse use) {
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
  return RowScope(network, columns, trained).compile(formulas, use);
}

void replace_leaves(RowFormulas& formulas, expr::Graph& graph, std::span<const expr::Id> values) {
  const auto replace = [&](expr::Program& program) {
    if (!program.outputs.empty()) program = graph.program(graph.call(program, values));
  };
  replace(formulas.program);
  replace(formulas.averaged);
  std::ranges::for_each(formulas.sites, replace);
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
