#include "formats/layer_spec.hpp"

#include <charconv>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "formats/numbers.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {
namespace {

std::vector<std::string_view> split_trimmed(std::string_view text, char between) {
  std::vector<std::string_view> all;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(between, start), text.size());
    all.push_back(trimmed(text.substr(start, end - start)));
  }
  return all;
}

class SpecReader {
 public:
  explicit SpecReader(std::string_view text) : rest_(text) {}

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

  /// Parses numbers with an x or a comma between them.
  std::vector<std::size_t> sides() {
    std::vector<std::size_t> all{number()};
    while (accept("x") || accept(",")) all.push_back(number());
    return all;
  }

  void end() const {
    if (!rest_.empty()) reject();
  }

  [[noreturn]] static void reject() {
    fail(
        "a layer is N, convFxK, tconvFxK, upsampleK, maxpoolK, avgpoolK, globalmaxpool, globalavgpool, "
        "flatten, reshapeCxHxW, dropoutP, "
        "layernorm, rmsnorm, scaleshift, hashgrid, embeddingNxF, frequenciesN, fourierN, lstmN, gruN, rnnN, "
        "causalFxK, attentionH, transformerHxN, delayN, last or first, with an optional :activation");
  }

  /// Parses the settings in brackets that end a layer, as in `(levels=12, smooth)`.
  std::map<std::string, std::string> settings() {
    std::map<std::string, std::string> all;
    if (!accept("(")) return all;
    if (!rest_.ends_with(')')) reject();
    rest_.remove_suffix(1);
    for (const std::string_view entry : split_trimmed(std::exchange(rest_, {}), ',')) {
      const std::size_t sign = std::min(entry.find('='), entry.size());
      const std::string_view key = trimmed(entry.substr(0, sign));
      if (!entry.empty() && !all.emplace(key, trimmed(entry.substr(std::min(sign + 1, entry.size())))).second)
        fail("it sets {} twice", quote(key));
    }
    return all;
  }

 private:
  std::string_view rest_;
};

/// Whether windows and upsampling work along the width alone.
bool is_signal(Shape input) { return input.height == 1 && input.width > 1; }

/// Parses a size, and then any of sS (stride), dD (dilation), pP (padding) and `ceil`. A convolution also has
/// gG (groups), and a transposed one oO (output padding).
Window parse_window(SpecReader& reader, Shape input, Padding padding, std::size_t* groups,
                    Pair* output_padding = nullptr) {
  const bool signal = is_signal(input);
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
    } else if (output_padding != nullptr && reader.accept("o")) {
      const std::size_t each = reader.number();
      *output_padding = {signal ? 0 : each, each};
    } else {
      return window;
    }
  }
}

std::string quoted_setting(const std::string& key, const std::string& text) {
  return quote(text.empty() ? key : fmt::format("{}={}", key, text));
}

Recurrence parse_recurrence(SpecReader& reader) {
  Recurrence how;
  for (const auto& [key, text] : reader.settings()) {
    if ((key != "reverse" && key != "bidirectional") || !text.empty())
      fail("it has no setting {}; a cell has reverse and bidirectional", quoted_setting(key, text));
    (key == "reverse" ? how.reverse : how.bidirectional) = true;
  }
  return how;
}

Attention parse_attention(SpecReader& reader) {
  Attention how;
  for (const auto& [key, text] : reader.settings()) {
    if (key != "causal" || !text.empty())
      fail("it has no setting {}; attention has causal", quoted_setting(key, text));
    how.causal = true;
  }
  return how;
}

void parse_positive(NetworkBuilder& builder, SpecReader& reader) {
  for (const auto& [key, text] : reader.settings()) {
    if (key != "positive" || !text.empty())
      fail("it has no setting {}; a dense or convolution layer has positive", quoted_setting(key, text));
    builder.positive();
  }
}

std::optional<Axis> parse_norm_axis(SpecReader& reader) {
  std::optional<Axis> axis;
  for (const auto& [key, text] : reader.settings()) {
    if (key != "axis") fail("it has no setting {}; a norm has axis=", quote(key));
    axis = names::find<Axis>(names::axes, text, "axis");
  }
  return axis;
}

