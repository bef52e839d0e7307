#include <reelgrad/reelgrad.h>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

/// Laid out as a competition does, with the same names in both folders.
class FlatPictures : public TempFolder {
 public:
  FlatPictures() {
    for (const char* name : {"train/1.png", "train/2.png", "train/3.png", "test/1.png", "test/4.png"})
      add(name);
  }

  void add(const std::string& name) const { write(name, png_bytes(plain_picture(2, 2, {1, 2, 3}))); }

  /// Each picture with its class.
  std::string listing(Split split = Split::train) const {
    const Dataset dataset = open_dataset(path(), split, options);
    std::string text;
    for (std::int64_t i = 0; i < dataset.size(); ++i)
      text += dataset.name(i) + "=" + dataset.classes()[dataset.labels()[i]] + " ";
    return text;
  }
  std::string labelled_by(const std::string& table) const {
    write("train.csv", table);
    return listing();
  }
  void refuses(const std::string& table, std::initializer_list<std::string_view> parts) const {
    check_error([&] { labelled_by(table); }, parts);
  }

  DataOptions options = picture_options();
};

const std::string cats_and_dog = "train/1.png=cat train/3.png=cat train/2.png=dog ";

TEST_CASE("folders of splits are no classes: a table labels them, or they are refused") {
  const FlatPictures data;
  check_error([&] { data.listing(); }, {"no labels", "CSV"});
  data.write("sample_submission.csv", "id,label\n1,x\n4,x\n");
  data.write("test.csv", "id\n1\n4\n");
  CHECK(data.labelled_by("id,label\n1,cat\n2,dog\n3,cat\n") == cats_and_dog);
  CHECK(find_splits(data.path(), data.options) == std::vector{Split::train});
  data.write("test.csv", "id,label\n1,dog\n4,cat\n");
  CHECK(data.listing(Split::test) == "test/4.png=cat test/1.png=dog ");
  CHECK(open_dataset(data / "train.csv", Split::train, data.options).size() == 3);
}

TEST_CASE("a test table that has the training table's other columns is unlabelled") {
  FlatPictures data;
  data.write("test.csv", "id,site\n1,cat\n4,dog\n");
  CHECK(data.labelled_by("id,site,label\n1,dog,cat\n2,cat,dog\n3,cat,cat\n") == cats_and_dog);
  CHECK(find_splits(data.path(), data.options) == std::vector{Split::train});
  for (const char* column : {"grade", "3"}) {
    data.options.labels.label_column = column;
    CHECK(data.labelled_by("id,site,grade\n1,dog,cat\n2,cat,dog\n3,cat,cat\n") == cats_and_dog);
    CHECK(find_splits(data.path(), data.options) == std::vector{Split::train});
  }
}

TEST_CASE("a table reads the same however it was saved") {
  const FlatPictures data;
  for (const char* table : {
           "1.png,cat\n2.png,dog\n3.png,cat",
           "\xef\xbb\xbf\"Class\";\"File Name\"\r\n\"cat\";\"1.PNG\"\r\n\r\n dog ;2.png\r\ncat;3.png;;\r\n",
           "photo\tanimal\ntrain/3.png\tcat\n./train/2.png\tdog\nC:\\data\\train\\1.png\tcat\n",
           "Survey of pets\n,\nphoto,animal\n1,cat\n2,dog\nphoto,animal\n3,cat\n3,cat\n",
           ",image_id,width,label\n1,3,5,cat\n2,2,5,dog\n3,1,5,cat\n",
           "id,image,annotator,choice\n3,/up/7/1.png,a,cat\n1,/up/7/2.png,a,dog\n2,/up/7/3.png,b,cat\n",
           "filename, cat, dog\n1.png, 1, 0\n2.png, 0, 1\n3.png, 1, 0\n",
       }) {
    INFO(std::string(table));
    CHECK(data.labelled_by(table) == cats_and_dog);
  }
  CHECK(data.labelled_by("1,2\n2,1\n3,1\n") == "train/2.png=1 train/3.png=1 train/1.png=2 ");
}

