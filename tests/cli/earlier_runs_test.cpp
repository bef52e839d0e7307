// Runs that an earlier release of the program began.

#include <reelgrad/reelgrad.h>

#include "tests/cli/workspace.h"
#include "train/src/checkpoint.h"

namespace reelgrad::testing {
namespace {

std::string png_of(const Tensor& image) {
  const RawPicture picture = {static_cast<int>(image.size(2)), static_cast<int>(image.size(1)),
                              image.permute({1, 2, 0}).to_vector<std::uint8_t>()};
  return png_bytes(picture, {.channels = static_cast<int>(image.size(0))});
}

void change_notes(const std::filesystem::path& path, const std::function<void(Metadata&)>& change) {
  detail::Checkpoint checkpoint = detail::load_checkpoint(path);
  change(checkpoint.notes);
  detail::save_checkpoint(checkpoint, path);
}

TEST_CASE("a run of version 0.1 goes on with its decoding and its octal flags") {
  const Workspace here;
  const auto noise = [](int side, int bytes) {
    return RawPicture{side, side, randint(0, 256, {side * side * bytes}).to_vector<std::uint8_t>()};
  };
  const std::map<std::string, std::string> decoded_otherwise_today = {
      {"photos/red/deep.png", png_bytes(noise(14, 8), {.channels = 4, .depth = 16})},
      {"photos/red/large.jpg", jpeg_bytes(noise(128, 3))}};

  // Today's program begins the run, on the pixels that version 0.1 saw.
  for (const auto& [name, bytes] : decoded_otherwise_today)
    here.write(name, png_of(decode_image(here.write(name, bytes), {.full_depth = false})));
  const std::string train =
      "train --data photos --model lenet --image-size 14 --seed 8 --batch-size 9 --epochs 3 ";
  here.run(train + "--out unbroken").check(0);
  const std::string scores = here.run("eval unbroken --split validation").output;
  here.run(train + "--out run --max-steps 2").check(0);
  change_notes(here / "run/checkpoint.safetensors", [](Metadata& notes) {
    REQUIRE(notes.erase("begun by") == 1);
    notes["--seed"] = "010";
    notes["--batch-size"] = "011";
  });
  for (const auto& [name, bytes] : decoded_otherwise_today) here.write(name, bytes);
  const std::string whole = png_bytes(noise(14, 3));
  here.write("photos/red/cut.png", whole.substr(0, whole.size() - 12));  // it could not read that

  std::filesystem::copy(here / "run", here / "finished");
  nn::Classifier finished = nn::load_classifier(here / "unbroken/model.safetensors");
  finished.learnt->images = {};
  nn::save_classifier(finished, here / "finished/model.safetensors");
  here.run("eval finished --split validation").check(0, {scores});

  here.run("train --out run --resume --max-steps 6").check(0, {"batches of 9", "cut.png: version 0.1"});
  here.run("train --out run --resume").check(0);  // now from a checkpoint of today
  const StateDict resumed = load(here / "run/model.safetensors");
  for (const auto& entry : finished.model->state_dict())
    CHECK(same_bits(resumed.at(entry.first), entry.second));
}

TEST_CASE("a run of version 0.2 tells which images it trained on, for eval and for --init") {
  const Workspace here;
  const std::string lenet =
      "train --data photos --model lenet --image-size 14 --epochs 1 --val-fraction 0.25 ";
  here.run(lenet + "--out run").check(0);
  const std::string scores = here.run("eval run").output;
  DataOptions options = picture_options();
  options.image_size = {14, 14}, options.validation_fraction = 0.25;
  const TrainingData data = open_training_data(here / "photos", options);
  change_notes(here / "run/checkpoint.safetensors", [&](Metadata& notes) {
    notes.erase("begun by");
    notes["decoding"] = "full depth, reduced JPEG";
    for (const auto& part : {std::pair{"training", data.train}, {"validation", data.validation}}) {
      const std::vector<std::uint64_t> hashes = part.second.fingerprints();
      notes[part.first + std::string(" fingerprints")].assign(reinterpret_cast<const char*>(hashes.data()),
                                                              8 * hashes.size());
    }
  });
  const nn::Classifier model = nn::load_classifier(here / "run/model.safetensors");
  model.learnt->images = {};
  nn::save_classifier(model, here / "run/model.safetensors");
  CHECK(here.run("eval run").output == scores);
  here.run(lenet + "--out next --init run --seed 1").check(0);
  const ImageSet validated = nn::load_classifier(here / "next/model.safetensors").learnt->images.validated;
  CHECK(unseen_part(data.validation, {validated, {}}).size() == 0);
}

TEST_CASE("a run from weights with int32 resumes, though earlier releases read them as int64") {
  const Workspace here;
  StateDict weights = nn::make_model("convnet", {3, 14, 14}, 3).state_dict();
  save(weights, here / "weights.safetensors");
  here.run(
          "train --data photos --model convnet --init weights.safetensors --out run --epochs 1 --max-steps 1")
      .check(0);
  int narrowed = 0;
  for (auto& [name, values] : weights) {
    if (values.dtype() == int64) values = values.to(int32), ++narrowed;
  }
  REQUIRE(narrowed > 0);
  save(weights, here / "weights.safetensors");
  here.run("train --out run --resume").check(0, {"resuming"});
}

}  // namespace
}  // namespace reelgrad::testing
