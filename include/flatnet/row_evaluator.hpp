// Runs a network on one row at a time with low latency, as in a control loop or a simulation.
#pragma once

#include <memory>
#include <span>

#include "flatnet/export.h"
#include "flatnet/network.hpp"
#include "flatnet/strided.hpp"

namespace flatnet {

class StoredNetwork;

/// Evaluates its own copy of a network, one row at a time on the calling thread. With a workspace, `run`
/// makes no allocation, lock or system call. Any number of threads may call it at once, each with its own
/// workspace.
class FLATNET_API RowEvaluator {
 public:
  /// The scratch of one call at a time. It belongs to the evaluator that made it, and to that one's copies.
  class Workspace {
   public:
    Workspace(Workspace&&) noexcept;
    Workspace& operator=(Workspace&&) noexcept;
    ~Workspace();

   private:
    friend RowEvaluator;
    struct Memory;
    explicit Workspace(std::unique_ptr<Memory> memory);
    std::unique_ptr<Memory> memory_;
  };

  explicit RowEvaluator(const Network& network);
  /// For the engine's own use: it shares the weights, and makes no copy.
  explicit RowEvaluator(std::shared_ptr<const StoredNetwork> network);

  /// This allocates, and the first call compiles the Jacobian, so call it ahead of the loop.
  [[nodiscard]] Workspace workspace() const;
  /// Evaluates one row of inputs into one row of outputs, which may overlap. If `jacobian` is not empty, it
  /// gets each output's derivative by each input, as [output][input]. The element type is the network's. A
  /// wrong type, size or workspace throws.
  void run(std::span<const float> inputs, std::span<float> outputs, Workspace& workspace,
           std::span<float> jacobian = {}) const;
  void run(std::span<const double> inputs, std::span<double> outputs, Workspace& workspace,
           std::span<double> jacobian = {}) const;

  /// The same with a workspace that it keeps for the calling thread, and in either precision. A thread's
  /// first call of each kind allocates, and the first call with a Jacobian compiles that.
  void run(std::span<const float> inputs, std::span<float> outputs, std::span<float> jacobian = {}) const;
  void run(std::span<const double> inputs, std::span<double> outputs, std::span<double> jacobian = {}) const;
  /// Likewise for arrays of one row in any layout.
  void run_strided(const Strided& inputs, const Strided& outputs, const Strided& jacobian = {}) const;

 private:
  class Engine;
  std::shared_ptr<const Engine> engine_;
};

}  // namespace flatnet
