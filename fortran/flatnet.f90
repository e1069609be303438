! flatnet's interface for Fortran 2008, over the one for C.
!
! A batch is x(features, rows), or with rows_first=.true. it is x(rows, features). Either kind of real suits any model, and
! any section of an array is used where it lies. With `stat`, a call sets it to 0 or to the kind of its failure, whose message
! flatnet_last_error() gives. Without it, a failure prints its message and stops the program.
module flatnet
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: flatnet_model, flatnet_load_options, flatnet_stream, flatnet_trainer, flatnet_objective, flatnet_last_error

  integer, parameter, public :: flatnet_ok = 0, flatnet_failed = 1, flatnet_bad_argument = 2, flatnet_too_large = 3, &
                                flatnet_diverged = 4
  ! The values of a Jacobian that may pass through the stack.
  integer, parameter :: small_jacobian = 1024

  ! Any number of threads may evaluate one model at once. An assignment copies only the handle, so free just one of the copies.
  type :: flatnet_model
    private
    type(c_ptr) :: handle = c_null_ptr
    integer :: input_count = 0, output_count = 0, input_step_count = 0, output_step_count = 0, weights = 0
  contains
    procedure :: create, load, load_bytes, save => save_model, free => free_model
    procedure :: inputs => count_inputs, outputs => count_outputs, input_steps, output_steps, input_name, output_name
    procedure :: weight_count, get_weights, set_weights, input_range
    procedure, private :: row_f32, row_f64, batch_f32, batch_f64, plane_f32, plane_f64, volume_f32, volume_f64
    procedure, private :: outside_f32, outside_f64
    generic :: predict => row_f32, row_f64, batch_f32, batch_f64, plane_f32, plane_f64, volume_f32, volume_f64
    generic :: outside => outside_f32, outside_f64
  end type

  ! Options for loading an ONNX file. They start empty, and each call adds one.
  type :: flatnet_load_options
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: output => add_output, state => add_state, shape => add_shape, constant => add_constant, free => free_options
  end type

  ! A stream is for one thread at a time. With a count of 1 on the host, only `start`, `get_state` and `free` allocate, lock or
  ! call the system.
  type :: flatnet_stream
    private
    type(c_ptr) :: handle = c_null_ptr
    integer :: stream_count = 0, input_count = 0, output_count = 0, state_count = 0
  contains
    procedure :: start => start_stream, reset, get_state, set_state, take_state, free => free_stream
    procedure :: count => count_streams, inputs => step_inputs, outputs => step_outputs, state_size
    procedure, private :: step_f32, step_f64, steps_f32, steps_f64, streams_f32, streams_f64
    generic :: run => step_f32, step_f64, steps_f32, steps_f64, streams_f32, streams_f64
  end type

  type :: flatnet_trainer
    private
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: start, step, minimize, get_model, save => save_trainer, load => load_trainer, free => free_trainer
    procedure, private :: fit_f32, fit_f64, forward_f32, forward_f64, backward_f32, backward_f64
    generic :: fit => fit_f32, fit_f64
    generic :: forward => forward_f32, forward_f64
    generic :: backward => backward_f32, backward_f64
  end type

  abstract interface
    ! A loss for `minimize`. It calls the trainer's `backward`, and returns the loss at the present weights.
    real(c_double) function flatnet_objective(trainer)
      import
      type(flatnet_trainer), intent(in) :: trainer
    end function
  end interface

  ! What C hands back to `call_objective`.
  type :: bound_objective
    procedure(flatnet_objective), pointer, nopass :: objective
    type(flatnet_trainer) :: trainer
  end type

  type, bind(c) :: array
    type(c_ptr) :: data
    integer(c_int) :: type
    integer(c_size_t) :: shape(3)
    integer(c_intptr_t) :: strides(3)
  end type

  ! A contiguous array of any rank.
  type :: field
    type(c_ptr) :: data = c_null_ptr
    integer(c_size_t), allocatable :: sizes(:)
  end type

  type, bind(c) :: stream_options
    integer(c_size_t) :: count
    type(c_ptr) :: device
    integer(c_int) :: flush_denormals
  end type

  type, bind(c) :: train_options
    type(c_ptr) :: optimizer, loss
    real(c_double) :: rate
    integer(c_size_t) :: batch
    integer(c_int64_t) :: seed
  end type

  ! Each is written out, since gfortran 12 loses `value` when procedures share an abstract interface.
  interface
    pure type(c_ptr) function c_last_error() bind(c, name="flatnet_last_error")
      import
    end function
    pure integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
    integer(c_int) function c_create(inputs, layers, bits, seed, model) bind(c, name="flatnet_create")
      import
      integer(c_size_t), value :: inputs
      character(kind=c_char), intent(in) :: layers(*)
      integer(c_int), value :: bits
      integer(c_int64_t), value :: seed
      type(c_ptr), intent(out) :: model
    end function
    integer(c_int) function c_load_with(path, options, model) bind(c, name="flatnet_load_with")
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: model
    end function
    integer(c_int) function c_load_bytes_with(bytes, size, options, model) bind(c, name="flatnet_load_bytes_with")
      import
      character(kind=c_char), intent(in) :: bytes(*)
      integer(c_size_t), value :: size
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: model
    end function
    integer(c_int) function c_load_options_new(options) bind(c, name="flatnet_load_options_new")
      import
      type(c_ptr), intent(out) :: options
    end function
    integer(c_int) function c_load_options_output(options, output) bind(c, name="flatnet_load_options_output")
      import
      type(c_ptr), value :: options
      character(kind=c_char), intent(in) :: output(*)
    end function
    integer(c_int) function c_load_options_state(options, input, output) bind(c, name="flatnet_load_options_state")
      import
      type(c_ptr), value :: options
      character(kind=c_char), intent(in) :: input(*), output(*)
    end function
    integer(c_int) function c_load_options_shape(options, input, sizes, count) bind(c, name="flatnet_load_options_shape")
      import
      type(c_ptr), value :: options
      character(kind=c_char), intent(in) :: input(*)
      integer(c_size_t), intent(in) :: sizes(*)
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_load_options_constant(options, input, values, count) bind(c, name="flatnet_load_options_constant")
      import
      type(c_ptr), value :: options
      character(kind=c_char), intent(in) :: input(*)
      real(c_double), intent(in) :: values(*)
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_on_device(model, device, copy) bind(c, name="flatnet_on_device")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: device(*)
      type(c_ptr), intent(out) :: copy
    end function
    integer(c_int) function c_save(model, path) bind(c, name="flatnet_save")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function c_sizes(model, inputs, outputs) bind(c, name="flatnet_sizes")
      import
      type(c_ptr), value :: model
      integer(c_size_t), intent(out) :: inputs, outputs
    end function
    integer(c_int) function c_steps(model, input_steps, output_steps) bind(c, name="flatnet_steps")
      import
      type(c_ptr), value :: model
      integer(c_size_t), intent(out) :: input_steps, output_steps
    end function
    integer(c_int) function c_stream_new(model, options, stream) bind(c, name="flatnet_stream_new")
      import
      type(c_ptr), value :: model
      type(stream_options), intent(in) :: options
      type(c_ptr), intent(out) :: stream
    end function
    integer(c_int) function c_stream_sizes(stream, count, inputs, outputs, state) bind(c, name="flatnet_stream_sizes")
      import
      type(c_ptr), value :: stream
      integer(c_size_t), intent(out) :: count, inputs, outputs, state
    end function
    integer(c_int) function c_stream_f32(stream, inputs, steps, outputs) bind(c, name="flatnet_stream_f32")
      import
      type(c_ptr), value :: stream, inputs, outputs
      integer(c_size_t), value :: steps
    end function
    integer(c_int) function c_stream_f64(stream, inputs, steps, outputs) bind(c, name="flatnet_stream_f64")
      import
      type(c_ptr), value :: stream, inputs, outputs
      integer(c_size_t), value :: steps
    end function
    integer(c_int) function c_stream_arrays(stream, inputs, outputs) bind(c, name="flatnet_stream_arrays")
      import
      type(c_ptr), value :: stream
      type(array), intent(in) :: inputs, outputs
    end function
    integer(c_int) function c_stream_reset(stream) bind(c, name="flatnet_stream_reset")
      import
      type(c_ptr), value :: stream
    end function
    integer(c_int) function c_stream_reset_one(stream, index) bind(c, name="flatnet_stream_reset_one")
      import
      type(c_ptr), value :: stream
      integer(c_size_t), value :: index
    end function
    integer(c_int) function c_stream_get_state(stream, state, size) bind(c, name="flatnet_stream_get_state")
      import
      type(c_ptr), value :: stream
      real(c_double), intent(out) :: state(*)
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_stream_set_state(stream, state, size) bind(c, name="flatnet_stream_set_state")
      import
      type(c_ptr), value :: stream
      real(c_double), intent(in) :: state(*)
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_stream_take_state(stream, other) bind(c, name="flatnet_stream_take_state")
      import
      type(c_ptr), value :: stream, other
    end function
    integer(c_int) function c_trainer_new(model, options, trainer) bind(c, name="flatnet_trainer_new")
      import
      type(c_ptr), value :: model
      type(train_options), intent(in) :: options
      type(c_ptr), intent(out) :: trainer
    end function
    integer(c_int) function c_trainer_model(trainer, model) bind(c, name="flatnet_trainer_model")
      import
      type(c_ptr), value :: trainer
      type(c_ptr), intent(out) :: model
    end function
    integer(c_int) function c_fit(trainer, inputs, targets, epochs, loss) bind(c, name="flatnet_fit")
      import
      type(c_ptr), value :: trainer
      type(array), intent(in) :: inputs, targets
      integer(c_size_t), value :: epochs
      real(c_double), intent(inout) :: loss
    end function
    integer(c_int) function c_forward(trainer, inputs, outputs) bind(c, name="flatnet_forward")
      import
      type(c_ptr), value :: trainer
      type(array), intent(in) :: inputs, outputs
    end function
    integer(c_int) function c_step(trainer) bind(c, name="flatnet_step")
      import
      type(c_ptr), value :: trainer
    end function
    integer(c_int) function c_predict_arrays(model, inputs, outputs, jacobian) bind(c, name="flatnet_predict_arrays")
      import
      type(c_ptr), value :: model, jacobian
      type(array), intent(in) :: inputs, outputs
    end function
    pure subroutine c_row_arrays(model, inputs, outputs, jacobian, status) bind(c, name="flatnet_fortran_row_arrays")
      import
      type(c_ptr), value :: model, jacobian
      type(array), intent(in) :: inputs
      type(array), intent(inout) :: outputs
      integer(c_int), intent(out) :: status
    end subroutine
    integer(c_int) function c_backward(trainer, inputs, output_gradient, input_gradient) bind(c, name="flatnet_backward")
      import
      type(c_ptr), value :: trainer, input_gradient
      type(array), intent(in) :: inputs, output_gradient
    end function
    pure subroutine c_row_f32(model, inputs, outputs, jacobian, status) bind(c, name="flatnet_fortran_row_f32")
      import
      type(c_ptr), value :: model, inputs, outputs, jacobian
      integer(c_int), intent(out) :: status
    end subroutine
    pure subroutine c_outside_f32(model, inputs, margin, outside, status) bind(c, name="flatnet_fortran_outside_f32")
      import
      type(c_ptr), value :: model
      real(c_float), intent(in) :: inputs(*)
      real(c_double), value :: margin
      integer(c_int), intent(out) :: outside, status
    end subroutine
    pure subroutine c_row_f64(model, inputs, outputs, jacobian, status) bind(c, name="flatnet_fortran_row_f64")
      import
      type(c_ptr), value :: model, inputs, outputs, jacobian
      integer(c_int), intent(out) :: status
    end subroutine
    pure subroutine c_outside_f64(model, inputs, margin, outside, status) bind(c, name="flatnet_fortran_outside_f64")
      import
      type(c_ptr), value :: model
      real(c_double), intent(in) :: inputs(*)
      real(c_double), value :: margin
      integer(c_int), intent(out) :: outside, status
    end subroutine
    pure subroutine c_refuse(call_name, cause, status) bind(c, name="flatnet_fortran_refuse")
      import
      character(kind=c_char), intent(in) :: call_name(*), cause(*)
      integer(c_int), intent(out) :: status
    end subroutine
    ! A compiler could drop the call of a pure subroutine that changes none of its arguments.
    pure subroutine c_stop(status) bind(c, name="flatnet_fortran_stop")
      import
      integer(c_int), intent(inout) :: status
    end subroutine
    integer(c_int) function c_weight_count(model, count) bind(c, name="flatnet_weight_count")
      import
      type(c_ptr), value :: model
      integer(c_size_t), intent(out) :: count
    end function
    integer(c_int) function c_get_weights(model, weights, size) bind(c, name="flatnet_get_weights")
      import
      type(c_ptr), value :: model
      real(c_double), intent(out) :: weights(*)
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_with_weights(model, weights, size, copy) bind(c, name="flatnet_with_weights")
      import
      type(c_ptr), value :: model
      real(c_double), intent(in) :: weights(*)
      integer(c_size_t), value :: size
      type(c_ptr), intent(out) :: copy
    end function
    integer(c_int) function c_input_range(model, lowest, highest, size) bind(c, name="flatnet_input_range")
      import
      type(c_ptr), value :: model
      real(c_double), intent(out) :: lowest(*), highest(*)
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_trainer_save(trainer, path) bind(c, name="flatnet_trainer_save")
      import
      type(c_ptr), value :: trainer
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function c_trainer_load(path, device, trainer) bind(c, name="flatnet_trainer_load")
      import
      character(kind=c_char), intent(in) :: path(*), device(*)
      type(c_ptr), intent(out) :: trainer
    end function
    integer(c_int) function c_minimize(trainer, compute_loss, context, epochs, loss) bind(c, name="flatnet_minimize")
      import
      type(c_ptr), value :: trainer, context
      type(c_funptr), value :: compute_loss
      integer(c_size_t), value :: epochs
      real(c_double), intent(inout) :: loss
    end function
    integer(c_int) function c_input_name(model, index, name) bind(c, name="flatnet_input_name")
      import
      type(c_ptr), value :: model
      integer(c_size_t), value :: index
      type(c_ptr), intent(out) :: name
    end function
    integer(c_int) function c_output_name(model, index, name) bind(c, name="flatnet_output_name")
      import
      type(c_ptr), value :: model
      integer(c_size_t), value :: index
      type(c_ptr), intent(out) :: name
    end function
    subroutine c_free(handle) bind(c, name="flatnet_free")
      import
      type(c_ptr), value :: handle
    end subroutine
    subroutine c_load_options_free(handle) bind(c, name="flatnet_load_options_free")
      import
      type(c_ptr), value :: handle
    end subroutine
    subroutine c_stream_free(handle) bind(c, name="flatnet_stream_free")
      import
      type(c_ptr), value :: handle
    end subroutine
    subroutine c_trainer_free(handle) bind(c, name="flatnet_trainer_free")
      import
      type(c_ptr), value :: handle
    end subroutine
  end interface

  ! These give the C interface's view of an array, whose first axis is the rows.
  interface view
    module procedure view_row_f32, view_row_f64, view_batch_f32, view_batch_f64, view_jacobians_f32, view_jacobians_f64
  end interface

