#include <reelgrad/reelgrad.h>

#include <atomic>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Names = std::vector<std::string>;
using Labels = std::vector<std::int64_t>;

const DataOptions with_pictures = picture_options();

std::string grey_png(int side, std::uint8_t value) {
  return png_bytes(plain_picture(side, side, {value}), {.channels = 1});
}

TEST_CASE("a folder as people keep it") {
  const TempFolder folder;
  folder.write("big cats/a.PNG", grey_png(100, 10));
  folder.write("big cats/2024/really a png.jpg", grey_png(7, 20));
  folder.write("猫/no extension", jpeg_bytes(plain_picture(90, 70, {255, 0, 0})));
  for (const char* stray : {".DS_Store", "猫/._a.png", "猫/Thumbs.db", "猫/notes.txt", "__MACOSX/猫/a.png",
                            ".ipynb_checkpoints/a.png", "cover.png", "no pictures/readme.md"}) {
    folder.write(stray, "stray");
  }
  const Dataset dataset = open_dataset(folder.path(), Split::train, with_pictures);
  CHECK(dataset.classes() == Names{"big cats", "猫"});
  CHECK(dataset.labels() == Labels{0, 0, 1});
  CHECK(dataset.name(0) == "big cats/2024/really a png.jpg");
  CHECK(dataset.image_shape() == Shape{3, 64, 64});
  CHECK(same_bits(resize_image(dataset.image(0), {3, 1, 1}), full({3, 1, 1}, 20, {.dtype = uint8})));
  check_error([&] { open_dataset(folder.path()); }, {"reelgrad::images"});
}

TEST_CASE("a validation folder may lack a class, but not add one") {
  const TempFolder folder;
  std::uint8_t shade = 0;
  for (const char* name :
       {"Train/a/1.png", "Train/b/1.png", "Train/c/1.png", "val/c/1.png", "test/unlabelled.png"}) {
    folder.write(std::string("unpacked/") + name, grey_png(12, ++shade));
  }
  CHECK(find_splits(folder.path()) == std::vector{Split::train, Split::validation});
  const TrainingData data = open_training_data(folder.path(), with_pictures);
  CHECK(data.train.image_shape() == Shape{1, 12, 12});
  CHECK(data.validation.classes() == Names{"a", "b", "c"});
  CHECK(data.validation.labels() == Labels{2});
  folder.write("unpacked/val/d/1.png", grey_png(12, 0));
  check_error([&] { open_training_data(folder.path(), with_pictures); }, {"d/1.png", "class \"d\""});
}

TEST_CASE("a class may be called train") {
  const TempFolder folder;
  for (const char* name : {"car/1.png", "train/1.png"}) folder.write(name, grey_png(4, 0));
  CHECK(open_dataset(folder.path(), Split::train, with_pictures).classes() == Names{"car", "train"});
  folder.write("freight train/2024/1.png", grey_png(4, 0));
  CHECK(open_dataset(folder.path(), Split::train, with_pictures).classes().size() == 3);
  folder.write("train/steam/1.png", grey_png(4, 0));
  check_error([&] { find_splits(folder.path()); }, {"a split or a class", "car"});
}

TEST_CASE("folders of splits may have longer names, and be nested as archives unpack") {
  const std::vector<Names> layouts = {{"seg_train", "seg_test"},
                                      {"Training Set/Training Set", "test-set/test-set"},
                                      {"TrainSet", "TestSet"},
                                      {"train/train", "val"},
                                      {"train", "val_images", "train_extra"},
                                      {"train", "val", "test_a", "test_b"}};
  for (const Names& splits : layouts) {
    INFO(splits[0]);
    const TempFolder folder;
    for (const std::string& split : splits) {
      for (const char* name : {"/a/1.png", "/b/1.png"}) folder.write(split + name, grey_png(4, 0));
    }
    const Dataset train = open_dataset(folder.path(), Split::train, with_pictures);
    CHECK(train.classes() == Names{"a", "b"});
    CHECK(train.labels() == Labels{0, 1});
    CHECK(open_dataset(folder.path(), find_splits(folder.path()).at(1), with_pictures).labels() ==
          Labels{0, 1});
  }
}

TEST_CASE("damaged pictures are named, or skipped and reported") {
  const TempFolder folder;
  folder.write("a/1.png", grey_png(4, 0));
  folder.write("a/2.png", grey_png(4, 0).substr(0, 40));
  folder.write("a/3.webp", "RIFF");
  std::filesystem::create_symlink("nowhere", folder / "a/4.jpg");
  check_error([&] { open_dataset(folder.path(), Split::train, with_pictures); }, {"a/2.png", "truncated"});
  int skipped = 0;
  const DataOptions skipping = {.decode_image = with_pictures.decode_image,
                                .on_damaged = [&](const FileError&) { ++skipped; }};
  CHECK(open_dataset(folder.path(), Split::train, skipping).size() == 1);
  CHECK(skipped == 3);

  std::filesystem::create_directory_symlink(".", folder / "a/loop");
  check_error([&] { open_dataset(folder.path(), Split::train, skipping); }, {"loop"});
}

TEST_CASE("pictures beyond the cache limit stream, and give the same batches") {
  const TempFolder folder;
  for (int i = 0; i < 10; ++i) {
    const RawPicture noise = {50 + i, 40, randint(0, 256, {(50 + i) * 40}).to_vector<std::uint8_t>()};
    folder.write("a/" + std::to_string(i) + ".png", png_bytes(noise, {.channels = 1}));
  }
  std::atomic<int> decodes = 0;
  const auto counted_read = [&](const std::filesystem::path& path, std::int64_t) {
    return ++decodes, decode_image(path);
  };
  const auto first_batch = [&](std::int64_t cache_bytes) {
    const DataOptions options = {
        .decode_image = counted_read, .image_size = {{100, 100}}, .cache_bytes = cache_bytes};
    const DataLoader loader(open_dataset(folder.path(), Split::train, options), {.batch_size = 10});
    decodes = 0;
    return loader.epoch(0).batch(0).images;
  };
  const Tensor cached = first_batch(1 << 20);
  CHECK(decodes == 0);
  CHECK(same_bits(first_batch(35000), cached));
  CHECK(decodes == 7);
}

}  // namespace
}  // namespace reelgrad::testing
