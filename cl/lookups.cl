// The steps of look-ups, for either layout of a tile. The generator defines before this:
//   INNER          from one cell of a row to the next, which with a row in each lane is the rows of a slot
//   FARTHEST_CELL  of a grid, on either side
// A slot of the width w has a row's cell at CELL_AT(row, cell, w).

#define CELL_AT(row, cell, width) ((row) * (INNER == 1 ? (width) : 1) + (cell) * INNER)

// Runs the statement after it for each cell of each row, in the order in which a slot holds them.
#if INNER == 1
#define FOR_ROW_CELLS(row, cell, width) \
  FOR_EACH (item, job->rows * (width))  \
    for (int row = item / (width), cell = item - row * (width), once = 1; once; once = 0)
#else
#define FOR_ROW_CELLS(row, cell, width)      \
  for (int cell = 0; cell < (width); ++cell) \
    for (int row = 0; row < INNER; ++row)
#endif

INLINE void fill_constant(const Job* job, constant real* values, TILE real* y, int width) {
  FOR_ROW_CELLS (row, cell, width) y[CELL_AT(row, cell, width)] = values[cell];
}

INLINE void fill_places(const Job* job, TILE real* y, int width) {
  FOR_ROW_CELLS (row, cell, width) y[CELL_AT(row, cell, width)] = cell;
}

// Each level has six numbers: a stride for each of four axes, its entries, and whether it is hashed.
INLINE void grid_corners(const Job* job, constant uint* all_levels, int levels, int axes, TILE const real* x0,
                         TILE const real* x1, TILE const real* x2, TILE const real* x3, TILE real* y) {
  FOR_ROW_CELLS (row, cell, levels << axes) {
    const int corner = cell / levels;
    const int level = cell - corner * levels;
    constant uint* own = all_levels + 6 * level;
    const int at = CELL_AT(row, level, levels);
    const real cells[4] = {x0[at], x1[at], x2[at], x3[at]};
    uint sum = 0;
    uint hash = 0;
    for (int axis = 0; axis < axes; ++axis) {
      const real above = cells[axis] > -FARTHEST_CELL ? cells[axis] : -FARTHEST_CELL;
      const uint term =
          (uint)((int)(above < FARTHEST_CELL ? above : FARTHEST_CELL) + (corner >> axis & 1)) * own[axis];
      sum += term;
      hash ^= term;
    }
    uint index = own[5] ? hash : sum;
    if ((own[4] & (own[4] - 1)) == 0) index &= own[4] - 1;
    if (index >= own[4]) index %= own[4];
    y[CELL_AT(row, cell, levels << axes)] = (int)index;
  }
}

// Part p of a table has the entries from `starts[p]` up to `starts[p + 1]`. With one part, all bags share it.
typedef struct {
  global const real* weights;
  constant int* starts;
  int parts, features, bags, terms;
} Table;

// An index outside its part gives the part's first entry, and a factor of NaN.
INLINE global const real* entry_of(Table table, int bag, real index, real* factor) {
  const int part = table.parts == 1 ? 0 : bag;
  const bool inside = index >= 0 && index < (real)(table.starts[part + 1] - table.starts[part]);
  if (!inside) *factor = NAN;
  return table.weights + (table.starts[part] + (int)(inside ? index : 0)) * table.features;
}

INLINE void gather_entries(const Job* job, Table table, TILE const real* indexes, TILE const real* factors,
                           TILE real* y) {
  const int vectors = CEIL_DIV(table.features, LANES);
  FOR_ROW_CELLS (row, cell, table.bags * vectors) {
    const int bag = cell / vectors;
    const int first = (cell - bag * vectors) * LANES;
    const int count = lanes_at(first, table.features);
    vec sum = ZERO;
    for (int term = 0; term < table.terms; ++term) {
      const int at = CELL_AT(row, term * table.bags + bag, table.terms * table.bags);
      real factor = factors[at];
      global const real* entry = entry_of(table, bag, indexes[at], &factor);
      sum = MULTIPLY_ADD((vec)(factor), load_global(entry + first, count), sum);
    }
    scatter_tile(sum, y + CELL_AT(row, bag * table.features + first, table.bags * table.features), INNER,
                 count);
  }
}

INLINE void entry_products(const Job* job, Table table, TILE const real* indexes, TILE const real* deltas,
                           TILE real* y) {
  FOR_ROW_CELLS (row, cell, table.terms * table.bags) {
    const int bag = cell % table.bags;
    const int at = CELL_AT(row, cell, table.terms * table.bags);
    real sum = 0;
    global const real* entry = entry_of(table, bag, indexes[at], &sum);
    for (int f = 0; f < table.features; ++f)
      sum += entry[f] * deltas[CELL_AT(row, bag * table.features + f, table.bags * table.features)];
    y[at] = sum;
  }
}

INLINE void gather_non_zeros(const Job* job, global const real* table, int features, TILE real* y) {
  FOR_LINE_VECTORS (job->rows, features) {
    // A long sum is added up in pieces, which keeps its rounding error small.
    vec total = ZERO;
    vec sum = ZERO;
    int terms = 0;
    FOR_NON_ZEROS (k, job->sparse, data_row(job, line)) {
      sum = MULTIPLY_ADD((vec)(job->sparse.values[k]),
                         load_global(table + job->sparse.columns[k] * features + i, count), sum);
      if (++terms % 256 != 0) continue;
      total += sum;
      sum = ZERO;
    }
    store_tile(total + sum, y + line * features + i, count);
  }
}

// On a GPU each item fills one stretch of a row, and picks that stretch's non-zeros out.
INLINE void expand_rows(const Job* job, TILE real* y, int pitch) {
  const int stretch = CPU_STYLE ? pitch : 64;
  const int stretches = CEIL_DIV(pitch, stretch);
  FOR_EACH (item, job->rows * stretches) {
    const int row = item / stretches;
    const int start = (item - row * stretches) * stretch;
    const int end = min(start + stretch, pitch);
    for (int i = start; i < end; ++i) y[row * pitch + i] = 0;
    FOR_NON_ZEROS (k, job->sparse, data_row(job, row)) {
      const int column = job->sparse.columns[k];
      if (column >= start && column < end) y[row * pitch + column] += job->sparse.values[k];
    }
  }
}

INLINE void leave_for_scatter(const Job* job, TILE const real* x, int width, int line, bool by_element) {
  global real* to = job->scatter_operands + (long)line * job->scatter_stride;
  FOR_ROW_CELLS (row, cell, width) {
    const int own = job->first + row;
    if (row < job->rows)
      to[by_element ? cell * job->scatter_stride + own : own * width + cell] = x[CELL_AT(row, cell, width)];
  }
}
