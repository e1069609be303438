// A depthwise convolution or its transpose on a GPU. It needs no local memory, since no value is read often.
// It expects SIGNATURE, START and EPILOGUE as block_product.cl does, and:
//   ROWS, COLUMNS    the result's pixels, over all images, and its channels
//   TAPS, WEIGHTS    the size of the window, and its weights as [tap][channel]
//   PIXEL(row, tap)  the pixel that a tap reads, or -1 on the padding
SIGNATURE {
  const idx group = 0;
  FOR_RUN_VECTORS (run, ROWS, COLUMNS) {
    vec sum = START(run, i, count);
    for (int tap = 0; tap < TAPS; ++tap) {
      const int pixel = PIXEL(run, tap);
      if (pixel < 0) continue;
      sum = MULTIPLY_ADD(load_row(x0 + pixel * COLUMNS + i, COLUMNS, count),
                         load_global(WEIGHTS + tap * COLUMNS + i, count), sum);
    }
    const idx row = run;
    const idx column = i;
    EPILOGUE(sum, row, column, count);
  }
}
