// The interpreter: one program for every dense network, whose layers it reads from buffers. A work-item takes
// a row through all the layers. The row's scratch holds every layer's values, placed by `layer_index`. In
// training three more such blocks follow: the sums before each activation (or dropout's mask), the deltas,
// and a spare one. With interpreter_layers.cl and interpreter_losses.cl, it expects:
//   ATTRIBUTES                    how many attributes a layer has; KIND, FIRST_SOURCE... are their indexes
//   KIND_DENSE..., LOSS_HUBER...  the values of `LayerKind` and `Loss`
//   ACTIVATION(id, x), ACTIVATION_BACKWARD(id, delta, x, y)  an activation by its number, and its chain rule

// The first four arrays are `FlatNetwork`'s. `attributes` is [layer][attribute].
typedef struct {
  global const uint* counts;
  global const uint* feed_counts;
  global const uint* index;
  global const uint* weight_index;
  global const uint* attributes;
  global const uint* sources;
  global const real* numbers;  // Dropout's gain or a normalisation's epsilon.
  int layers;
} Network;

#define NETWORK_PARAMETERS                                                                               \
  global const uint *layer_counts, global const uint *layer_feed_counts, global const uint *layer_index, \
      global const uint *weight_index, global const uint *attributes, global const uint *sources,        \
      global const real *numbers, int layers, global real *scratch
#define NETWORK_FROM_PARAMETERS \
  {layer_counts, layer_feed_counts, layer_index, weight_index, attributes, sources, numbers, layers}

INLINE int attribute(const Network* net, int layer, int column) {
  return net->attributes[layer * ATTRIBUTES + column];
}
INLINE int source_of(const Network* net, int layer, int which) {
  return net->sources[attribute(net, layer, FIRST_SOURCE) + which];
}

INLINE void add_into(global const real* x, global real* y, int length) {
  FOR_VECTORS (i, length)
    store_global(load_global(y + i, length - i) + load_global(x + i, length - i), y + i, length - i);
}

INLINE void multiply_into(global const real* x, global real* y, int length) {
  FOR_VECTORS (i, length)
    store_global(load_global(y + i, length - i) * load_global(x + i, length - i), y + i, length - i);
}

// Applies `channel_affine` to a layer. The interpreter keeps an image in the user's order, channel by
// channel.
INLINE void affine_layer(const Job* job, const Network* net, int layer, global const real* x, global real* y,
                         int subtract, int factor, int shift) {
  const int channels = attribute(net, layer, CHANNELS);
  const int pixels = net->counts[layer] / channels;
  const bool image = pixels > 1;
  channel_affine(job, x, y, image ? channels : 1, image ? pixels : channels, image ? channels : 0, subtract,
                 factor, shift);
}

// Computes one layer's values, with its activation if `activated`. `sums` gets what the backward pass needs,
// and may be `values` if none follows.
static void forward_layer(const Job* job, const Network* net, int layer, bool training, bool activated,
                          global real* values, global real* sums) {
  const int kind = attribute(net, layer, KIND);
  const int count = net->counts[layer];
  const int fed = net->feed_counts[layer];
  const int weights = net->weight_index[layer];
  const int channels = attribute(net, layer, CHANNELS);
  const int length = attribute(net, layer, SOFTMAX_LENGTH);
  const int formula = attribute(net, layer, FORMULA);
  global const real* x = values + net->index[source_of(net, layer, 0)];
  global real* y = values + net->index[layer];
  global real* z = sums + net->index[layer];

  if (kind == KIND_DENSE || kind == KIND_ACTIVATION) {
    FOR_VECTORS (i, count) {
      global const real* column = job->weights + weights + i;
      vec sum = kind == KIND_ACTIVATION ? load_global(x + i, count - i) : ZERO;
      if (kind == KIND_DENSE) {
        if (attribute(net, layer, HAS_BIAS)) sum = load_global(column + fed * count, count - i);
        for (int k = 0; k < fed; ++k)
          sum = MULTIPLY_ADD((vec)(x[k]), load_global(column + k * count, count - i), sum);
      }
      if (training) store_global(sum, z + i, count - i);
      store_global(activated ? ACTIVATION(formula, sum) : sum, y + i, count - i);
    }
  } else if (kind == KIND_SOFTMAX) {
    softmax(x, y, count / length, length, attribute(net, layer, SOFTMAX_STEP));
  } else if (kind == KIND_LOG_SOFTMAX) {
    log_softmax(x, y, count / length, length, attribute(net, layer, SOFTMAX_STEP));
  } else if (kind == KIND_ROTATE) {
    const int moved = attribute(net, source_of(net, layer, 0), CHANNELS);
    transpose_rows(x, y, 1, moved, count / moved);
  } else if (kind == KIND_SCALING) {
    affine_layer(job, net, layer, x, y, weights, weights + channels, -1);
  } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
    if (kind == KIND_LAYER_NORM) standardize(x, z, count, net->numbers[layer]);
    affine_layer(job, net, layer, kind == KIND_LAYER_NORM ? z : x, y, -1, weights, weights + channels);
  } else if (kind == KIND_DROPOUT && training) {
    dropout_mask(job, z, 1, count, layer, attribute(net, layer, THRESHOLD), net->numbers[layer]);
    copy_columns(x, 0, y, 0, 1, count);
    multiply_into(z, y, count);
  } else {
    // Of the layers that `can_interpret` allows, sums, products, concatenations and plain copies are left.
    for (int which = 0, filled = 0; which < attribute(net, layer, SOURCE_COUNT); ++which) {
      const int source = source_of(net, layer, which);
      if (kind == KIND_ADD && which > 0) {
        add_into(values + net->index[source], y, count);
      } else if (kind == KIND_MULTIPLY && which > 0) {
        multiply_into(values + net->index[source], y, count);
      } else {
        copy_columns(values + net->index[source], 0, y + filled, 0, 1, net->counts[source]);
        filled += net->counts[source];
      }
    }
  }
}

