// A training loop of your own on several processes. Usage: mpirun -n 2 data_parallel

#include <reelgrad/optim/mpi.h>
#include <reelgrad/reelgrad.h>

#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

/// Learns which half of an image is brighter, and returns the last loss.
double train(MPI_Comm communicator) {
  rg::set_num_threads(rg::distributed::share_cores(communicator));
  const auto processes = rg::distributed::mpi_group(communicator);

  nn::Sequential model(nn::Conv2d(1, 8, 3, {.bias = false}), nn::BatchNorm2d(8), nn::ReLU(), nn::Flatten(),
                       nn::Linear(8 * 6 * 6, 2));
  nn::sync_batch_norm(model, [processes](std::span<double> values) { processes->sum(values); });
  const rg::distributed::DataParallel parallel(processes, model.parameters(), model.buffers());
  rg::optim::SGD sgd(model.parameters(), {.lr = 0.05, .momentum = 0.9});

  rg::manual_seed(0);  // every process draws the same batches, and computes its share of each
  const std::int64_t batch_size = 32;
  const auto [begin, end] = processes->share(batch_size);
  double loss = 0;
  for (int step = 0; step < 30; ++step) {
    const rg::Tensor labels = rg::randint(0, 2, {batch_size});
    const rg::Tensor images = rg::randn({batch_size, 1, 8, 8});
    const rg::Tensor left = images.slice(3, 0, 4);
    left.copy_(left + labels.to(rg::float32).reshape({-1, 1, 1, 1}) * 2 - 1);

    sgd.zero_grad();
    const rg::Tensor loss_sum = rg::cross_entropy(
        model(images.slice(0, begin, end)), labels.slice(0, begin, end), {.reduction = rg::Reduction::sum});
    loss = parallel.backward(loss_sum, batch_size);
    sgd.step();
  }
  if (processes->rank() == 0) std::cout << "loss " << loss << " on " << processes->size() << " processes\n";
  return loss;
}

int main(int argc, char** argv) {
  int thread_support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
  try {
    const double loss = train(MPI_COMM_WORLD);
    MPI_Finalize();
    return loss < 0.1 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return MPI_Abort(MPI_COMM_WORLD, 1);  // or else the others would wait for this process
  }
}
