! The calls of quiet_streams.h in Fortran.
module from_fortran
  use, intrinsic :: iso_c_binding
  use flatnet
  implicit none
  private
  public :: make_streams, play_streams

  type(flatnet_stream) :: first, second
  real(c_float), allocatable :: narrow_x(:, :), narrow_y(:, :)
  real(c_double), allocatable :: wide_x(:, :, :), wide_y(:, :, :), state(:)

contains

  subroutine make_streams(path, length) bind(c)
    integer(c_size_t), value :: length
    character(kind=c_char), intent(in) :: path(length)
    type(flatnet_model) :: model
    call model%load(transfer(path, repeat(" ", length)))
    call first%start(model, flush_denormals=.true.)
    call second%start(model)
    call model%free()
    if (allocated(narrow_x)) deallocate (narrow_x, narrow_y, wide_x, wide_y, state)
    allocate (state(first%state_size()), source=0.25_c_double)
    allocate (narrow_x(first%inputs(), 67), narrow_y(first%outputs(), 67), source=0.5_c_float)
    allocate (wide_x(2*first%inputs(), 67, 1), wide_y(first%outputs(), 67, 1), source=0.5_c_double)
  end subroutine

  ! A failure stops the program.
  integer(c_int) function play_streams() bind(c)
    integer, parameter :: blocks(5) = [1, 2, 7, 64, 67]
    integer :: i, steps
    do i = 1, size(blocks)
      steps = blocks(i)
      call first%run(narrow_x(:, 1), narrow_y(:, 1))
      call first%run(narrow_x(:, :steps), narrow_y(:, :steps))
      call second%take_state(first)
      ! The compiler must not copy these sections.
      call second%run(wide_x(::2, :steps, :), wide_y(:, steps:1:-1, :))
      call second%run(wide_x(::2, 1, 1), wide_y(:, 1, 1))
      call first%reset()
    end do
    call second%reset(1)
    call second%set_state(state)
    play_streams = 0
  end function

end module
