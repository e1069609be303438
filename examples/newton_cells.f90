! Learns the rates of a reaction between two species, and then takes implicit Euler steps in many cells at once. Each cell
! runs its own Newton iteration on the network's Jacobian.
program newton_cells
  use, intrinsic :: iso_fortran_env, only: real64
  use flatnet
  implicit none
  integer, parameter :: cells = 2000, steps = 20
  real(real64), parameter :: dt = 0.25_real64
  type(flatnet_model) :: net
  type(flatnet_trainer) :: trainer
  real(real64) :: states(2, cells), rates(2, cells), exact(2, cells), loss
  integer :: cell, step, iterations

  call random_number(states)
  do cell = 1, cells
    rates(:, cell) = reaction(states(:, cell))
  end do
  call net%create(2, "16:tanh,16:tanh,2", bits=64)
  call trainer%start(net, optimizer="bfgs")
  call trainer%fit(states, rates, epochs=300, loss=loss)
  call trainer%get_model(net)
  call trainer%free()

  states = 0.1_real64 + 0.8_real64*states
  exact = states
  iterations = 0
  do step = 1, steps
    !$omp parallel do reduction(max:iterations)
    do cell = 1, cells
      iterations = max(iterations, implicit_step(states(:, cell)))
      call exact_step(exact(:, cell))
    end do
  end do
  call net%free()

  print "(a, es8.1, a, i0, a, es8.1)", "loss ", loss, ", at most ", iterations, " Newton iterations, largest error ", &
    maxval(abs(states - exact))
  if (iterations > 6 .or. .not. all(abs(states - exact) < 1e-3_real64)) error stop

contains

  ! Two of the first species make one of the second, which falls apart again.
  pure function reaction(u) result(rate)
    real(real64), intent(in) :: u(2)
    real(real64) :: rate(2)
    rate = [-1.0_real64, 0.5_real64]*(4*u(1)**2 - u(2)**2)
  end function

  ! Solves u = before + dt * net(u), and gives the number of iterations.
  integer function implicit_step(u) result(iteration)
    real(real64), intent(inout) :: u(2)
    real(real64) :: before(2), rate(2), slopes(2, 2), residual(2), a(2, 2)
    before = u
    do iteration = 0, 20
      call net%predict(u, rate, slopes)
      residual = u - before - dt*rate
      if (maxval(abs(residual)) < 1e-12_real64) exit
      a = reshape([1, 0, 0, 1], [2, 2]) - dt*slopes
      u = u - [a(2, 2)*residual(1) - a(1, 2)*residual(2), a(1, 1)*residual(2) - a(2, 1)*residual(1)] &
          /(a(1, 1)*a(2, 2) - a(1, 2)*a(2, 1))
    end do
  end function

  ! The same step with the true rates, by a damped fixed-point iteration.
  pure subroutine exact_step(u)
    real(real64), intent(inout) :: u(2)
    real(real64) :: before(2)
    integer :: turn
    before = u
    do turn = 1, 100
      u = u + 0.3_real64*(before + dt*reaction(u) - u)
    end do
  end subroutine

end program