! Every procedure is recursive, since only then may several threads be in it at once.
contains

  ! The message of this thread's latest failure. gfortran would keep a deferred length in one variable for all threads.
  recursive function flatnet_last_error() result(message)
    character(c_strlen(c_last_error())) :: message
    character(:), allocatable :: text
    call copy_text(c_last_error(), text)
    message = text
  end function

  ! An untrained model, in place of any that it held. The layers are written as in "64:relu,64:relu,3". It computes in 32
  ! bits unless `bits` is 64. Batches run on `device`, by default "auto".
  recursive subroutine create(model, inputs, layers, bits, seed, device, stat)
    class(flatnet_model), intent(inout) :: model
    integer, intent(in) :: inputs
    character(*), intent(in) :: layers
    integer, intent(in), optional :: bits, seed
    character(*), intent(in), optional :: device
    integer, intent(out), optional :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_create(int(inputs, c_size_t), trim(layers)//c_null_char, int(given(bits, 32), c_int), &
                      int(given(seed, 1), c_int64_t), handle)
    call adopt(model, handle, status, device, stat)
  end subroutine

  ! The same for a flatnet, ONNX or Encog model.
  recursive subroutine load(model, path, device, stat, options)
    class(flatnet_model), intent(inout) :: model
    character(*), intent(in) :: path
    character(*), intent(in), optional :: device
    integer, intent(out), optional :: stat
    type(flatnet_load_options), intent(in), optional :: options
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_load_with(trim(path)//c_null_char, handle_of(options), handle)
    call adopt(model, handle, status, device, stat)
  end subroutine

  ! The same from a file's content, as one rank may have read and sent it.
  recursive subroutine load_bytes(model, bytes, device, stat, options)
    class(flatnet_model), intent(inout) :: model
    character(*), intent(in) :: bytes
    character(*), intent(in), optional :: device
    integer, intent(out), optional :: stat
    type(flatnet_load_options), intent(in), optional :: options
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_load_bytes_with(bytes, len(bytes, c_size_t), handle_of(options), handle)
    call adopt(model, handle, status, device, stat)
  end subroutine

  ! Keeps this output of the graph, after any that were named before.
  recursive subroutine add_output(options, output, stat)
    class(flatnet_load_options), intent(inout) :: options
    character(*), intent(in) :: output
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    call make_options(options, status)
    if (status == flatnet_ok) &
      status = c_load_options_output(options%handle, trim(output)//c_null_char)
    call check(status, stat)
  end subroutine

  ! Feeds an output back to an input, so that a call of the graph is one step of a stream.
  recursive subroutine add_state(options, input, output, stat)
    class(flatnet_load_options), intent(inout) :: options
    character(*), intent(in) :: input, output
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    call make_options(options, status)
    if (status == flatnet_ok) &
      status = c_load_options_state(options%handle, trim(input)//c_null_char, trim(output)//c_null_char)
    call check(status, stat)
  end subroutine

  ! Fixes an input's sizes, without the rows. They are in the file's order, with the last changing fastest.
  recursive subroutine add_shape(options, input, sizes, stat)
    class(flatnet_load_options), intent(inout) :: options
    character(*), intent(in) :: input
    integer, intent(in) :: sizes(:)
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    call make_options(options, status)
    if (status == flatnet_ok) &
      status = c_load_options_shape(options%handle, trim(input)//c_null_char, int(sizes, c_size_t), size(sizes, kind=c_size_t))
    call check(status, stat)
  end subroutine

  ! Fixes an input's values.
  recursive subroutine add_constant(options, input, values, stat)
    class(flatnet_load_options), intent(inout) :: options
    character(*), intent(in) :: input
    real(c_double), intent(in) :: values(:)
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    call make_options(options, status)
    if (status == flatnet_ok) &
      status = c_load_options_constant(options%handle, trim(input)//c_null_char, values, size(values, kind=c_size_t))
    call check(status, stat)
  end subroutine

  recursive subroutine free_options(options)
    class(flatnet_load_options), intent(inout) :: options
    call c_load_options_free(options%handle)
    options%handle = c_null_ptr
  end subroutine

  recursive subroutine save_model(model, path, stat)
    class(flatnet_model), intent(in) :: model
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    call check(c_save(model%handle, trim(path)//c_null_char), stat)
  end subroutine

  recursive subroutine free_model(model)
    class(flatnet_model), intent(inout) :: model
    call c_free(model%handle)
    model%handle = c_null_ptr
    model%input_count = 0
    model%output_count = 0
    model%input_step_count = 0
    model%output_step_count = 0
    model%weights = 0
  end subroutine

  pure recursive integer function count_inputs(model)
    class(flatnet_model), intent(in) :: model
    count_inputs = model%input_count
  end function

  pure recursive integer function count_outputs(model)
    class(flatnet_model), intent(in) :: model
    count_outputs = model%output_count
  end function

  ! The steps in a row of inputs, or 0 if it is no sequence. The values of a step lie together.
  pure recursive integer function input_steps(model)
    class(flatnet_model), intent(in) :: model
    input_steps = model%input_step_count
  end function

  pure recursive integer function output_steps(model)
    class(flatnet_model), intent(in) :: model
    output_steps = model%output_step_count
  end function

  ! The index counts from 1.
  recursive function input_name(model, index, stat) result(name)
    class(flatnet_model), intent(in) :: model
    integer, intent(in) :: index
    integer, intent(out), optional :: stat
    character(:), allocatable :: name
    type(c_ptr) :: text
    call check(c_input_name(model%handle, int(index - 1, c_size_t), text), stat)
    call copy_text(text, name)
  end function

  ! The index counts from 1.
  recursive function output_name(model, index, stat) result(name)
    class(flatnet_model), intent(in) :: model
    integer, intent(in) :: index
    integer, intent(out), optional :: stat
    character(:), allocatable :: name
    type(c_ptr) :: text
    call check(c_output_name(model%handle, int(index - 1, c_size_t), text), stat)
    call copy_text(text, name)
  end function

  pure recursive integer function weight_count(model)
    class(flatnet_model), intent(in) :: model
    weight_count = model%weights
  end function

  ! The flat weights, in the order that C gives them.
  recursive subroutine get_weights(model, weights, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(out) :: weights(:)
    integer, intent(out), optional :: stat
    call check(c_get_weights(model%handle, weights, size(weights, kind=c_size_t)), stat)
  end subroutine

  ! No other thread may be using the model.
  recursive subroutine set_weights(model, weights, stat)
    class(flatnet_model), intent(inout) :: model
    real(c_double), intent(in) :: weights(:)
    integer, intent(out), optional :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_with_weights(model%handle, weights, size(weights, kind=c_size_t), handle)
    call adopt(model, handle, status, stat=stat)
  end subroutine

  ! The lowest and the highest value of each input in training.
  recursive subroutine input_range(model, lowest, highest, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(out) :: lowest(:), highest(:)
    integer, intent(out), optional :: stat
    integer(c_size_t) :: length
    ! C takes one length, so it gets one that is wrong, if either is.
    length = merge(size(highest), size(lowest), size(lowest) == model%input_count)
    call check(c_input_range(model%handle, lowest, highest, length), stat)
  end subroutine

  ! Whether an input is NaN, or lies further outside its training range than `margin` times the range's width.
  pure recursive logical function outside_f32(model, x, margin) result(outside)
    class(flatnet_model), intent(in) :: model
    real(c_float), intent(in) :: x(:)
    real(c_float), intent(in), optional :: margin
    real(c_double) :: share
    integer(c_int) :: answer, status
    share = 0
    if (present(margin)) share = margin
    answer = 1
    if (size(x) == model%input_count) then
      call c_outside_f32(model%handle, x, share, answer, status)
    else
      call c_refuse("outside"//c_null_char, "the row must have one value for each of the model's inputs"//c_null_char, status)
    end if
    call check(status)
    outside = answer /= 0
  end function

  ! Whether an input is NaN, or lies further outside its training range than `margin` times the range's width.
  pure recursive logical function outside_f64(model, x, margin) result(outside)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(in) :: x(:)
    real(c_double), intent(in), optional :: margin
    real(c_double) :: share
    integer(c_int) :: answer, status
    share = 0
    if (present(margin)) share = margin
    answer = 1
    if (size(x) == model%input_count) then
      call c_outside_f64(model%handle, x, share, answer, status)
    else
      call c_refuse("outside"//c_null_char, "the row must have one value for each of the model's inputs"//c_null_char, status)
    end if
    call check(status)
    outside = answer /= 0
  end function

  ! One row on the calling thread. jacobian(i, j) is the derivative of y(i) by x(j).
  pure recursive subroutine row_f32(model, x, y, jacobian, stat)
    class(flatnet_model), intent(in) :: model
    real(c_float), intent(in), target :: x(:)
    real(c_float), intent(out), target :: y(:)
    real(c_float), intent(out), optional, target :: jacobian(:, :)
    integer, intent(out), optional :: stat
    real(c_float), target :: by_output(small_jacobian)
    type(array), target :: results, slopes
    logical :: plain
    integer(c_int) :: status
    integer :: output
    ! A row takes so little time that describing its arrays would show.
    plain = size(x) == model%input_count .and. size(y) == model%output_count .and. is_contiguous(x) .and. is_contiguous(y) &
            .and. size(x) > 0
    if (present(jacobian)) plain = plain .and. size(jacobian, 1) == size(y) .and. size(jacobian, 2) == size(x) &
                                   .and. size(jacobian, kind=c_size_t) <= small_jacobian
    if (.not. plain) then
      results = view(y)
      if (present(jacobian)) slopes = as_one_row(view(jacobian, .true.))
      call c_row_arrays(model%handle, view(x), results, merge(c_loc(slopes), c_null_ptr, present(jacobian)), status)
    else if (present(jacobian)) then
      call c_row_f32(model%handle, c_loc(x(1)), c_loc(y(1)), c_loc(by_output), status)
      do output = 1, size(y)
        jacobian(output, :) = by_output((output - 1)*size(x) + 1:output*size(x))
      end do
    else
      call c_row_f32(model%handle, c_loc(x(1)), c_loc(y(1)), c_null_ptr, status)
    end if
    call check(status, stat)
  end subroutine

  ! One row on the calling thread. jacobian(i, j) is the derivative of y(i) by x(j).
  pure recursive subroutine row_f64(model, x, y, jacobian, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(in), target :: x(:)
    real(c_double), intent(out), target :: y(:)
    real(c_double), intent(out), optional, target :: jacobian(:, :)
    integer, intent(out), optional :: stat
    real(c_double), target :: by_output(small_jacobian)
    type(array), target :: results, slopes
    logical :: plain
    integer(c_int) :: status
    integer :: output
    ! A row takes so little time that describing its arrays would show.
    plain = size(x) == model%input_count .and. size(y) == model%output_count .and. is_contiguous(x) .and. is_contiguous(y) &
            .and. size(x) > 0
    if (present(jacobian)) plain = plain .and. size(jacobian, 1) == size(y) .and. size(jacobian, 2) == size(x) &
                                   .and. size(jacobian, kind=c_size_t) <= small_jacobian
    if (.not. plain) then
      results = view(y)
      if (present(jacobian)) slopes = as_one_row(view(jacobian, .true.))
      call c_row_arrays(model%handle, view(x), results, merge(c_loc(slopes), c_null_ptr, present(jacobian)), status)
    else if (present(jacobian)) then
      call c_row_f64(model%handle, c_loc(x(1)), c_loc(y(1)), c_loc(by_output), status)
      do output = 1, size(y)
        jacobian(output, :) = by_output((output - 1)*size(x) + 1:output*size(x))
      end do
    else
      call c_row_f64(model%handle, c_loc(x(1)), c_loc(y(1)), c_null_ptr, status)
    end if
    call check(status, stat)
  end subroutine

  ! The Jacobians are jacobian(outputs, inputs, rows), or with rows_first jacobian(rows, outputs, inputs).
  recursive subroutine batch_f32(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_float), intent(in), target :: x(:, :)
    real(c_float), intent(out), target :: y(:, :)
    real(c_float), intent(out), optional, target :: jacobian(:, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(array), target :: slopes
    if (present(jacobian)) slopes = view(jacobian, rows_first)
    call check(c_predict_arrays(model%handle, view(x, rows_first), view(y, rows_first), &
                                merge(c_loc(slopes), c_null_ptr, present(jacobian))), stat)
  end subroutine

  ! The Jacobians are jacobian(outputs, inputs, rows), or with rows_first jacobian(rows, outputs, inputs).
  recursive subroutine batch_f64(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(in), target :: x(:, :)
    real(c_double), intent(out), target :: y(:, :)
    real(c_double), intent(out), optional, target :: jacobian(:, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(array), target :: slopes
    if (present(jacobian)) slopes = view(jacobian, rows_first)
    call check(c_predict_arrays(model%handle, view(x, rows_first), view(y, rows_first), &
                                merge(c_loc(slopes), c_null_ptr, present(jacobian))), stat)
  end subroutine

  ! A field x(inputs, nx, ny), or with rows_first x(nx, ny, inputs). A section that is not contiguous is copied.
  recursive subroutine plane_f32(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_float), intent(in), contiguous, target :: x(:, :, :)
    real(c_float), intent(out), contiguous, target :: y(:, :, :)
    real(c_float), intent(out), optional, contiguous, target :: jacobian(:, :, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(field) :: slopes
    if (present(jacobian)) slopes = field(c_loc(jacobian), shape(jacobian, c_size_t))
    call predict_field(model, storage_size(x), field(c_loc(x), shape(x, c_size_t)), field(c_loc(y), shape(y, c_size_t)), &
                       slopes, rows_first, stat)
  end subroutine

  ! A field x(inputs, nx, ny), or with rows_first x(nx, ny, inputs). A section that is not contiguous is copied.
  recursive subroutine plane_f64(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(in), contiguous, target :: x(:, :, :)
    real(c_double), intent(out), contiguous, target :: y(:, :, :)
    real(c_double), intent(out), optional, contiguous, target :: jacobian(:, :, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(field) :: slopes
    if (present(jacobian)) slopes = field(c_loc(jacobian), shape(jacobian, c_size_t))
    call predict_field(model, storage_size(x), field(c_loc(x), shape(x, c_size_t)), field(c_loc(y), shape(y, c_size_t)), &
                       slopes, rows_first, stat)
  end subroutine

  ! A field x(inputs, nx, ny, nz), or with rows_first x(nx, ny, nz, inputs). A section that is not contiguous is copied.
  recursive subroutine volume_f32(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_float), intent(in), contiguous, target :: x(:, :, :, :)
    real(c_float), intent(out), contiguous, target :: y(:, :, :, :)
    real(c_float), intent(out), optional, contiguous, target :: jacobian(:, :, :, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(field) :: slopes
    if (present(jacobian)) slopes = field(c_loc(jacobian), shape(jacobian, c_size_t))
    call predict_field(model, storage_size(x), field(c_loc(x), shape(x, c_size_t)), field(c_loc(y), shape(y, c_size_t)), &
                       slopes, rows_first, stat)
  end subroutine

  ! A field x(inputs, nx, ny, nz), or with rows_first x(nx, ny, nz, inputs). A section that is not contiguous is copied.
  recursive subroutine volume_f64(model, x, y, jacobian, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    real(c_double), intent(in), contiguous, target :: x(:, :, :, :)
    real(c_double), intent(out), contiguous, target :: y(:, :, :, :)
    real(c_double), intent(out), optional, contiguous, target :: jacobian(:, :, :, :, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(field) :: slopes
    if (present(jacobian)) slopes = field(c_loc(jacobian), shape(jacobian, c_size_t))
    call predict_field(model, storage_size(x), field(c_loc(x), shape(x, c_size_t)), field(c_loc(y), shape(y, c_size_t)), &
                       slopes, rows_first, stat)
  end subroutine

  ! Takes each cell of the grid as a row. `slopes` has no sizes if no Jacobian is wanted.
  recursive subroutine predict_field(model, bits, x, y, slopes, rows_first, stat)
    class(flatnet_model), intent(in) :: model
    integer, intent(in) :: bits
    type(field), intent(in) :: x, y, slopes
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(array), target :: jacobians
    logical :: grid_first, alike
    integer :: axes
    integer(c_int) :: status
    grid_first = .false.
    if (present(rows_first)) grid_first = rows_first
    axes = size(x%sizes) - 1
    alike = all(grid_of(y) == grid_of(x))
    if (allocated(slopes%sizes)) then
      alike = alike .and. all(grid_of(slopes) == grid_of(x))
      jacobians = rows_of(slopes)
    end if
    if (alike) then
      status = c_predict_arrays(model%handle, rows_of(x), rows_of(y), merge(c_loc(jacobians), c_null_ptr, allocated(slopes%sizes)))
    else
      call c_refuse("predict"//c_null_char, "the inputs and the results are on grids of different shapes"//c_null_char, status)
    end if
    call check(status, stat)
  contains
    pure recursive function grid_of(values) result(grid)
      type(field), intent(in) :: values
      integer(c_size_t) :: grid(axes)
      grid = merge(values%sizes(:axes), values%sizes(size(values%sizes) - axes + 1:), grid_first)
    end function

    pure recursive type(array) function rows_of(values) result(rows)
      type(field), intent(in) :: values
      integer(c_intptr_t) :: stride
      integer :: axis, value_axes
      value_axes = size(values%sizes) - axes
      rows = array(values%data, bits, 0, 0)
      rows%shape(1) = product(grid_of(values))
      stride = bits/8*merge(rows%shape(1), 1_c_size_t, grid_first)
      do axis = 1, value_axes
        rows%shape(1 + axis) = values%sizes(merge(axes, 0, grid_first) + axis)
        rows%strides(1 + axis) = stride
        stride = stride*rows%shape(1 + axis)
      end do
      rows%strides(1) = merge(int(bits/8, c_intptr_t), stride, grid_first)
    end function
  end subroutine

  ! Makes `count` streams of a model, by default one, in place of any that it held. The names and the defaults are those of
  ! flatnet_stream_options in C. All compiling and allocating happens here.
  recursive subroutine start_stream(stream, model, count, device, flush_denormals, stat)
    class(flatnet_stream), intent(inout) :: stream
    type(flatnet_model), intent(in) :: model
    integer, intent(in), optional :: count
    character(*), intent(in), optional :: device
    logical, intent(in), optional :: flush_denormals
    integer, intent(out), optional :: stat
    character(kind=c_char), allocatable, target :: device_name(:)
    type(stream_options) :: options
    type(c_ptr) :: handle
    integer(c_size_t) :: streams, inputs, outputs, state
    integer(c_int) :: status
    options = stream_options(0, c_null_ptr, 0)
    options%count = given(count, 1)
    if (present(device)) then
      call to_c_text(device, device_name)
      options%device = c_loc(device_name)
    end if
    if (present(flush_denormals)) options%flush_denormals = merge(1, 0, flush_denormals)
    status = c_stream_new(model%handle, options, handle)
    if (status == flatnet_ok) status = c_stream_sizes(handle, streams, inputs, outputs, state)
    call check(status, stat)
    if (status /= flatnet_ok) return
    call stream%free()
    stream%handle = handle
    stream%stream_count = int(streams)
    stream%input_count = int(inputs)
    stream%output_count = int(outputs)
    stream%state_count = int(state)
  end subroutine

  ! One step of a single stream.
  recursive subroutine step_f32(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_float), intent(in), target :: x(:)
    real(c_float), intent(out), target :: y(:)
    integer, intent(out), optional :: stat
    ! A step takes so little time that describing its arrays would show.
    if (is_one_step(stream, size(x), size(y)) .and. is_contiguous(x) .and. is_contiguous(y)) then
      call check(c_stream_f32(stream%handle, c_loc(x(1)), 1_c_size_t, c_loc(y(1))), stat)
    else
      call check(c_stream_arrays(stream%handle, view(x), view(y)), stat)
    end if
  end subroutine

  ! One step of a single stream.
  recursive subroutine step_f64(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_double), intent(in), target :: x(:)
    real(c_double), intent(out), target :: y(:)
    integer, intent(out), optional :: stat
    ! A step takes so little time that describing its arrays would show.
    if (is_one_step(stream, size(x), size(y)) .and. is_contiguous(x) .and. is_contiguous(y)) then
      call check(c_stream_f64(stream%handle, c_loc(x(1)), 1_c_size_t, c_loc(y(1))), stat)
    else
      call check(c_stream_arrays(stream%handle, view(x), view(y)), stat)
    end if
  end subroutine

  ! The arrays are (values, steps), for a single stream.
  recursive subroutine steps_f32(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_float), intent(in), target :: x(:, :)
    real(c_float), intent(out), target :: y(:, :)
    integer, intent(out), optional :: stat
    call check(c_stream_arrays(stream%handle, view(x), view(y)), stat)
  end subroutine

  ! The arrays are (values, steps), for a single stream.
  recursive subroutine steps_f64(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_double), intent(in), target :: x(:, :)
    real(c_double), intent(out), target :: y(:, :)
    integer, intent(out), optional :: stat
    call check(c_stream_arrays(stream%handle, view(x), view(y)), stat)
  end subroutine

  ! The arrays are (values, steps, streams).
  recursive subroutine streams_f32(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_float), intent(in), target :: x(:, :, :)
    real(c_float), intent(out), target :: y(:, :, :)
    integer, intent(out), optional :: stat
    call check(c_stream_arrays(stream%handle, steps_first(view(x, .true.)), steps_first(view(y, .true.))), stat)
  end subroutine

  ! The arrays are (values, steps, streams).
  recursive subroutine streams_f64(stream, x, y, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_double), intent(in), target :: x(:, :, :)
    real(c_double), intent(out), target :: y(:, :, :)
    integer, intent(out), optional :: stat
    call check(c_stream_arrays(stream%handle, steps_first(view(x, .true.)), steps_first(view(y, .true.))), stat)
  end subroutine

  ! Goes back to the start of a sequence, in all the streams or in one. The index counts from 1.
  recursive subroutine reset(stream, index, stat)
    class(flatnet_stream), intent(inout) :: stream
    integer, intent(in), optional :: index
    integer, intent(out), optional :: stat
    if (present(index)) then
      call check(c_stream_reset_one(stream%handle, int(index - 1, c_size_t)), stat)
    else
      call check(c_stream_reset(stream%handle), stat)
    end if
  end subroutine

  ! The array has each stream's state_size() values in turn.
  recursive subroutine get_state(stream, state, stat)
    class(flatnet_stream), intent(in) :: stream
    real(c_double), intent(out) :: state(:)
    integer, intent(out), optional :: stat
    call check(c_stream_get_state(stream%handle, state, size(state, kind=c_size_t)), stat)
  end subroutine

  ! The compiler copies a state that is not contiguous, and may allocate for that.
  recursive subroutine set_state(stream, state, stat)
    class(flatnet_stream), intent(inout) :: stream
    real(c_double), intent(in) :: state(:)
    integer, intent(out), optional :: stat
    call check(c_stream_set_state(stream%handle, state, size(state, kind=c_size_t)), stat)
  end subroutine

  ! Copies the state of a stream with the same count, precision, states and delays.
  recursive subroutine take_state(stream, other, stat)
    class(flatnet_stream), intent(inout) :: stream
    type(flatnet_stream), intent(in) :: other
    integer, intent(out), optional :: stat
    call check(c_stream_take_state(stream%handle, other%handle), stat)
  end subroutine

  recursive subroutine free_stream(stream)
    class(flatnet_stream), intent(inout) :: stream
    call c_stream_free(stream%handle)
    stream%handle = c_null_ptr
    stream%stream_count = 0
    stream%input_count = 0
    stream%output_count = 0
    stream%state_count = 0
  end subroutine

  pure recursive integer function count_streams(stream)
    class(flatnet_stream), intent(in) :: stream
    count_streams = stream%stream_count
  end function

  pure recursive integer function step_inputs(stream)
    class(flatnet_stream), intent(in) :: stream
    step_inputs = stream%input_count
  end function

  pure recursive integer function step_outputs(stream)
    class(flatnet_stream), intent(in) :: stream
    step_outputs = stream%output_count
  end function

  pure recursive integer function state_size(stream)
    class(flatnet_stream), intent(in) :: stream
    state_size = stream%state_count
  end function

  ! Trains a copy of the model. The names and the defaults are those of flatnet_train_options in C.
  recursive subroutine start(trainer, model, optimizer, loss, rate, batch, seed, stat)
    class(flatnet_trainer), intent(inout) :: trainer
    type(flatnet_model), intent(in) :: model
    character(*), intent(in), optional :: optimizer, loss
    real(c_double), intent(in), optional :: rate
    integer, intent(in), optional :: batch, seed
    integer, intent(out), optional :: stat
    character(kind=c_char), allocatable, target :: optimizer_name(:), loss_name(:)
    type(train_options) :: options
    type(c_ptr) :: handle
    options = train_options(c_null_ptr, c_null_ptr, 0, 0, 0)
    if (present(optimizer)) then
      call to_c_text(optimizer, optimizer_name)
      options%optimizer = c_loc(optimizer_name)
    end if
    if (present(loss)) then
      call to_c_text(loss, loss_name)
      options%loss = c_loc(loss_name)
    end if
    if (present(rate)) options%rate = rate
    options%batch = given(batch, 0)
    options%seed = given(seed, 0)
    call check(c_trainer_new(model%handle, options, handle), stat)
    if (.not. c_associated(handle)) return
    call trainer%free()
    trainer%handle = handle
  end subroutine

  ! More epochs, by default one. `loss` gets the last one's mean.
  recursive subroutine fit_f32(trainer, x, targets, epochs, loss, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_float), intent(in), target :: x(:, :), targets(:, :)
    integer, intent(in), optional :: epochs
    real(c_float), intent(out), optional :: loss
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    integer(c_size_t) :: count
    real(c_double) :: mean
    count = given(epochs, 1)
    mean = 0
    call check(c_fit(trainer%handle, view(x, rows_first), view(targets, rows_first), count, mean), stat)
    if (present(loss)) loss = real(mean, c_float)
  end subroutine

  ! More epochs, by default one. `loss` gets the last one's mean.
  recursive subroutine fit_f64(trainer, x, targets, epochs, loss, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_double), intent(in), target :: x(:, :), targets(:, :)
    integer, intent(in), optional :: epochs
    real(c_double), intent(out), optional :: loss
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    integer(c_size_t) :: count
    real(c_double) :: mean
    count = given(epochs, 1)
    mean = 0
    call check(c_fit(trainer%handle, view(x, rows_first), view(targets, rows_first), count, mean), stat)
    if (present(loss)) loss = real(mean, c_double)
  end subroutine

  recursive subroutine forward_f32(trainer, x, y, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_float), intent(in), target :: x(:, :)
    real(c_float), intent(out), target :: y(:, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    call check(c_forward(trainer%handle, view(x, rows_first), view(y, rows_first)), stat)
  end subroutine

  recursive subroutine forward_f64(trainer, x, y, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_double), intent(in), target :: x(:, :)
    real(c_double), intent(out), target :: y(:, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    call check(c_forward(trainer%handle, view(x, rows_first), view(y, rows_first)), stat)
  end subroutine

  ! Adds to the gradient, from your loss's derivative by each output. dx gets its derivative by each input.
  recursive subroutine backward_f32(trainer, x, dy, dx, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_float), intent(in), target :: x(:, :), dy(:, :)
    real(c_float), intent(out), optional, target :: dx(:, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(array), target :: deltas
    if (present(dx)) deltas = view(dx, rows_first)
    call check(c_backward(trainer%handle, view(x, rows_first), view(dy, rows_first), &
                          merge(c_loc(deltas), c_null_ptr, present(dx))), stat)
  end subroutine

  ! Adds to the gradient, from your loss's derivative by each output. dx gets its derivative by each input.
  recursive subroutine backward_f64(trainer, x, dy, dx, rows_first, stat)
    class(flatnet_trainer), intent(in) :: trainer
    real(c_double), intent(in), target :: x(:, :), dy(:, :)
    real(c_double), intent(out), optional, target :: dx(:, :)
    logical, intent(in), optional :: rows_first
    integer, intent(out), optional :: stat
    type(array), target :: deltas
    if (present(dx)) deltas = view(dx, rows_first)
    call check(c_backward(trainer%handle, view(x, rows_first), view(dy, rows_first), &
                          merge(c_loc(deltas), c_null_ptr, present(dx))), stat)
  end subroutine

  ! Updates the weights from that gradient, and clears it.
  recursive subroutine step(trainer, stat)
    class(flatnet_trainer), intent(in) :: trainer
    integer, intent(out), optional :: stat
    call check(c_step(trainer%handle), stat)
  end subroutine

  ! With "bfgs" or "l-bfgs", takes up to `epochs` steps on a loss of your own. `loss` gets the last step's.
  recursive subroutine minimize(trainer, objective, epochs, loss, stat)
    class(flatnet_trainer), intent(in) :: trainer
    procedure(flatnet_objective) :: objective
    integer, intent(in), optional :: epochs
    real(c_double), intent(out), optional :: loss
    integer, intent(out), optional :: stat
    type(bound_objective), target :: bound
    real(c_double) :: last
    bound%objective => objective
    bound%trainer%handle = trainer%handle
    last = 0
    call check(c_minimize(trainer%handle, c_funloc(call_objective), c_loc(bound), int(given(epochs, 1), c_size_t), last), stat)
    if (present(loss)) loss = last
  end subroutine

  recursive real(c_double) function call_objective(context) bind(c, name="flatnet_fortran_objective")
    type(c_ptr), value :: context
    type(bound_objective), pointer :: bound
    call c_f_pointer(context, bound)
    call_objective = bound%objective(bound%trainer)
  end function

  ! Writes a checkpoint, from which `load` goes on with the same results.
  recursive subroutine save_trainer(trainer, path, stat)
    class(flatnet_trainer), intent(in) :: trainer
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    call check(c_trainer_save(trainer%handle, trim(path)//c_null_char), stat)
  end subroutine

  recursive subroutine load_trainer(trainer, path, device, stat)
    class(flatnet_trainer), intent(inout) :: trainer
    character(*), intent(in) :: path
    character(*), intent(in), optional :: device
    integer, intent(out), optional :: stat
    character(:), allocatable :: name
    type(c_ptr) :: handle
    name = "auto"
    if (present(device)) name = trim(device)
    call check(c_trainer_load(trim(path)//c_null_char, name//c_null_char, handle), stat)
    if (.not. c_associated(handle)) return
    call trainer%free()
    trainer%handle = handle
  end subroutine

  ! Gives `model` the weights as they are now. No other thread may be using it.
  recursive subroutine get_model(trainer, model, stat)
    class(flatnet_trainer), intent(in) :: trainer
    type(flatnet_model), intent(inout) :: model
    integer, intent(out), optional :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_trainer_model(trainer%handle, handle)
    call adopt(model, handle, status, stat=stat)
  end subroutine

  recursive subroutine free_trainer(trainer)
    class(flatnet_trainer), intent(inout) :: trainer
    call c_trainer_free(trainer%handle)
    trainer%handle = c_null_ptr
  end subroutine

  pure recursive integer function given(number, default)
    integer, intent(in), optional :: number
    integer, intent(in) :: default
    given = default
    if (present(number)) given = number
  end function

  recursive type(c_ptr) function handle_of(options)
    type(flatnet_load_options), intent(in), optional :: options
    handle_of = c_null_ptr
    if (present(options)) handle_of = options%handle
  end function

  ! Gives the options a handle, unless they have one.
  recursive subroutine make_options(options, status)
    class(flatnet_load_options), intent(inout) :: options
    integer(c_int), intent(out) :: status
    status = flatnet_ok
    if (.not. c_associated(options%handle)) status = c_load_options_new(options%handle)
  end subroutine

  pure recursive logical function is_one_step(stream, inputs, outputs)
    class(flatnet_stream), intent(in) :: stream
    integer, intent(in) :: inputs, outputs
    is_one_step = stream%stream_count == 1 .and. inputs == stream%input_count .and. outputs == stream%output_count
  end function

  pure recursive subroutine check(status, stat)
    integer(c_int), value :: status
    integer, intent(out), optional :: stat
    if (present(stat)) then
      stat = status
    else if (status /= flatnet_ok) then
      call c_stop(status)
    end if
  end subroutine

  recursive subroutine to_c_text(text, letters)
    character(*), intent(in) :: text
    character(kind=c_char), allocatable, intent(out) :: letters(:)
    allocate (letters, source=transfer(trim(text)//c_null_char, [c_null_char]))
  end subroutine

  recursive subroutine copy_text(address, text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    text = ""
    if (.not. c_associated(address)) return
    call c_f_pointer(address, letters, [c_strlen(address)])
    text = transfer(letters, repeat(" ", size(letters)))
  end subroutine

  ! After a failure the model keeps what it had.
  recursive subroutine adopt(model, handle, status, device, stat)
    class(flatnet_model), intent(inout) :: model
    type(c_ptr), value :: handle
    integer(c_int), value :: status
    character(*), intent(in), optional :: device
    integer, intent(out), optional :: stat
    type(c_ptr) :: moved
    integer(c_size_t) :: inputs, outputs, steps_in, steps_out, weights
    if (status == flatnet_ok .and. present(device)) then
      status = c_on_device(handle, trim(device)//c_null_char, moved)
      call c_free(handle)
      handle = moved
    end if
    if (status == flatnet_ok) status = c_sizes(handle, inputs, outputs)
    if (status == flatnet_ok) status = c_steps(handle, steps_in, steps_out)
    if (status == flatnet_ok) status = c_weight_count(handle, weights)
    call check(status, stat)
    if (status /= flatnet_ok) return
    call model%free()
    model%handle = handle
    model%input_count = int(inputs)
    model%output_count = int(outputs)
    model%input_step_count = int(steps_in)
    model%output_step_count = int(steps_out)
    model%weights = int(weights)
  end subroutine

  ! A matrix as the Jacobian of a batch of one row.
  pure recursive type(array) function as_one_row(matrix)
    type(array), intent(in) :: matrix
    as_one_row = array(matrix%data, matrix%type, [1_c_size_t, matrix%shape(1:2)], [0_c_intptr_t, matrix%strides(1:2)])
  end function

  ! Swaps the first two axes of (values, steps, streams), for the order that C has.
  pure recursive type(array) function steps_first(block)
    type(array), intent(in) :: block
    steps_first = block
    steps_first%shape(1:2) = block%shape(2:1:-1)
    steps_first%strides(1:2) = block%strides(2:1:-1)
  end function

  ! `cells` has the address of the first element, and then of its neighbour along each axis.
  pure recursive type(array) function described(bits, sizes, cells, rows_first)
    integer, intent(in) :: bits
    integer(c_size_t), intent(in) :: sizes(:)
    type(c_ptr), intent(in) :: cells(0:)
    logical, intent(in), optional :: rows_first
    integer :: axis, place, shift
    shift = 1
    if (present(rows_first)) shift = merge(0, 1, rows_first)
    described = array(cells(0), bits, 0, 0)
    do axis = 1, size(sizes)
      place = merge(1, axis + shift, axis + shift > size(sizes))
      described%shape(place) = sizes(axis)
      described%strides(place) = transfer(cells(axis), 0_c_intptr_t) - transfer(cells(0), 0_c_intptr_t)
    end do
  end function

  pure recursive type(array) function view_row_f32(x) result(row)
    real(c_float), intent(in), target :: x(:)
    type(c_ptr) :: cells(3)
    cells = c_null_ptr
    if (size(x) > 0) cells = [c_loc(x(1)), c_loc(x(min(2, size(x)))), c_loc(x(1))]
    row = described(storage_size(x), [size(x, kind=c_size_t), 1_c_size_t], cells)
  end function

  pure recursive type(array) function view_row_f64(x) result(row)
    real(c_double), intent(in), target :: x(:)
    type(c_ptr) :: cells(3)
    cells = c_null_ptr
    if (size(x) > 0) cells = [c_loc(x(1)), c_loc(x(min(2, size(x)))), c_loc(x(1))]
    row = described(storage_size(x), [size(x, kind=c_size_t), 1_c_size_t], cells)
  end function

  pure recursive type(array) function view_batch_f32(x, rows_first) result(batch)
    real(c_float), intent(in), target :: x(:, :)
    logical, intent(in), optional :: rows_first
    integer(c_size_t) :: sizes(2), next(2)
    type(c_ptr) :: cells(3)
    sizes = shape(x, c_size_t)
    next = min(2_c_size_t, sizes)
    cells = c_null_ptr
    if (all(sizes > 0)) cells = [c_loc(x(1, 1)), c_loc(x(next(1), 1)), c_loc(x(1, next(2)))]
    batch = described(storage_size(x), sizes, cells, rows_first)
  end function

  pure recursive type(array) function view_batch_f64(x, rows_first) result(batch)
    real(c_double), intent(in), target :: x(:, :)
    logical, intent(in), optional :: rows_first
    integer(c_size_t) :: sizes(2), next(2)
    type(c_ptr) :: cells(3)
    sizes = shape(x, c_size_t)
    next = min(2_c_size_t, sizes)
    cells = c_null_ptr
    if (all(sizes > 0)) cells = [c_loc(x(1, 1)), c_loc(x(next(1), 1)), c_loc(x(1, next(2)))]
    batch = described(storage_size(x), sizes, cells, rows_first)
  end function

  pure recursive type(array) function view_jacobians_f32(x, rows_first) result(batch)
    real(c_float), intent(in), target :: x(:, :, :)
    logical, intent(in), optional :: rows_first
    integer(c_size_t) :: sizes(3), next(3)
    type(c_ptr) :: cells(4)
    sizes = shape(x, c_size_t)
    next = min(2_c_size_t, sizes)
    cells = c_null_ptr
    if (all(sizes > 0)) cells = [c_loc(x(1, 1, 1)), c_loc(x(next(1), 1, 1)), c_loc(x(1, next(2), 1)), c_loc(x(1, 1, next(3)))]
    batch = described(storage_size(x), sizes, cells, rows_first)
  end function

  pure recursive type(array) function view_jacobians_f64(x, rows_first) result(batch)
    real(c_double), intent(in), target :: x(:, :, :)
    logical, intent(in), optional :: rows_first
    integer(c_size_t) :: sizes(3), next(3)
    type(c_ptr) :: cells(4)
    sizes = shape(x, c_size_t)
    next = min(2_c_size_t, sizes)
    cells = c_null_ptr
    if (all(sizes > 0)) cells = [c_loc(x(1, 1, 1)), c_loc(x(next(1), 1, 1)), c_loc(x(1, next(2), 1)), c_loc(x(1, 1, next(3)))]
    batch = described(storage_size(x), sizes, cells, rows_first)
  end function

end module flatnet
