// Trains the ready-made U-Net to cut Fashion-MNIST's garments out of a cluttered background, and draws some
// of its answers. Usage: unet [DATA_FOLDER [PICTURE.pgm]]

#include <reelgrad/reelgrad.h>

#include <fstream>
#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

struct Scenes {
  rg::Tensor images, masks;  // [N, 1, 28, 28]
};

/// A garment's mask is where its picture is not black. The background gets patches of every brightness, so
/// that no threshold finds the mask again.
Scenes make_scenes(const rg::Dataset& pictures, std::int64_t count) {
  std::vector<rg::Tensor> each(count);
  for (std::int64_t i = 0; i < count; ++i) each[i] = pictures.image(i);
  const rg::Tensor garments = rg::stack(each).to(rg::float32) / 255, inside = garments > 0.1;
  const rg::Tensor patches =
      rg::interpolate(rg::rand({count, 1, 6, 6}), {.size = {28, 28}, .mode = rg::InterpolateMode::bilinear});
  return {rg::where(inside, garments, patches) + 0.1 * rg::randn(garments.shape()), inside.to(rg::float32)};
}

/// The overlap of two masks over their mean area, for each image.
rg::Tensor dice(const rg::Tensor& a, const rg::Tensor& b) {
  return 2 * rg::sum(a * b, {1, 2, 3}) / rg::sum(a + b, {1, 2, 3});
}

/// A row of the first few images of each batch.
void draw(const std::filesystem::path& path, const std::vector<rg::Tensor>& rows) {
  const rg::Tensor tiles = rg::pad(rg::cat(rows, 1).slice(0, 0, 12), {1, 1, 1, 1}).permute({1, 2, 0, 3});
  const rg::Tensor picture =
      rg::interpolate(tiles.reshape({1, 1, -1, tiles.size(2) * tiles.size(3)}), {.scale_factor = {3, 3}});
  const auto bytes = (255 * rg::clamp(picture, 0, 1)).to(rg::uint8).to_vector<std::uint8_t>();
  std::ofstream file(path, std::ios::binary);
  file << "P5 " << picture.size(3) << ' ' << picture.size(2) << " 255\n"
       << std::string(bytes.begin(), bytes.end());
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
}

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const std::filesystem::path picture = argc > 2 ? argv[2] : "unet.pgm";

  rg::manual_seed(0);
  const Scenes train = make_scenes(rg::open_dataset(folder, rg::Split::train), 6000);
  const Scenes test = make_scenes(rg::open_dataset(folder, rg::Split::test), 1000);
  const rg::TupleLoader loader(rg::TupleDataset({train.images, train.masks}),
                               {.batch_size = 32,
                                .shuffle = true,
                                .fields = {{rg::FieldKind::image}, {rg::FieldKind::mask}},
                                .augmentation = {.flip = true}});

  nn::Sequential model = nn::make_model("unet", {1, 28, 28}, 1);
  rg::optim::Adam optimizer(model.parameters(), {.lr = 3e-3});
  for (const std::vector<rg::Tensor>& batch : loader.epoch(0)) {
    optimizer.zero_grad();
    rg::binary_cross_entropy_with_logits(model(batch[0]), batch[1]).backward();
    optimizer.step();
  }

  model.eval();
  const auto guard = rg::no_grad();
  const rg::Tensor found = (model(test.images) > 0).to(rg::float32);
  const double score = dice(found, test.masks).mean().item();
  draw(picture, {test.images, test.masks, found});
  std::cout << "Mean Dice score on " << found.size(0) << " test images: " << score << "\nWrote "
            << picture.string() << ", with rows of images, true masks and predicted masks\n";
  return score >= 0.9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
