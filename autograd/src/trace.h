#pragma once

#include <reelgrad/autograd/function.h>

namespace reelgrad::detail {

struct TapeEntry;

struct TracedOp {
  autograd::Op op;
  /// New tensors, so `is_same` tells which op made an input of a later one.
  std::vector<Tensor> outputs;
  /// What the op gave to `record`. For a custom function these may be outputs of earlier ops.
  std::vector<Tensor> computed;
};

/// While it lives, it lists every op that the calling thread records, whether or not it needs a gradient.
class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// The calling thread's, or null.
  static Trace* current();

  std::vector<TracedOp> ops;
  /// The target of each in-place op, with a copy of what it held before.
  std::vector<std::pair<Tensor, Tensor>> overwritten;
  /// Called for each op that goes on the tape, as it does.
  std::function<void(const TracedOp&, TapeEntry&)> on_record;

 private:
  Trace* outer_;
};

}  // namespace reelgrad::detail
