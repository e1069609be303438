// A CPU's convolution for a work-item that has whole images to itself. It computes one image row at a time,
// and skips the taps that land on the padding. It expects:
//   SIGNATURE, WINDOW          the function's head, and the convolution's `Window`
//   INPUT_PITCH, RESULT_PITCH  the elements in an image row of the input, and of the result
//   TILES                      calls that compute the image row at `result` from `tap_rows` rows at `x`
SIGNATURE {
  for (int image = 0; image < job->rows; ++image) {
    ROLLED
    for (int y = 0; y < WINDOW.down.output; ++y) {
      const int top = first_tap(WINDOW.down, y);
      const int tap_rows = end_tap(WINDOW.down, y) - top;
      TILE const real* x = x0 + (image * WINDOW.down.input + place_of(WINDOW.down, y, top)) * INPUT_PITCH;
      const int result = (image * WINDOW.down.output + y) * RESULT_PITCH;
      TILES
    }
  }
}
