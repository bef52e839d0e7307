#include "bench/machine_limits.h"

#include <reelgrad/core/factory.h>

#include <chrono>

#include "core/src/dispatch.h"
#include "core/src/tensor_impl.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/machine_limits.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Returns how many operations it did, which depends on their result so that none can be left out.
double run_multiply_adds(int64_t rounds, float factor) {
  constexpr int chains = 12;
  Floats sums[chains];
  REELGRAD_UNROLL
  for (int i = 0; i < chains; ++i) sums[i] = splat(static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
    REELGRAD_UNROLL
    for (Floats& sum : sums) sum = hn::MulAdd(sum, splat(factor), splat(factor));
  }
  float total = 0;
  REELGRAD_UNROLL
  for (const Floats& sum : sums) total += sum_lanes<float>(sum);
  return total > 0 ? static_cast<double>(2 * lanes * chains * rounds) : 0;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::bench {
namespace {

/// The best rate of `work`, which returns how much it did. A second of runs outlasts a core's short absence.
double best_rate(const std::function<double()>& work) {
  double best = 0;
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (std::chrono::steady_clock::now() < end) {
    const auto start = std::chrono::steady_clock::now();
    const double done = work();
    best = std::max(best,
                    done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

double peak_flops() {
  using namespace kernels;
  return best_rate([] {
    std::atomic<double> flops = 0;
    detail::parallel_for(16 * get_num_threads(),
                         [&](int64_t) { flops += REELGRAD_DISPATCH(run_multiply_adds)(200'000, 0.5F); });
    return flops.load();
  });
}

double memory_bandwidth() {
  const Tensor a = zeros({64 << 20}), b = ones_like(a);
  return best_rate([&] {
    detail::add_into(a, b);
    return 3 * detail::size_in_bytes(a);
  });
}

}  // namespace reelgrad::bench
#endif
