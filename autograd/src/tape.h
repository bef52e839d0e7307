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
  /// They stand for the leaf, and still run once nobody holds that.
  std::shared_ptr<GradientHooks> leaf_hooks = {};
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

/// How an entry turns the gradients of its outputs into those of its inputs. An op that its neighbours work
/// with has a rule type of its own, which tells them what they need. Any other gives `record` a function.
struct Rule {
  virtual ~Rule() = default;
  virtual autograd::Gradients gradients(const autograd::BackwardContext& context) const = 0;
};

struct FunctionRule : Rule {
  explicit FunctionRule(autograd::GradientRule rule) : function(std::move(rule)) {}
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override {
    return function(context);
  }

  autograd::GradientRule function;
};

/// Null for an empty function.
std::shared_ptr<const Rule> as_rule(autograd::GradientRule function);

struct EntryOutput {
  TensorKind kind;
  std::shared_ptr<GradientHooks> hooks = {};
};

struct TapeEntry : std::enable_shared_from_this<TapeEntry> {
  std::string name;
  std::vector<autograd::Attribute> attributes;
  std::uint64_t sequence = 0;
  std::vector<Edge> inputs;
  std::vector<TensorKind> input_kinds;
  std::vector<EntryOutput> outputs;
  std::vector<SavedTensor> saved;
  std::shared_ptr<const Rule> rule;  // null once a backward pass has freed the entry
  TapeEntry* next_to_destroy = nullptr;

  /// A saved tensor without its history. Throws if it has been changed since.
  const Tensor& saved_values(std::size_t index) const;
};

/// `record`, with a rule that has a type.
Tensor record_typed(const autograd::Op& op, const Tensor& output, std::shared_ptr<const Rule> rule);
std::shared_ptr<TapeEntry> make_entry(const autograd::Op& op, std::span<const Tensor> outputs,
                                      std::shared_ptr<const Rule> rule);
/// The `sequence` of the latest entry.
std::uint64_t entries_made();

/// A new tensor over the memory of `values` that is an output of `entry`.
Tensor as_output(const Tensor& values, std::shared_ptr<TapeEntry> entry, std::size_t output_index);

/// For example "conv2d (stride=[1, 1], groups=1)".
std::string describe_op(std::string_view name, const std::vector<autograd::Attribute>& attributes);

bool has_nan_or_infinity(const Tensor& tensor);

/// Where a backward pass gathers the gradient of one tensor.
struct GradientSlot {
  Tensor sum;
  int64_t uses_left = 0;  // edges that lead here and have yet to bring their part
  bool wanted = false;    // the gradient is a result of the pass
};

/// One entry being replayed: what is behind a `BackwardContext`.
struct BackwardStep {
  TapeEntry& entry;
  std::vector<Tensor> output_gradients;
  /// Null for an edge whose gradient the pass has no use for.
  std::function<GradientSlot*(const Edge&)> slot_for;
  bool checks_anomalies = false;

  autograd::BackwardContext context() { return autograd::BackwardContext(*this); }
  static BackwardStep& of(const autograd::BackwardContext& context) { return *context.step_; }
};

/// What later ops have contributed to the gradient of `input`, which the rule must then return with its own
/// part.
Tensor take_gradient(const autograd::BackwardContext& context, std::size_t input);
/// The same if a kernel may add to it in place. Undefined otherwise.
Tensor take_gradient_sum(const autograd::BackwardContext& context, std::size_t input);

/// The entry that `edge` leads to, if all of its gradient is yet to come along that edge and nobody watches
/// it. The running rule may then do that entry's work, and hand the result to the entry after it. Null
/// otherwise.
const TapeEntry* private_producer(const autograd::BackwardContext& context, const Edge& edge);
/// Sends a gradient along an edge of a private producer.
void send_gradient(const autograd::BackwardContext& context, const Edge& edge, Tensor gradient);

/// sum += term, where an undefined sum is zero. It is recorded if recording is on.
void add_gradient(Tensor& sum, Tensor term);

}  // namespace reelgrad::detail
