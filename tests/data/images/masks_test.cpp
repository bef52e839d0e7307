// Masks' files, and data sets of them.

#include <reelgrad/reelgrad.h>

#include <atomic>
#include <set>

#include "data/src/data_sources.h"
#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::detail {
DatasetParts open_masks(const DataSource& source, DataOptions& options);
}

namespace reelgrad::testing {
namespace {

using Pixels = std::vector<std::uint8_t>;
using ClassNames = std::vector<std::string>;

Pixels mask_in(const std::string& file) {
  return decode_mask(TempFolder().write("a", file)).to_vector<std::uint8_t>();
}

std::string mask_png(const Pixels& row) {
  return png_bytes({static_cast<int>(row.size()), 1, row}, {.channels = 1});
}

/// 32 by 32, with a disc on black.
RawPicture disc(std::uint8_t value) {
  RawPicture picture = {32, 32, {}};
  for (int y = -16; y < 16; ++y) {
    for (int x = -16; x < 16; ++x) picture.samples.push_back(x * x + y * y < 100 ? value : 0);
  }
  return picture;
}

class MaskFolder : public TempFolder {
 public:
  /// A picture for each mask, which is one row.
  explicit MaskFolder(const std::vector<Pixels>& masks) {
    for (size_t i = 0; i < masks.size(); ++i) {
      write("images/" + std::to_string(i) + ".png", mask_png(Pixels(masks[i].size(), i)));
      write("masks/" + std::to_string(i) + ".png", mask_png(masks[i]));
    }
  }

