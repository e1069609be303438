/* Writes what numbers.cpp does. */
#include <flatnet/flatnet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 37 };

static void expect(int holds) {
  if (holds) return;
  fprintf(stderr, "unexpected; the last error is: %s\n", flatnet_last_error());
  exit(1);
}

int main(void) {
  float x[ROWS * 3];
  float y[ROWS * 2];
  float slopes[ROWS * 6];
  flatnet_model* model = NULL;
  flatnet_model* trained = NULL;
  flatnet_trainer* trainer = NULL;
  FILE* const file = fopen("numbers", "wb");
  for (int i = 0; i < ROWS * 3; ++i) x[i] = (float)(i % 17) / 8 - 1;

  expect(flatnet_load("missing.onnx", &model) == FLATNET_FAILED &&
         strstr(flatnet_last_error(), "missing.onnx"));
  expect(flatnet_predict_f32(model, x, ROWS, y) == FLATNET_BAD_ARGUMENT &&
         strstr(flatnet_last_error(), "null"));
  expect(flatnet_load("net.flatnet", &model) == FLATNET_OK);
  expect(flatnet_predict_f32(model, x, ROWS, y) == FLATNET_OK);
  fwrite(y, sizeof y, 1, file);
  expect(flatnet_jacobian_f32(model, x, ROWS, y, slopes) == FLATNET_OK);
  fwrite(slopes, sizeof slopes, 1, file);
  expect(flatnet_row_f32(model, x, y, slopes) == FLATNET_OK);
  fwrite(y, sizeof(float), 2, file);
  fwrite(slopes, sizeof(float), 6, file);

  const flatnet_train_options options = {.rate = 0.01, .batch = 8};
  const flatnet_array inputs = flatnet_rows_f32(x, ROWS, 3);
  flatnet_array targets = inputs;
  expect(flatnet_trainer_new(model, &options, &trainer) == FLATNET_OK);
  expect(flatnet_fit(trainer, &inputs, &targets, 3, NULL) == FLATNET_BAD_ARGUMENT &&
         strstr(flatnet_last_error(), "37 rows of 2"));
  targets.shape[1] = 2;
  expect(flatnet_fit(trainer, &inputs, &targets, 3, NULL) == FLATNET_OK);
  expect(flatnet_trainer_model(trainer, &trained) == FLATNET_OK);
  flatnet_free(model);
  expect(flatnet_on_device(trained, "opencl", &model) == FLATNET_OK);
  expect(flatnet_predict_f32(model, x, ROWS, y) == FLATNET_OK);
  fwrite(y, sizeof y, 1, file);
  flatnet_trainer_free(trainer);
  flatnet_free(trained);
  flatnet_free(model);

  flatnet_stream* one = NULL;
  flatnet_stream* three = NULL;
  const flatnet_stream_options side_by_side = {.count = 3};
  expect(flatnet_load("causal.flatnet", &model) == FLATNET_OK);
  expect(flatnet_stream_new(model, NULL, &one) == FLATNET_OK);
  expect(flatnet_stream_new(model, &side_by_side, &three) == FLATNET_OK);
  flatnet_free(model);
  expect(flatnet_stream_f32(one, x, ROWS, y) == FLATNET_OK);
  fwrite(y, sizeof y, 1, file);
  expect(flatnet_stream_f32(three, x, 12, y) == FLATNET_OK);
  fwrite(y, sizeof(float), 72, file);
  flatnet_stream_free(one);
  flatnet_stream_free(three);
  return fclose(file);
}
