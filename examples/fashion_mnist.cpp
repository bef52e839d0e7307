// Trains a small CNN on Fashion-MNIST. Usage: fashion_mnist [DATA_FOLDER [OUTPUT_FOLDER]]

#include <reelgrad/reelgrad.h>
#include <unistd.h>

#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const std::filesystem::path out = argc > 2 ? argv[2] : "runs/demo";

  // IDX files hold labels, but not their names.
  const std::vector<std::string> classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                                            "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  // A thirtieth of the training images chooses the best epoch. The test images are scored once, at the end.
  rg::TrainingData data = rg::stratified_split(rg::open_dataset(folder).with_classes(classes), 1.0 / 30);
  data.test = rg::open_dataset(folder, rg::Split::test).with_classes(classes);

  rg::manual_seed(0);
  const nn::Classifier classifier = nn::make_classifier("convnet", data.train);
  std::cout << "Training convnet on " << data.train.size() << " images with " << rg::get_num_threads()
            << " threads and " << rg::to_string(rg::active_isa()) << '\n';

  // SGD with Nesterov momentum. The rate rises to `lr` over the first quarter of the steps, and then falls.
  const nn::TrainResult result =
      nn::train(classifier, data,
                {.out = out,
                 .overwrite = true,
                 .epochs = 3,
                 .batch_size = 128,
                 .lr = 0.05,
                 .warmup = 0.25,
                 .momentum = 0.9,
                 .weight_decay = 5e-4,
                 .label_smoothing = 0.1,
                 .on_progress = nn::progress_printer(std::cout, isatty(STDOUT_FILENO) == 1)});

  std::cout << "Accuracy on " << data.test->size() << " test images: " << 100 * result.test.value().accuracy
            << "%\nWrote model.safetensors, metrics.csv and report.html to " << out.string() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
