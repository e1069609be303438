! Writes what numbers.cpp does, and checks that every layout and kind of array gives those numbers.
module losses
  use, intrinsic :: iso_fortran_env, only: real64
  use flatnet
  implicit none
contains
  real(real64) function squared_error(trainer)
    type(flatnet_trainer), intent(in) :: trainer
    real(real64) :: x(1, 3), y(1, 3)
    x(1, :) = [1, 2, 3]
    call trainer%forward(x, y)
    call trainer%backward(x, 2*(y - (2*x - 1)))
    squared_error = sum((y - (2*x - 1))**2)
  end function
end module

program numbers
  use, intrinsic :: iso_fortran_env, only: real32
  use losses
  implicit none
  integer, parameter :: rows = 37
  type(flatnet_model) :: net, other
  type(flatnet_trainer) :: trainer
  real(real32) :: x(3, rows), y(2, rows), slopes(2, 3, rows), one(2), one_slopes(2, 3), dx(3, rows)
  real(real64) :: tall_x(rows, 3), tall_y(rows, 2), tall_slopes(rows, 2, 3), field(9, 2*rows), tall_dx(rows, 3)
  character(:), allocatable :: bytes
  integer :: file, i, status

  x = reshape([(real(mod(i, 17), real32)/8 - 1, i=0, 3*rows - 1)], shape(x))
  call net%load("missing.onnx", stat=status)
  call expect(status == flatnet_failed .and. index(flatnet_last_error(), "missing.onnx") > 0, "a missing file")
  call net%predict(x(:, 1), one, stat=status)
  call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "null") > 0, "no model")
  call net%load("net.flatnet   ")
  call expect(net%inputs() == 3 .and. net%outputs() == 2 .and. net%output_name(2) == "output_2", "sizes and names")

  open (newunit=file, file="numbers", access="stream", status="replace")
  call net%predict(x, y)
  write (file) y
  call net%predict(x, y, slopes)
  write (file) (transpose(slopes(:, :, i)), i=1, rows)
  call net%predict(x(:, 1), one, one_slopes)
  write (file) one, transpose(one_slopes)

  call check_fields()
  call check_closure()
  tall_x = transpose(x)
  call net%predict(tall_x, tall_y, tall_slopes, rows_first=.true.)
  call expect(same([transpose(tall_y)], [y]), "rows first")
  call expect(same([(tall_slopes(i, :, :), i=1, rows)], [slopes]), "Jacobians with the rows first")
  field = 0
  field(6:2:-2, 1::2) = x
  call net%predict(field(6:2:-2, 1::2), field(8:9, 2*rows:1:-2))
  call expect(same([field(8:9, 2*rows:1:-2)], [y]), "sections")
  call net%predict(tall_x(1, :), tall_y(5, :))
  call net%predict(tall_x(1, :), tall_y(6, :), tall_slopes(6, :, :))
  call expect(same(tall_y(5, :), one) .and. same([tall_slopes(6, :, :)], [one_slopes]), "a row with strides")
  call net%predict(field(1:3, 1:0), field(8:9, 1:0))
  call net%predict(tall_x, tall_y, stat=status)
  call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "3 rows of 37") > 0, "the wrong layout")
  call net%predict(x(1:2, 1), one, stat=status)
  call expect(status == flatnet_bad_argument, "a short row")

  call trainer%start(net, optimizer="sgd", loss="mse")
  call trainer%forward(tall_x, tall_y, rows_first=.true.)
  call expect(maxval(abs(transpose(tall_y) - y)) < 1e-5, "forward")
  call trainer%backward(x, y, dx)
  call trainer%backward(tall_x, real(transpose(y), real64), tall_dx, rows_first=.true.)
  call expect(same([transpose(tall_dx)], [dx]) .and. maxval(abs(matmul(y(:, 2), slopes(:, :, 2)) - dx(:, 2))) < 1e-5, "backward")
  call trainer%step()

  call trainer%start(net, rate=0.01_real64, batch=8)
  call trainer%fit(x, x(1:2, :), epochs=3)
  call trainer%get_model(net)
  call net%save("trained.flatnet")
  inquire (file="trained.flatnet", size=i)
  allocate (character(i) :: bytes)
  open (newunit=i, file="trained.flatnet", access="stream")
  read (i) bytes
  call other%load_bytes(bytes, device="opencl")
  call other%predict(x, y)
  write (file) y
  call trainer%free()
  call other%free()
  call check_streams()
  call check_options()
  call net%free()

