#include <algorithm>

#include "core/src/tensor_impl.h"
#include "distributed/src/mpi/own_communicator.h"

namespace reelgrad {
namespace detail {
namespace {

/// Calls `send(first, count)` for pieces short enough for MPI, which counts in int.
template <class T, class Send>
void send_in_pieces(std::span<T> values, const Send& send) {
  constexpr std::size_t piece = std::size_t{1} << 27;
  for (std::size_t at = 0; at < values.size(); at += piece)
    check_mpi(send(values.data() + at, static_cast<int>(std::min(piece, values.size() - at))));
}

class MpiGroup final : public distributed::ProcessGroup {
 public:
  explicit MpiGroup(MPI_Comm communicator) : blocking_(communicator), background_(communicator) {
    check_mpi(MPI_Comm_rank(blocking_.get(), &rank_));
    check_mpi(MPI_Comm_size(blocking_.get(), &size_));
  }

  ~MpiGroup() override {
    if (requests_.empty()) return;
    // An error has left sums under way. They cannot be cancelled and may never end, so MPI keeps their
    // memory.
    background_.abandon();
    static_cast<void>(in_flight_.release());
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void sum(std::span<double> values) override {
    send_in_pieces(values, [&](double* first, int count) {
      return MPI_Allreduce(MPI_IN_PLACE, first, count, MPI_DOUBLE, MPI_SUM, blocking_.get());
    });
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    send_in_pieces(bytes, [&](std::byte* first, int count) {
      return MPI_Bcast(first, count, MPI_BYTE, root, blocking_.get());
    });
  }

  void start_sum(const Tensor& values) override {
    check_floating("start_sum", "values", values);
    check(values.is_contiguous(), "start_sum: values {} must be contiguous", values.shape());
    in_flight_->push_back(values);
    MPI_Datatype type = values.dtype() == float32 ? MPI_FLOAT : MPI_DOUBLE;
    with_float_type(values.dtype(), [&]<class T>(T) {
      send_in_pieces(std::span(detail::writable<T>(values), values.numel()), [&](T* first, int count) {
        return MPI_Iallreduce(MPI_IN_PLACE, first, count, type, MPI_SUM, background_.get(),
                              &requests_.emplace_back(MPI_REQUEST_NULL));
      });
    });
  }

  /// Open MPI works only inside its calls, and each test takes a sum at most one round of messages further.
  void advance_sums() override {
    int done = 0;
    for (int round = 0; round < 8 && done == 0; ++round)
      check_mpi(
          MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE));
  }

  void finish_sums() override {
    check_mpi(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE));
    requests_.clear();
    in_flight_->clear();
  }

 private:
  // MPI matches collective calls by their order on a communicator. With one for each kind, a process may
  // start a bucket before batch norm's sum while another, which did not use that bucket's parameters, starts
  // it after.
  OwnCommunicator blocking_, background_;
  int rank_ = 0, size_ = 1;
  std::vector<MPI_Request> requests_;
  std::unique_ptr<std::vector<Tensor>> in_flight_ = std::make_unique<std::vector<Tensor>>();
};

}  // namespace
}  // namespace detail

std::shared_ptr<distributed::ProcessGroup> distributed::mpi_group(MPI_Comm communicator) {
  detail::check_communicator("mpi_group", communicator);
  return std::make_shared<detail::MpiGroup>(communicator);
}

}  // namespace reelgrad
