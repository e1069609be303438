#include "run/learner.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/basics.hpp"
#include "network/endings.hpp"
#include "network/layers.hpp"

namespace flatnet {

namespace {

/// The squared errors of targets such as 1e25 or 1e-22 are beyond float32. So the device reports the losses
/// of targets that are multiplied by this power of two.
double report_scale_for(const FlatNetwork& network, Loss loss) {
  if (!has_output_scaling(network) || loss == Loss::formula) return 1;
  double spread = 0;
  for (const double factor : std::span(network.weights).last(network.layer_shapes.back().channels))
    spread = std::max(spread, std::abs(factor));
  const int exponent = std::isnormal(spread) ? std::ilogb(spread) : 0;
  return network.precision == DType::f64 || std::abs(exponent) <= 32
             ? 1
             : std::ldexp(1.0, -std::clamp(exponent, -126, 126));
}

}  // namespace

Learner::Learner(const FlatNetwork& network, const Goal& goal, const TrainOptions& options,
                 const Device& device, std::span<const double> weights, std::span<const double> moments)
    : training_{{network, goal, device, options.schedule}},
      layers_(seen_by_loss(network, Loss::automatic)),
      report_scale_(report_scale_for(network, goal.loss)),
      schedule_(options.schedule),
      ranks_(options.ranks.get()),
      members_(goal.members),
      trainable_(trainable_weights(network)) {
  if (options.clip_norm > 0) clip_.emplace(options.clip_norm);
  const Plan& plan = compiled().plan();
  const auto state_like = [&] { return allocate(3, plan.gradient_stride()); };
  state_ = state_like().column_range(0, members_ > 1 ? plan.gradient_stride() : plan.weight_count());
  pending_ = state_like();
  kept_ = state_like();
  gradients_ = allocate(plan.gradient_copies, plan.gradient_stride());
  const std::size_t room = plan.device.buffer_bytes / size_of(plan.type()) / 2;
  losses_ = allocate(
      2, std::max(members_, std::min(room, std::clamp<std::size_t>(256 * members_, 1 << 16, 1 << 22))));
  sums_ = allocate(1, 2);
  upload(weights, device_weights());
  if (!moments.empty()) upload(moments, state_.row_range(1, 2));
}

Matrix Learner::by_member(const Matrix& state) const {
  const Plan& plan = compiled().plan();
  return state.reshaped(members_, plan.member_stride()).column_range(0, plan.weight_count());
}

Matrix Learner::allocate(std::size_t rows, std::size_t columns) {
  const Matrix matrix =
      memory_.emplace_back().matrix(compiled().backend(), compiled().plan().type(), rows, columns);
  compiled().backend().zero(matrix);
  return matrix;
}

double Learner::loss_terms(std::size_t rows) const {
  const Plan& plan = compiled().plan();
  return static_cast<double>(rows) *
         (plan.goal.loss == Loss::cross_entropy ? 1 : plan.network.layer_counts.back());
}

void Learner::run(Pass& pass, const Job& job) {
  if (pass.version != version_) pass.compiled.load_weights(device_weights());
  pass.version = version_;
  pass.compiled.run(job, pass.workspace);
}

template <class JobOf>
bool Learner::add_gradient(Pass& pass, std::size_t rows, std::size_t most, const JobOf& job_of) {
  constexpr std::size_t rows_in_sum = 65536;
  const Plan& plan = pass.compiled.plan();
  most = std::min({most, plan.launch_rows, rows_in_sum});
  if (torn_) discard_step();
  torn_ = true;
  std::size_t set_aside = 0;
  for (std::size_t done = 0; done < rows; done += most) {
    if (done - set_aside >= rows_in_sum) {
      set_gradient_aside(set_aside == 0);
      set_aside = done;
    }
    Job job = job_of(Range{done, std::min(most, rows - done)});
    if (job.rows == 0) return false;
    job.gradient = gradients_;
    job.position = done;
    copies_used_ = std::max(copies_used_, plan.copies_for(job.rows));
    run(pass, job);
  }
  if (set_aside > 0) {
    set_gradient_aside(false);
    copy(aside_.row_range(0, 1), gradients_.row_range(0, 1));
    copies_used_ = 1;
  }
  torn_ = false;
  return true;
}

bool Learner::accumulate(Batches& batches, Range rows, std::uint32_t dropout_key,
                         const std::atomic<bool>* abandon) {
  const Range own = batches.own(rows);
  return add_gradient(training_, own.count, losses_.columns / members_, [&](Range part) {
    Job job = batches.job({own.start + part.start, part.count});
    if (abandon != nullptr && *abandon) job.rows = 0;
    const std::size_t count = job.rows * members_;
    if (losses_held_ + count > losses_.columns) drain_losses();
    job.losses = losses_.column_range(losses_held_, count);
    job.loss_scale = 1 / loss_terms(rows.count);
    job.report_scale = report_scale_;
    job.dropout_key = dropout_key;
    job.members = {0, members_, 0, job.rows};
    losses_held_ += count;
    return job;
  });
}

Learner::Pass& Learner::pass_for(std::unique_ptr<Pass>& pass, Goal goal) {
  goal.threads = compiled().plan().goal.threads;
  // NOLINTNEXTLINE(modernize-make-unique): it cannot be moved.
  if (!pass) pass.reset(new Pass{{layers_, goal, compiled().device(), schedule_}});
  const std::size_t copies = pass->compiled.plan().gradient_copies;
  if (copies > gradients_.rows) {
    const Matrix more = allocate(copies, gradients_.columns);
    copy(gradients_, more.row_range(0, gradients_.rows));
    gradients_ = more;
  }
  return *pass;
}

void Learner::forward(const Job& job) { run(pass_for(forward_, {.dropout = true}), job); }

void Learner::backward(const Job& job) {
  const bool to_inputs = static_cast<bool>(job.derivatives);
  Pass& pass =
      pass_for(backward_.at(to_inputs ? 1 : 0),
               {.purpose = Purpose::weight_gradient, .dropout = true, .with_input_gradient = to_inputs});
  add_gradient(pass, job.rows, job.rows, [&](Range part) { return job.of_rows(part); });
}

// Added to one running sum, the last rows of a huge batch would be lost in its rounding.
void Learner::set_gradient_aside(bool first) {
  if (!aside_) aside_ = allocate(3, gradients_.columns);
  if (first) compiled().backend().zero(aside_);
  expr::Graph graph;
  const expr::Id total = graph.input(Update::weight);
  const expr::Id sum = graph.apply(expr::Op::add, total, graph.input(Update::gradient));
  const expr::Program rule = graph.program({sum, graph.constant(0), graph.constant(0)});
  compiled().backend().update({&rule, {}, aside_, gradients_.row_range(0, std::exchange(copies_used_, 0))});
}

void Learner::sum_gradient_over_ranks() {
  const Matrix first = trainable(gradients_.row_range(0, 1));
  const bool has_copies = copies_used_ > 1;
  if (has_copies) set_gradient_aside(true);
  const Matrix own = has_copies ? trainable(aside_.row_range(0, 1)) : first;
  const Matrix on_host = own.backend->is_host()
                             ? own
                             : host_gradient_.matrix(*Device::host().backend(), own.type, 1, own.columns);
  if (!same_view(own, on_host)) copy(own, on_host);
  with_real(own.type, [&]<class T>(T) { ranks_->sum(std::span(on_host.row<T>(), on_host.columns)); });
  if (!same_view(on_host, first)) copy(on_host, first);
  copies_used_ = 1;
}

void Learner::clip_gradient(const ClipRule& rule) {
  if (!aside_) aside_ = allocate(3, gradients_.columns);
  Backend& backend = compiled().backend();
  const Matrix parts = trainable(aside_);
  backend.update({&rule.squares, {}, parts, trainable(gradients_.row_range(0, copies_used_))});
  backend.reduce({.per = Per::row}, parts.row_range(1, 2), sums_);
  const std::array inputs{parts.row_range(0, 1), sums_.column_range(0, 1), sums_.column_range(1, 1)};
  backend.map(rule.clipped, inputs, {&rule.norm, 1}, trainable(gradients_.row_range(0, 1)));
  copies_used_ = 1;
}

void Learner::update(const UpdateRule& rule, std::span<const double> scalars) {
  // The other ranks may step although this one's gradient was cut short.
  if (torn_) discard_step();
  torn_ = true;
  if (ranks_ != nullptr) sum_gradient_over_ranks();
  if (clip_) clip_gradient(*clip_);
  compiled().backend().update({&rule.program(), scalars, trainable(state_),
                               trainable(gradients_.row_range(0, copies_used_)), rule.is_adam()});
  copies_used_ = 0;
  torn_ = false;
  ++version_;
  if (members_ > 1) restore_frozen();
}

// All the members are updated as one row, and a decay would shrink their scaling layers with the rest.
void Learner::restore_frozen() {
  const std::size_t end = trainable_.start + trainable_.count;
  for (const Range part : {Range{0, trainable_.start}, Range{end, compiled().plan().weight_count() - end}}) {
    copy(by_member(pending_).column_range(part.start, part.count),
         device_weights().column_range(part.start, part.count));
  }
}

std::vector<double> Learner::take_gradient() {
  torn_ = true;
  if (ranks_ != nullptr) sum_gradient_over_ranks();
  const std::vector<double> copies = download(gradients_.row_range(0, copies_used_));
  std::vector<double> sum(state_.columns);
  for (std::size_t start = 0; start < copies.size(); start += gradients_.columns) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += copies[start + i];
  }
  compiled().backend().zero(gradients_);
  copies_used_ = 0;
  torn_ = false;
  return sum;
}

