// The table-driven path: one program for every dense network, which it reads from buffers. A work-item walks
// a row through the layers. A row's scratch holds every layer's values, placed by `layer_index`, and in
// training three more such blocks: the sums before each activation (or dropout's mask), the deltas, and spare
// room.

// The generator defines the columns of `attributes`: KIND, FIRST_SOURCE and the rest.
typedef struct {
  global const uint* counts;
  global const uint* feed_counts;
  global const uint* index;
  global const uint* weight_index;
  global const uint* attributes;
  global const uint* sources;
  global const real* numbers;  // Dropout's gain or a normalisation's epsilon.
  int layers;
} Table;

#define TABLE_PARAMETERS                                                                                 \
  global const uint *layer_counts, global const uint *layer_feed_counts, global const uint *layer_index, \
      global const uint *weight_index, global const uint *attributes, global const uint *sources,        \
      global const real *numbers, int layers, global real *scratch
#define TABLE_FROM_PARAMETERS \
  {layer_counts, layer_feed_counts, layer_index, weight_index, attributes, sources, numbers, layers}

INLINE int attribute(const Table* t, int layer, int column) {
  return t->attributes[layer * ATTRIBUTES + column];
}
INLINE int source_of(const Table* t, int layer, int which) {
  return t->sources[attribute(t, layer, FIRST_SOURCE) + which];
}

INLINE void add_line(global const real* x, global real* y, int length) {
  FOR_VECTORS (i, length)
    store_global(load_global(y + i, length - i) + load_global(x + i, length - i), y + i, length - i);
}

INLINE void multiply_line(global const real* x, global real* y, int length) {
  FOR_VECTORS (i, length)
    store_global(load_global(y + i, length - i) * load_global(x + i, length - i), y + i, length - i);
}

// Rows stay in the user's order here, so an image's lines are its channels.
INLINE void affine_layer(const Job* job, const Table* t, int layer, global const real* x, global real* y,
                         int subtract, int factor, int shift) {
  const int channels = attribute(t, layer, CHANNELS);
  const int pixels = t->counts[layer] / channels;
  const bool image = pixels > 1;
  channel_affine(job, x, y, image ? channels : 1, image ? pixels : channels, image ? channels : 0, subtract,
                 factor, shift);
}

// `sums` may be `values` when no backward pass follows.
static void forward_layer(const Job* job, const Table* t, int layer, bool training, bool activated,
                          global real* values, global real* sums) {
  const int kind = attribute(t, layer, KIND);
  const int count = t->counts[layer];
  const int fed = t->feed_counts[layer];
  const int weights = t->weight_index[layer];
  const int channels = attribute(t, layer, CHANNELS);
  const int length = attribute(t, layer, SOFTMAX_LENGTH);
  const int formula = attribute(t, layer, FORMULA);
  global const real* x = values + t->index[source_of(t, layer, 0)];
  global real* y = values + t->index[layer];
  global real* z = sums + t->index[layer];

  if (kind == KIND_DENSE || kind == KIND_ACTIVATION) {
    FOR_VECTORS (i, count) {
      global const real* column = job->weights + weights + i;
      vec sum = kind == KIND_ACTIVATION ? load_global(x + i, count - i) : ZERO;
      if (kind == KIND_DENSE) {
        if (attribute(t, layer, HAS_BIAS)) sum = load_global(column + fed * count, count - i);
        for (int k = 0; k < fed; ++k)
          sum = MULTIPLY_ADD((vec)(x[k]), load_global(column + k * count, count - i), sum);
      }
      if (training) store_global(sum, z + i, count - i);
      store_global(activated ? ACTIVATION(formula, sum) : sum, y + i, count - i);
    }
  } else if (kind == KIND_SOFTMAX) {
    softmax(x, y, count / length, length, attribute(t, layer, SOFTMAX_STEP));
  } else if (kind == KIND_LOG_SOFTMAX) {
    log_softmax(x, y, count / length, length, attribute(t, layer, SOFTMAX_STEP));
  } else if (kind == KIND_ROTATE) {
    const int moved = attribute(t, source_of(t, layer, 0), CHANNELS);
    transpose_rows(x, y, 1, moved, count / moved);
  } else if (kind == KIND_SCALING) {
    affine_layer(job, t, layer, x, y, weights, weights + channels, -1);
  } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
    if (kind == KIND_LAYER_NORM) standardize_line(x, z, count, t->numbers[layer]);
    affine_layer(job, t, layer, kind == KIND_LAYER_NORM ? z : x, y, -1, weights, weights + channels);
  } else if (kind == KIND_DROPOUT && training) {
    dropout_mask(job, z, 1, count, layer, attribute(t, layer, THRESHOLD), t->numbers[layer]);
    copy_columns(x, 0, y, 0, 1, count);
    multiply_line(z, y, count);
  } else {
    // Of the layers that `can_interpret` allows, sums, products, concatenations and plain copies are left.
    for (int which = 0, filled = 0; which < attribute(t, layer, SOURCE_COUNT); ++which) {
      const int source = source_of(t, layer, which);
      if (kind == KIND_ADD && which > 0) {
        add_line(values + t->index[source], y, count);
      } else if (kind == KIND_MULTIPLY && which > 0) {
        multiply_line(values + t->index[source], y, count);
      } else {
        copy_columns(values + t->index[source], 0, y + filled, 0, 1, t->counts[source]);
        filled += t->counts[source];
      }
    }
  }
}

