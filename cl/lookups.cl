// The steps of embeddings, grids and sparse rows, for either layout of a tile. It expects:
//   INNER          the distance between a row's elements: 1, or a slot's rows if each lane has a row
//   FARTHEST_CELL  the largest coordinate of a grid's cell, in either direction

// Where a slot of this width has an element of a row.
#define INDEX_OF(row, element, width) ((row) * (INNER == 1 ? (width) : 1) + (element) * INNER)

// Runs the next statement for each element of each row, in the order in which a slot holds them.
#if INNER == 1
#define FOR_ELEMENTS(row, element, width) \
  FOR_EACH (task, job->rows * (width))    \
    for (int row = task / (width), element = task - row * (width), once = 1; once; once = 0)
#else
#define FOR_ELEMENTS(row, element, width)             \
  for (int element = 0; element < (width); ++element) \
    for (int row = 0; row < INNER; ++row)
#endif

INLINE void fill_constant(const Job* job, constant real* values, TILE real* y, int width) {
  FOR_ELEMENTS (row, element, width) y[INDEX_OF(row, element, width)] = values[element];
}

INLINE void fill_places(const Job* job, TILE real* y, int width) {
  FOR_ELEMENTS (row, element, width) y[INDEX_OF(row, element, width)] = element;
}

// A `Lanes` holds one element of one row or, with a row in each lane, of a vector of rows. FOR_LANES_OF runs
// the next statement for the first row of each.
#if INNER == 1
typedef real Lanes;
#define FOR_LANES_OF FOR_ELEMENTS
#define OF_ROWS(name) name
#define ANY_ROW(holds) (holds)
#else
typedef vec Lanes;
#define FOR_LANES_OF(row, element, width)             \
  for (int element = 0; element < (width); ++element) \
    for (int row = 0; row < INNER; row += LANES)
#define OF_ROWS OF_LANES
#define ANY_ROW any
#endif
#define LANES_AT(slot, row, element, width) (*(TILE Lanes*)((slot) + INDEX_OF(row, element, width)))

// `ir::Corners`. Each level has six numbers: a stride for each of four axes, its count of entries, and
// whether it is hashed.
INLINE void grid_corners(const Job* job, constant uint* all_levels, int levels, int axes, TILE const real* x0,
                         TILE const real* x1, TILE const real* x2, TILE const real* x3, TILE real* y) {
  typedef OF_ROWS(uint) Whole;
  FOR_LANES_OF(row, element, levels << axes) {
    const int corner = element / levels;
    const int level = element - corner * levels;
    constant uint* own = all_levels + 6 * level;
    const Lanes cells[4] = {LANES_AT(x0, row, level, levels), LANES_AT(x1, row, level, levels),
                            LANES_AT(x2, row, level, levels), LANES_AT(x3, row, level, levels)};
    const Lanes farthest = FARTHEST_CELL;
    Whole sum = 0;
    Whole hash = 0;
    UNROLL
    for (int axis = 0; axis < axes; ++axis) {
      const Lanes above = cells[axis] > -farthest ? cells[axis] : -farthest;
      const Whole cell = OF_ROWS(as_uint)(OF_ROWS(convert_int)(above < farthest ? above : farthest));
      const Whole scaled = (cell + (uint)(corner >> axis & 1)) * own[axis];
      sum += scaled;
      hash ^= scaled;
    }
    Whole index = own[5] ? hash : sum;
    if ((own[4] & (own[4] - 1)) == 0) index &= own[4] - 1;
    if (ANY_ROW(index >= own[4])) index %= own[4];
    LANES_AT(y, row, element, levels << axes) = OF_ROWS(PASTE(convert_, REAL_TYPE))(OF_ROWS(as_int)(index));
  }
}

// `ir::Lookup`. Part p has the entries from `starts[p]` up to `starts[p + 1]`. Each bag has its own part,
// unless there is only one.
typedef struct {
  global const real* weights;
  constant int* starts;
  int parts, features, bags, bag_size;
} Lookup;