// Adds to the deltas of a layer's sources. A dense layer's own delta becomes that of its sums, which
// `interpret_gradient` reads.
static void backward_layer(const Job* job, const Network* net, int layer, bool activated,
                           global real* values) {
  const int total = net->index[net->layers];
  const int kind = attribute(net, layer, KIND);
  const int count = net->counts[layer];
  const int weights = net->weight_index[layer];
  const int length = attribute(net, layer, SOFTMAX_LENGTH);
  const int formula = attribute(net, layer, FORMULA);
  global real* deltas = values + 2 * total;
  global const real* x = values + net->index[source_of(net, layer, 0)];
  global real* dx = deltas + net->index[source_of(net, layer, 0)];
  global real* y = values + net->index[layer];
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
    for (int k = 0; source_of(net, layer, 0) != 0 && k < net->feed_counts[layer]; ++k) {
      dx[k] += slice_dot(dy, job->weights + weights + k * count, count, 1);
    }
    return;
  }
  if (kind == KIND_SOFTMAX) {
    softmax_backward(dy, y, spare, count / length, length, attribute(net, layer, SOFTMAX_STEP));
  } else if (kind == KIND_LOG_SOFTMAX) {
    log_softmax_backward(dy, y, spare, count / length, length, attribute(net, layer, SOFTMAX_STEP));
  } else if (kind == KIND_ROTATE) {
    const int moved = attribute(net, source_of(net, layer, 0), CHANNELS);
    transpose_rows(dy, spare, 1, count / moved, moved);
  } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
    affine_layer(job, net, layer, dy, spare, -1, weights, -1);
    if (kind == KIND_LAYER_NORM)
      standardize_backward(spare, z, standardize(x, z, count, net->numbers[layer]), spare, count);
  } else if (kind == KIND_DROPOUT) {
    copy_columns(dy, 0, spare, 0, 1, count);
    multiply_into(z, spare, count);
  } else if (kind == KIND_SCALING) {
    affine_layer(job, net, layer, dy, spare, -1, weights + attribute(net, layer, CHANNELS), -1);
  } else if (kind != KIND_MULTIPLY) {
    spare = dy;
  }
  for (int which = 0; which < attribute(net, layer, SOURCE_COUNT); ++which) {
    const int source = source_of(net, layer, which);
    if (kind == KIND_MULTIPLY) {
      copy_columns(dy, 0, spare, 0, 1, count);
      for (int other = 0; other < attribute(net, layer, SOURCE_COUNT); ++other) {
        if (other != which) multiply_into(values + net->index[source_of(net, layer, other)], spare, count);
      }
    }
    add_into(spare, deltas + net->index[source], net->counts[source]);
    if (kind == KIND_CONCAT) spare += net->counts[source];
  }
}

