// No picture scores a model that has trained on its group, whichever rows have come and gone.

#include <fmt/format.h>
#include <reelgrad/reelgrad.h>

#include "tests/cli/workspace.h"

namespace reelgrad::testing {
namespace {

class Clinic : public Workspace {
 public:
  /// A folder with two new pictures of each patient from `first` to before `end`, and their table.
  void visit(const std::string& folder, int first, int end, const std::string& title = "patient") const {
    std::string table = "file,label," + title + "\n";
    for (int i = 2 * first; i < 2 * end; ++i) {
      write(fmt::format("{}/{}.png", folder, i), png_bytes(noise()));
      table += fmt::format("{}.png,{},{:03}\n", i, i % 2 == 0 ? "ill" : "well", i / 2);
    }
    write(folder + "/labels.csv", table);
  }
  static RawPicture noise() { return {8, 8, randint(0, 256, {3 * 8 * 8}).to_vector<std::uint8_t>()}; }

  Outcome train(const std::string& flags) const {
    return run("train --model mlp --epochs 2 --val-fraction 0.2 " + flags);
  }
  /// Trains on 8 of the patients 0 to 9.
  void first_run() const {
    visit("january", 0, 10);
    train("--data january --group-column patient --out first").check(0, {"16 training and 4 validation"});
  }
};

TEST_CASE("a run remembers its groups after their pictures have gone, and so does the next") {
  const Clinic here;
  here.first_run();
  here.visit("march", 0, 10);
  here.run("eval first --best --data march").check(0, {"on 4 images (unseen)", "or their groups"});
  here.visit("april", 20, 25);
  here.train("--data april --init first --out second").check(0, {"groups in \"patient\""});
  std::filesystem::remove_all(here / "first");
  here.run("eval second --data march").check(0, {"on 4 images (unseen)"});

  // Half would be held out, were the patients new.
  here.run("train --model mlp --epochs 1 --val-fraction 0.5 --data march --init second --out third")
      .check(0, {"16 training and 4 validation"});
}

TEST_CASE("data that does not show its groups is refused for a model that has some") {
  const Clinic here;
  here.first_run();
  here.visit("renamed", 0, 10, "person");
  here.run("eval first --data renamed").check(1, {"\"patient\"", "--group-column none"});
  here.train("--data photos --init first --out second").check(1, {"--group-column none"});
  here.run("eval first --data renamed --group-column person").check(0, {"on 4 images"});
  here.run("eval first --data renamed --group-column none").check(0, {"on 20 images"});
  here.train("--data photos --init first --group-column none --out second").check(0);
  here.run("eval second").check(0);
}

TEST_CASE("a model file holds no group, and alone finds them only by its pictures") {
  const Clinic here;
  here.first_run();
  std::filesystem::copy_file(here / "first/best.safetensors", here / "shipped.safetensors");
  const GroupHistory groups = nn::load_classifier(here / "shipped.safetensors").learnt->images.groups;
  CHECK(groups.named.empty());
  CHECK(groups.unnamed.size() == 8);
  here.visit("march", 0, 10);
  here.run("eval shipped.safetensors --data january").check(0, {"on 4 images"});
  here.run("eval shipped.safetensors --data march").check(1, {"8 groups", "groups.safetensors"});
  here.train("--data march --init shipped.safetensors --out second").check(1, {"--new-groups"});
  here.run("export first shipped.onnx").check(0);
  here.run("eval shipped.onnx --data march").check(1, {"8 groups"});

  here.train("--data march --init shipped.safetensors --new-groups --out second").check(0);
  std::filesystem::copy_file(here / "second/groups.safetensors", here / "groups.safetensors");
  here.run("eval shipped.safetensors --data march").check(1, {"8 groups"});
  here.write("groups.safetensors", "damaged");
  here.run("predict shipped.safetensors march/0.png").check(0);
  here.write("groups.safetensors", read_file(here / "first/groups.safetensors"));
  here.run("eval shipped.safetensors --data march").check(0, {"on 4 images"});
  here.run("eval shipped.safetensors --data march --new-groups").check(0, {"on 20 images"});
}

TEST_CASE("other patients with the same numbers make a model forget none") {
  const Clinic here;
  here.first_run();
  here.visit("elsewhere", 0, 5);
  here.train("--data elsewhere --init first --new-groups --seed 1 --out second")
      .check(0, {"8 training and 2 validation"});
  here.run("eval second").check(0, {"on 2 images"});
  here.visit("elsewhere", 0, 5);
  here.run("eval second").check(0, {"on 2 images"});

  here.visit("march", 5, 11);
  const std::string output = here.run("eval first --data march").output;
  here.run("eval second --data march").check(0, {output.substr(output.find("left out"), 20)});
}

TEST_CASE("a model that has met two columns of groups knows both") {
  const Clinic here;
  here.first_run();
  here.visit("april", 20, 25, "visit");
  here.train("--data april --init first --group-column visit --out second").check(0);
  here.visit("march", 0, 10);
  here.run("eval second --data march").check(0, {"on 4 images"});
  here.write("march/labels.csv", "file,label,visit,patient\n0.png,ill,77,0\n");
  here.run("eval second --data march").check(1, {"choose one with --group-column"});
}

TEST_CASE("another column of groups does not hide the one that the model has trained on") {
  const Clinic here;
  here.first_run();
  here.visit("march", 0, 1);
  here.write("march/labels.csv", "file,label,lesion,patient\n0.png,ill,77,0\n1.png,well,78,0\n");
  here.run("eval first --data march --group-column lesion").check(1, {"column \"patient\"", "--new-groups"});
  here.train("--data march --init first --group-column lesion --out second").check(1, {"column \"patient\""});
  here.run("eval first --data march --group-column lesion --new-groups").check(0, {"on 2 images"});
  here.write("march/labels.csv", "file,label,lesion\n0.png,ill,77\n1.png,well,78\n");
  here.write("march/patients.csv", "file,patient\n0.png,0\n1.png,0\n");
  here.run("eval first --data march --group-column lesion").check(1, {"column \"patient\""});
}

TEST_CASE("a run resumes with the groups that it began with, and one that replaces it leaves none") {
  const Clinic here;
  here.first_run();
  here.visit("march", 0, 15);
  here.train("--data march --init first --out whole").check(0);
  here.train("--data march --init first --max-steps 1 --out stopped").check(0);
  std::filesystem::remove(here / "first/groups.safetensors");
  here.run("train --resume --out stopped").check(0);
  CHECK(here.model("stopped") == here.model("whole"));
  CHECK(read_file(here / "stopped/groups.safetensors") == read_file(here / "whole/groups.safetensors"));
  here.train("--data photos --overwrite --out whole").check(0);
  CHECK_FALSE(std::filesystem::exists(here / "whole/groups.safetensors"));
}

TEST_CASE("masks and class folders take their groups and splits from a table that has no labels") {
  const Clinic here;
  std::string table = "file,patient\n";
  for (int i = 0; i < 36; ++i) {
    RawPicture mask = {8, 8, std::vector<std::uint8_t>(64)};
    std::fill_n(mask.samples.begin(), 32, 255);
    here.write(fmt::format("scans/images/{}.png", i), png_bytes(Clinic::noise()));
    here.write(fmt::format("scans/masks/{}.png", i), png_bytes(mask, {.channels = 1}));
    table += fmt::format("{},p{}\n", i, i / 9);
  }
  here.write("patients.csv", table);
  const std::string divided = "27 training and 9 validation",
                    flags = " --group-column patient --overwrite --out run";
  here.train("--data photos --labels patients.csv" + flags).check(0, {divided, "in 3 classes"});
  here.train("--data photos" + flags).check(1, {"--group-column needs"});
  here.write("scans/patients.csv", table);
  here.run("train --model unet --epochs 1 --data scans" + flags).check(0, {divided, "with masks"});
  here.run("eval run").check(0, {"on 9 images (unseen)"});
  here.write("scans/patients.csv", "file,split\n0,val\n1,val\n2,test\n");
  here.run("train --model unet --epochs 1 --data scans --out divided")
      .check(0, {"33 training and 2 validation", "on 1 test images"});

  here.write("photos/patients.csv", table.substr(0, table.rfind("35,")));
  here.train("--data photos" + flags).check(1, {"35.JPG no group"});
  here.write("photos/patients.csv", table + "35,p0\n");
  here.train("--data photos" + flags).check(1, {"row 38", "another group"});
}

}  // namespace
}  // namespace reelgrad::testing