void append_upsampling(NetworkBuilder& builder, SpecReader& reader) {
  const std::size_t factor = reader.number();
  const std::map<std::string, std::string> settings = reader.settings();
  for (const auto& [key, text] : settings) {
    if ((key != "nearest" && key != "bilinear" && key != "align_corners") || !text.empty())
      fail("it has no setting {}; upsample has nearest, bilinear and align_corners",
           quoted_setting(key, text));
  }
  const bool blends = settings.contains("bilinear");
  const bool aligns = settings.contains("align_corners");
  if (blends && settings.contains("nearest")) fail("it is either nearest or bilinear");
  if (aligns && !blends) fail("align_corners needs bilinear");
  builder.upsample({is_signal(builder.shape()) ? 1 : factor, factor}, aligns ? Interpolation::aligned_bilinear
                                                                      : blends ? Interpolation::bilinear
                                                                               : Interpolation::nearest);
}

/// Parses the N, CxN or CxHxW of a reshape.
Shape parse_new_shape(SpecReader& reader) {
  const std::vector<std::size_t> sides = reader.sides();
  if (sides.size() > 3) SpecReader::reject();
  return {sides[0], sides.size() == 3 ? sides[1] : 1, sides.size() > 1 ? sides.back() : 1};
}

/// Appends a layer of a kind that has no activation of its own. Returns false if the text names no such kind.
bool append_plain_layer(NetworkBuilder& builder, SpecReader& reader) {
  if (reader.accept("maxpool")) {
    builder.max_pool(parse_window(reader, builder.shape(), {}, nullptr));
  } else if (reader.accept("avgpool")) {
    builder.average_pool(parse_window(reader, builder.shape(), {}, nullptr));
  } else if (reader.accept("globalmaxpool")) {
    builder.global_max_pool();
  } else if (reader.accept("globalavgpool")) {
    builder.global_average_pool();
  } else if (reader.accept("flatten")) {
    builder.flatten();
  } else if (reader.accept("reshape")) {
    builder.reshape(parse_new_shape(reader));
  } else if (reader.accept("upsample")) {
    append_upsampling(builder, reader);
  } else if (reader.accept("dropout")) {
    builder.dropout(reader.number<double>());
  } else if (reader.accept("layernorm")) {
    builder.layer_norm(Layer().epsilon, parse_norm_axis(reader));
  } else if (reader.accept("rmsnorm")) {
    builder.rms_norm(Layer().epsilon, parse_norm_axis(reader));
  } else if (reader.accept("scaleshift")) {
    builder.scale_shift();
  } else if (reader.accept("lstm")) {
    const std::size_t units = reader.number();
    builder.lstm(units, parse_recurrence(reader));
  } else if (reader.accept("gru")) {
    const std::size_t units = reader.number();
    builder.gru(units, parse_recurrence(reader));
  } else if (reader.accept("attention")) {
    const std::size_t heads = reader.number();
    builder.attention(heads, parse_attention(reader));
  } else if (reader.accept("delay")) {
    builder.delay(reader.number());
  } else if (reader.accept("last")) {
    builder.last();
  } else if (reader.accept("first")) {
    builder.first();
  } else {
    return false;
  }
  return true;
}

/// Parses the encoding layers. Each one moves the values that it does not encode, so the parser tracks those.
/// That lets `inputs=` number the network's own inputs in all the encodings that lead the list.
class EncodingParser {
 public:
  EncodingParser(std::size_t width, const std::vector<std::string>& names)
      : names_(names), encoded_by_(width, LayerKind::input) {}

