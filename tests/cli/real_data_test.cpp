// The program on data and weights as people have them.

#include <reelgrad/reelgrad.h>

#include <algorithm>

#include "tests/cli/workspace.h"

namespace reelgrad::testing {
namespace {

const std::string quick_run = "train --data photos --model lenet --out run --epochs 2 ";

TEST_CASE("eval scores the held-out part, each class and the best epoch") {
  const Workspace here;
  here.run(quick_run + "--seed 08 --val-fraction 0.25 --fit pad")
      .check(0, {"balanced", "the best epoch was"});
  const Outcome held_out = here.run("eval run --best --split validation --report page.html");
  held_out.check(0, {"on 9 images (validation)", "precision", "confusion matrix", "#2 青"});
  CHECK(held_out.output.find("trained on") == std::string::npos);
  CHECK(read_file(here / "page.html").find("Confusion matrix") != std::string::npos);
  here.run("eval run --data photos --json")
      .check(0, {"left out 27 of the 36", "\"balanced_accuracy\"", "\"f1\"", "\"confusion_matrix\""});
  here.write("photos/red/!new.png", png_bytes(plain_picture(9, 9, {200, 0, 0})));
  CHECK(here.run("eval run --best --split validation").output == held_out.output);
  here.run("eval run --report run/model.safetensors").check(2, {".html"});
  here.run("info run --best").check(0, {"fit: pad"});
  here.run("export run --best best.onnx").check(0);
  here.run("train --out run --resume --fit crop").check(1, {"fit: was pad, is now crop"});
  std::filesystem::remove(here / "run/checkpoint.safetensors");
  here.run("eval run --split validation").check(1, {"no checkpoint"});
  here.run("eval run --data photos --split validation").check(0, {"on 9 images"});
}

TEST_CASE("uneven classes and copies get warnings, with labels from a table") {
  const Workspace here;
  std::string table = "file;colour;shade\n";
  for (int i = 0; i < 36; ++i) table += std::to_string(i) + (i % 12 == 0 ? ";rare;x\n" : ";usual;x\n");
  std::filesystem::copy_file(here / "photos/red/0.JPG", here / "photos/red/copy.JPG");
  here.write("labels.csv", table + "copy;usual;x\n");
  const std::string labelled = quick_run + "--labels labels.csv --overwrite ";
  here.run(labelled).check(1, {"--label-column"});
  here.run(labelled + "--label-column colour")
      .check(0, {"labels in \"colour\"", "2 classes: rare, usual", "far from even", "in two classes",
                 "never predicts \"rare\""});
  const Outcome balanced =
      here.run(labelled + "--label-column colour --balance --augment vflip,rotate,scale,color");
  balanced.check(0);
  CHECK(balanced.output.find("far from even") == std::string::npos);
  here.run("eval run --split validation").check(0, {"#0 rare"});
}

TEST_CASE("predict takes folders, writes CSV, and goes on after a damaged picture") {
  const Workspace here;
  here.run("train --data photos --model lenet --out run").check(0);
  const std::string blue = png_bytes(plain_picture(14, 14, {50, 50, 200}));
  for (int i = 0; i < 130; ++i) here.write("new/deep/" + std::to_string(i) + ".png", blue);
  here.write("new/broken.png", blue.substr(0, 50));
  here.write("=sum.png", blue);
  here.run("predict run new =sum.png --csv out.csv").check(1, {"broken.png", "wrote 131 predictions"});
  const std::string csv = read_file(here / "out.csv");
  CHECK(csv.starts_with("file,class,probability,error\nnew/broken.png,,,new/broken.png: is a damaged"));
  CHECK(csv.find("\n'=sum.png,青,") != std::string::npos);
  CHECK(std::count(csv.begin(), csv.end(), '\n') == 133);
  here.run("predict run =sum.png --top 2 --csv").check(0, {"class_2,probability_2,error\n'=sum.png,青,"});
  here.run("predict run =sum.png =sum.png --json")
      .check(0, {"[\n  {\n    \"file\"", "  },\n  {", "  }\n]\n"});
  here.run("predict run --csv =sum.png new").check(2, {".csv"});
  CHECK(read_file(here / "=sum.png") == blue);
}

TEST_CASE("faint pictures of 16 bits are learnt, and pictures that are all alike are refused") {
  const Workspace here;
  for (int i = 0; i < 40; ++i) {
    const int level = 7600 + i % 2 * 70 + i / 2;
    const std::string name = std::string(i % 2 == 0 ? "/low/" : "/high/") + std::to_string(i) + ".png";
    const std::vector<std::uint8_t> sample = {static_cast<std::uint8_t>(level >> 8),
                                              static_cast<std::uint8_t>(level)};
    here.write("deep" + name, png_bytes(plain_picture(4, 4, sample), {.channels = 1, .depth = 16}));
    here.write("flat" + name, png_bytes(plain_picture(4, 4, {30}), {.channels = 1}));
  }
  here.run("train --data deep --model mlp --out run --epochs 5")
      .check(0, {"accuracy 100.00%, balanced 100.00%"});
  here.run("eval run --data deep").check(0, {"accuracy 100.00%"});
  here.run("train --data flat --model mlp --out other").check(1, {"come out the same"});
}

TEST_CASE("a model of arrays at an unknown scale refuses pictures") {
  const Workspace here;
  const auto write_array = [&](const char* name, const std::string& shape, const Tensor& values) {
    const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + ", }\n";
    here.write(name, std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header +
                         std::string(static_cast<const char*>(values.data_ptr()), 4 * values.numel()));
  };
  write_array("arrays/images.npy", "(12, 4, 4)", rand({192}) * 2 - 1);
  write_array("arrays/labels.npy", "(12,)", tensor(std::vector<float>{0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}));
  here.run("train --data arrays --model mlp --out run --epochs 1").check(0);
  here.run("predict run photos").check(1, {"scale", "unknown"});
  here.run("eval run --data photos").check(1, {"another scale"});
}

TEST_CASE("--init drops a wrapper's prefix and adds a missing head") {
  const Workspace here;
  const nn::Sequential model = nn::make_model("lenet", {3, 14, 14}, 3);
  StateDict weights = model.state_dict(), wrapped;
  for (const std::string& key : nn::head_keys(model)) weights.erase(key);
  for (const auto& entry : weights) wrapped["module._orig_mod." + entry.first] = entry.second;
  save(wrapped, here / "backbone.safetensors");
  here.run(quick_run + "--init backbone.safetensors --freeze --mean 0.5 --std 0.2,0.3,0.4")
      .check(0, {"dropped the prefix \"module._orig_mod.\"", "added a new head for 3 classes"});
  CHECK(same_bits(load(here / "run/model.safetensors").at("0.weight"), weights.at("0.weight")));
  here.run("train --out run --resume").check(0);
  here.run("info run").check(0, {"mean: [0.5, 0.5, 0.5]", "std: [0.2, 0.3, 0.4]"});
}

TEST_CASE("numbers are decimal, and a run outlives its reader and stops well on a hang-up") {
  const Workspace here;
  const std::string lenet = "train --data photos --model lenet ";
  here.run(lenet + "--out a --epochs 010 --batch-size 016 --seed 00")
      .check(0, {"epoch 10/10", "batches of 16"});
  here.run_shell("(('" REELGRAD_PROGRAM "' " + lenet + "--out b --epochs 10; echo status $? >&2) | head -1)",
                 "", {})
      .check(0, {"status 0"});
  CHECK(here.model("b") == here.model("a"));
  here.run(lenet + "--out c --epochs 1000", "true", SIGHUP, "val loss")
      .check(128 + SIGHUP, {"wrote a checkpoint"});
  here.run(lenet + "--out d --epochs 10", "trap '' HUP", SIGHUP, "val loss").check(0, {"epoch 10/10"});
}

TEST_CASE("an ONNX backbone is described, fine-tuned and resumed, and its run needs no other file") {
  const Workspace here;
  nn::Sequential source = nn::make_model("resnet20", {3, 12, 12}, 7);
  source.eval();
  export_onnx([&](const Tensor& x) { return softmax(source(x), 1); }, zeros({1, 3, 12, 12}),
              here / "backbone.onnx", {.names = source.state_dict(), .dynamic_batch = false});
  here.run("info backbone.onnx").check(0, {"operator set: 17", "[1, 3, 12, 12]", "Conv", "with 7 outputs"});

  const std::string train = "train --model backbone.onnx --data photos --epochs 3 --out ";
  here.run(train + "whole").check(0, {"dropped the closing Softmax", "now has 3", "0.0001 for the backbone"});
  CHECK(here.run(train + "longer --init whole").output.find("ImageNet") == std::string::npos);
  CHECK(here.model("longer") != here.model("whole"));
  here.run(train + "still --backbone-lr 0").check(1, {"--backbone-lr", "--freeze"});
  here.run(train + "kept --freeze").check(0);
  here.run(train + "computed --freeze --cache-mb 0").check(0);
  CHECK(here.model("kept") == here.model("computed"));
  const std::string long_train = "train --model backbone.onnx --data photos --epochs 12 --out ";
  here.run(long_train + "straight").check(0);
  here.run(long_train + "stopped", "true", SIGINT, "2/12").check(128 + SIGINT);

  std::filesystem::remove(here / "backbone.onnx");
  here.run(long_train + "stopped --resume").check(0);
  CHECK(here.model("stopped") == here.model("straight"));
  here.run("eval whole --data photos").check(0);
  here.run("predict whole photos/red/0.JPG").check(0);
  here.run("info whole").check(0, {"architecture: onnx", "classes (3)"});
  here.run("export whole tuned.onnx").check(0);
  here.run("info tuned.onnx").check(0, {"with 3 classes", "from the file's metadata"});
}

}  // namespace
}  // namespace reelgrad::testing