  Dataset open(DataOptions options = picture_options()) const {
    return Dataset(detail::open_masks({.paths = {path() / "images", path() / "masks"}}, options));
  }
  Dataset open_for(const ClassNames& classes) const {
    DataOptions options = picture_options();
    options.classes = classes;
    return open(options);
  }
};

Pixels target_of(const Dataset& data, int index) { return data.target(index).to_vector<std::uint8_t>(); }

TEST_CASE("a mask's numbers are its indices or its greys") {
  const Pixels palette = {9, 9, 9, 0, 200, 0, 255, 255, 255};
  CHECK(mask_in(mask_png({0, 3, 255})) == Pixels{0, 3, 255});
  CHECK(mask_in(png_bytes({3, 1, {2, 0, 1}}, {.depth = 2, .palette = palette, .palette_alpha = {0}})) ==
        Pixels{2, 0, 1});
  CHECK(mask_in(png_bytes({2, 1, {1, 0}}, {.channels = 1, .depth = 1})) == Pixels{255, 0});
  CHECK(mask_in(png_bytes({2, 1, {2, 2, 2, 255, 0, 0, 0, 255}}, {.channels = 4})) == Pixels{2, 0});
  CHECK(mask_in(png_bytes({2, 1, {0, 7, 0, 0}}, {.channels = 1, .depth = 16})) == Pixels{7, 0});
  CHECK(mask_in(png_bytes({2, 1, {255, 255, 0, 0}}, {.channels = 1, .depth = 16})) == Pixels{255, 0});
  CHECK(mask_in(png_bytes({2, 2, {1, 2, 3, 4}}, {.channels = 1, .orientation = 6})) == Pixels{3, 1, 4, 2});
  CHECK(mask_in(jpeg_bytes(disc(255), {.channels = 1})) == disc(255).samples);
}

TEST_CASE("a mask whose numbers are not known is refused") {
  check_error([] { mask_in(png_bytes({1, 1, {128, 0, 0}})); }, {"true colour", "(128, 0, 0)"});
  check_error([] { mask_in(png_bytes({1, 1, {255, 0}}, {.channels = 2})); }, {"transparent"});
  check_error([] { mask_in(png_bytes({1, 1, {1, 0}}, {.channels = 1, .depth = 16})); }, {"256"});
  for (const std::uint8_t grey : {2, 140})
    check_error([&] { mask_in(jpeg_bytes(disc(grey), {.channels = 1})); }, {"lossy"});
}

TEST_CASE("a saved mask has its numbers and a colour for each, and replaces only another such") {
  const TempFolder folder;
  const Tensor all = arange(256).to(uint8).reshape({8, 32});
  save_mask(all, folder / "new/a.png");
  save_mask(all.transpose(0, 1), folder / "new/a.png");
  CHECK(decode_mask(folder / "new/a.png").shape() == Shape{32, 8});
  CHECK(mask_in(read_file(folder / "new/a.png")) == all.transpose(0, 1).to_vector<std::uint8_t>());
  const Pixels shown = decode_image(folder / "new/a.png").to_vector<std::uint8_t>();
  std::set<Pixels> seen;
  for (int i = 0; i < 256; ++i) seen.insert({shown[i], shown[256 + i], shown[512 + i]});
  CHECK(seen.size() == 256);

  check_error([&] { save_mask(all, folder.write("drawn.png", mask_png({1}))); },
              {"drawn.png", "not replaced"});
  CHECK(read_file(folder / "drawn.png") == mask_png({1}));
  check_error([&] { save_mask(all.to(float32), folder / "b.png"); }, {"uint8 [H, W]"});
}

TEST_CASE("the classes of masks are the values that occur") {
  const auto reads_as = [](const std::vector<Pixels>& masks, const ClassNames& classes, const Pixels& last) {
    const MaskFolder folder(masks);
    const Dataset data = folder.open();
    CHECK(data.task() == Task::masks);
    CHECK(data.classes() == classes);
    CHECK(target_of(data, static_cast<int>(masks.size()) - 1) == last);
  };
  reads_as({{0, 255}}, {"0", "255"}, {0, 1});
  reads_as({{0, 255}, {1, 0}}, {"0", "255"}, {1, 0});
  reads_as({{0, 128, 255}}, {"0", "128", "255"}, {0, 1, 2});
  reads_as({{0, 1, 255}}, {"0", "1"}, {0, 1, unlabelled_pixel});
  reads_as({{0, 0, 0}, {10, 2, 255}}, {"0", "2", "10"}, {2, 1, unlabelled_pixel});
  check_error([] { MaskFolder({{0, 0}}).open(); }, {"only one class"});
  check_error([] { MaskFolder({arange(0, 250, 5).to_vector<std::uint8_t>()}).open(); }, {"soft edges"});
}

TEST_CASE("masks keep to the classes of a model") {
  CHECK(target_of(MaskFolder({{0, 1}}).open_for({"0", "255"}), 0) == Pixels{0, 1});
  CHECK(target_of(MaskFolder({{0, 255}}).open_for({"0", "1"}), 0) == Pixels{0, 1});
  CHECK(target_of(MaskFolder({{0, 255}}).open_for({"0", "1", "2"}), 0) == Pixels{0, unlabelled_pixel});
  CHECK(target_of(MaskFolder({{7, 7}}).open_for({"0", "3", "7"}), 0) == Pixels{2, 2});
  CHECK(target_of(MaskFolder({{2, 0}}).open_for({"road", "car", "sky"}), 0) == Pixels{2, 0});
  check_error([] { MaskFolder({{0, 4}}).open_for({"0", "1"}); }, {"0.png", "value 4"});
}

TEST_CASE("pictures and masks are matched by name, and a picture without a fitting mask is damaged") {
  const MaskFolder folder({{0, 1}});
  for (const std::string name : {"a", "b", "c", "in/d"})
    folder.write("images/" + name + ".jpg", mask_png({5, 5}));
  for (const std::string name : {"a_mask", "mask-b", "c.jpg", "in/d"})
    folder.write("masks/" + name + ".png", mask_png({1, 0}));
  CHECK(folder.open().size() == 5);

  folder.write("images/e.png", mask_png({6, 6}));
  check_error([&] { folder.open(); }, {"e.png", "no mask"});
  folder.write("masks/e.png", mask_png({0, 9, 9}));
  check_error([&] { folder.open(); }, {"e.png", "3 x 1"});
  DataOptions options = picture_options();
  int skipped = 0;
  options.on_damaged = [&](const FileError&) { ++skipped; };
  const Dataset rest = folder.open(options);
  CHECK(skipped == 1);
  CHECK(rest.classes() == ClassNames{"0", "1"});
  CHECK(rest.name(4) == "in/d.jpg");
  CHECK(target_of(rest, 4) == Pixels{1, 0});

  folder.write("masks/a.png", mask_png({1, 0}));
  check_error([&] { folder.open(); }, {"a.png", "a_mask.png"});
}

TEST_CASE("masks that lie beside their pictures are learnt as masks, and never as pictures of a class") {
  const TempFolder folder;
  for (const std::string name : {"train/a/1", "train/a/2", "train/b/3", "valid/b/4"}) {
    folder.write("export/" + name + ".png", mask_png({9, static_cast<std::uint8_t>(name.back())}));
    folder.write("export/" + name + "_mask.png", mask_png({0, 255}));
  }
  DataOptions options = picture_options();
  CHECK(open_dataset(folder.path() / "export/train/a", Split::train, options).task() == Task::masks);
  check_error([&] { open_dataset(folder.path(), Split::train, options); },
              {"--task masks or --task classes"});
  options.task = Task::masks;
  const Dataset masks = open_dataset(folder.path(), Split::train, options);
  CHECK(masks.size() == 3);
  CHECK(target_of(masks, 2) == Pixels{0, 1});
  CHECK(open_dataset(folder.path(), Split::validation, options).size() == 1);
  folder.write("export/test.txt", "a/2\n");
  CHECK(open_dataset(folder.path(), Split::test, options).name(0) == "a/2.png");

  std::filesystem::remove(folder.path() / "export/test.txt");
  folder.write("export/train/b/3_mask_1.png", mask_png({255, 0}));
  check_error([&] { open_dataset(folder.path(), Split::train, options); }, {"3_mask_1.png", "no mask"});
  options.task = Task::classes;
  CHECK(open_dataset(folder.path(), Split::train, options).class_sizes() == std::vector<std::int64_t>{2, 1});
}

TEST_CASE("a single mask among many pictures is no picture of a class") {
  const TempFolder folder;
  for (const std::string name : {"a/1", "a/2", "a/3", "b/4", "b/5", "b/6", "b/6_mask"})
    folder.write(name + ".png", mask_png({0, 255}));
  DataOptions options = picture_options();
  check_error([&] { open_dataset(folder.path(), Split::train, options); }, {"--task classes"});
  options.task = Task::classes;
  CHECK(open_dataset(folder.path(), Split::train, options).size() == 6);
}

TEST_CASE("masks beside their pictures keep the splits within the classes' folders") {
  const TempFolder folder;
  for (const std::string name : {"a/train/1", "b/train/2", "b/val/3"}) {
    for (const char* ending : {".png", "_mask.png"}) folder.write(name + ending, mask_png({0, 255}));
  }
  DataOptions options = picture_options();
  options.task = Task::masks;
  CHECK(open_dataset(folder.path(), Split::train, options).size() == 2);
  CHECK(open_dataset(folder.path(), Split::validation, options).name(0) == "b/val/3.png");
}

TEST_CASE("masks are reduced, and read again only if the cache has no room") {
  const MaskFolder folder({});
  folder.write("images/a.jpg", jpeg_bytes(disc(90), {.channels = 1}));
  folder.write("masks/a.png", png_bytes(disc(255), {.channels = 1}));
  for (const std::int64_t cache_bytes : {0, 10000}) {
    std::atomic<int> reads = 0;
    DataOptions options = picture_options();
    options.image_size = {2, 2};
    options.cache_bytes = cache_bytes;
    options.decode_mask = [&](const std::filesystem::path& path) { return ++reads, decode_mask(path); };
    const Dataset data = folder.open(options);
    const Pixels expected = {0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 0};
    CHECK(target_of(data, 0) == expected);
    reads = 0;
    CHECK(target_of(data, 0) == expected);
    CHECK(reads == (cache_bytes == 0 ? 1 : 0));
    CHECK(data.streams() == (cache_bytes == 0));
  }
}

}  // namespace
}  // namespace reelgrad::testing
