// A depthwise convolution or its transpose on a GPU. No value is used often enough to be worth staging.
// PIXEL(row, tap) is the pixel that a tap reads, or -1.
SIGNATURE {
  const idx group = 0;
  FOR_LINE_VECTORS (ROWS, COLUMNS) {
    vec sum = START(line, i, count);
    for (int tap = 0; tap < TAPS; ++tap) {
      const int pixel = PIXEL(line, tap);
      if (pixel < 0) continue;
      sum = MULTIPLY_ADD(load_row(x0 + pixel * COLUMNS + i, COLUMNS, count),
                         load_global(WEIGHTS + tap * COLUMNS + i, count), sum);
    }
    const idx row = line;
    const idx column = i;
    EPILOGUE(sum, row, column, count);
  }
}
