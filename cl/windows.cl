// Sliding windows: where a convolution's taps land, and pooling. Pixels are counted across all images.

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
  const int line = pixel / width;
  const int image = line / height;
  const Pixel place = {image, line - image * height, pixel - line * width};
  return place;
}

// Where a tap lands, which may be on the padding.
INLINE int place_of(Slide s, int output, int tap) { return output * s.stride + tap * s.dilation - s.before; }

// These four return -1 where there is no such place.

INLINE int input_at(Slide s, int output, int tap) {
  const int input = place_of(s, output, tap);
  return input >= 0 && input < s.input ? input : -1;
}

INLINE int output_at(Slide s, int input, int tap) {
  const int start = input + s.before - tap * s.dilation;
  const int output = start / s.stride;
  return start >= 0 && output * s.stride == start && output < s.output ? output : -1;
}

INLINE int input_pixel(Window w, int output, int tap) {
  const Pixel p = locate(output, w.down.output, w.across.output);
  const int line = tap / w.across.taps;
  const int y = input_at(w.down, p.y, line);
  const int x = input_at(w.across, p.x, tap - line * w.across.taps);
  return (y | x) < 0 ? -1 : (p.image * w.down.input + y) * w.across.input + x;
}

INLINE int output_pixel(Window w, int input, int tap) {
  const Pixel p = locate(input, w.down.input, w.across.input);
  const int line = tap / w.across.taps;
  const int y = output_at(w.down, p.y, line);
  const int x = output_at(w.across, p.x, tap - line * w.across.taps);
  return (y | x) < 0 ? -1 : (p.image * w.down.output + y) * w.across.output + x;
}

// How many taps of a window lie before `end`, a place in the padded input.
INLINE int taps_before(Slide s, int output, int end) {
  return min(s.taps, CEIL_DIV(max(end - output * s.stride, 0), s.dilation));
}

// Without padding these two are constants, and the loops over the taps unroll.
INLINE int first_tap(Slide s, int output) { return s.before == 0 ? 0 : taps_before(s, output, s.before); }
INLINE int end_tap(Slide s, int output) {
  return place_of(s, s.output - 1, s.taps - 1) < s.input ? s.taps
                                                         : taps_before(s, output, s.before + s.input);
}

INLINE int counted_taps(Slide s, int output, bool count_padding) {
  if (count_padding) return taps_before(s, output, s.before + s.input + s.after);
  return end_tap(s, output) - first_tap(s, output);
}

INLINE real pool_divisor(Window w, int y, int x, bool count_padding) {
  return counted_taps(w.down, y, count_padding) * counted_taps(w.across, x, count_padding);
}

// A max pool keeps each window's first winning tap. Padding is never visited, so it never wins.
INLINE void pool(Window w, int images, int channels, bool is_max, bool rectify, bool count_padding,
                 TILE const real* x, TILE real* y, TILE real* winners, bool keep_winners) {
  FOR_LINE_VECTORS (images* w.down.output* w.across.output, channels) {
    const Pixel p = locate(line, w.down.output, w.across.output);
    vec result = (vec)(-INFINITY);
    // A compensated addition takes long, so it gets the plain sum of several taps at a time.
    Sum total = NO_SUM;
    vec part = ZERO;
    int taps = 0;
    vec winner = (vec)(first_tap(w.down, p.y) * w.across.taps + first_tap(w.across, p.x));
    for (int down = first_tap(w.down, p.y); down < end_tap(w.down, p.y); ++down) {
      const int input_line = (p.image * w.down.input + place_of(w.down, p.y, down)) * w.across.input;
      for (int across = first_tap(w.across, p.x); across < end_tap(w.across, p.x); ++across) {
        const vec value = load_tile(x + (input_line + place_of(w.across, p.x, across)) * channels + i, count);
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
    store_tile(rectify ? relu(result) : result, y + line * channels + i, count);
    if (keep_winners) store_tile(winner, winners + line * channels + i, count);
  }
}

// Each window's value at its winning tap, which is how a tangent passes through a max pool.
INLINE void pool_pick(Window w, int images, int channels, TILE const real* x, TILE const real* winners,
                      TILE real* y) {
  FOR_LINE_VECTORS (images* w.down.output* w.across.output, channels) {
    const vec winner = load_tile(winners + line * channels + i, count);
    vec picked = ZERO;
    for (int tap = 0; tap < w.down.taps * w.across.taps; ++tap) {
      const int pixel = input_pixel(w, line, tap);
      if (pixel >= 0) picked = winner == (vec)(tap) ? load_tile(x + pixel * channels + i, count) : picked;
    }
    store_tile(picked, y + line * channels + i, count);
  }
}

// The windows that reach over an input position, and the tap of one that lands on it, or -1.
INLINE int first_window(Slide s, int input) {
  return CEIL_DIV(max(input + s.before - (s.taps - 1) * s.dilation, 0), s.stride);
}

INLINE int end_window(Slide s, int input) { return min(s.output, (input + s.before) / s.stride + 1); }

INLINE int tap_on(Slide s, int input, int output) {
  const int distance = input + s.before - output * s.stride;
  const int tap = distance / s.dilation;
  return tap * s.dilation == distance ? tap : -1;
}

// Each input gathers from the windows over it, so overlapping windows need no atomics.
INLINE void pool_backward(Window w, int images, int channels, bool is_max, bool count_padding,
                          TILE const real* dy, TILE const real* winners, TILE real* dx) {
  FOR_LINE_VECTORS (images* w.down.input* w.across.input, channels) {
    const Pixel p = locate(line, w.down.input, w.across.input);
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
    store_tile(sum, dx + line * channels + i, count);
  }
}

// A channel of a pixel, which is 0 on the padding.
INLINE real pixel_value(TILE const real* x, int pixel, int channels, int channel) {
  return pixel < 0 ? 0 : x[pixel * channels + channel];
}

INLINE vec pixel_vector(TILE const real* x, int pixel, int channels, int channel, int count) {
  return pixel < 0 ? ZERO : load_row(x + pixel * channels + channel, channels, count);
}
