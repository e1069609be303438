// Guards that give flatnet the default floating-point environment. Each public call that computes holds one.
// The kernels compute both sides of a choice and let the unused one overflow, and they count on rounding to
// nearest and on subnormal numbers. A caller may have asked for traps, another rounding or flushing to zero.
#pragma once

#include <cfenv>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace flatnet {

/// Gives this thread the default floating-point environment while it lives, and then the caller's again, with
/// its flags as they were.
class DefaultFloats {
 public:
  DefaultFloats() { enter(); }
  DefaultFloats(const DefaultFloats&) = delete;
  DefaultFloats& operator=(const DefaultFloats&) = delete;
  ~DefaultFloats() { std::fesetenv(&callers_); }

  /// Runs the caller's own code, such as a callback, in the caller's environment.
  template <class Work>
  decltype(auto) as_caller(const Work& work) {
    struct Return {
      DefaultFloats& guard;
      ~Return() { guard.enter(); }
    } const back{*this};
    std::fesetenv(&callers_);
    return work();
  }

 private:
  void enter() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }

  std::fenv_t callers_{};
};

#ifdef __x86_64__
/// A cheaper `DefaultFloats`, for a call that may take under a microsecond. It leaves out the x87 unit, whose
/// state is slow to save and matters only to `long double` and to other people's libraries.
class DefaultVectorFloats {
 public:
  /// With `flushes`, subnormal operands and results count as 0.
  explicit DefaultVectorFloats(bool flushes = false) {
    const unsigned wanted = standard | (flushes ? flush : 0);
    if ((callers_ & ~flags) != wanted) _mm_setcsr(wanted);
  }
  DefaultVectorFloats(const DefaultVectorFloats&) = delete;
  DefaultVectorFloats& operator=(const DefaultVectorFloats&) = delete;
  ~DefaultVectorFloats() {
    if (_mm_getcsr() != callers_) _mm_setcsr(callers_);
  }

 private:
  static constexpr unsigned flags = _MM_EXCEPT_MASK;
  static constexpr unsigned standard = _MM_MASK_MASK;
  static constexpr unsigned flush = 0x8040;  // Flush to zero, and denormals are zero.

  unsigned callers_ = _mm_getcsr();
};
#else
class DefaultVectorFloats : DefaultFloats {
 public:
  explicit DefaultVectorFloats([[maybe_unused]] bool flushes = false) {
#ifdef __aarch64__
    // Bit 24 of the control register flushes to zero. The base class restores the caller's value.
    if (flushes) asm volatile("msr fpcr, %0" : : "r"(1UL << 24));
#endif
  }
};
#endif

}  // namespace flatnet
