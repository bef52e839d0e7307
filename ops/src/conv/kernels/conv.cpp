// Runs a plan: bundles the weights of narrow groups, and calls the algorithm.

#include "ops/src/conv/kernels/conv.h"

#include <optional>
#include <set>

#include "core/src/log.h"
#include "core/src/parallel.h"
#include "ops/src/conv/kernels/prepared_weights.h"

namespace reelgrad::kernels {
namespace {

void log_new_shape(const ConvPlan& plan) {
  constexpr std::size_t most_remembered = 1024;
  thread_local std::set<std::pair<ConvGeometry, ConvAlgorithm>> seen;
  const ConvGeometry& g = plan.geometry;
  if (seen.size() == most_remembered) seen.clear();
  if (!seen.emplace(g, plan.algorithm).second) return;
  detail::log(LogLevel::debug, "conv2d: {} kernel on {} for input {}, weight {}, stride {}",
              to_string(plan.algorithm), to_string(active_isa()),
              Shape{g.batch, g.in_channels, g.rows.input, g.columns.input},
              Shape{g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel},
              Shape{g.rows.stride, g.columns.stride});
}

ConvKernels kernels_for(const ConvPlan& plan) {
  if (detail::log_enabled(LogLevel::debug)) log_new_shape(plan);
  switch (plan.algorithm) {
    case ConvAlgorithm::depthwise: return depthwise_kernels();
    case ConvAlgorithm::winograd: return winograd_kernels();
    case ConvAlgorithm::folded: return folded_kernels();
    case ConvAlgorithm::direct: break;
  }
  return direct_kernels();
}

int64_t bundled_size(const ConvPlan& plan) { return plan.geometry.out_channels * plan.filter_size(); }

/// Calls `body(filter, row, shift, size)`: each filter of w lies `shift` after the start of its bundled row.
template <class Body>
void for_each_filter(const ConvPlan& plan, const Body& body) {
  const ConvGeometry& g = plan.geometry;
  const int64_t size = g.group_in_channels() * g.taps(), filters = g.group_out_channels();
  const int64_t joined = plan.bundles.out / filters;
  detail::parallel_ranges(g.groups, detail::rows_per_task(filters * plan.filter_size()),
                          [&](int64_t begin, int64_t end) {
                            for (int64_t group = begin; group < end; ++group) {
                              const int64_t shift = group % joined * size;
                              for (int64_t k = group * filters; k < (group + 1) * filters; ++k)
                                body(k * size, k * plan.filter_size(), shift, size);
                            }
                          });
}

/// `w` as the kernels take it. It may point into `form`.
ConvWeights bundled(const ConvPlan& plan, ConvWeights w, std::optional<WeightForm>& form) {
  if (!plan.joins_groups()) return w;
  form.emplace(w.prepared, PreparedWeights::Key{"bundled", {plan.geometry.groups}}, bundled_size(plan),
               [&](float* to) {
                 for_each_filter(plan, [&](int64_t filter, int64_t row, int64_t shift, int64_t size) {
                   std::fill_n(to + row, plan.filter_size(), 0.0F);
                   std::copy_n(w.data + filter, size, to + row + shift);
                 });
               });
  return {form->data(), w.prepared};
}

}  // namespace

void conv_forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y) {
  std::optional<WeightForm> form;
  kernels_for(plan).forward(plan, x, bundled(plan, w, form), y);
}

void conv_backward(const ConvPlan& plan, const ConvGradients& pass) {
  if (!plan.joins_groups()) return kernels_for(plan).backward(plan, pass);
  const detail::Scratch<float> dw(pass.dw != nullptr ? bundled_size(plan) : 0);
  std::optional<WeightForm> form;
  kernels_for(plan).backward(plan, {pass.x, pass.dx != nullptr ? bundled(plan, pass.w, form) : pass.w,
                                    pass.dy, pass.dx, pass.dw != nullptr ? dw.data() : nullptr});
  if (pass.dw == nullptr) return;
  for_each_filter(plan, [&](int64_t filter, int64_t row, int64_t shift, int64_t size) {
    std::copy_n(dw.data() + row + shift, size, pass.dw + filter);
  });
}

bool joins_gradients(const ConvPlan& plan) { return kernels_for(plan).joins(plan); }

}  // namespace reelgrad::kernels
