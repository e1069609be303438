// Sparse rows of inputs, as a kernel's parameters and as a loop over a row's non-zeros.

// Row i has the non-zeros from `spans[2 * i]` up to `spans[2 * i + 1]`.
typedef struct {
  global const long* spans;
  global const int* columns;
  global const real* values;
} SparseRows;

#define SPARSE_PARAMETERS                                                        \
  global const long *spans, long spans_offset, global const int *sparse_columns, \
      global const real *sparse_values
#define SPARSE_FROM_PARAMETERS {spans + spans_offset, sparse_columns, sparse_values}

// Runs the next statement for each of a row's non-zeros, with `k` as its index in `columns` and `values`.
#define FOR_NON_ZEROS(k, sparse, row) \
  for (int k = (sparse).spans[2 * (row)], k##_end = (sparse).spans[2 * (row) + 1]; k < k##_end; ++k)
