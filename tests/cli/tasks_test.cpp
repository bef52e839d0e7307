// The program on each task, and the honesty of its scores.

#include <reelgrad/reelgrad.h>

#include "tests/cli/workspace.h"

namespace reelgrad::testing {
namespace {

/// Under "parts": pictures with a red left half, a blue right half, both or neither. Their masks show the
/// red.
void write_parts(const Workspace& here) {
  std::string table = "file,faults,redness,lot\n";
  for (int i = 0; i < 40; ++i) {
    const bool red = i % 2 == 1, blue = i % 4 >= 2;
    RawPicture picture = {16, 12, randint(0, 40, {3 * 16 * 12}).to_vector<std::uint8_t>()},
               mask = {16, 12, {}};
    for (size_t at = 0; at < picture.samples.size() / 3; ++at) {
      const bool left = at % 16 < 8;
      picture.samples[3 * at + (left ? 0 : 2)] += (left ? red : blue) ? 200 : 0;
      mask.samples.push_back(left && red ? 255 : 0);
    }
    const std::string name = "p" + std::to_string(i) + ".png";
    here.write("parts/images/" + name, png_bytes(picture));
    here.write("parts/masks/" + name, png_bytes(mask, {.channels = 1}));
    table += name +
             (red && blue ? ",red|blue"
              : red       ? ",red"
              : blue      ? ",blue"
                          : ",plain") +
             (red ? ",-1500.5" : ",2500.25") + ",lot" + std::to_string(i / 5) + "\n";
  }
  here.write("parts.csv", table);
}

const std::string train_parts = "train --data parts/images --labels parts.csv --model mlp --epochs 20 ";

TEST_CASE("tags, from a table to predictions") {
  const Workspace here;
  write_parts(here);
  here.run(train_parts + "--label-column faults --group-column lot --task tags --out run")
      .check(0, {"35 training and 5 validation images", "with 3 tags", "val mean F1 100.00%"});
  here.run("eval run --json").check(0, {"\"f1\": 1.0", "\"images\": 5,", "\"tag\": \"red\""});
  here.run("predict run parts/images/p3.png --csv")
      .check(0, {"file,tags,blue,plain,red,error\n", ",blue|red,"});
  here.run("predict run parts/images/p3.png --out masks").check(1, {"--out is for masks"});
}

TEST_CASE("values, from a table to an ONNX file that predicts in their units") {
  const Workspace here;
  write_parts(here);
  here.run(train_parts + "--label-column redness --task values --out run").check(0, {"mean absolute error"});
  here.run("eval run --json").check(0, {"\"mean_absolute_error\"", "\"r2\": 0.9"});
  here.run("export run run.onnx").check(0);
  here.run("predict run.onnx parts/images/p1.png --csv")
      .check(0, {"file,redness,error\nparts/images/p1.png,-1"});
  here.run("eval run.onnx --data parts/images --labels parts.csv --label-column redness")
      .check(0, {"on 4 images (unseen)"});
}

TEST_CASE("masks, from folders to pictures of the input's size") {
  const Workspace here;
  write_parts(here);
  here.run("train --data parts --model unet --epochs 10 --out run")
      .check(0, {"masks of 2 classes: 0, 255", "mean IoU"});
  here.run("eval run --json").check(0, {"\"mean_iou\"", "\"pixels\""});
  here.write("new/deep/red.jpg", jpeg_bytes(plain_picture(50, 31, {220, 20, 20})));
  here.run("predict run new").check(1, {"--out"});
  for (int again = 0; again < 2; ++again)
    here.run("predict run new --out found").check(0, {"found/deep/red.png"});
  const Tensor mask = decode_mask(here / "found/deep/red.png");
  CHECK(mask.shape() == Shape{31, 50});
  CHECK(mask[15][10].item() == 255);
  const std::string drawn = read_file(here / "parts/masks/p1.png");
  here.run("predict run parts/images/p1.png --out parts/masks").check(1, {"p1.png"});
  CHECK(read_file(here / "parts/masks/p1.png") == drawn);
  here.run("train --data parts --model unet --fit crop --out other").check(1, {"stretch or pad"});
}

TEST_CASE("a model that goes on with more pictures is never scored on one that it trained on") {
  const Workspace here;
  const std::string lenet = "train --data photos --model lenet --epochs 1 --val-fraction 0.25 ";
  here.run(lenet + "--out first").check(0);
  for (std::uint8_t i = 0; i < 4; ++i)
    here.write("photos/red/!" + std::to_string(i) + ".png", png_bytes(plain_picture(9, 9, {200, i, 0})));
  here.run(lenet + "--out second --init first --seed 3").check(0, {"30 training and 10 validation"});
  const auto history_of = [&](const char* run) {
    return nn::load_classifier(here / run / "model.safetensors").learnt->images;
  };
  const Dataset all = open_dataset(here / "photos", Split::train, picture_options());
  const std::vector<bool> trained = history_of("first").trained.find(all),
                          validated = history_of("second").validated.find(all);
  for (size_t i = 0; i < trained.size(); ++i) CHECK_FALSE((trained[i] && validated[i]));
  here.run("eval first").check(0, {"on 13 images (unseen)", "left out 27 of the 40"});
  here.run("eval first --split train").check(0, {"on 31 images (train)"});
}

TEST_CASE("a run that ignores a table is scored and resumed without it") {
  const Workspace here;
  here.write("photos/labels.csv", "file,label\n0.JPG,other\n");
  here.run("train --data photos --labels none --model lenet --epochs 2 --max-steps 1 --out run").check(0);
  here.run("train --resume --out run").check(0);
  here.run("eval run").check(0, {"on 3 images (unseen)"});
}

TEST_CASE("a test split is scored at the end, and chooses no epoch") {
  const Workspace here;
  std::filesystem::create_directory(here / "data");
  std::filesystem::rename(here / "photos", here / "data/train");
  here.write("data/test/red/new.png", png_bytes(plain_picture(9, 9, {200, 0, 0})));
  std::filesystem::copy_file(here / "data/train/red/0.JPG", here / "data/test/red/copy.JPG");
  here.run("train --data data --model lenet --epochs 1 --out data/run")
      .check(0, {"33 training and 3 validation", "left out 1 of the 2 test images", "on 1 test images"});
  here.run("eval data/run --split validation").check(0, {"on 3 images (validation)"});
}

TEST_CASE("outputs replace only files of their own kind, and names cannot steer a terminal") {
  const Workspace here;
  std::filesystem::rename(here / "photos/red", here /
                                                   "photos/r\x1b[2J\u009b\xe2\x80\xae"
                                                   "d");  // NOLINT(misc-misleading-bidirectional)
  here.run("train --data photos --model lenet --epochs 1 --out run").check(0, {R"(r\u001b[2J\u009b\u202ed)"});
  here.run("eval run --json").check(0, {R"(r\u001b[2J\u009b\u202ed)"});
  for (const std::string command :
       {"predict run photos --csv mine.csv", "eval run --report mine.html", "export run mine.onnx"}) {
    const std::string name = command.substr(command.rfind(' ') + 1);
    here.write(name, "file,label\n");
    here.run(command).check(1, {"not replaced"});
    CHECK(read_file(here / name) == "file,label\n");
    std::filesystem::remove(here / name);
    for (int again = 0; again < 2; ++again) here.run(command).check(0);
  }
}

}  // namespace
}  // namespace reelgrad::testing
