// The reelgrad program, run as a user runs it.

#include <reelgrad/io/safetensors.h>

#include "tests/cli/workspace.h"

namespace reelgrad::testing {
namespace {

const std::string train_lenet = "train --data photos --model lenet --out run ";

TEST_CASE("from a folder of pictures to predictions and ONNX") {
  const Workspace here;
  here.run(train_lenet)
      .check(0, {"33 training and 3 validation images [3, 14, 14] in 3 classes", ", 青\n",
                 "validating on a part that is held out", "val accuracy 100.00%"});
  CHECK(std::filesystem::exists(here / "run/report.html"));
  here.run("eval run --data photos").check(0, {"accuracy 100.00%", "on 3 images (unseen)"});
  here.run("eval run/model.safetensors --data photos --json").check(0, {"\"accuracy\": 1.0"});
  here.write("big.png", png_bytes(plain_picture(200, 90, {50, 50, 200})));
  here.run("predict run big.png --top 1").check(0, {"big.png\n", "%  青\n"});
  here.run("predict run absent.png big.png --top 1 --json")
      .check(1, {"absent.png: cannot open", "\"class\": \"青\""});
  here.run("info run")
      .check(0, {"architecture: lenet", "[1, 6, 14, 14]", "[6, 3, 5, 5]", "456", "instruction set", "BLAS"});
  here.run("export run run.onnx").check(0);
  CHECK(read_file(here / "run.onnx").find("MaxPool") != std::string::npos);
  here.run("export run run/model.safetensors").check(1, {"the model itself"});
  here.run("export run run/checkpoint.safetensors").check(1, {".onnx"});

  const std::string first = here.model("run");
  here.run(train_lenet + "--epochs 1").check(1, {"earlier run", "overwrite"});
  CHECK(here.model("run") == first);
  here.run(train_lenet + "--epochs 1 --overwrite").check(0);
  CHECK(here.model("run") != first);
}

TEST_CASE("a run that is interrupted and killed ends on the bits of an unbroken one") {
  const Workspace here;
  const std::string settings =
      "train --data photos --model lenet --epochs 100 --batch-size 4 --augment --seed 5 ";
  here.run(settings + "--out unbroken --threads 1").check(0);
  here.run(settings + "--out run --resume", "true", SIGTERM, "val loss").check(128 + SIGTERM, {"--resume"});
  here.run("train --out run --resume", "true", SIGINT, "val loss").check(128 + SIGINT, {"resuming"});
  here.run("train --out run --resume --threads 3", "true", SIGKILL, "val loss").check(128 + SIGKILL);
  here.write("run/.checkpoint.safetensors.partial-1-2", "half");
  here.run("train --out run --resume --lr 0.2 --batch-size 8")
      .check(1, {"lr: was", "batch size: was 4, is now 8"});
  here.run("train --out run --resume --init unbroken").check(1, {"--init"});
  here.run(settings + "--out run --resume --cache-mb 0").check(0);
  CHECK(here.model("run") == here.model("unbroken"));
  CHECK(read_file(here / "run/best.safetensors") == read_file(here / "unbroken/best.safetensors"));
  CHECK(std::distance(std::filesystem::directory_iterator(here / "run"), {}) == 5);
}

TEST_CASE("a full disk leaves the last checkpoint whole") {
  const Workspace here;
  here.run(train_lenet + "--epochs 3 --max-steps 3").check(0);
  const std::string checkpoint = read_file(here / "run/checkpoint.safetensors");
  here.run("train --out run --resume", "ulimit -f 8").check(1, {".safetensors: cannot write"});
  CHECK(read_file(here / "run/checkpoint.safetensors") == checkpoint);
  here.run("train --out run --resume").check(0, {"epoch 3/3"});
}

TEST_CASE("fine-tuning says what became of the head") {
  const Workspace here;
  here.run(train_lenet + "--epochs 1").check(0);
  std::filesystem::remove_all(here / "photos/red");
  here.run("train --data photos --model lenet --out tuned --init run --freeze --epochs 1")
      .check(0, {"kept the head's rows for 2 of the 2 classes; the weights had 3"});
  here.run("train --out tuned --resume").check(0);
  CHECK(same_bits(load(here / "tuned/model.safetensors").at("0.weight"),
                  load(here / "run/model.safetensors").at("0.weight")));
  here.run("train --data photos --model mlp --out other --init run").check(1, {"holds a lenet model"});
  here.run(train_lenet + "--init run --overwrite").check(1, {"would replace the weights of --init"});
  CHECK(std::filesystem::exists(here / "run/model.safetensors"));
}

TEST_CASE("mistakes get a message and a status") {
  const Workspace here;
  here.run("").check(2, {"train, eval"});
  here.run("train --help").check(0, {"--max-steps", "Example"});
  here.run("train --data photos --out run").check(2, {"--model is required"});
  here.run("train --data photos --out run --model vgg").check(2, {"vgg", "resnet18"});
  here.run(train_lenet + "--epochs 0").check(2, {"--epochs"});
  here.run(train_lenet + "--image-size 9x").check(1, {"HEIGHTxWIDTH"});
  here.run(train_lenet + "--freeze").check(1, {"--init"});
  here.run(train_lenet + "--lr 1e20").check(1, {"NaN", "lower learning rate"});
  here.write("mine/metrics.csv", "by another program\n");
  here.run("train --data photos --model lenet --out mine").check(1, {"holds metrics.csv"});
  here.run("info photos/red/0.JPG").check(1, {"not a safetensors file"});
  here.write("photos/red/torn.jpg", "\xff\xd8\xff");
  here.run(train_lenet).check(1, {"red/torn.jpg", "--skip-damaged"});
  here.run(train_lenet + "--skip-damaged --epochs 1").check(0, {"skipped 1 damaged file"});
}

}  // namespace
}  // namespace reelgrad::testing
