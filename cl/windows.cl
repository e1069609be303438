// Sliding windows: where a convolution's taps land, and pooling. A tap is one position within a window.
// Pixels are counted across all the job's images. `Slide` is one axis of a window, as in
// engine/ir/geometry.hpp.

typedef struct {
  int input, output, taps, stride, dilation, before, after;
} Slide;

typedef struct {
  Slide down, across;
} Window;

typedef struct {
  int image, y, x;
} Pixel;

INLINE Pixel locate(int pixel, int height, int width) {
  const int image_row = pixel / width;
  const int image = image_row / height;
  const Pixel place = {image, image_row - image * height, pixel - image_row * width};
  return place;
}

// Returns the input position on which a tap lands. It is out of range on the padding.
INLINE int place_of(Slide s, int output, int tap) { return output * s.stride + tap * s.dilation - s.before; }

// The next four functions return -1 where there is no such position.

INLINE int input_at(Slide s, int output, int tap) {
  const int input = place_of(s, output, tap);
  return input >= 0 && input < s.input ? input : -1;
}

INLINE int output_at(Slide s, int input, int tap) {
  const int start = input + s.before - tap * s.dilation;
  const int output = start / s.stride;
  return start >= 0 && output * s.stride == start && output < s.output ? output : -1;
}

// `input_pixel` returns the input pixel on which a tap of an output pixel lands. `output_pixel` is its
// inverse.
#define DEFINE_PIXEL(to, from)                                             \
  INLINE int to##_pixel(Window w, int pixel, int tap) {                    \
    const Pixel p = locate(pixel, w.down.from, w.across.from);             \
    const int tap_row = tap / w.across.taps;                               \
    const int y = to##_at(w.down, p.y, tap_row);                           \
    const int x = to##_at(w.across, p.x, tap - tap_row * w.across.taps);   \
    return (y | x) < 0 ? -1 : (p.image * w.down.to + y) * w.across.to + x; \
  }

DEFINE_PIXEL(input, output)
DEFINE_PIXEL(output, input)

// With a stride, only some taps of a transposed convolution reach a given input pixel. Pixels that lie whole
// strides apart have the same taps, and are of one phase. These functions count each image's input pixels
// phase by phase, and give each phase `size` rows, so that a register tile has only one phase.

INLINE int pixel_by_phase(Window w, int size, int row) {
  const int phases = w.down.stride * w.across.stride;
  const int width = CEIL_DIV(w.across.input, w.across.stride);
  const int phase = row / size % phases;
  const int y = row % size / width * w.down.stride + phase / w.across.stride;
  const int x = row % size % width * w.across.stride + phase % w.across.stride;
  return y < w.down.input && x < w.across.input
             ? (row / size / phases * w.down.input + y) * w.across.input + x
             : -1;
}

INLINE bool reaches_phase(Slide s, int phase, int tap) {
  return (phase + s.before - tap * s.dilation) % s.stride == 0;
}

INLINE bool reaches_row(Window w, int size, int row, int tap) {
  const int phase = row / size % (w.down.stride * w.across.stride);
  return reaches_phase(w.down, phase / w.across.stride, tap / w.across.taps) &&
         reaches_phase(w.across, phase % w.across.stride, tap % w.across.taps);
}

// Returns how many taps of a window lie before `end`, a position in the padded input.
INLINE int taps_before(Slide s, int output, int end) {
  return min(s.taps, CEIL_DIV(max(end - output * s.stride, 0), s.dilation));
}

// These two bound the taps that land on the input. Without padding they are constants, so loops over the taps
// unroll.
INLINE int first_tap(Slide s, int output) { return s.before == 0 ? 0 : taps_before(s, output, s.before); }
INLINE int end_tap(Slide s, int output) {
  return place_of(s, s.output - 1, s.taps - 1) < s.input ? s.taps
                                                         : taps_before(s, output, s.before + s.input);
}

// These two bound the outputs at which a tap lands on the input.
INLINE int first_output(Slide s, int tap) { return CEIL_DIV(max(s.before - tap * s.dilation, 0), s.stride); }
INLINE int end_output(Slide s, int tap) {
  return min(s.output, CEIL_DIV(max(s.before + s.input - tap * s.dilation, 0), s.stride));
}

INLINE int counted_taps(Slide s, int output, bool count_padding) {
  if (count_padding) return taps_before(s, output, s.before + s.input + s.after);
  return end_tap(s, output) - first_tap(s, output);
}

INLINE real pool_divisor(Window w, int y, int x, bool count_padding) {
  return counted_taps(w.down, y, count_padding) * counted_taps(w.across, x, count_padding);
}

