#include "layer_spec.hpp"

#include <charconv>

#include "commands.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"

namespace flatnet::cli {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  template <class Number = std::size_t>
  Number number() {
    Number value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) reject();
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return value;
  }

  void end() const {
    if (!rest_.empty()) reject();
  }

  [[noreturn]] static void reject() {
    fail(
        "a layer is N, convFxK, maxpoolK, avgpoolK, globalmaxpool, globalavgpool, flatten, dropoutP, "
        "layernorm, rmsnorm or scaleshift, with an optional :activation");
  }

 private:
  std::string_view rest_;
};

/// A size, then any of sS (stride), dD (dilation), pP (padding), gG (groups) and `ceil`. An input of height 1
/// is a signal, and its window slides along the width alone.
Window read_window(Reader& reader, Shape input, Padding padding, std::size_t* groups) {
  const bool signal = input.height == 1;
  const auto both = [&] {
    const std::size_t value = reader.number();
    if (value == 0) fail("a window's size, stride and dilation must be at least 1");
    return Pair(signal ? 1 : value, value);
  };
  Window window{.size = both(), .padding = padding};
  while (true) {
    if (reader.accept("s")) {
      window.stride = both();
    } else if (reader.accept("d")) {
      window.dilation = both();
    } else if (reader.accept("p")) {
      const std::size_t each = reader.number();
      window.padding = {signal ? 0 : each, each, signal ? 0 : each, each};
    } else if (reader.accept("ceil")) {
      window.ceil = true;
    } else if (groups != nullptr && reader.accept("g")) {
      *groups = reader.number();
    } else {
      return window;
    }
  }
}

/// False if the head is none of the layers that lack an activation of their own.
bool append_plain(NetworkBuilder& builder, Reader& reader) {
  if (reader.accept("maxpool")) {
    builder.max_pool(read_window(reader, builder.shape(), {}, nullptr));
  } else if (reader.accept("avgpool")) {
    builder.average_pool(read_window(reader, builder.shape(), {}, nullptr));
  } else if (reader.accept("globalmaxpool")) {
    builder.global_max_pool();
  } else if (reader.accept("globalavgpool")) {
    builder.global_average_pool();
  } else if (reader.accept("flatten")) {
    builder.flatten();
  } else if (reader.accept("dropout")) {
    builder.dropout(reader.number<double>());
  } else if (reader.accept("layernorm")) {
    builder.layer_norm();
  } else if (reader.accept("rmsnorm")) {
    builder.rms_norm();
  } else if (reader.accept("scaleshift")) {
    builder.scale_shift();
  } else {
    return false;
  }
  return true;
}

void append_layer(NetworkBuilder& builder, const LayerSpec& layer) {
  Reader reader(layer.head);
  const Activation activation = layer.activation.empty() ? Activation() : Activation(layer.activation);
  const bool slides = layer.head.starts_with("conv") || layer.head.find("pool") != std::string::npos;
  if (slides && builder.shape().pixels() == 1) {
    fail("its input is flat, not an image; for images stored as table rows, give --input-shape");
  }
  if (append_plain(builder, reader)) {
    if (!layer.activation.empty()) builder.activation(activation);
  } else if (reader.accept("conv")) {
    const std::size_t filters = reader.number();
    if (!reader.accept("x")) Reader::reject();
    std::size_t groups = 1;
    const Window window = read_window(reader, builder.shape(), Padding::same(), &groups);
    builder.convolution(filters, window, activation, groups);
  } else {
    builder.dense(reader.number(), activation);
  }
  reader.end();
}

}  // namespace

std::vector<LayerSpec> split_layers(const std::string& text) {
  std::vector<std::string> entries(1);
  int depth = 0;
  for (const char letter : text) {
    depth += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
    if (letter == ',' && depth == 0) {
      entries.emplace_back();
    } else {
      entries.back() += letter;
    }
  }
  std::vector<LayerSpec> layers;
  for (const std::string_view entry : entries) {
    const std::size_t colon = entry.find(':');
    layers.push_back({std::string(trimmed(entry.substr(0, colon))),
                      colon == std::string_view::npos ? "" : std::string(trimmed(entry.substr(colon + 1)))});
  }
  return layers;
}

void append_layers(NetworkBuilder& builder, const std::vector<LayerSpec>& layers) {
  for (std::size_t index = 0; index < layers.size(); ++index) {
    try {
      append_layer(builder, layers[index]);
    } catch (const Error& error) {
      fail<UsageError>("--layers, entry {} ({}): {}", index + 1, quote(layers[index].head), error.what());
    }
  }
}

Shape parse_shape(const std::string& text) {
  std::vector<std::size_t> sides;
  try {
    Reader reader(text);
    do {
      sides.push_back(reader.number());
    } while (reader.accept("x") || reader.accept(","));
    reader.end();
  } catch (const Error&) {
    sides.clear();
  }
  if (sides.empty() || sides.size() > 3)
    fail<UsageError>("--input-shape is {}; it must be N, HxW or CxHxW", quote(text));
  if (sides.size() == 1) return {sides[0]};
  return {sides.size() == 3 ? sides[0] : 1, sides[sides.size() - 2], sides.back()};
}

}  // namespace flatnet::cli
