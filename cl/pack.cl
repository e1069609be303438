// Packs the right operand of a CPU's matrix product into whole, aligned vectors, in the order in which
// product.cl reads them: [group][panel][k][vector]. A panel is the columns of one register tile.

// Returns the index of the first of the `vectors` that a register tile reads at k.
INLINE idx packed_index(idx group, idx panel, idx k, idx panels, idx depth, idx vectors) {
  return ((group * panels + panel) * depth + k) * vectors;
}

// The work-items that share the packing, and which of them this one is.
typedef struct {
  idx rank, count;
} Sharers;

// Packs LANES values of k at a time. A backward pass reads the weights transposed, so that `depth_step` is 1.
INLINE void pack(Sharers sharers, global const real* source, global vec* packed, idx groups, idx segments,
                 idx depth, idx columns, idx vectors, idx group_step, idx segment_step, idx depth_step,
                 idx column_step) {
  const idx panels = CEIL_DIV(columns, vectors * LANES);
  const idx bands = CEIL_DIV(depth, LANES);
  FOR_SHARE(task, groups * segments * bands * panels, sharers.rank, sharers.count) {
    const idx panel = task % panels;
    const idx k = task / panels % bands * LANES;
    const idx segment = task / (panels * bands) % segments;
    const idx group = task / (panels * bands * segments);
    const idx count = lanes_at(k, depth);
    ROLLED
    for (idx v = 0; v < vectors; ++v) {
      const idx column = (panel * vectors + v) * LANES;
      global const real* from =
          source + group * group_step + segment * segment_step + k * depth_step + column * column_step;
      global vec* to =
          packed + packed_index(group, panel, segment * depth + k, panels, segments * depth, vectors) + v;
      // Only a real processor has shuffles that are faster than single loads.
      if (!NATIVE_CPU || column_step == 1 || depth < LANES || column >= columns) {
        ROLLED
        for (idx i = 0; i < count; ++i)
          to[i * vectors] = column < columns
                                ? gather_global(from + i * depth_step, column_step, lanes_at(column, columns))
                                : ZERO;
        continue;
      }
      // The last square steps back to overlap the one before, so that nothing is read past the weights.
      const idx overlap = LANES - count;
      vec square[LANES];
      UNROLL
      for (int i = 0; i < LANES; ++i)
        square[i] = LOAD(from - overlap + min((idx)i, columns - column - 1) * column_step);
      transpose_square(square);
      UNROLL
      for (int i = 0; i < LANES; ++i) {
        if (i >= overlap) to[(i - overlap) * vectors] = square[i];
      }
    }
  }
}
