// Transposes LANES vectors of LANES elements.
INLINE void transpose_square(vec* square) {
  UNROLL
  for (int round = 1; round < LANES; round *= 2) {
    vec old[LANES];
    UNROLL
    for (int i = 0; i < LANES; ++i) old[i] = square[i];
    UNROLL
    for (int i = 0; i < LANES / 2; ++i) {
      square[i] = (vec)(old[2 * i].even, old[2 * i + 1].even);
      square[i + LANES / 2] = (vec)(old[2 * i].odd, old[2 * i + 1].odd);
    }
  }
}
