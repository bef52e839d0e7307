// What a table of labels is taken to mean.

#include <fmt/ranges.h>
#include <reelgrad/reelgrad.h>

#include <set>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

class TablePictures : public TempFolder {
 public:
  explicit TablePictures(const std::vector<std::string>& names = {"1.png", "2.png", "3.png", "4.png"}) {
    std::uint8_t shade = 0;
    for (const std::string& name : names) write(name, png_bytes(plain_picture(2, 2, {++shade, 2, 3})));
  }

  /// The task, and then what each picture is labelled, by name.
  std::string reading(Split split = Split::train) const {
    const Dataset data = open_dataset(path(), split, options);
    std::set<std::string> rows;
    for (std::int64_t i = 0; i < data.size(); ++i) {
      const std::vector<double> target = data.target(i).to_vector<double>();
      std::vector<std::string> cells;
      for (size_t c = 0; c < target.size(); ++c) {
        if (data.task() == Task::classes) cells.push_back(data.classes()[data.labels()[i]]);
        if (data.task() == Task::tags && target[c] != 0) cells.push_back(data.classes()[c]);
        if (data.task() == Task::values) cells.push_back(fmt::format("{}", target[c]));
      }
      rows.insert(
          fmt::format("{}={}", std::filesystem::path(data.name(i)).stem().string(), fmt::join(cells, "+")));
    }
    return fmt::format("{}: {}", to_string(data.task()), fmt::join(rows, " "));
  }
  std::string read(const std::string& table) const {
    write("labels.csv", table);
    return reading();
  }
  void refuses(const std::string& table, std::initializer_list<std::string_view> parts) const {
    check_error([&] { read(table); }, parts);
  }

  DataOptions options = picture_options();
};

TEST_CASE("tags are read from lists in one cell, and from columns of 0 and 1") {
  const TablePictures data;
  for (const char* table : {
           "file,label\n1,rust scab\n2,scab rust\n3,rust\n4,\n",
           "file,label\n1,rust|scab\n2,rust|scab\n3,rust\n4,\n",
           "file,tags\n1,\"rust, scab\"\n2,\"rust,scab\"\n3,rust\n4,\n",
           "file,label\n1,\"['rust', 'scab']\"\n2,\"['scab', 'rust']\"\n3,['rust']\n4,[]\n",
           "file,rust,scab\n1,1,1\n2,1.0,1.0\n3,1,0\n4,0,0\n",
           "file;rust;scab\n1;TRUE;TRUE\n2;1;1\n3;1;\n4;;FALSE\n",
       }) {
    CAPTURE(table);
    CHECK(data.read(table) == "tags: 1=rust+scab 2=rust+scab 3=rust 4=");
  }
}

TEST_CASE("values are read with either decimal mark, and with separators of thousands") {
  const TablePictures data;
  for (const char* table : {
           "file,mass\n1,0.5\n2,-1.25\n3,1200\n4,3e2\n",
           "file;mass\n1;0,5\n2;-1,25\n3;1200\n4;300\n",
           "file;mass\n1;0,5\n2;-1,25\n3;1.200,00\n4;300\n",
           "file,mass\n1,\"0,5\"\n2,\"-1,25\"\n3,1 200\n4,300\n",
           "file,mass\n1,0.50\n2,-1.25\n3,\"1,200.00\"\n4,300.00\n",
       }) {
    CAPTURE(table);
    CHECK(data.read(table) == "values: 1=0.5 2=-1.25 3=1200 4=300");
  }
}

TEST_CASE("labels that could be of two tasks are refused with the flag's name, which settles them") {
  TablePictures data;
  const std::string ages = "file,age\n1,31\n2,45\n3,8\n4,72\n",
                    pairs = "file,label\n1,a|b\n2,c|d\n3,a|b\n4,e|f\n";
  data.refuses(ages, {"--task values", "--task classes"});
  data.refuses(pairs, {"--task tags", "--task classes"});
  data.refuses("file,label\n1,1.5 mm\n2,2.25 mm\n3,3.5 mm\n4,1 mm\n", {"--task values"});
  data.refuses("file,a,b\n1,1,0\n2,0,1\n3,0,0\n4,1,0\n", {"--task tags"});
  CHECK(data.read("file,label\n1,hot dog\n2,dog\n3,cat\n4,cat\n") == "classes: 1=hot dog 2=dog 3=cat 4=cat");
  data.options.task = Task::tags;
  CHECK(data.read(pairs) == "tags: 1=a+b 2=c+d 3=a+b 4=e+f");
  data.options.task = Task::values;
  CHECK(data.read(ages) == "values: 1=31 2=45 3=8 4=72");
  CHECK(data.read("file,x,y\n1,1,2\n2,3,4\n3,5,6\n4,7,8.5\n") == "values: 1=1+2 2=3+4 3=5+6 4=7+8.5");
  data.refuses("file,mass\n1,0.5\n2,\"1,5\"\n3,1\n4,2\n", {"row 2", "row 3", "point", "comma"});
  data.refuses("file;mass\n1;1.200\n2;900\n3;1.500\n4;2\n", {"1.200", "thousands"});
  data.refuses("file,mass\n1,0,5\n2,1,5\n3,1\n4,2\n", {"row 2", "3 cells"});
  data.refuses("file,mass\n1,0.5\n2,heavy\n3,1\n4,2\n", {"row 3", "heavy"});
}

