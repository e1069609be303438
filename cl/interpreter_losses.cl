// The losses of interpreter.cl. Each writes the prediction's delta, and two losses for each row: the one that
// is trained on, and the one in the targets' units.

INLINE void record_loss(const Job* job, int row, real trained, real reported) {
  job->losses[job->first + row] = trained;
  job->losses[job->loss_stride + job->first + row] = reported;
}

INLINE void cross_entropy(const Job* job, TILE const real* logits, TILE const real* targets, TILE real* delta,
                          int length) {
  const int step = 1;
  FOR_EACH (row, job->rows) {
    const int start = row * length;
    const real peak = slice_peak(logits + start, length, step);
    const real total = exponentials(logits + start, delta + start, peak, length, step);
    const real share = slice_sum(targets + start, 0, length) / total;
    const real log_total = log(total);
    vec losses = ZERO;
    FOR_VECTORS (i, length) {
      const vec target = GET(targets + start);
      PUT((GET(delta + start) * share - target) * job->loss_scale, delta + start);
      losses += target == ZERO ? ZERO : target * (log_total - (GET(logits + start) - peak));
    }
    const real loss = sum_of_lanes(losses);
    record_loss(job, row, loss, loss);
  }
}

INLINE vec penalty_slope(int loss, vec prediction, vec target, vec huber_delta) {
  if (loss == LOSS_MEAN_SQUARED) return 2 * (prediction - target);
  if (loss == LOSS_HUBER) return larger(smaller(prediction - target, huber_delta), -huber_delta);
  return sigmoid_of(prediction) - target;
}

INLINE vec penalty(int loss, vec prediction, vec target, vec huber_delta) {
  const vec error = prediction - target;
  if (loss == LOSS_MEAN_SQUARED) return error * error;
  if (loss != LOSS_HUBER) return softplus_of(prediction) - target * prediction;
  const vec slope = penalty_slope(loss, prediction, target, huber_delta);
  return slope * (error - slope / 2);
}

// Returns the loss after an output scaling, and brings the target and Huber's knee to the units before it.
INLINE vec unscale(const Job* job, int loss, vec prediction, vec* target, vec* knee, vec origin, vec unit) {
  const real scale = job->report_scale;
  const vec reported = penalty(loss, (prediction - origin) * (unit * scale), *target * scale, *knee * scale);
  *target = *target / unit + origin;
  *knee /= fabs(unit);
  return reported;
}

// The losses that compare each element with its own target. A row is `runs` runs, as in `channel_parameter`.
// `subtract` and `factor` index the output scaling's weights, and `subtract` is negative if there is none.
INLINE void elementwise_losses(const Job* job, int loss, real huber_delta, TILE const real* predictions,
                               TILE const real* targets, TILE real* delta, int runs, int length, int planes,
                               int subtract, int factor) {
  const int step = 1;
  FOR_EACH (row, job->rows) {
    vec trained = ZERO;
    vec reported = ZERO;
    for (int run = 0; run < runs; ++run) {
      const int start = (row * runs + run) * length;
      FOR_VECTORS (i, length) {
        const vec prediction = GET(predictions + start);
        vec target = GET(targets + start);
        vec knee = (vec)(huber_delta);
        if (subtract >= 0) {
          const vec origin = channel_parameter(job->weights + subtract, planes, run, i, lanes_at(i, length));
          const vec unit = channel_parameter(job->weights + factor, planes, run, i, lanes_at(i, length));
          reported += WITHIN(unscale(job, loss, prediction, &target, &knee, origin, unit));
        }
        trained += WITHIN(penalty(loss, prediction, target, knee));
        PUT(penalty_slope(loss, prediction, target, knee) * job->loss_scale, delta + start);
      }
    }
    const real total = sum_of_lanes(trained);
    record_loss(job, row, total, subtract >= 0 ? sum_of_lanes(reported) : total);
  }
}

// Multiplies each row's delta and losses by the row's weight. A row goes to the work-item that recorded its
// losses, so they need no barrier.
INLINE void weigh_rows(const Job* job, TILE const real* delta, TILE const real* weights, TILE real* weighed,
                       int length) {
  const int step = 1;
  FOR_EACH (row, job->rows) {
    const real weight = weights[row];
    FOR_VECTORS (i, length) PUT(GET(delta + row * length) * weight, weighed + row * length);
    job->losses[job->first + row] *= weight;
    job->losses[job->loss_stride + job->first + row] *= weight;
  }
}
