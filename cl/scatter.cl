// Adds a launch's terms to a table's gradient, with the same bits in every run. The generator defines:
//   FEATURES, BAGS, TERMS, PARTS  as `Table` in lookups.cl has them; TERMS is 0 for sparse rows
//   STARTS                        the first entry of each part, and then the end
//   INDEX_LINE, FACTOR_LINE, DELTA_LINE, BY_CELL  where the launch has left the operands
//   BLOCK                         the weights that share one bit of the marks

constant int starts[] = {STARTS};

#define SCATTER_PARAMETERS                                                                           \
  global real *gradient, int first_weight, volatile global uint *marks, global const real *operands, \
      int stride, global const long *order, long order_offset, SPARSE_PARAMETERS, int first_row, int rows
#define DATA_ROW(row) (order_offset >= 0 ? order[order_offset + (row)] : (row))
#define OPERAND(line, row) operands[(long)(line) * stride + (row)]
#define DELTA(row, bag, f)                                     \
  (BY_CELL ? OPERAND(DELTA_LINE + (bag) * FEATURES + (f), row) \
           : OPERAND(DELTA_LINE, ((row) * BAGS + (bag)) * FEATURES + (f)))

// In the whole table, or -1.
INLINE int entry_at(real index, int bag) {
  const int part = PARTS == 1 ? 0 : bag;
  return index >= 0 && index < (real)(starts[part + 1] - starts[part]) ? starts[part] + (int)index : -1;
}

INLINE void mark(volatile global uint* marks, int first, int count) {
  for (int block = first / BLOCK; block * BLOCK < first + count; ++block)
    atomic_or(marks + block / 32, 1U << block % 32);
}

#if CPU_STYLE

// An entry whose first sum is not 0 has been marked before.
#define ADD_TERM(entry, factor, row, bag)                                                  \
  if ((entry) >= start && (entry) < end) {                                                 \
    const int weight = first_weight + (entry) * FEATURES;                                  \
    if (gradient[weight] == 0) mark(marks, weight, FEATURES);                              \
    const real scale = factor;                                                             \
    for (int f = 0; f < FEATURES; ++f) gradient[weight + f] += scale * DELTA(row, bag, f); \
  }

// Each item owns one of so many slices of a part, and takes its terms in the order in which they come.
kernel void scatter_by_owner(SCATTER_PARAMETERS, int slices) {
  const SparseRows sparse = SPARSE_FROM_PARAMETERS;
  for (int task = get_global_id(0); task < PARTS * slices; task += get_global_size(0)) {
    const int part = task / slices;
    const long entries = starts[part + 1] - starts[part];
    const int start = starts[part] + entries * (task - part * slices) / slices;
    const int end = starts[part] + entries * (task - part * slices + 1) / slices;
    for (int row = first_row; row < first_row + rows; ++row) {
#if TERMS == 0
      FOR_NON_ZEROS (k, sparse, DATA_ROW(row)) ADD_TERM(sparse.columns[k], sparse.values[k], row, 0)
#else
      for (int bag = part; bag < (PARTS == 1 ? BAGS : part + 1); ++bag) {
        for (int cell = bag; cell < TERMS * BAGS; cell += BAGS) {
          const int entry = entry_at(OPERAND(INDEX_LINE + cell, row), bag);
          ADD_TERM(entry, OPERAND(FACTOR_LINE + cell, row), row, bag)
        }
      }
#endif
    }
  }
}

#else

// A GPU adds in fixed point, where the order does not matter. Each weight has a scale of its own, from its
// largest term, so a small gradient is as exact as a large one. The tallies start as zeros. There is one for
// each weight of the table or, if `hashed`, an open hash table of `capacity`.

#define WORDS (FLOAT64 ? 2 : 1)
#define EXPONENT_BIAS 2048
#define NOT_FINITE (2 * EXPONENT_BIAS)

typedef struct {
  uint key;  // One more than the weight's place in the table.
  uint exponent;
  uint halves[2 * WORDS];  // The low and the high half of each word of 64 bits.
} Tally;

