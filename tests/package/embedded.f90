! Links a network's C file, and compares it with the library.
program embedded
  use, intrinsic :: iso_c_binding, only: c_float
  use flatnet
  implicit none
  interface
    subroutine embedded_jacobian(inputs, outputs, jacobian) bind(c)
      import
      real(c_float), intent(in) :: inputs(3)
      real(c_float), intent(out) :: outputs(2), jacobian(3, 2)
    end subroutine
  end interface
  type(flatnet_model) :: net
  real(c_float) :: x(3) = [0.5, -1.0, 2.0], y(2), slopes(2, 3), own_y(2), own_slopes(3, 2)

  call net%load("net.flatnet")
  call net%predict(x, y, slopes)
  call embedded_jacobian(x, own_y, own_slopes)
  if (.not. (all(abs(y - own_y) < 1e-5) .and. all(abs(slopes - transpose(own_slopes)) < 1e-5))) error stop
  print *, "the embedded network agrees"
  ! Without `stat`, this must stop the program.
  call net%load("missing.onnx")
end program
