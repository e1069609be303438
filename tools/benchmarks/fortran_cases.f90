! The work of interface_cases.cpp, as a Fortran program would write it.
module fortran_cases
  use, intrinsic :: iso_c_binding
  use flatnet
  implicit none
  private
  type(flatnet_model) :: net
  type(flatnet_trainer) :: trainer

contains

  subroutine load(path, length, batch) bind(c, name="fortran_load")
    integer(c_int), value :: length, batch
    character(kind=c_char), intent(in) :: path(length)
    call net%load(transfer(path, repeat(" ", length)))
    if (batch > 0) call trainer%start(net, batch=batch)
  end subroutine

  subroutine by_row(x, y, rows) bind(c, name="fortran_by_row")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows)
    real(c_float), intent(out) :: y(net%outputs(), rows)
    integer :: row
    do row = 1, rows
      call net%predict(x(:, row), y(:, row))
    end do
  end subroutine

  subroutine jacobian_by_row(x, y, slopes, rows) bind(c, name="fortran_jacobian_by_row")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows)
    real(c_float), intent(out) :: y(net%outputs(), rows), slopes(net%outputs(), net%inputs(), rows)
    integer :: row
    do row = 1, rows
      call net%predict(x(:, row), y(:, row), slopes(:, :, row))
    end do
  end subroutine

  subroutine batch(x, y, rows) bind(c, name="fortran_batch")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows)
    real(c_float), intent(out) :: y(net%outputs(), rows)
    call net%predict(x, y)
  end subroutine

  subroutine doubles(x, y, rows) bind(c, name="fortran_doubles")
    integer(c_int), value :: rows
    real(c_double), intent(in) :: x(net%inputs(), rows)
    real(c_double), intent(out) :: y(net%outputs(), rows)
    call net%predict(x, y)
  end subroutine

  subroutine columns(x, y, rows) bind(c, name="fortran_columns")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(rows, net%inputs())
    real(c_float), intent(out) :: y(rows, net%outputs())
    call net%predict(x, y, rows_first=.true.)
  end subroutine

  subroutine jacobians(x, y, slopes, rows) bind(c, name="fortran_jacobians")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows)
    real(c_float), intent(out) :: y(net%outputs(), rows), slopes(net%outputs(), net%inputs(), rows)
    call net%predict(x, y, slopes)
  end subroutine

  subroutine fit(x, targets, rows) bind(c, name="fortran_fit")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows), targets(net%outputs(), rows)
    call trainer%fit(x, targets)
  end subroutine

  subroutine own_step(x, y, deltas, rows) bind(c, name="fortran_own_step")
    integer(c_int), value :: rows
    real(c_float), intent(in) :: x(net%inputs(), rows), deltas(net%outputs(), rows)
    real(c_float), intent(out) :: y(net%outputs(), rows)
    call trainer%forward(x, y)
    call trainer%backward(x, deltas)
    call trainer%step()
  end subroutine

end module
