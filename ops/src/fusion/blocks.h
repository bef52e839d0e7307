#pragma once

#include <memory>
#include <optional>

#include "core/src/tensor_impl.h"
#include "ops/src/fusion/kernels/lanes.h"

namespace reelgrad::detail {

struct Rule;

/// A kernel that is yet to run, as only its first reader knows what it should do to its results.
struct WaitingKernel {
  virtual ~WaitingKernel() = default;
  virtual void run(const kernels::Output& out) const = 0;

  bool takes_moments = false;  // when it runs for nobody in particular
};

/// Whether a kernel may wait, if it holds operands of this size. No result keeps much more than its own
/// alive.
constexpr bool may_wait(int64_t size_held, int64_t result_size) { return 2 * size_held <= 3 * result_size; }

/// Values with a channel in each lane. No user ever sees this memory, so it changes only while one holder has
/// it, and threads may share it.
class Blocks final : public LateReader {
 public:
  /// Uninitialised.
  explicit Blocks(const kernels::ChannelLayout& sizes);
  /// The results of `kernel`. Whoever makes this adds it to the readers of the kernel's tensors.
  Blocks(const kernels::ChannelLayout& sizes, std::unique_ptr<const WaitingKernel> kernel);
  /// The channels of all the parts, where they lie. Each part but the last fills its blocks.
  explicit Blocks(const std::vector<std::shared_ptr<Blocks>>& parts);

  /// These two run a waiting kernel.
  kernels::Images images();
  /// For each channel, the sum of the values and of their squares.
  const std::vector<kernels::ChannelSums>& moments();

  bool is_waiting() const { return is_waiting_; }
  /// If the kernel is still waiting, hands it to `use`, and returns true. It goes on waiting.
  bool with_kernel(const std::function<void(const WaitingKernel&)>& use);
  void read_now() override { images(); }

  /// All the values as one row. Empty if it is that of parts.
  std::span<float> memory();
  /// Comes before the only holder overwrites the values.
  void forget_sums() { moments_.clear(), gradient_sums = {}; }

  const kernels::ChannelLayout layout;
  const Isa isa = active_isa();

  /// Of a gradient: the sums that the rule which gets it needs, from the kernel that wrote it.
  struct GradientSums {
    std::vector<kernels::ChannelSums> sums;
    std::weak_ptr<const Rule> rule;
    std::weak_ptr<Blocks> against;
  } gradient_sums;

 private:
  void allocate();
  void run_kernel(bool take_moments);

  ForkSafeMutex mutex_;
  std::atomic<bool> is_waiting_ = false;
  std::unique_ptr<const WaitingKernel> kernel_;
  Buffer buffer_;
  std::vector<std::shared_ptr<Blocks>> parts_;
  std::vector<float*> blocks_;
  std::vector<kernels::ChannelSums> moments_;
};

}  // namespace reelgrad::detail