// Leaves a dense layer's delta as that of its sums, and adds to the deltas of the layer's sources.
static void backward_layer(const Job* job, const Table* t, int layer, bool activated, global real* values) {
  const int total = t->index[t->layers];
  const int kind = attribute(t, layer, KIND);
  const int count = t->counts[layer];
  const int weights = t->weight_index[layer];
  const int length = attribute(t, layer, SOFTMAX_LENGTH);
  const int formula = attribute(t, layer, FORMULA);
  global real* deltas = values + 2 * total;
  global const real* x = values + t->index[source_of(t, layer, 0)];
  global real* dx = deltas + t->index[source_of(t, layer, 0)];
  global real* y = values + t->index[layer];
  global real* z = y + total;
  global real* dy = z + total;
  global real* spare = dy + total;

  if (activated && (kind == KIND_DENSE || kind == KIND_ACTIVATION)) {
    FOR_VECTORS (i, count) {
      const vec delta = load_global(dy + i, count - i);
      const vec sum = load_global(z + i, count - i);
      const vec value = load_global(y + i, count - i);
      store_global(ACTIVATION_BACKWARD(formula, delta, sum, value), dy + i, count - i);
    }
  }
  if (kind == KIND_DENSE) {
    for (int k = 0; source_of(t, layer, 0) != 0 && k < t->feed_counts[layer]; ++k) {
      dx[k] += line_dot(dy, job->weights + weights + k * count, count, 1);
    }
    return;
  }
  if (kind == KIND_SOFTMAX) {
    softmax_backward(dy, y, spare, count / length, length, attribute(t, layer, SOFTMAX_STEP));
  } else if (kind == KIND_LOG_SOFTMAX) {
    log_softmax_backward(dy, y, spare, count / length, length, attribute(t, layer, SOFTMAX_STEP));
  } else if (kind == KIND_ROTATE) {
    const int moved = attribute(t, source_of(t, layer, 0), CHANNELS);
    transpose_rows(dy, spare, 1, count / moved, moved);
  } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
    affine_layer(job, t, layer, dy, spare, -1, weights, -1);
    if (kind == KIND_LAYER_NORM)
      standardize_backward_line(spare, z, standardize_line(x, z, count, t->numbers[layer]), spare, count);
  } else if (kind == KIND_DROPOUT) {
    copy_columns(dy, 0, spare, 0, 1, count);
    multiply_line(z, spare, count);
  } else if (kind == KIND_SCALING) {
    affine_layer(job, t, layer, dy, spare, -1, weights + attribute(t, layer, CHANNELS), -1);
  } else if (kind != KIND_MULTIPLY) {
    spare = dy;
  }
  for (int which = 0; which < attribute(t, layer, SOURCE_COUNT); ++which) {
    const int source = source_of(t, layer, which);
    if (kind == KIND_MULTIPLY) {
      copy_columns(dy, 0, spare, 0, 1, count);
      for (int other = 0; other < attribute(t, layer, SOURCE_COUNT); ++other) {
        if (other != which) multiply_line(values + t->index[source_of(t, layer, other)], spare, count);
      }
    }
    add_line(spare, deltas + t->index[source], t->counts[source]);
    if (kind == KIND_CONCAT) spare += t->counts[source];
  }
}

// Stores the outputs, or with `all_layers` every layer's values. Members of different shapes have their
// arrays one after another, and a `directory` entry each: where its arrays start, its layers, and where its
// weights start. `room` is the most values that a row of any of them has.
kernel void table_evaluate(JOB_PARAMETERS, TABLE_PARAMETERS, MEMBER_PARAMETERS, global const uint* directory,
                           int mixed, int room, int all_layers) {
  FOR_GRID (item, members * rows) {
    const int member = item / rows;
    global const uint* entry = directory + (mixed ? 3 * (first_member + member) : 0);
    const int at = entry[0];
    const Table t = {layer_counts + at,
                     layer_feed_counts + at,
                     layer_index + at,
                     weight_index + at,
                     attributes + at * ATTRIBUTES,
                     sources,
                     numbers + at,
                     entry[1]};
    Job job = JOB_FROM_PARAMETERS;
    skip_members(&job, member, data_step, result_step);
    job.weights += mixed ? entry[2] : (first_member + member) * weights_stride;
    job.first = item - member * rows;
    job.rows = 1;
    global real* values = scratch + (CPU_STYLE ? (idx)get_global_id(0) : item) * room;
    load_rows(&job, job.inputs, job.input_stride, values, 1, t.counts[0]);
    for (int layer = 1; layer < t.layers; ++layer)
      forward_layer(&job, &t, layer, false, true, values, values);
    const int stored = all_layers ? 0 : t.index[t.layers - 1];
    store_rows(&job, values + stored, 1, t.index[t.layers] - stored);
  }
}

