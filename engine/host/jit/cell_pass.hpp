#pragma once

#include <array>
#include <optional>

#include "host/jit/maps.hpp"
#include "host/jit/module.hpp"
#include "host/kernels.hpp"

namespace flatnet::host::jit {

/// A map over any number of rows that are stored one after another.
class CellPass {
 public:
  /// Nothing if the map is one for the interpreter.
  static std::optional<CellPass> add_to(Module& module, const FusedMap& map);

  /// `first_input` takes the place of the step's first slot.
  template <class T>
  void run(const StepRows<T>& rows, const T* first_input) const;

 private:
  /// A kernel that loops over chunks of so many cells, or over rows.
  struct Entry {
    std::size_t place = none;
    std::size_t cells = 1;
  };

  const Module* module_ = nullptr;
  std::array<Entry, 3> entries_{};
  std::size_t row_cells_ = 0;
  std::size_t inputs_ = 0;
  std::size_t results_ = 0;
};

}  // namespace flatnet::host::jit