TEST_CASE("the spellings of a label are one class, and those of a missing one are none") {
  TablePictures data;
  CHECK(data.read("file,label\n1,Cat\n2,cat\n3,dog\n4,dog\n") == "classes: 1=Cat 2=Cat 3=dog 4=dog");
  CHECK(data.read("file,label\n1,cat\n2,cat.\n3,\uff43at\n4,dog\n") == "classes: 1=cat 2=cat 3=cat 4=dog");
  CHECK(data.read("id,label\n1.0,1\n2.0,1.0\n3.0,0.0\n4.0,0\n") == "classes: 1=1 2=1 3=0 4=0");
  for (const std::string missing : {"NaN", "NA", "#N/A"})
    data.refuses("file,label\n1,cat\n2," + missing + "\n3,dog\n4,dog\n", {"row 3", "label"});
  data.options.on_damaged = [](const FileError&) {};
  CHECK(data.read("file,label\n1,cat\n2,NaN\n3,dog\n4,NA\n") == "classes: 1=cat 3=dog");
}

TEST_CASE("Label Studio's uploads name the pictures, and its task numbers do not") {
  const TablePictures data({"1.png", "2.png", "my 7.png"});
  CHECK(data.read("annotation_id,annotator,choice,id,image\n"
                  "1,1,cat,1,/data/upload/1/1a2b3c4d-2.png\n"
                  "2,1,dog,2,/data/upload/1/0f0f0f0f-1.png\n"
                  "3,1,cow,3,/data/upload/1/deadbeef-my%207.png\n") == "classes: 1=dog 2=cat my 7=cow");
}

TEST_CASE("where two columns could name the pictures, the user is asked") {
  TablePictures data;
  const std::string table = "before,after,label\n1.png,2.png,cat\n3.png,4.png,dog\n";
  data.refuses(table, {"\"before\", \"after\"", "--file-column"});
  data.options.labels.file_column = "after";
  CHECK(data.read(table) == "classes: 2=cat 4=dog");
}

TEST_CASE("a table that labels every picture counts, whatever folders they lie in") {
  const TablePictures data({"batch_1/1.png", "batch_1/2.png", "batch_2/3.png", "batch_2/4.png"});
  CHECK(data.read("file,label\n1,cat\n2,dog\n3,cat\n4,dog\n") == "classes: 1=cat 2=dog 3=cat 4=dog");
  data.refuses("file,label\n1,cat\n2,dog\n", {"2 of the 4", "--labels"});
}

TEST_CASE("splits within the classes' folders are the splits") {
  const TablePictures data({"cat/train/1.png", "cat/test/2.png", "dog/train/3.png", "dog/test/4.png"});
  CHECK(data.reading() == "classes: 1=cat 3=dog");
  CHECK(data.reading(Split::test) == "classes: 2=cat 4=dog");
}

TEST_CASE("a group's pictures stay on one side of the split") {
  std::vector<std::string> names;
  std::string table = "file,label,patient\n";
  for (int i = 0; i < 60; ++i) {
    names.push_back(fmt::format("{}.png", i));
    table += fmt::format("{},{},p{}\n", i, i % 2 == 0 ? "ill" : "well", i / 6);
  }
  TablePictures data(names);
  data.write("labels.csv", table);
  data.options.labels.group_column = "patient";
  const TrainingData split = open_training_data(data.path(), data.options);
  CHECK(split.validation.size() > 0);
  CHECK(split.train.size() + split.validation.size() == 60);
  for (const std::uint64_t group : split.validation.groups())
    CHECK(std::ranges::count(split.train.groups(), group) == 0);
}