// Returns a bag's entry. An index outside the bag's part gives the part's first entry, and sets `factor` to
// NaN.
INLINE global const real* entry_of(Lookup lookup, int bag, real index, real* factor) {
  const int part = lookup.parts == 1 ? 0 : bag;
  const bool inside = index >= 0 && index < (real)(lookup.starts[part + 1] - lookup.starts[part]);
  if (!inside) *factor = NAN;
  return lookup.weights + (lookup.starts[part] + (int)(inside ? index : 0)) * lookup.features;
}

INLINE void gather_entries(const Job* job, Lookup lookup, TILE const real* indexes, TILE const real* factors,
                           TILE real* y) {
  const int vectors = CEIL_DIV(lookup.features, LANES);
  FOR_ELEMENTS (row, element, lookup.bags * vectors) {
    const int bag = element / vectors;
    const int first = (element - bag * vectors) * LANES;
    const int count = lanes_at(first, lookup.features);
    vec sum = ZERO;
    for (int k = 0; k < lookup.bag_size; ++k) {
      const int at = INDEX_OF(row, k * lookup.bags + bag, lookup.bag_size * lookup.bags);
      real factor = factors[at];
      global const real* entry = entry_of(lookup, bag, indexes[at], &factor);
      sum = MULTIPLY_ADD((vec)(factor), load_global(entry + first, count), sum);
    }
    scatter_tile(sum, y + INDEX_OF(row, bag * lookup.features + first, lookup.bags * lookup.features), INNER,
                 count);
  }
}

INLINE void entry_products(const Job* job, Lookup lookup, TILE const real* indexes, TILE const real* deltas,
                           TILE real* y) {
  FOR_ELEMENTS (row, element, lookup.bag_size * lookup.bags) {
    const int bag = element % lookup.bags;
    const int at = INDEX_OF(row, element, lookup.bag_size * lookup.bags);
    real sum = 0;
    global const real* entry = entry_of(lookup, bag, indexes[at], &sum);
    for (int f = 0; f < lookup.features; ++f)
      sum += entry[f] * deltas[INDEX_OF(row, bag * lookup.features + f, lookup.bags * lookup.features)];
    y[at] = sum;
  }
}

INLINE void gather_non_zeros(const Job* job, global const real* entries, int features, TILE real* y) {
  FOR_RUN_VECTORS (row, job->rows, features) {
    // A long sum is added up in pieces, which keeps its rounding error small.
    vec total = ZERO;
    vec sum = ZERO;
    int added = 0;
    FOR_NON_ZEROS (k, job->sparse, data_row(job, row)) {
      sum = MULTIPLY_ADD((vec)(job->sparse.values[k]),
                         load_global(entries + job->sparse.columns[k] * features + i, count), sum);
      if (++added % 256 != 0) continue;
      total += sum;
      sum = ZERO;
    }
    store_tile(total + sum, y + row * features + i, count);
  }
}

// Makes sparse rows dense. On a GPU each work-item fills one stretch of a row, and searches the row's
// non-zeros for those that lie in it.
INLINE void expand_rows(const Job* job, TILE real* y, int pitch) {
  const int stretch = CPU_STYLE ? pitch : 64;
  const int stretches = CEIL_DIV(pitch, stretch);
  FOR_EACH (task, job->rows * stretches) {
    const int row = task / stretches;
    const int start = (task - row * stretches) * stretch;
    const int end = min(start + stretch, pitch);
    for (int i = start; i < end; ++i) y[row * pitch + i] = 0;
    FOR_NON_ZEROS (k, job->sparse, data_row(job, row)) {
      const int column = job->sparse.columns[k];
      if (column >= start && column < end) y[row * pitch + column] += job->sparse.values[k];
    }
  }
}

// Stores a slot for scatter.cl, `at` strides into the operands: as [element][row] if `by_element`, and
// otherwise as [row][element].
INLINE void leave_for_scatter(const Job* job, TILE const real* x, int width, int at, bool by_element) {
  global real* to = job->scatter_operands + (long)at * job->scatter_stride;
#if INNER > 1
  if (by_element) {
    copy_columns(x, INNER, to + job->first, job->scatter_stride, width, job->rows);
    return;
  }
#endif
  FOR_ELEMENTS (row, element, width) {
    const int own = job->first + row;
    if (row < job->rows)
      to[by_element ? element * job->scatter_stride + own : own * width + element] =
          x[INDEX_OF(row, element, width)];
  }
}