contains

  subroutine check_streams()
    type(flatnet_stream) :: stream, successor, three
    real(real32) :: blocks(2, 12, 3), again(2, 12, 3)
    real(real64) :: state(21)

    call stream%run(x, y, stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "null") > 0, "no stream")
    call net%load("causal.flatnet")
    call expect(net%inputs() == 15 .and. net%input_steps() == 5 .and. net%output_steps() == 0, "steps")
    call stream%start(net)
    call successor%start(net, device="host", flush_denormals=.true.)
    call expect(all([stream%count(), stream%inputs(), stream%outputs(), stream%state_size()] == [1, 3, 2, 21]), "a step's sizes")
    call stream%run(x, y)
    write (file) y
    call three%start(net, count=3)
    call three%run(reshape(x, [3, 12, 3]), blocks)
    write (file) blocks

    call stream%reset()
    call stream%run(field(6:2:-2, 1::2), field(8:9, 2*rows:1:-2), stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "overlap") > 0, "sections that may overlap")
    call stream%run(field(6:2:-2, 1::2), field(8:9, 1::2))
    call expect(maxval(abs(field(8:9, 1::2) - y)) < 1e-6, "sections of a stream")
    call stream%reset()
    call stream%run(x(:, :10), y(:, :10))
    call stream%get_state(state)
    call successor%take_state(stream)
    call successor%run(x(:, 11), one)
    call expect(maxval(abs(one - y(:, 11))) < 1e-6, "taking a state")
    call successor%set_state(state)
    call successor%run(tall_x(11, :), tall_y(1, :))
    call expect(same(tall_y(1, :), one), "setting a state")
    call three%reset(2)
    call three%run(reshape(x, [3, 12, 3]), again)
    call expect(all((maxval(abs(again(:, 1, :) - blocks(:, 1, :)), 1) > 0) .eqv. [.true., .false., .true.]), "resetting one")

    call three%run(x(:, 1), one, stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "1 of 3 for 3") > 0, "one stream of three")
    call stream%run(x, y(:, 2:), stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "36 step(s)") > 0, "too few steps")
    call stream%set_state(state(2:), stat=status)
    call expect(status == flatnet_bad_argument, "a short state")
    call stream%free()
    call successor%free()
    call three%free()
  end subroutine

  subroutine check_fields()
    real(real32) :: cells(3, 4, 3, 3), results(2, 4, 3, 3), jacobians(2, 3, 4, 3, 3), batch(2, 36), batch_slopes(2, 3, 36)
    real(real32) :: planes(12, 3, 3), plane_results(12, 3, 2), plane_slopes(12, 3, 2, 3)
    integer :: cell

    call net%predict(x(:, :36), batch, batch_slopes)
    cells = reshape(x, shape(cells))
    call net%predict(cells, results, jacobians)
    call expect(all(abs([results, jacobians] - [batch, batch_slopes]) <= 0), "a field of rank 4")
    results = 0
    call net%predict(cells(:, 2:3, :, 1), results(:, 2:3, :, 1))
    call expect(all(abs(results(:, 3, 2, 1) - batch(:, 7)) < 1e-6) .and. all(abs(results(:, 1, :, :)) <= 0), "a field's section")
    planes = reshape(transpose(x(:, :36)), shape(planes))
    call net%predict(planes, plane_results, plane_slopes, rows_first=.true.)
    call expect(all(abs([plane_results] - [transpose(batch)]) <= 0), "a field with the grid first")
    call expect(all(abs(plane_slopes(2, 2, :, :) - batch_slopes(:, :, 14)) <= 0), "its Jacobians")
    call net%predict(cells(:, :, :, 1), results(:, :3, :, 1), stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "grids") > 0, "grids that differ")
    batch_slopes = 0
    do concurrent(cell=1:36)
      call net%predict(x(:, cell), batch_slopes(:, 1, cell))
    end do
    call expect(all(abs(batch_slopes(:, 1, :) - batch) < 1e-5), "do concurrent")
  end subroutine

  subroutine check_closure()
    type(flatnet_model) :: line
    type(flatnet_trainer) :: fitter, resumed
    real(real64) :: weights(2), lowest(1), highest(1), loss

    call line%create(1, "1", bits=64)
    call line%set_weights([0.0_real64, 5.0_real64])
    call fitter%start(line, optimizer="bfgs")
    call fitter%minimize(squared_error, epochs=1)
    call fitter%save("line.checkpoint")
    call resumed%load("line.checkpoint")
    call resumed%minimize(squared_error, epochs=20, loss=loss)
    call resumed%get_model(line)
    call line%get_weights(weights)
    call expect(line%weight_count() == 2 .and. all(abs(weights - [2, -1]) < 1e-8) .and. loss < 1e-15, "minimize")
    call line%input_range(lowest, highest)
    call expect(all(abs([lowest, highest] - [1, 3]) <= 0), "the range")
    call expect(line%outside([3.5_real64]) .and. .not. (line%outside([2.0]) .or. line%outside([3.5], 0.3)), "outside")
    call fitter%free()
    call resumed%free()
    call line%free()
  end subroutine

  subroutine check_options()
    type(flatnet_load_options) :: options

    call options%state("h", "next_h")
    call options%shape("x", [2, 3])
    call options%constant("rate", [16000.0_real64])
    call options%constant("rate  ", [8000.0_real64], stat=status)
    call expect(status == flatnet_bad_argument .and. index(flatnet_last_error(), "rate") > 0, "an option twice")
    call options%free()
    call options%output("y")
    call net%load("net.flatnet", options=options, stat=status)
    call expect(status /= flatnet_ok .and. index(flatnet_last_error(), "ONNX") > 0, "options for another kind of file")
    call options%free()
  end subroutine

  logical function same(wide, narrow)
    real(real64), intent(in) :: wide(:)
    real(real32), intent(in) :: narrow(:)
    same = all(abs(wide - narrow) <= 0)
  end function

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print *, "wrong: ", what
    error stop
  end subroutine

end program
