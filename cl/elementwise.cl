// The kernel of the element-wise tensor operators. It expects:
//   PARAMETERS  an OPERAND_PARAMETERS for each input matrix, and then the scalars
//   FORMULA     the result's vector, from an OPERAND for each input

// An operand whose column step is 0 repeats one value along each row.
#define OPERAND_PARAMETERS(name) \
  , global const real *name, long name##_offset, long name##_row_step, int name##_column_step
#define OPERAND(name)                                                           \
  (name##_column_step == 0 ? (vec)(name[name##_offset + row * name##_row_step]) \
                           : load_global(name + name##_offset + row * name##_row_step + i, columns - i))

// A CPU takes a long run of elements at a time, so that it seldom has to divide to find the row.
#define RUN_LENGTH (CPU_STYLE ? 256 * LANES : LANES)

kernel void map_elements(global real* out, long offset, long stride, long rows, long columns PARAMETERS) {
  const long runs = CEIL_DIV(columns, RUN_LENGTH);
  FOR_GRID (task, rows * runs) {
    const long row = task / runs;
    const long first = (task - row * runs) * RUN_LENGTH;
    for (long i = first; i < min(columns, first + RUN_LENGTH); i += LANES) {
      store_global(FORMULA, out + offset + row * stride + i, columns - i);
    }
  }
}