std::vector<double> Learner::row_sums(const Matrix& values) {
  const Matrix sums = sums_.column_range(0, values.rows);
  compiled().backend().reduce({.per = Per::row}, values, sums);
  return download(sums);
}

void Learner::drain_losses() {
  if (losses_held_ == 0) return;
  const std::vector<double> sums = row_sums(losses_.column_range(0, std::exchange(losses_held_, 0)));
  drained_.trained += sums[0] / static_cast<double>(members_);
  drained_.reported += sums[1] * loss_unit() / static_cast<double>(members_);
}

LossSums Learner::take_losses() {
  // If this fails, the caller never gets to the gradient that goes with them.
  const bool was_torn = std::exchange(torn_, true);
  drain_losses();
  std::array sums{std::exchange(drained_.trained, 0), drained_.reported};
  if (ranks_ != nullptr) ranks_->sum(sums);
  torn_ = was_torn;
  return {sums[0], sums[1]};
}

EpochPlace Learner::loss_so_far() {
  if (ranks_ != nullptr) {
    drain_losses();
    double sum = drained_.reported;
    ranks_->sum({&sum, 1});
    return {.loss_sum = sum};
  }
  return {.loss_sum = drained_.reported,
          .row_losses = download(losses_.row_range(1, 1).column_range(0, losses_held_)),
          .loss_unit = loss_unit()};
}

