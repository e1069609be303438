/* flatnet's interface for C99, and for any language that can call C.
 *
 * A call returns FLATNET_OK, which is 0, or the kind of its failure, and `flatnet_last_error` then gives the
 * message. No exception leaves it. A call that makes a handle sets it to NULL if it fails. Any number of
 * threads may use a handle at once, until one frees it; only a stream and load options are for one thread at
 * a time. The f32 and the f64 calls both suit any model, which computes in its own precision. */
#ifndef FLATNET_FLATNET_H
#define FLATNET_FLATNET_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#include "flatnet/export.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  FLATNET_OK = 0,
  FLATNET_FAILED = 1,       /* A file, a device or the data, as the message says. */
  FLATNET_BAD_ARGUMENT = 2, /* A null pointer, a wrong size or a wrong setting. */
  FLATNET_TOO_LARGE = 3,    /* For the memory, or for another of a device's resources. */
  FLATNET_DIVERGED = 4      /* The training loss or a weight stopped being finite. */
};

/* The message of this thread's latest failure, or "". It lasts until the thread's next failure. */
FLATNET_API const char* flatnet_last_error(void);
FLATNET_API const char* flatnet_version(void);

/* Models. A model never changes once it is made. */

typedef struct flatnet_model flatnet_model;

enum { FLATNET_F32 = 32, FLATNET_F64 = 64 };

/* An untrained model. The layers are written as for `flatnet train`, such as "64:relu,64:relu,3". */
FLATNET_API int flatnet_create(size_t inputs, const char* layers, int type, uint64_t seed,
                               flatnet_model** model);
/* A flatnet, ONNX or Encog model, on the device "auto". The bytes are copied. */
FLATNET_API int flatnet_load(const char* path, flatnet_model** model);
FLATNET_API int flatnet_load_bytes(const void* bytes, size_t size, flatnet_model** model);

/* Options for loading an ONNX file. Each call copies its arguments, and refuses a name that it already has.
 */
typedef struct flatnet_load_options flatnet_load_options;

FLATNET_API int flatnet_load_options_new(flatnet_load_options** options);
/* Keeps this output of the graph, after any that were named before. By default all are kept. */
FLATNET_API int flatnet_load_options_output(flatnet_load_options* options, const char* output);
/* Feeds an output back to an input, so that a call of the graph is one step of a stream. */
FLATNET_API int flatnet_load_options_state(flatnet_load_options* options, const char* input,
                                           const char* output);
/* Fixes an input's sizes, without the rows. */
FLATNET_API int flatnet_load_options_shape(flatnet_load_options* options, const char* input,
                                           const size_t* sizes, size_t count);
/* Fixes an input's values. */
FLATNET_API int flatnet_load_options_constant(flatnet_load_options* options, const char* input,
                                              const double* values, size_t count);
/* NULL is allowed. */
FLATNET_API void flatnet_load_options_free(flatnet_load_options* options);
/* `options` may be NULL. */
FLATNET_API int flatnet_load_with(const char* path, const flatnet_load_options* options,
                                  flatnet_model** model);
FLATNET_API int flatnet_load_bytes_with(const void* bytes, size_t size, const flatnet_load_options* options,
                                        flatnet_model** model);

/* A copy that runs batches on "auto", "host", "gpu", "opencl" or a device such as "opencl:0". */
FLATNET_API int flatnet_on_device(const flatnet_model* model, const char* device, flatnet_model** copy);
/* The extension chooses the format, as for `flatnet convert`. */
FLATNET_API int flatnet_save(const flatnet_model* model, const char* path);
/* NULL is allowed. */
FLATNET_API void flatnet_free(flatnet_model* model);

/* The values in a row. Either pointer may be NULL. */
FLATNET_API int flatnet_sizes(const flatnet_model* model, size_t* inputs, size_t* outputs);
/* The steps in a row of inputs and in a row of outputs, or 0 for a row that is no sequence. A sequence is
 * stored as [step][value]. Either pointer may be NULL. */
FLATNET_API int flatnet_steps(const flatnet_model* model, size_t* input_steps, size_t* output_steps);
/* FLATNET_F32 or FLATNET_F64. */
FLATNET_API int flatnet_precision(const flatnet_model* model, int* type);
/* UTF-8 text that lasts as long as the model. The index counts from 0. */
FLATNET_API int flatnet_input_name(const flatnet_model* model, size_t index, const char** name);
FLATNET_API int flatnet_output_name(const flatnet_model* model, size_t index, const char** name);

/* The flat weights: layer after layer, and for a dense layer [input][unit] and then the biases. `size` is the
 * number of values in the caller's array, and must be the model's count. */