TEST_CASE("a table without labels divides class folders, but does not go against a split's folder") {
  TablePictures data(
      {"train/cat/1.png", "train/cat/2.png", "train/dog/3.png", "train/dog/4.png", "test/dog/5.png"});
  data.write("parts.csv", "file,split\n1,train\n2,val\n4,val\n5,test\n");
  CHECK(data.reading() == "classes: 1=cat 3=dog");
  CHECK(data.reading(Split::validation) == "classes: 2=cat 4=dog");
  CHECK(data.reading(Split::test) == "classes: 5=dog");
  data.write("parts.csv", "file,split\n1,train\n2,test\n");
  check_error([&] { data.reading(); }, {"cat/2.png in the test split", "--split-column none"});
  data.options.labels.split_column = "none";
  CHECK(data.reading() == "classes: 1=cat 2=cat 3=dog 4=dog");
}

TEST_CASE("class folders keep their classes and take their splits, however the tables give them") {
  TablePictures data({"cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"});
  LabelOptions& labels = data.options.labels;
  SUBCASE("a list for each split") {
    data.write("train.csv", "1.png\n2.png\n3.png\n4.png\n");
    data.write("test.csv", "2.png\n4.png\n");
  }
  SUBCASE("a table of groups for each split") {
    data.write("train.csv", "file,patient\n1,a\n3,b\n");
    data.write("test.csv", "file,patient\n2,c\n4,d\n");
    labels.group_column = "patient";
  }
  SUBCASE("beside a column that could be labels") {
    data.write("meta.csv", "file,sex,part\n1,F,train\n2,M,test\n3,M,train\n4,F,test\n");
    labels.split_column = "part";
    check_error([&] { data.reading(); }, {"--labels none"});
    labels.file = "none";
  }
  CHECK(data.reading() == "classes: 1=cat 3=dog");
  CHECK(data.reading(Split::test) == "classes: 2=cat 4=dog");
}

TEST_CASE("a row of splits moves no picture but its own, and none is lost unseen") {
  TablePictures data({"train/cat/1.png", "train/dog/2.png", "train/dog/3.png", "test/1.png"});
  data.write("test.csv", "file\n1.png\n");
  CHECK(data.reading() == "classes: 1=cat 2=dog 3=dog");
  data.write("parts.csv", "file,split\ncat/1.png,train\n2.png,train\n3.pgn,val\n");
  check_error([&] { data.reading(); }, {"row 4", "3.pgn"});
  data.write("parts.csv", "file,split\n2.dcm,train\n3.dcm,val\n");
  data.options.labels.split_column = "split";
  check_error([&] { data.reading(); }, {"parts.csv", "no column names pictures"});
}

TEST_CASE("a table of labels takes its splits and groups from the files beside it") {
  TablePictures data;
  LabelOptions& labels = data.options.labels;
  data.write("truth.csv", "file,label\n1,cat\n2,cat\n3,dog\n4,dog\n");
  SUBCASE("a column") { data.write("parts.csv", "file,split\n1,train\n2,val\n3,train\n4,val\n"); }
  SUBCASE("a column that is named") {
    data.write("parts.csv", "file,old,new\n1,val,train\n2,val,val\n3,train,train\n4,train,val\n");
    labels.split_column = "new";
    labels.file = data.path() / "truth.csv";
  }
  SUBCASE("a list for each split") {
    data.write("train.csv", "file\n1.png\n3.png\n");
    data.write("dev.csv", "file\n2.png\n4.png\n");
  }
  SUBCASE("with the pictures in another column") {
    data.write("parts.csv", "split,file\nval,2\nval,4\n");
    labels.file_column = "1";
  }
  SUBCASE("a text file in a folder") { data.write("ImageSets/Main/val.txt", "2\r\n4\r\n"); }
  SUBCASE("a text file with splits") { data.write("split.txt", "1.png train\n2.png val\n4.png val\n"); }
  SUBCASE("some of its rows") { data.write("dev.csv", "file,label\n2,cat\n4,dog\n"); }
  SUBCASE("a text file with numbers") { data.write("val_list.txt", "2.png 0\n4.png 1\n"); }
  SUBCASE("beside groups, and a table that cannot be read") {
    data.write("val.txt", "2\n4\n");
    data.write("meta.csv", "file,age,patient\n1,30,a\n2,40,b\n3,30,a\n4,50,c\n");
    labels = {.file = data.path() / "truth.csv", .group_column = "patient"};
    CHECK(open_dataset(data.path(), Split::validation, data.options).groups().size() == 2);
    labels.group_column = "patiant";
    check_error([&] { data.reading(); }, {"no single column \"patiant\""});
    labels.group_column = "patient";
    data.write("old.csv", "caf\xe9\n");
  }
  CHECK(data.reading() == "classes: 1=cat 3=dog");
  CHECK(data.reading(Split::validation) == "classes: 2=cat 4=dog");
}

