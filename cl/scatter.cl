// Adds a launch's rows to the gradient of the lookup weights, with the same bits in every run. Each index
// that a row looked up gives one addend, factor * delta, for each feature of its entry. It expects:
//   FEATURES, BAGS, BAG_SIZE, PARTS    as in lookups.cl's `Lookup`; BAG_SIZE is 0 for sparse rows
//   STARTS                             the first entry of each part, and then the end
//   INDEXES_AT, FACTORS_AT, DELTAS_AT  the `at` with which `leave_for_scatter` stored each operand
//   DELTAS_BY_ELEMENT                  its `by_element` for the deltas
//   BLOCK                              the weights that share one bit of `marks`

constant int starts[] = {STARTS};

#define SCATTER_PARAMETERS                                                                  \
  global real *restrict gradient, int first_weight, volatile global uint *marks,            \
      global const real *operands, int stride, global const long *order, long order_offset, \
      SPARSE_PARAMETERS, int first_row, int rows
#define DATA_ROW(row) (order_offset >= 0 ? order[order_offset + (row)] : (row))
#define OPERAND(at, row) operands[(long)(at) * stride + (row)]
#define DELTA(row, bag, f)                                              \
  (DELTAS_BY_ELEMENT ? OPERAND(DELTAS_AT + (bag) * FEATURES + (f), row) \
                     : OPERAND(DELTAS_AT, ((row) * BAGS + (bag)) * FEATURES + (f)))

// Returns the number of a bag's entry, counted over all parts, or -1 if the index is outside the bag's part.
INLINE int entry_at(real index, int bag) {
  const int part = PARTS == 1 ? 0 : bag;
  return index >= 0 && index < (real)(starts[part + 1] - starts[part]) ? starts[part] + (int)index : -1;
}

INLINE void mark(volatile global uint* marks, int first, int count) {
  const int end = CEIL_DIV(first + count, BLOCK);
  for (int block = first / BLOCK; block < end; block += 32 - block % 32)
    atomic_or(marks + block / 32, ~0U >> (32 - min(32, end - block)) << block % 32);
}

#if CPU_STYLE

// Adds to an entry of the part. An entry whose first sum is not 0 has been marked before.
#define ADD_TO_ENTRY(entry, factor, row, bag)                                              \
  if ((entry) >= start && (entry) < end) {                                                 \
    const int weight = first_weight + (entry) * FEATURES;                                  \
    if (!all_marked && gradient[weight] == 0) mark(marks, weight, FEATURES);               \
    const real scale = factor;                                                             \
    for (int f = 0; f < FEATURES; ++f) gradient[weight + f] += scale * DELTA(row, bag, f); \
  }

// One work-item owns a part's entries. It reads all the rows in order.
kernel void scatter_by_part(SCATTER_PARAMETERS) {
  const SparseRows sparse = SPARSE_FROM_PARAMETERS;
  for (int part = get_global_id(0); part < PARTS; part += get_global_size(0)) {
    const int start = starts[part];
    const int end = starts[part + 1];
    // With this many addends nearly every block gets one, so all are marked at once.
    const bool all_marked =
        (long)rows * BAG_SIZE * BAGS / PARTS * BLOCK >= 3L * (end - start) * min(FEATURES, BLOCK);
    if (all_marked) mark(marks, first_weight + start * FEATURES, (end - start) * FEATURES);
    for (int row = first_row; row < first_row + rows; ++row) {
#if BAG_SIZE == 0
      FOR_NON_ZEROS (k, sparse, DATA_ROW(row)) ADD_TO_ENTRY(sparse.columns[k], sparse.values[k], row, 0)
#else
      for (int bag = part; bag < (PARTS == 1 ? BAGS : part + 1); ++bag) {
        for (int k = bag; k < BAG_SIZE * BAGS; k += BAGS) {
          const int entry = entry_at(OPERAND(INDEXES_AT + k, row), bag);
          ADD_TO_ENTRY(entry, OPERAND(FACTORS_AT + k, row), row, bag)
        }
      }
#endif
    }
  }
}

#else

// A GPU adds in fixed point, where the order does not matter. `find_scales` finds each weight's largest
// addend, so that a small gradient is as exact as a large one. `fill_tallies` sums the addends, and
// `add_tallies` adds the sums to the gradient. A tally is one weight's sum, and starts as zeros. There is one
// for each weight or, if `hashed`, they form an open-addressing hash map of `capacity`.

#define WORDS (FLOAT64 ? 2 : 1)
#define EXPONENT_BIAS 2048
#define NOT_FINITE (2 * EXPONENT_BIAS)

typedef struct {
  uint key;  // The weight's index among the lookup weights, plus 1.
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

// FOR_ADDENDS runs `statement` for each addend that is not 0, with its `weight` and `value` set.
#define WITH_ADDEND(entry, factor, row, bag, statement) \
  {                                                     \
    const int weight = (entry) * FEATURES + f;          \
    const real value = (factor) * DELTA(row, bag, f);   \
    if (weight >= 0 && value != 0) statement;           \
  }
#if BAG_SIZE == 0
#define FOR_ADDENDS(statement)                                            \
  const SparseRows sparse = SPARSE_FROM_PARAMETERS;                       \
  FOR_GRID (task, rows * FEATURES) {                                      \
    const int row = first_row + task / FEATURES, f = task % FEATURES;     \
    FOR_NON_ZEROS (k, sparse, DATA_ROW(row))                              \
      WITH_ADDEND(sparse.columns[k], sparse.values[k], row, 0, statement) \
  }
#else
#define FOR_ADDENDS(statement)                                                                               \
  FOR_GRID (task, rows * FEATURES * BAG_SIZE * BAGS) {                                                       \
    const int f = task % FEATURES, k = task / FEATURES / rows, row = first_row + task / FEATURES - k * rows; \
    WITH_ADDEND(entry_at(OPERAND(INDEXES_AT + k, row), k % BAGS), OPERAND(FACTORS_AT + k, row), row,         \
                k % BAGS, statement)                                                                         \
  }
#endif

INLINE uint exponent_of(real value) {
  return isfinite(value) ? ilogb(value) + 1 + EXPONENT_BIAS : NOT_FINITE;
}

kernel void find_scales(TALLY_PARAMETERS) {
  FOR_ADDENDS(atomic_max(&tally_of(tallies, capacity, hashed, weight, true)->exponent, exponent_of(value)));
}

// Each word takes `bits` bits of the value, so that the sum cannot overflow. Only atomics of 32 bits are on
// every device, so the work-item that overflows a word's low half adds the carry to its high half.
INLINE void add_fixed(global Tally* tally, real value, int bits) {
  if (tally->exponent == NOT_FINITE) return;
  real rest = ldexp(value, bits + EXPONENT_BIAS - (int)tally->exponent);
  for (int word = 0; word < WORDS; ++word) {
    const real whole = rint(rest);
    const ulong fixed = (long)whole;
    const uint low = fixed;
    const uint carry = atomic_add(tally->halves + 2 * word, low) + low < low;
    atomic_add(tally->halves + 2 * word + 1, (uint)(fixed >> 32) + carry);
    rest = ldexp(rest - whole, bits);
  }
}

kernel void fill_tallies(TALLY_PARAMETERS) {
  FOR_ADDENDS(add_fixed(tally_of(tallies, capacity, hashed, weight, false), value, bits));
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
