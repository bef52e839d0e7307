#include <reelgrad/distributed/data_parallel.h>

#include <array>
#include <functional>
#include <unordered_map>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "distributed/src/collectives.h"

namespace reelgrad {
namespace detail {
namespace {

/// Sums the gradients of one backward pass over the processes. Parameters fill buckets from the last to the
/// first, which is about the order in which their gradients come. Buckets leave strictly in turn, so every
/// process starts the same sums in the same order, whichever parameters its own pass reached.
class GradientExchange {
 public:
  GradientExchange(ProcessGroup& processes, const std::vector<Tensor>& parameters, int64_t bucket_bytes)
      : processes_(processes) {
    for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
      if (parameter->requires_grad() && !bucket_of_.contains(&impl(*parameter)))
        add(*parameter, bucket_bytes);
    }
  }
  GradientExchange(const GradientExchange&) = delete;
  GradientExchange& operator=(const GradientExchange&) = delete;

  /// Adds the sum of what `pass` gives each process. If anything throws, the gradients are as they were.
  void run(const std::function<void(const BackwardOptions&)>& pass) {
    try {
      for (const Bucket& bucket : buckets_) {
        for (const Member& member : bucket.members) member.parameter.set_grad({});
      }
      pass({.on_leaf_ready = [&](const Tensor& leaf) { on_leaf_ready(leaf); }});
      finish();
    } catch (...) {
      for (const Bucket& bucket : buckets_) {
        for (const Member& member : bucket.members) member.parameter.set_grad(member.earlier);
      }
      throw;
    }
  }

 private:
  void on_leaf_ready(const Tensor& leaf) {
    if (const auto found = bucket_of_.find(&impl(leaf)); found != bucket_of_.end())
      ++buckets_[found->second].ready;
    while (sent_ < buckets_.size() && buckets_[sent_].ready == buckets_[sent_].members.size()) send_next();
    processes_.advance_sums();
  }

  void finish() {
    while (sent_ < buckets_.size()) send_next();
    processes_.finish_sums();
    for (const Bucket& bucket : buckets_) {
      const std::vector<double> users = bucket.users().to_vector<double>();
      for (std::size_t i = 0; i < users.size(); ++i) {
        const Member& member = bucket.members[i];
        // A parameter that no process used gets no gradient, so that optimisers leave it alone.
        const Tensor total = users[i] > 0 ? bucket.place_of(member) : member.earlier;
        if (users[i] > 0 && member.earlier.defined()) add_into(total, member.earlier);
        member.parameter.set_grad(total);
      }
    }
  }

  struct Member {
    Tensor parameter;
    Tensor earlier;  // the gradient of passes before, which has been summed already
    int64_t offset;
  };
  struct Bucket {
    DType dtype;
    std::vector<Member> members = {};
    int64_t length = 0;
    std::size_t ready = 0;
    Tensor values = {};  // the gradients, and then for each member how many processes have one

    Tensor place_of(const Member& member) const {
      const Shape& shape = member.parameter.shape();
      return raw_view(values, shape, row_major_strides(shape), member.offset);
    }
    Tensor users() const { return raw_view(values, {std::ssize(members)}, {1}, length); }
  };

  void add(const Tensor& parameter, int64_t bucket_bytes) {
    const DType dtype = parameter.dtype();
    if (buckets_.empty() || buckets_.back().dtype != dtype ||
        buckets_.back().length * element_size(dtype) >= bucket_bytes) {
      buckets_.push_back({dtype});
    }
    Bucket& bucket = buckets_.back();
    bucket.members.push_back({parameter, parameter.grad(), bucket.length});
    bucket.length += parameter.numel();
    bucket_of_[&impl(parameter)] = buckets_.size() - 1;
  }

  void send_next() {
    Bucket& bucket = buckets_[sent_++];
    bucket.values = empty({bucket.length + std::ssize(bucket.members)}, {.dtype = bucket.dtype});
    std::vector<double> used;
    for (const Member& member : bucket.members) {
      const Tensor gradient = member.parameter.grad();
      used.push_back(gradient.defined() ? 1 : 0);
      copy_into(bucket.place_of(member), gradient.defined() ? gradient : zeros({}, {.dtype = bucket.dtype}));
      member.parameter.set_grad({});
    }
    copy_into(bucket.users(), tensor(used));
    processes_.start_sum(bucket.values);
  }

  ProcessGroup& processes_;
  std::vector<Bucket> buckets_;
  std::unordered_map<const TensorImpl*, std::size_t> bucket_of_;
  std::size_t sent_ = 0;
};

void describe_tensors(std::string_view kind, const std::vector<Tensor>& tensors, NamedTexts& texts) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    texts[fmt::format("{} {}", kind, i)] = fmt::format("{} {}{}", tensors[i].dtype(), tensors[i].shape(),
                                                       tensors[i].requires_grad() ? " (trained)" : "");
  }
}

}  // namespace
}  // namespace detail

namespace distributed {

DataParallel::DataParallel(std::shared_ptr<ProcessGroup> processes, std::vector<Tensor> parameters,
                           std::vector<Tensor> buffers, const DataParallelOptions& options)
    : processes_(std::move(processes)),
      parameters_(std::move(parameters)),
      buffers_(std::move(buffers)),
      options_(options) {
  detail::check(processes_ != nullptr, "DataParallel: the process group is null");
  detail::NamedTexts layout = {{"bucket_bytes", std::to_string(options.bucket_bytes)}};
  detail::fail_together(*processes_, [&] {
    detail::check(options.bucket_bytes > 0, "DataParallel: bucket_bytes is {}, but must be positive",
                  options.bucket_bytes);
    detail::describe_tensors("parameter", parameters_, layout);
    detail::describe_tensors("buffer", buffers_, layout);
  });
  detail::check_agreement(*processes_, "the model", layout);
  broadcast_state();
}

double DataParallel::backward(const Tensor& loss_sum, int64_t batch_size) const {
  detail::check(batch_size > 0, "DataParallel: batch_size is {}, but must be positive", batch_size);
  if (loss_sum.defined()) {
    detail::check(loss_sum.numel() == 1, "DataParallel: loss_sum is {}, but must have one element",
                  loss_sum.shape());
  }
  const auto items = static_cast<double>(batch_size);
  const auto run_pass = [&](const BackwardOptions& options) {
    if (loss_sum.defined()) loss_sum.backward(full_like(loss_sum, 1 / items), options);
  };
  if (processes_->size() == 1) {
    run_pass({});
  } else {
    detail::GradientExchange(*processes_, parameters_, options_.bucket_bytes).run(run_pass);
  }
  std::array total = {loss_sum.defined() ? loss_sum.item() : 0.0};
  processes_->sum(total);
  return total[0] / items;
}

void DataParallel::broadcast_state() const {
  for (const Tensor& parameter : parameters_) detail::broadcast_into(*processes_, parameter);
  for (const Tensor& buffer : buffers_) detail::broadcast_into(*processes_, buffer);
}

}  // namespace distributed
}  // namespace reelgrad