  /// Returns false if the text names no encoding.
  bool append(NetworkBuilder& builder, SpecReader& reader) {
    Layer layer;
    if (reader.accept("hashgrid")) {
      layer.kind = LayerKind::hash_grid;
    } else if (reader.accept("embedding")) {
      layer = {.kind = LayerKind::embedding, .entries = reader.number()};
      if (!reader.accept("x")) SpecReader::reject();
    } else if (reader.accept("frequencies")) {
      layer.kind = LayerKind::frequencies;
    } else if (reader.accept("fourier")) {
      layer.kind = LayerKind::fourier;
    } else {
      end_leading();
      return false;
    }
    if (layer.kind != LayerKind::hash_grid) layer.features = reader.number();
    const std::size_t width = builder.shape().step().size();
    for (const auto& [key, text] : reader.settings()) set(layer, key, text, width);
    const std::vector<std::size_t> inputs = encoded_places(layer, {width});
    for (std::size_t& place : layer.places) place = place_of(place, width);
    builder.append(layer);
    for (std::size_t input = 0; are_leading_ && layer.places.empty() && input < encoded_by_.size(); ++input) {
      if (encoded_by_[input] == LayerKind::input) encoded_by_[input] = layer.kind;
    }
    for (std::size_t k = 0; are_leading_ && k < layer.places.size(); ++k) encoded_by_[inputs[k]] = layer.kind;
    return true;
  }

  void end_leading() { are_leading_ = false; }
  [[nodiscard]] const std::vector<LayerKind>& encoded_by() const { return encoded_by_; }

 private:
  void set(Layer& layer, const std::string& key, const std::string& text, std::size_t width) const {
    const auto take = [&]<class Number>(const char* name, LayerKind kind, Number& field) {
      if (key != name || layer.kind != kind) return false;
      const std::optional<Number> value = plain_number<Number>(text);
      if (!value)
        fail("its {} is {}, which is no {}number", key, quote(text),
             std::is_integral_v<Number> ? "whole " : "");
      field = *value;
      return true;
    };
    constexpr LayerKind grid = LayerKind::hash_grid;
    if (key == "inputs") {
      layer.places = listed_inputs(text, are_leading_ ? encoded_by_.size() : width);
    } else if (key == "smooth" && text.empty() && layer.kind == grid) {
      layer.grid.smooth = true;
    } else if (!take("levels", grid, layer.grid.levels) && !take("features", grid, layer.grid.features) &&
               !take("table", grid, layer.grid.table) && !take("base", grid, layer.grid.base) &&
               !take("growth", grid, layer.grid.growth) && !take("scale", LayerKind::fourier, layer.scale)) {
      fail(
          "it has no setting {}; an encoding has inputs=, fourier has scale=, and hashgrid has levels=, "
          "features=, table=, base=, growth= and smooth",
          quoted_setting(key, text));
    }
  }

  [[nodiscard]] std::vector<std::size_t> listed_inputs(std::string_view list, std::size_t count) const {
    std::vector<std::size_t> inputs;
    for (const std::string_view entry : split_trimmed(list, '+')) {
      const std::size_t before = inputs.size();
      for (std::size_t input = 0; are_leading_ && input < std::min(count, names_.size()); ++input) {
        if (names_[input] == entry) inputs.push_back(input);
      }
      if (inputs.size() > before + 1)
        fail("{} holds categories, which have an input each, not one number", quote(entry));
      if (inputs.size() > before) continue;
      const std::vector<std::string_view> ends = split_trimmed(entry, '-');
      const std::size_t first = plain_number<std::size_t>(ends.front()).value_or(0);
      const std::size_t last = plain_number<std::size_t>(ends.back()).value_or(0);
      if (ends.size() > 2 || first < 1 || last < first || last > count || inputs.size() > count)
        fail("{} is none of its inputs; give names, or numbers from 1 to {}, with + between", quote(entry),
             count);
      for (std::size_t input = first; input <= last; ++input) inputs.push_back(input - 1);
    }
    return inputs;
  }

  /// Returns where an input now is. The inputs that no encoding has taken yet are at the end of the row.
  [[nodiscard]] std::size_t place_of(std::size_t input, std::size_t width) const {
    if (!are_leading_) return input;
    if (encoded_by_[input] != LayerKind::input)
      fail("an earlier layer has encoded input {} already", input + 1);
    return width - static_cast<std::size_t>(
                       std::ranges::count(std::span(encoded_by_).subspan(input), LayerKind::input));
  }

