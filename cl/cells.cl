// A formula over matrices. An operand whose column step is 0 repeats one value along each row.

#define OPERAND_PARAMETERS(name) \
  , global const real *name, long name##_offset, long name##_row_step, int name##_column_step
#define OPERAND(name)                                                           \
  (name##_column_step == 0 ? (vec)(name[name##_offset + row * name##_row_step]) \
                           : load_global(name + name##_offset + row * name##_row_step + i, columns - i))

// A CPU finds its row once for a long run of values.
#define RUN (CPU_STYLE ? 256 * LANES : LANES)

kernel void map_cells(global real* out, long offset, long stride, long rows, long columns PARAMETERS) {
  const long runs = CEIL_DIV(columns, RUN);
  FOR_GRID (item, rows * runs) {
    const long row = item / runs;
    const long first = (item - row * runs) * RUN;
    for (long i = first; i < min(columns, first + RUN); i += LANES) {
      store_global(FORMULA, out + offset + row * stride + i, columns - i);
    }
  }
}
