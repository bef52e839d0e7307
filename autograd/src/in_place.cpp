#include <reelgrad/autograd/function.h>

#include "autograd/src/trace.h"
#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {

Tensor Tensor::copy_(const Tensor& source) const {
  detail::check<AutogradError>(
      !autograd::is_recorded(*this) && !autograd::is_recorded(source),
      "an in-place change of tensor {} would be lost to the gradient; make it under no_grad, "
      "or compute a new tensor",
      shape());
  detail::copy_into(*this, source);
  if (auto* trace = detail::Trace::current())
    trace->ops.push_back({{.name = "copy_", .inputs = {*this, source}}, {}, {}});
  return *this;
}

Tensor Tensor::fill_(double value) const { return copy_(full({}, value, {.dtype = dtype()})); }

}  // namespace reelgrad