  const std::vector<std::string>& names_;
  std::vector<LayerKind> encoded_by_;
  bool are_leading_ = true;
};

void append_layer_spec(NetworkBuilder& builder, const LayerSpec& layer, EncodingParser& encodings) {
  SpecReader reader(layer.head);
  const Activation activation = layer.activation.empty() ? Activation() : Activation(layer.activation);
  const bool slides = layer.head.starts_with("conv") || layer.head.starts_with("upsample") ||
                      layer.head.substr(0, layer.head.find('(')).find("pool") != std::string::npos;
  const bool has_steps = builder.shape().steps > 0;
  if (slides && builder.shape().pixels() == 1 && !(has_steps && layer.head.starts_with("global"))) {
    if (has_steps) fail("its input is a sequence, not an image; causalFxK is a convolution over the steps");
    fail("its input is flat, not an image; for images stored as table rows, give `input_shape`");
  }
  if (encodings.append(builder, reader) || append_plain_layer(builder, reader)) {
    if (!layer.activation.empty()) {
      builder.activation(activation);
      encodings.end_leading();
    }
  } else if (const bool transposed = reader.accept("tconv"); transposed || reader.accept("conv")) {
    const std::size_t filters = reader.number();
    if (!reader.accept("x")) SpecReader::reject();
    std::size_t groups = 1;
    Pair output_padding = 0;
    // A flat row is one pixel, which a transposed convolution turns into one whole window.
    const Padding padding = builder.shape().pixels() == 1 ? Padding() : Padding::same();
    const Window window =
        parse_window(reader, builder.shape(), padding, &groups, transposed ? &output_padding : nullptr);
    transposed
        ? builder.transposed_convolution(filters, window, activation, groups, Bias::yes, output_padding)
        : builder.convolution(filters, window, activation, groups);
    parse_positive(builder, reader);
  } else if (reader.accept("transformer")) {
    const std::size_t heads = reader.number();
    if (!reader.accept("x")) SpecReader::reject();
    const std::size_t inside = reader.number();
    builder.transformer(heads, inside, layer.activation.empty() ? "relu" : activation,
                        parse_attention(reader));
  } else if (reader.accept("rnn")) {
    const std::size_t units = reader.number();
    builder.rnn(units, layer.activation.empty() ? Activation("tanh") : activation, parse_recurrence(reader));
  } else if (reader.accept("causal")) {
    const std::size_t filters = reader.number();
    if (!reader.accept("x")) SpecReader::reject();
    const std::size_t size = reader.number();
    builder.causal_convolution(filters, size, activation, reader.accept("d") ? reader.number() : 1);
  } else {
    builder.dense(reader.number(), activation);
    parse_positive(builder, reader);
  }
  reader.end();
}

bool is_one_of(const LayerSpec& layer, std::initializer_list<const char*> kinds) {
  return std::ranges::any_of(kinds, [&](const char* word) { return layer.head.starts_with(word); });
}

bool is_encoding(const LayerSpec& layer) {
  return is_one_of(layer, {"hashgrid", "embedding", "frequencies", "fourier"});
}

