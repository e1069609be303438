// Packs the right operand of a CPU's matrix product into whole, aligned vectors, in the order in which
// product.cl reads them: [group][panel][k][vector]. A panel is the columns of one register tile.

// Returns the index of the first of the `vectors` that a register tile reads at k.
INLINE idx packed_index(idx group, idx panel, idx k, idx panels, idx depth, idx vectors) {
  return ((group * panels + panel) * depth + k) * vectors;
}

INLINE void pack(global const real* source, global vec* packed, idx groups, idx segments, idx depth,
                 idx columns, idx vectors, idx group_step, idx segment_step, idx depth_step,
                 idx column_step) {
  const idx panels = CEIL_DIV(columns, vectors * LANES);
  FOR_GRID (task, groups * panels * segments * depth) {
    const idx matrix = task / (segments * depth);
    const idx k = task - matrix * segments * depth;
    const idx group = matrix / panels;
    const idx panel = matrix - group * panels;
    const idx segment = k / depth;
    global const real* from =
        source + group * group_step + segment * segment_step + (k - segment * depth) * depth_step;
    global vec* to = packed + packed_index(group, panel, k, panels, segments * depth, vectors);
    for (idx v = 0; v < vectors; ++v) {
      const idx column = (panel * vectors + v) * LANES;
      to[v] = column < columns
                  ? gather_global(from + column * column_step, column_step, lanes_at(column, columns))
                  : ZERO;
    }
  }
}
