#pragma once

// The tape is the entries that live tensors can reach. Each holds the entries of its inputs, and a number
// that gives the order of recording.

#include <reelgrad/autograd/function.h>

#include "core/src/tensor_impl.h"

namespace reelgrad::detail {

/// Where the gradient of a tensor goes: to an output of an entry, to a leaf, or nowhere.
struct Edge {
  std::shared_ptr<TapeEntry> entry;
  std::size_t output_index = 0;
  std::weak_ptr<TensorImpl> leaf;  // weak, because a leaf's own gradient may lead back here
};

Edge edge_of(const Tensor& tensor);

struct TensorKind {
  Shape shape;
  DType dtype = float32;
};

struct SavedTensor {
  Tensor values;  // without history
  std::uint64_t version = 0;
  Edge edge;
  bool is_own_output = false;  // then `edge` has no entry, which would be a cycle
};

struct TapeEntry : std::enable_shared_from_this<TapeEntry> {
  std::string name;
  std::vector<autograd::Attribute> attributes;
  std::uint64_t sequence = 0;
  std::vector<Edge> inputs;
  std::vector<TensorKind> input_kinds;
  std::vector<TensorKind> output_kinds;
  std::vector<SavedTensor> saved;
  autograd::GradientRule rule;  // empty once a backward pass has freed the entry
  TapeEntry* next_to_destroy = nullptr;
};

/// A new tensor over the memory of `values` that is an output of `entry`.
Tensor as_output(const Tensor& values, std::shared_ptr<TapeEntry> entry, std::size_t output_index);

/// For example "conv2d (stride=[1, 1], groups=1)".
std::string describe_op(std::string_view name, const std::vector<autograd::Attribute>& attributes);

bool has_nan_or_infinity(const Tensor& tensor);

/// One entry being replayed: what is behind a `BackwardContext`.
struct BackwardStep {
  TapeEntry& entry;
  std::vector<Tensor> output_gradients;
  /// For each input, where the pass sums its gradient; null if it has no use for it.
  std::vector<Tensor*> input_sums;

  autograd::BackwardContext context() { return autograd::BackwardContext(*this); }
  static BackwardStep& of(const autograd::BackwardContext& context) { return *context.step_; }
};

/// What later ops have contributed to the gradient of `input`, if a kernel may add to it in place; the rule
/// must then return that sum. Undefined otherwise.
Tensor take_gradient_sum(const autograd::BackwardContext& context, std::size_t input);

}  // namespace reelgrad::detail
