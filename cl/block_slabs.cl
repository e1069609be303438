// How a GPU's group copies the slabs of a product's operands to local memory. These macros are expanded in
// block_product.cl, which names the operands.

// A slab's source is `runs` runs of `length` pieces. Neighbouring work-items take neighbouring pieces, so
// that their reads coalesce. A work-item's first piece is at OWN_RUN and OWN_OFFSET. FOR_PIECES numbers its
// pieces with `j`, and says how many `more_runs` and `more_pieces` each lies beyond the first. Those are
// constants, so one address serves all the pieces.
#define SIDE_BY_SIDE(length) ((length) < ITEMS ? (length) : ITEMS)
#define RUNS_AT_ONCE(length) (ITEMS / SIDE_BY_SIDE(length))
#define OWN_RUN(length) ((int)(item / SIDE_BY_SIDE(length)))
#define OWN_OFFSET(length) ((int)(item % SIDE_BY_SIDE(length)))
#define PIECES_EACH(runs, length) (CEIL_DIV(runs, RUNS_AT_ONCE(length)) * CEIL_DIV(length, ITEMS))
#define FOR_PIECES(runs, length, statement)                                                       \
  if (ITEMS % SIDE_BY_SIDE(length) == 0 || item < RUNS_AT_ONCE(length) * (length)) {              \
    UNROLL                                                                                        \
    for (int j = 0; j < PIECES_EACH(runs, length); ++j) {                                         \
      const int more_runs = j / CEIL_DIV(length, ITEMS) * RUNS_AT_ONCE(length);                   \
      const int more_pieces = j % CEIL_DIV(length, ITEMS) * ITEMS;                                \
      if ((more_runs + RUNS_AT_ONCE(length) <= (runs) || OWN_RUN(length) < (runs) - more_runs) && \
          OWN_OFFSET(length) < (length) - more_pieces)                                            \
        statement;                                                                                \
    }                                                                                             \
  }

// The left operand's slab has the same layout as its source.
#define LEFT_WIDTH ((int)(sizeof(LEFT_PIECE) / sizeof(real)))
#define LEFT_RUNS (LEFT_BY_ROW ? BLOCK_ROWS : SLAB)
#define LEFT_LENGTH CEIL_DIV(LEFT_BY_ROW ? SLAB : BLOCK_ROWS, LEFT_WIDTH)
#define LEFT_ROW(runs, pieces) (LEFT_BY_ROW ? (runs) : (pieces) * LEFT_WIDTH)
#define LEFT_K(runs, pieces) (LEFT_BY_ROW ? (pieces) * LEFT_WIDTH : (runs))
#define STAGED_LEFT                                                     \
  ((local LEFT_PIECE*)(left_slab + OWN_RUN(LEFT_LENGTH) * LEFT_PITCH) + \
   OWN_OFFSET(LEFT_LENGTH))[more_runs * LEFT_PITCH / LEFT_WIDTH + more_pieces]

// The right operand's slab is [k][column]. If the source is contiguous along k, a work-item gathers one k of
// neighbouring columns. Its write to the slab is then a whole vector, which meets no other in a bank.
#define RIGHT_WIDTH ((int)(sizeof(FETCHED_RIGHT) / sizeof(real)))
#define RIGHT_RUNS (RIGHT_ALONG_DEPTH ? BLOCK_COLUMNS / RIGHT_WIDTH : SLAB)
#define RIGHT_LENGTH (RIGHT_ALONG_DEPTH ? SLAB : BLOCK_COLUMNS / RIGHT_WIDTH)
#define RIGHT_K(runs, pieces) (RIGHT_ALONG_DEPTH ? (pieces) : (runs))
#define RIGHT_COLUMN(runs, pieces) ((RIGHT_ALONG_DEPTH ? (runs) : (pieces)) * RIGHT_WIDTH)
#define IN_RIGHT_SLAB(runs, pieces) (RIGHT_K(runs, pieces) * RIGHT_PITCH + RIGHT_COLUMN(runs, pieces))
#define STAGED_RIGHT                                                                                    \
  *(local FETCHED_RIGHT*)(right_slab + IN_RIGHT_SLAB(OWN_RUN(RIGHT_LENGTH), OWN_OFFSET(RIGHT_LENGTH)) + \
                          IN_RIGHT_SLAB(more_runs, more_pieces))

// These read a piece of an operand, or give zeros beyond its end.
#define HAS_K(k, more) (WHOLE_SLABS || end_k - (k) > (more))
#define LEFT_OR_ZERO(row, k, more_rows, more_k) \
  (HAS_K(k, more_k) && ROWS - (row) > (more_rows) ? LEFT(row, k, more_rows, more_k) : (LEFT_PIECE)(0))
#define RIGHT_OR_ZERO(k, column, more_k, more_columns)                                                \
  (HAS_K(k, more_k) && HAS_COLUMN((column) + (more_columns)) ? RIGHT(k, column, more_k, more_columns) \
                                                             : (RIGHT_PIECE)(0))
#define RIGHT_COLUMNS(k, column, more_k, more_columns)        \
  (vec)(RIGHT_OR_ZERO(k, column, more_k, more_columns),       \
        RIGHT_OR_ZERO(k, column, more_k, (more_columns) + 1), \
        RIGHT_OR_ZERO(k, column, more_k, (more_columns) + 2), \
        RIGHT_OR_ZERO(k, column, more_k, (more_columns) + 3))

// Reads this work-item's pieces of the slabs that start at k = `first` into registers. Where it can, a
// work-item beyond the last column repeats that column, so that its reads need no test.
#define FETCH(first)                                                                                       \
  if (!LEFT_IN_PLACE) {                                                                                    \
    const idx row = first_row + LEFT_ROW(OWN_RUN(LEFT_LENGTH), OWN_OFFSET(LEFT_LENGTH));                   \
    const idx k = (first) + UNKNOWN_ZERO + LEFT_K(OWN_RUN(LEFT_LENGTH), OWN_OFFSET(LEFT_LENGTH));          \
    FOR_PIECES(LEFT_RUNS, LEFT_LENGTH,                                                                     \
               fetched_left[j] =                                                                           \
                   LEFT_OR_ZERO(row, k, LEFT_ROW(more_runs, more_pieces), LEFT_K(more_runs, more_pieces))) \
  }                                                                                                        \
  {                                                                                                        \
    const idx k = (first) + UNKNOWN_ZERO + RIGHT_K(OWN_RUN(RIGHT_LENGTH), OWN_OFFSET(RIGHT_LENGTH));       \
    idx column = first_column + RIGHT_COLUMN(OWN_RUN(RIGHT_LENGTH), OWN_OFFSET(RIGHT_LENGTH));             \
    if (!WHOLE_PANELS && !RIGHT_ALONG_DEPTH) column = min(column, (idx)(COLUMNS - RIGHT_WIDTH));           \
    FOR_PIECES(RIGHT_RUNS, RIGHT_LENGTH,                                                                   \
               fetched_right[j] = FETCH_RIGHT(k, column, RIGHT_K(more_runs, more_pieces),                  \
                                              RIGHT_COLUMN(more_runs, more_pieces)))                       \
  }

// Reads a vector of an operand in local memory. On the layered path that is always a slab, whose vectors are
// aligned. A slot of a fused tile may have unaligned rows.
#if TEAM_OF_GRID
#define READ_OPERAND(from, pitch, count) (*(local const vec*)(from))
#else
#define READ_OPERAND load_row
#endif
