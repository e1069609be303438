#include "train/term_pass.hpp"

#include <algorithm>

#include "dataset/points.hpp"
#include "host/host.hpp"

namespace flatnet {
namespace {

using Kind = RowFormulas::Leaf::Kind;

bool is_uniform(const RowFormulas& formulas) {
  return formulas.mean_depth == 1 &&
         std::ranges::all_of(expr::Program(formulas.program).drop_unread_inputs(), [&](std::size_t leaf) {
           return formulas.leaves[leaf].kind == Kind::mean || formulas.leaves[leaf].kind == Kind::unknown;
         });
}

/// Returns formulas for the values that `TermPass::averages` takes the means of.
std::shared_ptr<const RowFormulas> summands_of(const RowFormulas& formulas) {
  using expr::Op;
  auto summands = std::make_shared<RowFormulas>(formulas);
  expr::Graph graph;
  const std::vector<expr::Id> leaves = graph.inputs(formulas.leaves.size());
  expr::Id loss = graph.constant(0);
  for (const expr::Id residual : graph.call(formulas.program, leaves)) {
    loss = graph.apply(
        Op::add, loss,
        formulas.use == FormulaUse::squares ? graph.apply(Op::multiply, residual, residual) : residual);
  }
  std::vector<expr::Id> results = graph.call(formulas.averaged, leaves);
  // An inner mean also reaches the loss by way of the outer ones, so it needs their λ.
  expr::Id whole = loss;
  for (std::size_t k = 0; formulas.mean_depth > 1 && k < formulas.means(); ++k) {
    whole = graph.apply(Op::add, whole,
                        graph.apply(Op::multiply, graph.input(summands->leaves.size()), results[k]));
    summands->leaves.push_back({Kind::mean, formulas.means() + k});
  }
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    if (formulas.leaves[leaf].kind == Kind::mean)
      results.push_back(expr::differentiate(graph, whole, leaves[leaf], {}));
  }
  results.push_back(loss);
  summands->program = graph.program(results);
  return summands;
}

}  // namespace

TermPass::TermPass(const FlatNetwork& network, const Goal& training,
                   std::shared_ptr<const RowFormulas> formulas, const Device& device,
                   const Schedule& schedule)
    : formulas_(std::move(formulas)),
      is_uniform_(is_uniform(*formulas_)),
      compiled_(network,
                {.task = task::Formulas{summands_of(*formulas_)},
                 .unknowns = training.unknowns,
                 .threads = training.threads},
                device, schedule) {}

std::vector<double> TermPass::averages(const Job& rows, Ranks* ranks, Interrupt interrupt) {
  const std::size_t width = 2 * formulas_->means() + 1;
  const std::size_t most =
      std::min(prompt_launch_rows(compiled_.plan()), ceil_div(std::size_t{1} << 18, width));
  // The last entry counts the rows.
  std::vector<double> sums(width + 1);
  for (std::size_t first = 0; first < rows.rows && !interrupt.is_set(); first += most) {
    Job job = rows.of_rows({first, std::min(most, rows.rows - first)});
    job.outputs = values_.matrix(*host::backend(), compiled_.plan().type(), job.rows, width);
    compiled_.run(job, workspace_);
    with_real(job.outputs.type, [&]<class T>(T) {
      // Short runs round less than one long sum would.
      constexpr std::size_t run = 64;
      for (std::size_t start = 0; start < job.rows; start += run) {
        for (std::size_t column = 0; column < width; ++column) {
          double sum = 0;
          for (std::size_t row = start; row < std::min(start + run, job.rows); ++row)
            sum += job.outputs.row<T>(row)[column];
          sums[column] += sum;
        }
      }
    });
  }
  sums.back() = static_cast<double>(rows.rows);
  if (ranks != nullptr) ranks->sum(sums);
  for (double& sum : std::span(sums).first(width)) sum /= sums.back();
  sums.pop_back();
  return sums;
}

void TermPass::find_means(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt) {
  compiled_.load_weights(weights);
  const std::size_t count = formulas_->means();
  // Each round settles the means that lie directly around those of the round before. It also clears each λ.
  for (std::size_t round = 0; round < formulas_->mean_depth; ++round) {
    std::vector<double> means = averages(rows, ranks, interrupt);
    std::fill(means.begin() + static_cast<std::ptrdiff_t>(count), means.end(), 0);
    fill_rows(std::span(means).first(2 * count),
              rows.targets.column_range(formulas_->columns.size(), 2 * count));
  }
}

void TermPass::settle(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt) {
  find_means(weights, rows, ranks, interrupt);
  const std::size_t count = formulas_->means();
  const Job telling = is_uniform_ ? rows.of_rows({0, std::min<std::size_t>(1, rows.rows)}) : rows;
  // These rounds go from the outermost means inwards.
  for (std::size_t round = 0; round < formulas_->mean_depth; ++round) {
    const std::vector<double> all = averages(telling, ranks, interrupt);
    fill_rows(std::span(all).subspan(count, count),
              rows.targets.column_range(formulas_->columns.size() + count, count));
  }
}

double TermPass::loss(const Matrix& weights, const Job& rows, Ranks* ranks, Interrupt interrupt) {
  find_means(weights, rows, ranks, interrupt);
  return averages(is_uniform_ ? rows.of_rows({0, std::min<std::size_t>(1, rows.rows)}) : rows, ranks,
                  interrupt)
      .back();
}

}  // namespace flatnet