// `last` is the layer that feeds the loss. `scaling` is the place of the output scaling's weights, or -1.
kernel void table_backpropagate(JOB_PARAMETERS, TABLE_PARAMETERS, int last, int loss, real huber_delta,
                                int scaling, int weighted) {
  const Table t = TABLE_FROM_PARAMETERS;
  Job job = JOB_FROM_PARAMETERS;
  const int total = layer_index[layers];
  const int outputs_count = layer_counts[last];
  const int channels = attribute(&t, last, CHANNELS);
  const int planes = channels == outputs_count ? 0 : channels;
  const int on_logits = loss == LOSS_BINARY_CROSS_ENTROPY ? last : 0;
  job.rows = 1;
  FOR_GRID (row, rows) {
    global real* values = scratch + row * 4 * total;
    global real* prediction = values + layer_index[last];
    global real* delta = prediction + 2 * total;
    global real* wanted = delta + total;
    job.first = row;
    load_rows(&job, job.inputs, job.input_stride, values, 1, layer_counts[0]);
    load_rows(&job, job.targets, job.target_stride, wanted, 1, outputs_count);
    for (int layer = 1; layer <= last; ++layer)
      forward_layer(&job, &t, layer, true, layer != on_logits, values, values + total);
    FOR_VECTORS (i, total) store_global(ZERO, values + 2 * total + i, total - i);
    if (loss == LOSS_CROSS_ENTROPY) {
      cross_entropy(&job, prediction, wanted, delta, outputs_count);
    } else {
      cell_losses(&job, loss, huber_delta, prediction, wanted, delta, max(planes, 1),
                  outputs_count / max(planes, 1), planes, scaling, scaling + channels);
    }
    if (weighted) {
      const long own = job.ordered ? job.order[row] : row;
      weigh_rows(&job, delta, job.targets + own * job.target_stride + outputs_count, delta, outputs_count);
    }
    for (int layer = last; layer > 0; --layer) backward_layer(&job, &t, layer, layer != on_logits, values);
  }
}

// Each work-item sums some weights' gradients over the rows, in order.
kernel void table_gradient(JOB_PARAMETERS, TABLE_PARAMETERS, int last) {
  const Table t = TABLE_FROM_PARAMETERS;
  const int total = layer_index[layers];
  for (int layer = 1; layer <= last; ++layer) {
    const int kind = attribute(&t, layer, KIND);
    const int count = layer_counts[layer];
    global const real* x = scratch + layer_index[source_of(&t, layer, 0)];
    global const real* dy = scratch + 2 * total + layer_index[layer];
    global real* own = gradient + gradient_offset + weight_index[layer];
    if (kind == KIND_DENSE) {
      const int fed = layer_feed_counts[layer];
      const int vectors = CEIL_DIV(count, LANES);
      FOR_GRID (item, (fed + attribute(&t, layer, HAS_BIAS)) * vectors) {
        const int k = item / vectors;
        const int i = (item - k * vectors) * LANES;
        Sum sums = NO_SUM;
        for (int at = 0; at < rows * 4 * total; at += 4 * total) {
          add_to(&sums, (k < fed ? x[at + k] : 1) * load_global(dy + at + i, count - i));
        }
        store_global(load_global(own + k * count + i, count - i) + sums.sum, own + k * count + i, count - i);
      }
    } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
      const int channels = attribute(&t, layer, CHANNELS);
      const int pixels = count / channels;
      global const real* scaled = kind == KIND_LAYER_NORM ? dy - total : x;
      FOR_GRID (channel, channels) {
        Sum factor = NO_SUM;
        Sum shift = NO_SUM;
        for (int at = channel * pixels; at < rows * 4 * total; at += 4 * total) {
          add_to(&factor, (vec)(line_dot(dy + at, scaled + at, pixels, 1)));
          add_to(&shift, (vec)(line_sum(dy + at, 0, pixels)));
        }
        own[channel] += factor.sum.x;
        own[channels + channel] += shift.sum.x;
      }
    }
  }
}
