#pragma once

#include <reelgrad/distributed/process_group.h>

#include <memory>
#include <vector>

namespace reelgrad::distributed {

struct DataParallelOptions {
  /// Gradients are sent once this many bytes of them are ready.
  std::int64_t bucket_bytes = 1 << 20;
};

/// Keeps the copies of a model equal while each process computes a share of every batch. All processes make
/// the same calls, with the same parameters frozen. If `backward` throws on one, the host must end the job.
class DataParallel {
 public:
  /// Gives every process the values of rank 0. If their tensors differ in kind, it throws on all of them.
  DataParallel(std::shared_ptr<ProcessGroup> processes, std::vector<Tensor> parameters,
               std::vector<Tensor> buffers = {}, const DataParallelOptions& options = {});

  /// Adds the gradient of the whole batch's mean loss to each `grad()`, and returns that loss. `loss_sum` is
  /// the sum over this process's share of the `batch_size` items, and may be undefined if the share is empty.
  double backward(const Tensor& loss_sum, std::int64_t batch_size) const;

  /// Gives every process the parameters and buffers of rank 0, such as its running statistics.
  void broadcast_state() const;

 private:
  std::shared_ptr<ProcessGroup> processes_;
  std::vector<Tensor> parameters_;
  std::vector<Tensor> buffers_;
  DataParallelOptions options_;
};

}  // namespace reelgrad::distributed