FLATNET_API int flatnet_weight_count(const flatnet_model* model, size_t* count);
FLATNET_API int flatnet_get_weights(const flatnet_model* model, double* weights, size_t size);
/* A copy on the same device, with these weights. They must be finite. */
FLATNET_API int flatnet_with_weights(const flatnet_model* model, const double* weights, size_t size,
                                     flatnet_model** copy);

/* The lowest and the highest value of each input in training. `size` is the number of inputs. This call and
 * the next two fail if the model has no such range, as one that another tool has trained. */
FLATNET_API int flatnet_input_range(const flatnet_model* model, double* lowest, double* highest, size_t size);
/* Sets `outside` to 1 if an input of this row is NaN, or lies further outside its range than `margin` times
 * the range's width, and otherwise to 0. They neither lock nor allocate. */
FLATNET_API int flatnet_outside_f32(const flatnet_model* model, const float* inputs, double margin,
                                    int* outside);
FLATNET_API int flatnet_outside_f64(const flatnet_model* model, const double* inputs, double margin,
                                    int* outside);

/* Evaluation. Results may overlap the inputs. A Jacobian is stored as [output][input]. */

/* Row after row, on the model's device or the host's threads. */
FLATNET_API int flatnet_predict_f32(const flatnet_model* model, const float* inputs, size_t rows,
                                    float* outputs);
FLATNET_API int flatnet_predict_f64(const flatnet_model* model, const double* inputs, size_t rows,
                                    double* outputs);
FLATNET_API int flatnet_jacobian_f32(const flatnet_model* model, const float* inputs, size_t rows,
                                     float* outputs, float* jacobian);
FLATNET_API int flatnet_jacobian_f64(const flatnet_model* model, const double* inputs, size_t rows,
                                     double* outputs, double* jacobian);

/* One row on the calling thread, with no lock or allocation after that thread's first call of each kind.
 * `jacobian` may be NULL. A model's first row compiles, so real-time code should use a stream. */
FLATNET_API int flatnet_row_f32(const flatnet_model* model, const float* inputs, float* outputs,
                                float* jacobian);
FLATNET_API int flatnet_row_f64(const flatnet_model* model, const double* inputs, double* outputs,
                                double* jacobian);

/* Numbers in any layout. The axes are the rows, the values of a row, and for a Jacobian the inputs. Other
 * arrays leave the third size 0. */
typedef struct flatnet_array {
  void* data; /* The element whose indexes are all 0. */
  int type;   /* FLATNET_F32 or FLATNET_F64. */
  size_t shape[3];
  ptrdiff_t strides[3]; /* In bytes, of either sign. */
} flatnet_array;

/* These two describe values that lie row after row. */
FLATNET_API flatnet_array flatnet_rows_f32(const float* values, size_t rows, size_t columns);
FLATNET_API flatnet_array flatnet_rows_f64(const double* values, size_t rows, size_t columns);

/* A batch, and one row on the calling thread. They check every size. `jacobian` may be NULL. */
FLATNET_API int flatnet_predict_arrays(const flatnet_model* model, const flatnet_array* inputs,
                                       const flatnet_array* outputs, const flatnet_array* jacobian);
FLATNET_API int flatnet_row_arrays(const flatnet_model* model, const flatnet_array* inputs,
                                   const flatnet_array* outputs, const flatnet_array* jacobian);

/* Streams. A stream runs a causal model on steps as they come, and keeps its state between calls. For a model
 * without a sequence, each row is a step. A stream does not need its model once it is made.
 *
 * With a count of 1 on the host it is safe in real time. From the first call on, and on any thread, no call
 * below allocates, locks or calls the system unless it fails. The exceptions are `flatnet_stream_new`,
 * `flatnet_stream_free` and `flatnet_stream_get_state`. */

typedef struct flatnet_stream flatnet_stream;

/* A field that is 0 or NULL has its default. */
typedef struct flatnet_stream_options {
  size_t count;        /* 1. The independent streams that run side by side. */
  const char* device;  /* The model's own. "auto" takes the host. */
  int flush_denormals; /* No. Treats numbers below about 1e-38 as 0, and needs a count of 1 on the host. */
} flatnet_stream_options;

/* All compiling and allocating happens here. `options` may be NULL. */
FLATNET_API int flatnet_stream_new(const flatnet_model* model, const flatnet_stream_options* options,
                                   flatnet_stream** stream);
/* NULL is allowed. */
FLATNET_API void flatnet_stream_free(flatnet_stream* stream);
/* The count, and one stream's values in a step of inputs, in a step of outputs and in its state. Any of the
 * four pointers may be NULL. */
