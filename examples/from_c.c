/* Trains a small network from C, and then asks it for one row with its slope. */
#include <flatnet/flatnet.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 200 };

static void check(int status) {
  if (status == FLATNET_OK) return;
  fprintf(stderr, "%s\n", flatnet_last_error());
  exit(1);
}

int main(void) {
  double angles[ROWS];
  double sines[ROWS];
  for (int row = 0; row < ROWS; ++row) {
    angles[row] = 6.0 * row / ROWS - 3;
    sines[row] = sin(angles[row]);
  }
  const flatnet_array inputs = flatnet_rows_f64(angles, ROWS, 1);
  const flatnet_array targets = flatnet_rows_f64(sines, ROWS, 1);

  flatnet_model* model = NULL;
  flatnet_trainer* trainer = NULL;
  const flatnet_train_options options = {.optimizer = "bfgs"};
  check(flatnet_create(1, "12:tanh,1", FLATNET_F64, 1, &model));
  check(flatnet_trainer_new(model, &options, &trainer));
  flatnet_free(model);
  check(flatnet_fit(trainer, &inputs, &targets, 300, NULL));
  check(flatnet_trainer_model(trainer, &model));
  flatnet_trainer_free(trainer);

  const double angle = 1;
  double sine = 0;
  double slope = 0;
  check(flatnet_row_f64(model, &angle, &sine, &slope));
  flatnet_free(model);
  printf("sin(1) is about %.5f, and cos(1) about %.5f\n", sine, slope);
  return fabs(sine - sin(angle)) < 1e-3 && fabs(slope - cos(angle)) < 1e-3 ? 0 : 1;
}