/// Appends the layers. Returns, for each of the builder's first values, the kind of encoding that takes it,
/// or `LayerKind::input`.
std::vector<LayerKind> append_layer_specs(NetworkBuilder& builder, const std::vector<LayerSpec>& layers,
                                          const std::vector<std::string>& names) {
  EncodingParser encodings(builder.shape().step().size(), names);
  for (std::size_t index = 0; index < layers.size(); ++index) {
    try {
      append_layer_spec(builder, layers[index], encodings);
    } catch (const Error& error) {
      fail<UsageError>("`layers`, entry {} ({}): {}", index + 1, quote(layers[index].head), error.what());
    }
  }
  return encodings.encoded_by();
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

void append_layers(NetworkBuilder& builder, const std::vector<LayerSpec>& layers,
                   const std::vector<std::string>& names) {
  append_layer_specs(builder, layers, names);
}

bool reads_sequence(const std::vector<LayerSpec>& layers) {
  // A global pool right after a dense layer would have nothing to pool but the tokens of a deep set.
  const auto pools_tokens = [](const LayerSpec& before, const LayerSpec& pool) {
    return plain_number<std::size_t>(before.head).has_value() && is_one_of(pool, {"global"});
  };
  if (std::ranges::adjacent_find(layers, pools_tokens) != layers.end()) return true;
  return std::ranges::any_of(layers, [](const LayerSpec& layer) {
    return is_one_of(layer,
                     {"lstm", "gru", "rnn", "causal", "attention", "transformer", "delay", "last", "first"});
  });
}

Shape as_read_by(const std::vector<LayerSpec>& layers, Shape stored) {
  if (!reads_sequence(layers) || stored.channels != 1 || stored.pixels() == 1 || stored.height == 0)
    return stored;
  return {.channels = stored.width, .steps = stored.height};
}

bool reads_signals(const std::vector<LayerSpec>& layers, std::size_t channels, std::size_t length) {
  const auto first = std::ranges::find_if(layers, [](const LayerSpec& layer) {
    return !is_one_of(layer, {"dropout", "layernorm", "rmsnorm", "scaleshift"});
  });
  if (first == layers.end() || reads_sequence(layers) ||
      !is_one_of(*first, {"conv", "tconv", "upsample", "maxpool", "avgpool"}))
    return false;
  // The size is the first number, but for a convolution's, which follows the filters and an x.
  const std::string_view head = first->head;
  const std::size_t start =
      head.find_first_of("0123456789", is_one_of(*first, {"conv", "tconv"}) ? head.find('x') : 0);
  std::size_t size = 0;
  if (start != std::string_view::npos) std::from_chars(head.data() + start, head.data() + head.size(), size);
  return (channels <= 16 && length >= 8 * channels) || (size > channels && size <= length);
}

LayerSpec output_layer(const std::vector<LayerSpec>& layers) {
  if (layers.empty()) return {};
  LayerSpec layer = layers.back();
  if (layers.size() > 1 && layer.activation.empty() && is_one_of(layer, {"last", "first"}))
    layer = layers[layers.size() - 2];
  if (layer.activation.empty() && is_one_of(layer, {"lstm", "gru", "rnn"})) layer.activation = "tanh";
  return layer;
}

bool starts_with_encoding(const std::vector<LayerSpec>& layers) {
  return !layers.empty() && is_encoding(layers[0]);
}

Scaling suited_to_encodings(Scaling scaling, Shape input, const std::vector<LayerSpec>& layers,
                            const std::vector<std::string>& names, std::span<const double> lowest,
                            std::span<const double> highest) {
  NetworkBuilder scratch = Network::input(input);
  const std::vector<LayerKind> encodings =
      append_layer_specs(scratch, {layers.begin(), std::ranges::find_if_not(layers, is_encoding)}, names);
  for (std::size_t place = 0; place < encodings.size(); ++place) {
    if (encodings[place] == LayerKind::input) continue;
    const std::size_t i = place / input.pixels();
    const bool fills_unit_range = lowest[i] >= 0 && highest[i] <= 1 && highest[i] - lowest[i] >= 0.5;
    const bool stays = encodings[place] == LayerKind::embedding || fills_unit_range;
    scaling.subtract[i] = stays ? 0 : lowest[i];
    scaling.multiply[i] = stays || lowest[i] == highest[i] ? 1 : 1 / (highest[i] - lowest[i]);
  }
  return scaling;
}

Shape parse_shape(const std::string& text) {
  std::vector<std::size_t> sides;
  try {
    SpecReader reader(text);
    sides = reader.sides();
    reader.end();
  } catch (const Error&) {
    sides.clear();
  }
  if (sides.empty() || sides.size() > 3)
    fail<UsageError>("`input_shape` is {}; it must be N, HxW or CxHxW", quote(text));
  if (sides.size() == 1) return {sides[0]};
  return {sides.size() == 3 ? sides[0] : 1, sides[sides.size() - 2], sides.back()};
}

}  // namespace flatnet