// By work, not by a clock, so that the sums' rounding is the same in every run.
std::size_t Learner::steps_between_checks(std::size_t batch) const {
  constexpr double flops_between_checks = 4e10;
  const double rows = std::min(
      4 * static_cast<double>(losses_.columns),
      std::ceil(flops_between_checks / compiled().plan().flops_per_row / static_cast<double>(members_)));
  const double agreed = ranks_ == nullptr ? rows : std::ranges::min(ranks_->from_each(rows));
  return ceil_div(static_cast<std::size_t>(agreed), batch);
}

bool Learner::weights_are_finite() {
  const double own = row_sums(state_.row_range(0, 1))[0];
  if (ranks_ == nullptr) return std::isfinite(own);
  const std::vector<double> sums = ranks_->from_each(own);
  if (std::ranges::any_of(sums, [&](double sum) { return sum != own; })) copy_state_of_first_rank();
  return std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); });
}

void Learner::copy_state_of_first_rank() {
  std::string bytes(state_.size() * size_of(state_.type), 0);
  copy(state_, host_matrix(bytes.data(), state_.type, state_.extent()));
  ranks_->broadcast(bytes);
  copy(host_matrix(bytes.data(), state_.type, state_.extent()), state_);
  ++version_;
}

void Learner::begin_epoch(const EpochPlace& place) {
  drained_ = {0, place.loss_sum};
  losses_held_ = place.row_losses.size();
  if (losses_held_ > losses_.columns || place.loss_unit != loss_unit()) {
    drained_.reported += std::reduce(place.row_losses.begin(), place.row_losses.end()) * place.loss_unit;
    losses_held_ = 0;
  }
  // The place holds the losses of all the ranks, which must count once.
  if (ranks_ != nullptr && ranks_->rank() > 0) {
    drained_ = {};
    losses_held_ = 0;
  }
  // The trained losses are only watched for NaN, so the reported ones may stand for them.
  for (std::size_t row = 0; row < losses_.rows && losses_held_ > 0; ++row)
    upload(place.row_losses, losses_.row_range(row, 1).column_range(0, losses_held_));
  copy(state_.reshaped(pending_.rows, pending_.columns), pending_);
}

void Learner::keep() {
  std::swap(pending_, kept_);
  has_kept_ = true;
}

void Learner::roll_back() {
  copy(has_kept_ ? kept_ : pending_, state_.reshaped(pending_.rows, pending_.columns));
  ++version_;
  discard_step();
}

void Learner::discard_step() {
  if (torn_ || copies_used_ != 0) compiled().backend().zero(gradients_);
  copies_used_ = 0;
  torn_ = false;
  losses_held_ = 0;
  drained_ = {};
}

}  // namespace flatnet
