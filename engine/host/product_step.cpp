#include "host/product_step.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "core/basics.hpp"
#include "schedule/thresholds.hpp"

namespace flatnet::host {

template <class T>
ProductStep<T>::ProductStep(const FusedProduct& product, Epilogue epilogue, jit::Module* module)
    : contract_(product.contract),
      bias_(product.bias),
      geometry_(contract_.geometry),
      sizes_(vector_sizes(dtype_of<T>)),
      depthwise_(geometry_.is_depthwise()),
      applies_epilogue_(epilogue == Epilogue::none || (epilogue != Epilogue::other && !depthwise_)),
      epilogue_(applies_epilogue_ ? epilogue : Epilogue::none),
      padded_row_(geometry_.across.padded() * geometry_.channels) {
  const Slide& down = geometry_.down;
  const Slide& across = geometry_.across;
  const auto offset = [&](std::size_t y, std::size_t x) {
    return static_cast<std::uint32_t>(y * padded_row_ + x * geometry_.channels);
  };
  const std::size_t joined_taps = geometry_.groups == 1 && across.dilation == 1 ? across.taps : 1;
  segment_length_ = joined_taps * geometry_.group_channels();
  for (std::size_t y = 0; y < down.taps; ++y) {
    for (std::size_t x = 0; x < across.taps; x += joined_taps)
      segments_.push_back(offset(y * down.dilation, x * across.dilation));
  }
  for (std::size_t y = 0; y < down.output; ++y) {
    window_rows_.push_back(offset(y * down.stride, 0));
    for (std::size_t x = 0; x < across.output; ++x)
      windows_.push_back(offset(y * down.stride, x * across.stride));
  }
  if (contract_.role == ir::Contract::Role::gradient) {
    for (std::size_t i = 0; !geometry_.is_dense() && !depthwise_ && i < geometry_.fan_in(); ++i) {
      fan_in_.push_back(segments_[i / segment_length_] + static_cast<std::uint32_t>(i % segment_length_));
    }
    if (module != nullptr && !module->is_full() && jit::WinogradGradient::suits(contract_))
      winograd_gradient_.emplace(*module, geometry_);
    return;
  }
  // The forward pass packs a matrix for each group. The backward pass packs a transposed one for each group
  // and segment.
  const bool is_forward = contract_.role == ir::Contract::Role::forward;
  packed_matrix_ = is_forward ? geometry_.fan_in() * round_up(geometry_.group_filters(), sizes_.lanes)
                              : geometry_.group_filters() * round_up(segment_length_, sizes_.lanes);
  if (!depthwise_)
    packed_ = memory_.get<T>(packed_matrix_ * geometry_.groups * (is_forward ? 1 : segments_.size()));
  if (module == nullptr || module->is_full() || geometry_.is_dense()) return;
  if (is_forward) convolution_ = jit::Convolution::add_to(*module, product, packed_);
  if ((convolution_ || !is_forward) && jit::Winograd<T>::suits(product)) winograd_.emplace(*module, product);
}

template <class T>
void ProductStep<T>::pack_weights(const T* weights, Share share) {
  if (packed_ == nullptr) return;
  if (winograd_) winograd_->pack_weights(weights, share);
  const bool is_forward = contract_.role == ir::Contract::Role::forward;
  const std::size_t filters = geometry_.filters;
  const std::size_t per_group = is_forward ? 1 : segments_.size();
  const Range columns = share.of(is_forward ? geometry_.group_filters() : segment_length_, sizes_.panel);
  Packing<T> packing{.depth = is_forward ? geometry_.fan_in() : geometry_.group_filters(),
                     .columns = columns.count,
                     .depth_step = is_forward ? filters : 1,
                     .column_step = is_forward ? 1 : filters};
  for (std::size_t matrix = 0; matrix < geometry_.groups * per_group; ++matrix) {
    packing.source = weights + contract_.weights + matrix / per_group * geometry_.group_filters() +
                     matrix % per_group * segment_length_ * filters + columns.start * packing.column_step;
    packing.packed = packed_ + matrix * packed_matrix_ + columns.start * packing.depth;
    pack(&packing);
  }
}

template <class T>
void ProductStep<T>::allow_skipping(const T* weights) {
  const auto [start, count] = contract_.weight_range();
  // Listing a row's non-zeros is repaid only by many weights. This loop has no exit, so it is vectorised.
  if (!geometry_.is_dense() || count * sizeof(T) < thresholds::skipping_weight_bytes) return;
  unsigned not_finite = 0;
  for (const T weight : std::span(weights + start, count))
    not_finite |= std::abs(weight) <= std::numeric_limits<T>::max() ? 0 : 1;
  skips_zeros_ = not_finite == 0;
}

template <class T>
const T* ProductStep<T>::bias(const StepRows<T>& rows) const {
  return bias_ == none ? nullptr : rows.weights + bias_;
}

template <class T>
void ProductStep<T>::dense(const StepRows<T>& rows, Share share) const {
  const std::size_t inputs = geometry_.channels;
  const std::size_t units = geometry_.filters;
  // Each pixel of a pointwise convolution is a row of the product.
  const std::size_t count = rows.rows * windows_.size();
  if (contract_.role == ir::Contract::Role::gradient) {
    const Range part = share.of(inputs, 24);
    // Short passes keep the strided reads of x within the caches and the sums' rounding small.
    constexpr std::size_t pass = 128;
    for (std::size_t first = 0; first < count; first += pass) {
      const Product<T> product{.rows = part.count,
                               .columns = units,
                               .depth = std::min(pass, count - first),
                               .a = rows.in[0] + first * inputs + part.start,
                               .a_row_step = 1,
                               .a_depth_step = inputs,
                               .b = rows.in[1] + first * units,
                               .b_stride = units,
                               .c = rows.gradient + contract_.weights + part.start * units,
                               .c_row_step = units,
                               .beta = 1};
      multiply(&product);
    }
    return;
  }
  const bool is_forward = contract_.role == ir::Contract::Role::forward;
  const std::size_t depth = is_forward ? inputs : units;
  const std::size_t columns = is_forward ? units : inputs;
  const Range part = share.of(columns, sizes_.panel);
  constexpr std::size_t band = 96;
  for (std::size_t first = 0; first < count; first += band) {
    const Product<T> product{
        .rows = std::min(band, count - first),
        .columns = part.count,
        .depth = depth,
        .a = rows.in[0] + first * depth,
        .a_row_step = depth,
        .b = packed_ + part.start * depth,
        .c = rows.sums() + first * columns + part.start,
        .c_row_step = columns,
        .prefetches_a = rows.reads_inputs,
        .bias = bias_ == none ? nullptr : bias(rows) + part.start,
        .epilogue = epilogue_,
        .y = epilogue_ == Epilogue::relu_backward ? rows.in[1] + first * columns + part.start : nullptr};
    skips_zeros_&& count == 1 ? multiply_row(&product) : multiply(&product);
  }
}

template <class T>
void ProductStep<T>::forward(const StepRows<T>& rows, const T* padded, T* y) const {
  if (depthwise_) {
    const Depthwise<T> image{
        contract_.role, geometry_.channels, windows_, segments_, padded, rows.weights + contract_.weights, y,
        bias(rows)};
    run_depthwise(&image);
    return;
  }
  for (std::size_t group = 0; group < geometry_.groups; ++group) {
    const std::size_t first_filter = group * geometry_.group_filters();
    const Product<T> product{.rows = windows_.size(),
                             .columns = geometry_.group_filters(),
                             .depth = segment_length_,
                             .a = padded + group * geometry_.group_channels(),
                             .a_rows = windows_.data(),
                             .segments = segments_,
                             .b = packed_ + group * packed_matrix_,
                             .c = y + first_filter,
                             .c_row_step = geometry_.filters,
                             .bias = bias_ == none ? nullptr : bias(rows) + first_filter,
                             .epilogue = epilogue_};
    multiply(&product);
  }
}

// Each output pixel adds to its own window, so no stride wastes any work.
template <class T>
void ProductStep<T>::backward(const StepRows<T>& rows, const T* dy, T* padded) const {
  if (depthwise_) {
    const Depthwise<T> image{
        contract_.role, geometry_.channels, windows_, segments_, dy, rows.weights + contract_.weights,
        padded};
    run_depthwise(&image);
    return;
  }
  for (std::size_t matrix = 0; matrix < geometry_.groups * segments_.size(); ++matrix) {
    const std::size_t group = matrix / segments_.size();
    const Product<T> product{
        .rows = windows_.size(),
        .columns = segment_length_,
        .depth = geometry_.group_filters(),
        .a = dy + group * geometry_.group_filters(),
        .a_row_step = geometry_.filters,
        .b = packed_ + matrix * packed_matrix_,
        .c = padded + group * geometry_.group_channels() + segments_[matrix % segments_.size()],
        .c_rows = windows_.data(),
        .beta = 1};
    multiply(&product);
  }
}

template <class T>
void ProductStep<T>::gradient(const StepRows<T>& rows, const T* padded, const T* dy, Share share) const {
  const Range part = share.of(geometry_.fan_in());
  T* const sums = rows.gradient + contract_.weights + part.start * geometry_.filters;
  if (depthwise_) {
    const Depthwise<T> image{contract_.role,
                             geometry_.channels,
                             windows_,
                             std::span(segments_).subspan(part.start, part.count),
                             padded,
                             dy,
                             sums};
    run_depthwise(&image);
    return;
  }
  // A pass takes whole image rows of the output, or part of one long image row.
  const std::size_t width = geometry_.across.output;
  const std::size_t step = geometry_.across.stride * geometry_.channels;
  for (std::size_t pixel = 0; pixel < windows_.size();) {
    const std::size_t image_rows =
        std::clamp<std::size_t>(pixels_in_sum / width, 1, window_rows_.size() - pixel / width);
    const std::size_t depth = std::min(pixels_in_sum, width - pixel % width);
    for (std::size_t group = 0; group < geometry_.groups; ++group) {
      const Product<T> product{.rows = part.count,
                               .columns = geometry_.group_filters(),
                               .depth = depth,
                               .a = padded + pixel % width * step + group * geometry_.group_channels(),
                               .a_depth_step = step,
                               .a_rows = fan_in_.data() + part.start,
                               .segments = std::span(window_rows_).subspan(pixel / width, image_rows),
                               .b = dy + pixel * geometry_.filters + group * geometry_.group_filters(),
                               .b_stride = geometry_.filters,
                               .c = sums + group * geometry_.group_filters(),
                               .c_row_step = geometry_.filters,
                               .beta = 1};
      multiply(&product);
    }
    pixel += image_rows * depth;
  }
}

template <class T>
void ProductStep<T>::run_generated(const StepRows<T>& rows) const {
  const Step& step = *rows.step;
  const std::size_t threads =
      rows.may_share ? threads_up_to(step.row_work() / thresholds::image_share_work) : 1;
  // The fallback below is rare, but a `RowEvaluator` may not allocate, so its first run reserves the scratch.
  if (!convolution_) thread_scratch(ScratchUse::staging).get<T>(geometry_.down.padded() * padded_row_);
  std::array<T*, most_operands> places;
  const std::span results(places.data(), step.out.size());
  for (std::size_t row = 0; row < rows.rows; ++row) {
    for (std::size_t k = 0; k < results.size(); ++k) results[k] = rows.out[k] + row * step.out[k].width;
    const T* const image = rows.in[0] + row * step.in[0].width;
    std::atomic<bool> done = winograd_.has_value();
    if (winograd_) {
      in_parallel(threads, [&](Share share) {
        if (!winograd_->run(image, results, rows.weights, share)) done = false;
      });
    }
    if (done) continue;
    if (convolution_) {
      in_parallel(threads, [&](Share share) { convolution_->run<T>(image, results, rows.weights, share); });
      continue;
    }
    // Winograd's method failed on a transpose, which has no other generated code and no epilogue.
    StepRows<T> one = rows;
    one.in = &image;
    one.out = results.data();
    one.rows = 1;
    run_padded(one, {});
  }
}

template <class T>
void ProductStep<T>::run_generated_gradient(const StepRows<T>& rows) const {
  for (std::size_t row = 0; row < rows.rows; ++row) {
    const std::array images{rows.in[0] + row * rows.step->in[0].width,
                            rows.in[1] + row * rows.step->in[1].width};
    if (winograd_gradient_ &&
        winograd_gradient_->run(images[0], images[1], rows.gradient + contract_.weights))
      continue;
    StepRows<T> one = rows;
    one.in = images.data();
    one.rows = 1;
    run_padded(one, {});
  }
}

template <class T>
bool ProductStep<T>::run(const StepRows<T>& rows, Share share) const {
  if (winograd_gradient_) {
    run_generated_gradient(rows);
    return true;
  }
  if (convolution_ || winograd_) {
    run_generated(rows);
    return true;
  }
  geometry_.is_pointwise() ? dense(rows, share) : run_padded(rows, share);
  return applies_epilogue_;
}

template <class T>
void ProductStep<T>::run_padded(const StepRows<T>& rows, Share share) const {
  const std::size_t input_size = geometry_.input().size();
  const std::size_t output_size = geometry_.output().size();
  const std::size_t input_row = geometry_.across.input * geometry_.channels;
  const std::size_t padded_size = geometry_.down.padded() * padded_row_;
  T* const padded = thread_scratch(ScratchUse::staging).get<T>(padded_size);
  T* const interior =
      padded + geometry_.down.before * padded_row_ + geometry_.across.before * geometry_.channels;
  const auto copy_image = [&](const T* from, std::size_t from_stride, T* to, std::size_t to_stride) {
    for (std::size_t y = 0; y < geometry_.down.input; ++y)
      std::copy_n(from + y * from_stride, input_row, to + y * to_stride);
  };
  // The border is what lies before, between and after the image rows.
  std::fill(padded, interior, T{0});
  for (std::size_t y = 0; y < geometry_.down.input; ++y) {
    std::fill(interior + y * padded_row_ + input_row,
              y + 1 < geometry_.down.input ? interior + (y + 1) * padded_row_ : padded + padded_size, T{0});
  }
  for (std::size_t image = 0; image < rows.rows; ++image) {
    if (contract_.role == ir::Contract::Role::transposed) {
      std::fill_n(padded, padded_size, T{0});
      backward(rows, rows.in[0] + image * output_size, padded);
      copy_image(interior, padded_row_, rows.sums() + image * input_size, input_row);
      continue;
    }
    copy_image(rows.in[0] + image * input_size, input_row, interior, padded_row_);
    if (contract_.role == ir::Contract::Role::forward) {
      forward(rows, padded, rows.sums() + image * output_size);
    } else {
      gradient(rows, padded, rows.in[1] + image * output_size, share);
    }
  }
}

template class ProductStep<float>;
template class ProductStep<double>;

}  // namespace flatnet::host