TEST_CASE("a table of labels that has splits keeps them") {
  const TablePictures data;
  data.write("val.txt", "1\n");
  CHECK(data.read("file,label,split\n1,cat,train\n2,cat,val\n3,dog,train\n4,dog,val\n") ==
        "classes: 1=cat 3=dog");
}

TEST_CASE("splits that are given but unclear are refused, and can be ignored") {
  TablePictures data({"train/cat/1.png", "train/cat/2.png", "train/dog/3.png", "train/dog/4.png"});
  std::string cause = "no column names pictures";
  SUBCASE("of patients") { data.write("parts.csv", "patient,split\na,train\nb,val\n"); }
  SUBCASE("of other files") { data.write("val.txt", "1.dcm\n"); }
  SUBCASE("of test pictures that are not there") {
    data.write("test.csv", "id\n1.png\n");
    cause = "may mean a test picture";
  }
  SUBCASE("of nearly all") {
    data.write("valid.txt", "1\n2\n3\n4\n");
    cause = "may be the valid ones";
  }
  SUBCASE("of folds") {
    data.write("fold0/val.txt", "2\n3\n4\n");
    data.write("fold1/val.txt", "2\n4\n");
    cause = "name it with --labels";
    data.options.labels.file = data.path() / "fold1/val.txt";
    CHECK(data.reading() == "classes: 1=cat 3=dog");
    data.options.labels.file.clear();
  }
  check_error([&] { data.reading(); }, {cause, "--split-column none"});
  data.options.labels.split_column = "none";
  CHECK(data.reading() == "classes: 1=cat 2=cat 3=dog 4=dog");
}

TEST_CASE("files that only look like lists make no split") {
  const TablePictures data({"cat/1.png", "dog/2.png"});
  data.write("test_train.csv", "file\n1\n2\n");
  data.write("test_errors.csv", "file\n1\n");
  data.write("logs/val.txt", "1 0.52\n2 0.61\n");
  data.write("requirements/dev.txt", "pytest\n");
  CHECK(data.reading() == "classes: 1=cat 2=dog");
}

TEST_CASE("a list of test pictures takes none from a table for training that is numbered alike") {
  const TablePictures data;
  data.write("train.csv", "id,label\n1,cat\n2,cat\n3,dog\n4,dog\n");
  data.write("test.csv", "id\n1\n2\n");
  check_error([&] { data.reading(); }, {"may mean a test picture"});
}

TEST_CASE("a table of groups that is named for unsorted pictures is said to lack labels") {
  TablePictures data({"1.png", "2.png"});
  data.write("list.csv", "file,label,patient\n1.png,,a\n2.png,,b\n");
  data.options.labels.file = data.path() / "list.csv";
  data.options.labels.group_column = "patient";
  check_error([&] { data.reading(); }, {"list.csv", "no column of labels"});
}

TEST_CASE("a table in a split's folder is about the pictures there") {
  TablePictures data({"train/cat/1.png", "train/dog/2.png", "val/cat/1.png", "val/dog/2.png"});
  data.write("train/meta.csv", "file,patient\n1,a\n2,b\n");
  data.write("val/meta.csv", "file,patient\n1,c\n2,b\n");
  data.options.labels.group_column = "patient";
  CHECK(open_training_data(data.path(), data.options).validation.name(0) == "cat/1.png");
  CHECK(open_training_data(data.path(), data.options).validation.size() == 1);
}

TEST_CASE("what a run and predict write among the data is no data") {
  const TablePictures data({"cat/1.png", "dog/2.png"});
  data.write("run/checkpoint.safetensors", "");
  data.write("run/metrics.csv", "epoch,train_loss\n1,0.5\n2,0.25\n");
  data.write("guesses.csv", "file,class,probability,error\n1.png,dog,0.9,\n2.png,cat,0.9,\n");
  CHECK(data.reading() == "classes: 1=cat 2=dog");
}

TEST_CASE("a kind of picture that is not read is named, not passed over") {
  const TablePictures data({"cat/1.png", "dog/2.png"});
  data.write("dog/3.jp2", std::string("\0\0\0\fjP  \r\n\x87\n", 12));
  check_error([&] { data.reading(); }, {"3.jp2"});
}

}  // namespace
}  // namespace reelgrad::testing