TEST_CASE("a column may hold the splits, and options name columns that are ambiguous") {
  FlatPictures data;
  CHECK(data.labelled_by("file,kind,part\n1,cat,train\n2,dog,Train\n3,cat,valid\n4,,test\n") ==
        "train/1.png=cat train/2.png=dog ");
  CHECK(data.listing(Split::validation) == "train/3.png=cat ");
  CHECK(find_splits(data.path(), data.options).size() == 2);
  CHECK(data.labelled_by("name,label,is_valid\n1,cat,False\n2,dog,True\n") == "train/1.png=cat ");
  data.refuses("file,kind,split\n1,cat,fold 1\n", {"row 2", "fold 1", "--split-column"});
  data.refuses("file,kind,coat\n1,cat,a\n2,dog,b\n3,cat,c\n", {R"("kind", "coat")", "--label-column"});
  data.options.labels.label_column = "Kind";
  CHECK(data.listing() == cats_and_dog);
  data.refuses("left,right,kind\n2,1,cat\n1,2,dog\n3,3,cat\n", {"--file-column"});
  data.options.labels.file_column = "2";
  CHECK(data.listing() == cats_and_dog);
  data.options.labels.label_column = "breed";
  check_error([&] { data.listing(); }, {"breed", "\"kind\""});
}

TEST_CASE("a row that cannot be used is named") {
  FlatPictures data;
  data.refuses("file,label\n9,cat\n2,dog\n", {"train.csv", "row 2", "\"9\"", "missing"});
  data.refuses("9,dog\n2,dog\n", {"row 1", "missing"});
  data.refuses("file,label\n1,cat\n4,dog\n", {"row 3", "missing"});  // only the test folder has it
  data.refuses("file,label\n1,cat\ntrain/4.png,dog\n", {"row 3", "missing"});
  data.refuses("file,label\n1,cat\n\n1.png,dog\n", {"row 4", "train/1.png", "\"dog\"", "row 2", "\"cat\""});
  data.refuses("file,label\n1,cat\n2,\n", {"row 3", "no label"});
  data.refuses("file,label\n1,cat\n2,dog,big\n", {"row 3", "3 cells"});
  data.refuses("file,label\n1,cat\n2,\"dog\n", {"row 3", "quote"});
  data.refuses("file,label\n1,caf\xe9\n", {"row 2", "UTF-8"});
  data.options.task = Task::classes;
  data.refuses("file,cat,dog\n1,1,1\n", {"row 2", "only one"});
  data.refuses("file,label\nx,cat\n", {"no column names pictures"});
  data.add("train/1.jpg");
  data.refuses("file,label\n1,cat\n", {"train/1.jpg or train/1.png"});
  int skipped = 0;
  data.options.on_damaged = [&](const FileError&) { ++skipped; };
  CHECK(data.labelled_by("file,label\n9,cat\n2,dog\n3,\n") == "train/2.png=dog ");
  CHECK(skipped == 2);
}

TEST_CASE("a table beside class folders must say that it holds the labels") {
  const TempFolder folder;
  for (const char* name : {"a/1.png", "b/2.png"})
    folder.write(name, png_bytes(plain_picture(2, 2, {1, 2, 3})));
  DataOptions options = picture_options();
  folder.write("notes.csv", "1,x\n2,y\n");
  check_error([&] { open_dataset(folder.path(), Split::train, options); }, {"notes.csv", "--labels none"});
  options.labels.file = "none";
  CHECK(open_dataset(folder.path(), Split::train, options).classes()[0] == "a");
  options.labels.file = folder / "notes.csv";
  CHECK(open_dataset(folder.path(), Split::train, options).classes()[0] == "x");
}

TEST_CASE("names match whether their accents are composed or not") {
  const std::string one = "caf\xc3\xa9", two = "cafe\xcc\x81";
  const TempFolder folder;
  std::uint8_t shade = 0;
  for (const std::string& name : {"train/" + one, "train/" + two, std::string("train/tea"), "val/" + one}) {
    folder.write(name + "/1.png", png_bytes(plain_picture(2, 2, {++shade, 2, 3})));
  }
  const TrainingData data = open_training_data(folder.path(), picture_options());
  CHECK(data.train.classes().size() == 2);
  CHECK(data.validation.labels()[0] == 0);
  const FlatPictures flat;
  flat.add("train/" + two + ".png");
  CHECK(flat.labelled_by(one + ",x\n") == "train/" + two + ".png=x ");
}

TEST_CASE("cells that are written stay text") {
  CHECK(csv_line({"=1+1.png", "@a", "-x", "-1.5", "a,\"b\"", "caf\xe9"}) ==
        "'=1+1.png,'@a,'-x,-1.5,\"a,\"\"b\"\"\",caf\xef\xbf\xbd\n");
}

}  // namespace
}  // namespace reelgrad::testing
