#pragma once

// How an op puts itself on the tape. The library's ops and users' own functions do it the same way:
//
//   Tensor cube(const Tensor& x) {
//     return record({.name = "cube", .inputs = {x}, .saved = {x}}, x * x * x,
//                   [](const BackwardContext& context) -> Gradients {
//                     return {context.grad() * 3 * pow(context.saved(0), 2)};
//                   });
//   }

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/tensor.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace reelgrad {

namespace detail {
struct BackwardStep;
}

namespace autograd {

/// An option of an op, for error messages and export.
struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, Shape> value;
};

struct Op {
  std::string name;
  /// What the result depends on. Optional ones may be undefined.
  std::vector<Tensor> inputs;
  /// What the gradient rule reads: inputs, outputs or anything else. Unlike a tensor that the rule captures,
  /// a saved one is checked for in-place changes and leads back to the tape for second derivatives.
  std::vector<Tensor> saved = {};
  std::vector<Attribute> attributes = {};
};

/// What a gradient rule can ask for.
class BackwardContext {
 public:
  /// The gradient of an output; zeros for one that the loss does not use.
  const Tensor& grad(std::size_t output = 0) const;
  /// Whether the loss uses an output. Ask before `grad`.
  bool has_grad(std::size_t output) const;
  Tensor saved(std::size_t index) const;
  /// Whether this pass has any use for the gradient of an input.
  bool needs_grad(std::size_t input) const;

 private:
  friend struct detail::BackwardStep;
  explicit BackwardContext(detail::BackwardStep& step) : step_(&step) {}
  detail::BackwardStep* step_;
};

/// One per input, with its shape and dtype. An undefined one counts as zero.
using Gradients = std::vector<Tensor>;
/// A rule written with differentiable ops gives second derivatives too.
using GradientRule = std::function<Gradients(const BackwardContext&)>;

/// Returns `output` as the result of `op`, with `rule` in place of any history that it had. Nothing is kept
/// unless recording is on and an input requires a gradient. With no rule, the result has no gradient.
Tensor record(const Op& op, const Tensor& output, GradientRule rule);
/// The same for an op with several outputs.
std::vector<Tensor> record(const Op& op, const std::vector<Tensor>& outputs, GradientRule rule);

/// Whether an op given `input` would be recorded now, so that it must save what its rule reads.
bool is_recorded(const Tensor& input);

}  // namespace autograd
}  // namespace reelgrad