// A max or an average pool. With `keep_winners` it also stores the first tap that has each window's maximum.
// Padding is never visited, so it never wins.
INLINE void pool(Window w, int images, int channels, bool is_max, bool rectify, bool count_padding,
                 TILE const real* x, TILE real* y, TILE real* winners, bool keep_winners) {
  FOR_RUN_VECTORS (output, images * w.down.output * w.across.output, channels) {
    const Pixel p = locate(output, w.down.output, w.across.output);
    vec result = (vec)(-INFINITY);
    // A compensated addition is slow, so it takes the plain sum of 16 taps at a time.
    Sum total = NO_SUM;
    vec part = ZERO;
    int taps = 0;
    vec winner = (vec)(first_tap(w.down, p.y) * w.across.taps + first_tap(w.across, p.x));
    for (int down = first_tap(w.down, p.y); down < end_tap(w.down, p.y); ++down) {
      const int row_start = (p.image * w.down.input + place_of(w.down, p.y, down)) * w.across.input;
      for (int across = first_tap(w.across, p.x); across < end_tap(w.across, p.x); ++across) {
        const vec value =
            load_row(x + (row_start + place_of(w.across, p.x, across)) * channels + i, 1, count);
        part += value;
        if (++taps % 16 == 0) {
          add_to(&total, part);
          part = ZERO;
        }
        if (!is_max) continue;
        winner = value <= result || result != result ? winner : (vec)(down * w.across.taps + across);
        result = larger(result, value);
      }
    }
    if (!is_max) result = (total.sum + part) / pool_divisor(w, p.y, p.x, count_padding);
    store_tile(rectify ? relu(result) : result, y + output * channels + i, count);
    if (keep_winners) store_tile(winner, winners + output * channels + i, count);
  }
}

// Stores each window's value at its winning tap, which is how a tangent passes through a max pool.
INLINE void pool_pick(Window w, int images, int channels, TILE const real* x, TILE const real* winners,
                      TILE real* y) {
  FOR_RUN_VECTORS (output, images * w.down.output * w.across.output, channels) {
    const vec winner = load_tile(winners + output * channels + i, count);
    vec picked = ZERO;
    for (int tap = 0; tap < w.down.taps * w.across.taps; ++tap) {
      const int pixel = input_pixel(w, output, tap);
      if (pixel >= 0) picked = winner == (vec)(tap) ? load_tile(x + pixel * channels + i, count) : picked;
    }
    store_tile(picked, y + output * channels + i, count);
  }
}

// These two bound the windows that span an input position.
INLINE int first_window(Slide s, int input) {
  return CEIL_DIV(max(input + s.before - (s.taps - 1) * s.dilation, 0), s.stride);
}

INLINE int end_window(Slide s, int input) { return min(s.output, (input + s.before) / s.stride + 1); }

// Returns the tap of a window that lands on an input position, or -1.
INLINE int tap_on(Slide s, int input, int output) {
  const int distance = input + s.before - output * s.stride;
  const int tap = distance / s.dilation;
  return tap * s.dilation == distance ? tap : -1;
}

// Each input gathers from the windows over it, so overlapping windows need no atomics.
INLINE void pool_backward(Window w, int images, int channels, bool is_max, bool count_padding,
                          TILE const real* dy, TILE const real* winners, TILE real* dx) {
  FOR_RUN_VECTORS (input, images * w.down.input * w.across.input, channels) {
    const Pixel p = locate(input, w.down.input, w.across.input);
    vec sum = ZERO;
    for (int y = first_window(w.down, p.y); y < end_window(w.down, p.y); ++y) {
      for (int x = first_window(w.across, p.x); x < end_window(w.across, p.x); ++x) {
        const int down = tap_on(w.down, p.y, y);
        const int across = tap_on(w.across, p.x, x);
        if ((down | across) < 0) continue;
        const int at = ((p.image * w.down.output + y) * w.across.output + x) * channels + i;
        const vec delta = load_tile(dy + at, count);
        if (is_max) {
          sum += load_tile(winners + at, count) == (vec)(down * w.across.taps + across) ? delta : ZERO;
        } else {
          sum += delta / pool_divisor(w, y, x, count_padding);
        }
      }
    }
    store_tile(sum, dx + input * channels + i, count);
  }
}

// These two read one channel of a pixel, or a vector of channels. A negative pixel is padding, and reads as
// 0.
INLINE real pixel_value(TILE const real* x, int pixel, int channels, int channel) {
  return pixel < 0 ? 0 : x[pixel * channels + channel];
}

INLINE vec pixel_vector(TILE const real* x, int pixel, int channels, int channel, int count) {
  return pixel < 0 ? ZERO : load_row(x + pixel * channels + channel, channels, count);
}
