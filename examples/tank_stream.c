/* Runs the model of tank_training.cpp as a stream, as a controller would to estimate a level that it cannot
 * measure. It follows a new run of the process, a hundred times as long as the windows of the training. */
#include <flatnet/flatnet.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tanks.h"

enum { STEPS = 10000 };

static void check(int status) {
  if (status == FLATNET_OK) return;
  fprintf(stderr, "%s\n", flatnet_last_error());
  exit(1);
}

int main(void) {
  /* All the compiling and allocating happens here. The stream does not need the model afterwards. */
  flatnet_model* model = NULL;
  flatnet_stream* stream = NULL;
  check(flatnet_load("tanks.flatnet", &model));
  check(flatnet_stream_new(model, NULL, &stream));
  flatnet_free(model);

  /* This loop is safe in real time. */
  Tanks tanks = {.seed = 2024};
  double squared_errors = 0;
  double highest = 0;
  for (int step = 0; step < STEPS; ++step) {
    double estimate = 0;
    tanks_advance(&tanks);
    check(flatnet_stream_f64(stream, &tanks.pump, 1, &estimate));
    squared_errors += (estimate - tanks.lower) * (estimate - tanks.lower);
    highest = fmax(highest, tanks.lower);
  }
  flatnet_stream_free(stream);

  const double error = sqrt(squared_errors / STEPS);
  printf("over %d steps the level reached %.2f, and the root mean squared error was %.4f\n", STEPS, highest,
         error);
  return error < 0.03 ? 0 : 1;
}