// Stores the outputs, or with `all_layers` every layer's values. If the members' shapes are `mixed`, their
// arrays lie one after another. `directory` has three numbers for each shape: where its arrays start, its
// count of layers, and where its weights start. `row_elements` is the scratch for one row.
kernel void interpret_forward(JOB_PARAMETERS, NETWORK_PARAMETERS, MEMBER_PARAMETERS,
                              global const uint* directory, int mixed, int row_elements, int all_layers) {
  FOR_GRID (task, members * rows) {
    const int member = task / rows;
    global const uint* entry = directory + (mixed ? 3 * (first_member + member) : 0);
    const int at = entry[0];
    const Network net = {layer_counts + at,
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
    job.first = task - member * rows;
    job.rows = 1;
    global real* values = scratch + (CPU_STYLE ? (idx)get_global_id(0) : task) * row_elements;
    load_rows(&job, job.inputs, job.input_stride, values, 1, net.counts[0]);
    for (int layer = 1; layer < net.layers; ++layer)
      forward_layer(&job, &net, layer, false, true, values, values);
    const int stored = all_layers ? 0 : net.index[net.layers - 1];
    store_rows(&job, values + stored, 1, net.index[net.layers] - stored);
  }
}

// Takes each row forward and backward, and leaves its values and deltas in `scratch`. `last` is the layer
// that feeds the loss. `scaling` is the index of the output scaling's weights, or -1.
kernel void interpret_backward(JOB_PARAMETERS, NETWORK_PARAMETERS, int last, int loss, real huber_delta,
                               int scaling, int weighted) {
  const Network net = NETWORK_FROM_PARAMETERS;
  Job job = JOB_FROM_PARAMETERS;
  const int total = layer_index[layers];
  const int outputs_count = layer_counts[last];
  const int channels = attribute(&net, last, CHANNELS);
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
      forward_layer(&job, &net, layer, true, layer != on_logits, values, values + total);
    FOR_VECTORS (i, total) store_global(ZERO, values + 2 * total + i, total - i);
    if (loss == LOSS_CROSS_ENTROPY) {
      cross_entropy(&job, prediction, wanted, delta, outputs_count);
    } else {
      elementwise_losses(&job, loss, huber_delta, prediction, wanted, delta, max(planes, 1),
                         outputs_count / max(planes, 1), planes, scaling, scaling + channels);
    }
    if (weighted) {
      const long own = job.ordered ? job.order[row] : row;
      weigh_rows(&job, delta, job.targets + own * job.target_stride + outputs_count, delta, outputs_count);
    }
    for (int layer = last; layer > 0; --layer) backward_layer(&job, &net, layer, layer != on_logits, values);
  }
}

// Adds up the gradient from what `interpret_backward` left. Each work-item sums over all the rows, in order,
// for a few weights.
kernel void interpret_gradient(JOB_PARAMETERS, NETWORK_PARAMETERS, int last) {
  const Network net = NETWORK_FROM_PARAMETERS;
  const int total = layer_index[layers];
  for (int layer = 1; layer <= last; ++layer) {
    const int kind = attribute(&net, layer, KIND);
    const int count = layer_counts[layer];
    global const real* x = scratch + layer_index[source_of(&net, layer, 0)];
    global const real* dy = scratch + 2 * total + layer_index[layer];
    global real* own = gradient + gradient_offset + weight_index[layer];
    if (kind == KIND_DENSE) {
      const int fed = layer_feed_counts[layer];
      const int vectors = CEIL_DIV(count, LANES);
      FOR_GRID (task, (fed + attribute(&net, layer, HAS_BIAS)) * vectors) {
        const int k = task / vectors;
        const int i = (task - k * vectors) * LANES;
        Sum sums = NO_SUM;
        for (int at = 0; at < rows * 4 * total; at += 4 * total) {
          add_to(&sums, (k < fed ? x[at + k] : 1) * load_global(dy + at + i, count - i));
        }
        store_global(load_global(own + k * count + i, count - i) + sums.sum, own + k * count + i, count - i);
      }
    } else if (kind == KIND_SCALE_SHIFT || kind == KIND_LAYER_NORM) {
      const int channels = attribute(&net, layer, CHANNELS);
      const int pixels = count / channels;
      global const real* scaled = kind == KIND_LAYER_NORM ? dy - total : x;
      FOR_GRID (channel, channels) {
        Sum factor = NO_SUM;
        Sum shift = NO_SUM;
        for (int at = channel * pixels; at < rows * 4 * total; at += 4 * total) {
          add_to(&factor, (vec)(slice_dot(dy + at, scaled + at, pixels, 1)));
          add_to(&shift, (vec)(slice_sum(dy + at, 0, pixels)));
        }
        own[channel] += factor.sum.x;
        own[channels + channel] += shift.sum.x;
      }
    }
  }
}
