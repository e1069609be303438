// A convolution for a work-item that has whole images to itself. It goes line by line, and leaves out the
// taps on the padding. TILES takes one line of the result from `lines` lines of the input, whose first is at
// x.
SIGNATURE {
  for (int image = 0; image < job->rows; ++image) {
    ROLLED
    for (int y = 0; y < WINDOW.down.output; ++y) {
      const int top = first_tap(WINDOW.down, y);
      const int lines = end_tap(WINDOW.down, y) - top;
      TILE const real* x = x0 + (image * WINDOW.down.input + place_of(WINDOW.down, y, top)) * INPUT_LINE;
      const int result = (image * WINDOW.down.output + y) * RESULT_LINE;
      TILES
    }
  }
}
