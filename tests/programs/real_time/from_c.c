/* The calls of quiet_streams.h in C. It opens the library as a plug-in's host would, with dlopen. A thread's
 * first use of such a library's thread-local variables allocates them, so a stream must use none. */
#include <dlfcn.h>
#include <flatnet/flatnet.h>
#include <stdio.h>
#include <stdlib.h>

#include "quiet_streams.h"

enum { MOST_STEPS = 67, MOST_INPUTS = 1024 * MOST_STEPS, MOST_OUTPUTS = 8 * MOST_STEPS };

#define EACH_CALL(apply)                                                                           \
  apply(flatnet_load) apply(flatnet_free) apply(flatnet_stream_new) apply(flatnet_stream_free)     \
      apply(flatnet_stream_sizes) apply(flatnet_stream_f32) apply(flatnet_stream_f64)              \
          apply(flatnet_stream_arrays) apply(flatnet_stream_reset) apply(flatnet_stream_reset_one) \
              apply(flatnet_stream_take_state) apply(flatnet_stream_set_state)
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DECLARE(name) __typeof__(name)* name;
#define FIND(name) calls.name = __extension__(__typeof__(name)*) dlsym(library, #name);
/* NOLINTEND(bugprone-macro-parentheses) */

static struct {
  EACH_CALL(DECLARE)
} calls;
static flatnet_stream* first;
static flatnet_stream* second;
static float narrow[MOST_INPUTS + MOST_OUTPUTS];
static double wide[MOST_INPUTS + MOST_OUTPUTS];

void make_streams(const char* path, size_t length) {
  (void)length;
  void* const library = dlopen(FLATNET_LIBRARY, RTLD_LAZY);
  if (library == NULL) {
    puts(dlerror());
    exit(1);
  }
  EACH_CALL(FIND)
  calls.flatnet_stream_free(first);
  calls.flatnet_stream_free(second);
  flatnet_model* model = NULL;
  const flatnet_stream_options flushing = {.flush_denormals = 1};
  calls.flatnet_load(path, &model);
  calls.flatnet_stream_new(model, &flushing, &first);
  calls.flatnet_stream_new(model, NULL, &second);
  calls.flatnet_free(model);
  for (int i = 0; i < MOST_INPUTS + MOST_OUTPUTS; ++i) wide[i] = narrow[i] = 0.5F;
}

int play_streams(void) {
  const size_t blocks[] = {1, 2, 7, 64, MOST_STEPS};
  size_t inputs = 0;
  size_t outputs = 0;
  size_t state = 0;
  int status = calls.flatnet_stream_sizes(first, NULL, &inputs, &outputs, &state);
  status |= state > MOST_INPUTS || calls.flatnet_stream_set_state(second, wide, state);
  for (int block = 0; block < 5; ++block) {
    const size_t steps = blocks[block];
    /* These have the steps as their fastest axis, and differ in their types. */
    const flatnet_array from = {narrow, FLATNET_F32, {steps, inputs}, {4, 4L * MOST_STEPS}};
    const flatnet_array to = {wide + MOST_INPUTS, FLATNET_F64, {steps, outputs}, {8, 8L * MOST_STEPS}};
    status |= calls.flatnet_stream_f32(first, narrow, steps, narrow + MOST_INPUTS);
    status |= calls.flatnet_stream_take_state(second, first);
    status |= calls.flatnet_stream_f64(second, wide, steps, wide + MOST_INPUTS);
    status |= calls.flatnet_stream_arrays(second, &from, &to);
    status |= calls.flatnet_stream_reset(first);
  }
  return status | calls.flatnet_stream_reset_one(second, 0);
}
