! Writes what numbers.cpp does, and checks that every layout and kind of array gives those numbers.
program numbers
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use flatnet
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
  call net%free()

contains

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