FLATNET_API int flatnet_stream_sizes(const flatnet_stream* stream, size_t* count, size_t* inputs,
                                     size_t* outputs, size_t* state);

/* Both arrays are [stream][step][value]. They may be one array if a step has as many outputs as inputs, and
 * otherwise must not overlap. */
FLATNET_API int flatnet_stream_f32(flatnet_stream* stream, const float* inputs, size_t steps, float* outputs);
FLATNET_API int flatnet_stream_f64(flatnet_stream* stream, const double* inputs, size_t steps,
                                   double* outputs);
/* The same for any layout, whose axes are the steps, the values and the streams. It checks every size. The
 * arrays may also be fields of one array of structures, with a structure for each step. */
FLATNET_API int flatnet_stream_arrays(flatnet_stream* stream, const flatnet_array* inputs,
                                      const flatnet_array* outputs);

/* These go back to the start of a sequence, in all the streams or in one. The index counts from 0. */
FLATNET_API int flatnet_stream_reset(flatnet_stream* stream);
FLATNET_API int flatnet_stream_reset_one(flatnet_stream* stream, size_t index);
/* The state is [stream][value], and `size` is the number of all those values. */
FLATNET_API int flatnet_stream_get_state(const flatnet_stream* stream, double* state, size_t size);
FLATNET_API int flatnet_stream_set_state(flatnet_stream* stream, const double* state, size_t size);
/* Copies the state of another stream with the same count, precision, states and delays. New weights can so
 * take over without a jump. */
FLATNET_API int flatnet_stream_take_state(flatnet_stream* stream, const flatnet_stream* other);

/* Training. A trainer has its own copy of the weights, on its model's device. Calls on one trainer run
 * one at a time. */

typedef struct flatnet_trainer flatnet_trainer;

/* A field that is 0 or NULL has its default. The names are those of `flatnet train`. */
typedef struct flatnet_train_options {
  const char* optimizer; /* "adam" */
  const char* loss;      /* "auto" */
  double rate;           /* The optimiser's own. */
  size_t batch;          /* 128 rows */
  uint64_t seed;         /* 1, for shuffling and dropout. */
} flatnet_train_options;

/* `options` may be NULL. */
FLATNET_API int flatnet_trainer_new(const flatnet_model* model, const flatnet_train_options* options,
                                    flatnet_trainer** trainer);
/* A new model with the weights as they are now. Unlike `flatnet_step`, it checks that they are finite. */
FLATNET_API int flatnet_trainer_model(flatnet_trainer* trainer, flatnet_model** model);
/* A checkpoint holds the weights, the options and the optimiser's state. A trainer that is loaded from it
 * goes on with the same results. `device` may be NULL, for "auto". */
FLATNET_API int flatnet_trainer_save(flatnet_trainer* trainer, const char* path);
FLATNET_API int flatnet_trainer_load(const char* path, const char* device, flatnet_trainer** trainer);
FLATNET_API void flatnet_trainer_free(flatnet_trainer* trainer);

/* More epochs on these rows. With no more rows than a batch, an epoch is one step. For several outputs, one
 * column of targets holds each row's class, from 0. `loss`, which may be NULL, gets the last epoch's mean. */
FLATNET_API int flatnet_fit(flatnet_trainer* trainer, const flatnet_array* inputs,
                            const flatnet_array* targets, size_t epochs, double* loss);

/* With a loss of your own, a step is these three calls. `flatnet_backward` takes the loss's derivative by
 * each output, and adds the rows' gradients up. It gives the derivative by each input unless `input_gradient`
 * is NULL. */
FLATNET_API int flatnet_forward(flatnet_trainer* trainer, const flatnet_array* inputs,
                                const flatnet_array* outputs);
FLATNET_API int flatnet_backward(flatnet_trainer* trainer, const flatnet_array* inputs,
                                 const flatnet_array* output_gradient, const flatnet_array* input_gradient);
FLATNET_API int flatnet_step(flatnet_trainer* trainer);
/* "bfgs" and "l-bfgs" take this call in place of `flatnet_step`. It takes up to `epochs` steps, and calls
 * `compute_loss` with `context` for each trial. That function must call `flatnet_backward` on the same
 * thread, and return the loss at the present weights. A loss that is not finite rejects the trial. `loss`,
 * which may be NULL, gets the last step's loss. */
FLATNET_API int flatnet_minimize(flatnet_trainer* trainer, double (*compute_loss)(void* context),
                                 void* context, size_t epochs, double* loss);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