#define TALLY_PARAMETERS SCATTER_PARAMETERS, global Tally *tallies, int capacity, int hashed, int bits

INLINE global Tally* tally_of(global Tally* tallies, int capacity, bool hashed, int weight, bool claims) {
  const uint key = weight + 1;
  if (!hashed) return tallies + weight;
  for (uint place = mul_hi(key * 0x9e3779b9U, (uint)capacity);;
       place = place + 1 < capacity ? place + 1 : 0) {
    const uint holder = claims ? atomic_cmpxchg(&tallies[place].key, 0, key) : tallies[place].key;
    if (holder == 0 || holder == key) return tallies + place;
  }
}

// Runs `statement` for each term that is not 0, with its `weight` and `value` set.
#define WITH_TERM(entry, factor, row, bag, statement) \
  {                                                   \
    const int weight = (entry) * FEATURES + f;        \
    const real value = (factor) * DELTA(row, bag, f); \
    if (weight >= 0 && value != 0) statement;         \
  }
#if TERMS == 0
#define FOR_TERMS(statement)                                            \
  const SparseRows sparse = SPARSE_FROM_PARAMETERS;                     \
  FOR_GRID (item, rows * FEATURES) {                                    \
    const int row = first_row + item / FEATURES, f = item % FEATURES;   \
    FOR_NON_ZEROS (k, sparse, DATA_ROW(row))                            \
      WITH_TERM(sparse.columns[k], sparse.values[k], row, 0, statement) \
  }
#else
#define FOR_TERMS(statement)                                                                                 \
  FOR_GRID (item, rows * FEATURES * TERMS * BAGS) {                                                          \
    const int f = item % FEATURES, cell = item / FEATURES / rows,                                            \
              row = first_row + item / FEATURES - cell * rows;                                               \
    WITH_TERM(entry_at(OPERAND(INDEX_LINE + cell, row), cell % BAGS), OPERAND(FACTOR_LINE + cell, row), row, \
              cell % BAGS, statement)                                                                        \
  }
#endif

INLINE uint exponent_of(real value) {
  return isfinite(value) ? ilogb(value) + 1 + EXPONENT_BIAS : NOT_FINITE;
}

kernel void find_scales(TALLY_PARAMETERS) {
  FOR_TERMS(atomic_max(&tally_of(tallies, capacity, hashed, weight, true)->exponent, exponent_of(value)));
}

// A word takes `bits` bits of the value, which leaves room for the sum. Every device has atomics of 32 bits,
// and whoever makes the low half overflow adds the carry.
INLINE void add_fixed(global Tally* tally, real value, int bits) {
  if (tally->exponent == NOT_FINITE) return;
  real rest = ldexp(value, bits + EXPONENT_BIAS - (int)tally->exponent);
  for (int word = 0; word < WORDS; ++word) {
    const real whole = rint(rest);
    const ulong term = (long)whole;
    const uint low = term;
    const uint carry = atomic_add(tally->halves + 2 * word, low) + low < low;
    atomic_add(tally->halves + 2 * word + 1, (uint)(term >> 32) + carry);
    rest = ldexp(rest - whole, bits);
  }
}

kernel void add_terms(TALLY_PARAMETERS) {
  FOR_TERMS(add_fixed(tally_of(tallies, capacity, hashed, weight, false), value, bits));
}

kernel void add_tallies(TALLY_PARAMETERS) {
  FOR_GRID (place, capacity) {
    global const Tally* tally = tallies + place;
    if (tally->exponent == 0) continue;
    real sum = 0;
    for (int word = WORDS - 1; word >= 0; --word)
      sum = ldexp(sum, -bits) +
            (real)(long)((ulong)tally->halves[2 * word + 1] << 32 | tally->halves[2 * word]);
    const int weight = first_weight + (hashed ? tally->key - 1 : place);
    gradient[weight] +=
        tally->exponent == NOT_FINITE ? NAN : ldexp(sum, (int)tally->exponent - EXPONENT_BIAS - bits);
    mark(marks, weight, 1);
  }
}

#endif
