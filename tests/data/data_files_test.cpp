#include <reelgrad/reelgrad.h>
#include <zlib.h>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

std::string idx_bytes(const Shape& shape, const std::string& values, char type = 0x08) {
  std::string bytes = {0, 0, type, static_cast<char>(shape.size())};
  for (const std::int64_t size : shape) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

std::string gzipped(const std::string& bytes) {
  const TempFolder folder;
  gzFile file = gzopen((folder / "gz").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return read_file(folder / "gz");
}

std::string npy_bytes(const std::string& type, const std::string& shape, const std::string& values,
                      const std::string& fortran = "False") {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
}

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

TEST_CASE("IDX files, plain or gzipped") {
  const TempFolder folder;
  const std::string plain = idx_bytes({2, 2}, "\1\2\3\xff");
  for (const std::string& bytes : {plain, gzipped(plain)}) {
    const Tensor values = read_idx(folder.write("a", bytes));
    CHECK(values.shape() == Shape{2, 2});
    CHECK(values.to_vector<double>() == Values{1, 2, 3, 255});
    for (size_t size = 2; size < bytes.size(); ++size) {
      check_error([&] { read_idx(folder.write("cut", bytes.substr(0, size))); }, {"cut", "truncated"});
    }
  }
  CHECK(read_idx(folder.write("a", idx_bytes({1}, "\xff\xfe", 0x0b))).item() == -2);
  CHECK(read_idx(folder.write("a", idx_bytes({1}, "\xc0\x20\0\0"s, 0x0d))).item() == -2.5);

  const auto refused = [&](const std::string& bytes, std::string_view cause) {
    check_error([&] { read_idx(folder.write("bad", bytes)); }, {"bad", cause});
  };
  refused("<html>", "not an IDX file");
  refused(idx_bytes({1}, "a", 0x0a), "0x0a");
  refused(plain + "x", "too long");
  refused(gzipped(plain + "x"), "too long");
  refused(idx_bytes({0xffffffff, 0xffffffff, 0xffffffff}, ""), "impossible shape");
  refused(gzipped(idx_bytes({0xffffffff, 28, 28}, "")), "limit");
  refused(gzipped(idx_bytes({0xffffffff}, "a")), "truncated");
  std::string flipped = gzipped(plain);
  flipped[flipped.size() - 6] ^= 1;
  refused(flipped, "damaged");
}

TEST_CASE(".npy files of any plain type and order") {
  const TempFolder folder;
  const auto values = [&](const std::string& bytes) {
    return read_npy(folder.write("a", bytes)).to_vector<double>();
  };
  CHECK(values(npy_bytes("<f4", "(2,)", raw<float>({0.5, -1}))) == Values{0.5, -1});
  CHECK(values(npy_bytes(">i2", "(1L,)", "\1\2")) == Values{258});
  CHECK(values(npy_bytes("|i1", "()", "\xff")) == Values{-1});
  CHECK(values(npy_bytes("<u2", "(2, 3)", raw<std::uint16_t>({1, 4, 2, 5, 3, 6}), "True")) ==
        Values{1, 2, 3, 4, 5, 6});
  CHECK(values(npy_bytes("<f8", "(0, 3)", "", "True")).empty());

  const auto refused = [&](const std::string& bytes, std::string_view cause) {
    check_error([&] { read_npy(folder.write("bad", bytes)); }, {"bad", cause});
  };
  CHECK(values(npy_bytes("<u8", "(1,)", raw<std::uint64_t>({7}))) == Values{7});
  refused(npy_bytes("<u8", "(1,)", raw<std::uint64_t>({UINT64_MAX})), "too large");
  refused("PK\3\4 and the rest", ".npz");
  refused(npy_bytes("|O", "(1,)", "pickle"), "'|O'");
  refused(npy_bytes("<U3", "(1,)", "text"), "'<U3'");
  refused(npy_bytes("|u1", "(4,)", "abc"), "truncated");
  refused(npy_bytes("|u1", "(-1,)", ""), "impossible shape");
  refused(npy_bytes("|u1", "(99999999999999999999,)", ""), "tuple");
  refused(npy_bytes("|u1", "(1,1,1,1,1,1,1,1,1)", "a"), "tuple");
  refused("\x93NUMPY\2\0\xff\xff\xff\xff"s, "limit");
}

/// As NumPy writes arrays beyond 2 GiB, with sizes and offsets in zip64 fields. Each claims `more_bytes` too.
std::string npz_bytes(const std::map<std::string, std::string>& arrays, int method = Z_DEFLATED,
                      std::uint64_t more_bytes = 0) {
  const auto shorts = [](std::initializer_list<std::uint16_t> values) { return raw<std::uint16_t>(values); };
  std::string files, directory;
  for (const auto& array : arrays) {
    const std::string name = array.first + ".npy", gzip = gzipped(array.second);
    const std::string content = method == Z_DEFLATED ? gzip.substr(10, gzip.size() - 18) : array.second;
    const auto header = [&](const std::string& zip64) {
      return shorts({45, 0, static_cast<std::uint16_t>(method), 0, 33}) + gzip.substr(gzip.size() - 8, 4) +
             std::string(8, '\xff') +
             shorts({static_cast<std::uint16_t>(name.size()), static_cast<std::uint16_t>(zip64.size())});
    };
    const std::string sizes = raw<std::uint64_t>({array.second.size() + more_bytes, content.size()});
    const std::string local = shorts({1, 16}) + sizes;
    const std::string central = shorts({1, 24}) + sizes + raw<std::uint64_t>({files.size()});
    directory.append("PK\1\2\x2d\3")
        .append(header(central))
        .append(10, '\0')
        .append(4, '\xff')
        .append(name)
        .append(central);
    files.append("PK\3\4").append(header(local)).append(name).append(local).append(content);
  }
  const auto count = static_cast<std::uint16_t>(arrays.size());
  return files + directory + "PK\5\6" + shorts({0, 0, count, count}) +
         raw<std::uint32_t>(
             {static_cast<std::uint32_t>(directory.size()), static_cast<std::uint32_t>(files.size())}) +
         shorts({0});
}

TEST_CASE(".npz archives hold a whole data set, a split or an array") {
  const std::string x = npy_bytes("|u1", "(2, 1, 2)", "abcd"), y = npy_bytes("|u1", "(2,)", "\1\0"s);
  const std::vector<std::map<std::string, std::string>> layouts = {
      {{"all.npz", npz_bytes({{"x_train", x}, {"y_train", y}, {"x_test", x}, {"y_test", y}})}},
      {{"train.npz", npz_bytes({{"arr_0", x}, {"arr_1", y}}, 0)},
       {"val.npz", npz_bytes({{"images", x}, {"labels", y}})}},
      {{"train-imgs.npz", npz_bytes({{"arr_0", x}})},
       {"train-labels.npz", npz_bytes({{"arr_0", y}})},
       {"test-imgs.npz", npz_bytes({{"arr_0", x}})},
       {"test-labels.npz", npz_bytes({{"arr_0", y}})}}};
  for (const auto& files : layouts) {
    const TempFolder folder;
    for (const auto& file : files) folder.write(file.first, file.second);
    const std::filesystem::path path = files.size() == 1 ? folder / "all.npz" : folder.path();
    CHECK(open_dataset(path, find_splits(path).at(1)).labels() == std::vector<std::int64_t>{1, 0});
    CHECK(open_dataset(path).image(1).to_vector<double>() == Values{'c', 'd'});
  }
  const TempFolder folder;
  const auto refused = [&](const std::string& bytes, std::string_view cause) {
    check_error([&] { open_dataset(folder.write("a.npz", bytes)); }, {"a.npz", cause});
  };
  refused(npz_bytes({{"left", x}, {"right", y}}), "left.npy, right.npy");
  refused(npz_bytes({{"x", x}, {"y", y}}, Z_DEFLATED, std::uint64_t{4} << 30), "the limit is 4294967296");
  refused(npz_bytes({{"x", x}, {"y", y}}, Z_DEFLATED, 1), "truncated");
  std::string stored = npz_bytes({{"x", x}, {"y", y}}, 0);
  refused(stored.substr(0, stored.size() / 2), "truncated");
  stored[stored.find("abcd")] = 'z';
  refused(stored, "damaged");
}

TEST_CASE("a folder of IDX files has a training and a test split") {
  const TempFolder folder;
  const std::string images = idx_bytes({3, 1, 2}, "abcdef");
  folder.write("train-images-idx3-ubyte", images);
  folder.write("train-images-idx3-ubyte.gz", gzipped(images));
  folder.write("train-labels.idx1-ubyte", idx_bytes({3}, "\2\0\1"s));
  folder.write("t10k-images-idx3-ubyte.gz", gzipped(idx_bytes({1, 1, 2}, "gh")));
  check_error([&] { find_splits(folder.path()); }, {"t10k-images", "no labels"});
  folder.write("t10k-labels-idx1-ubyte.gz", gzipped(idx_bytes({1}, "\1")));

  CHECK(open_dataset(folder.path()).labels() == std::vector<std::int64_t>{2, 0, 1});
  CHECK(open_dataset(folder.path()).image(1).to_vector<double>() == Values{'c', 'd'});
  folder.write("train-labels.idx1-ubyte", idx_bytes({3}, "\2\0\0"s));
  const TrainingData data = open_training_data(folder.path());
  CHECK(data.validation.labels() == std::vector<std::int64_t>{0});
  CHECK(data.test.value().classes() == std::vector<std::string>{"0", "1", "2"});
  CHECK(data.test.value().name(0) == "t10k-images-idx3-ubyte.gz[0]");
  CHECK(open_dataset(folder / "t10k-images-idx3-ubyte.gz").size() == 1);
  check_error([&] { open_dataset(folder.path(), Split::validation); }, {"no validation split"});
  folder.write("train-labels.idx1-ubyte", idx_bytes({2}, "\1\1"));
  check_error([&] { open_dataset(folder.path()); }, {"[2]", "[3, 1, 2]"});
}

TEST_CASE("CIFAR-10 batches") {
  const TempFolder folder;
  const auto record = [](char label) { return label + std::string(1024, 1) + std::string(2048, 2); };
  folder.write("cifar-10-batches-bin/data_batch_1.bin", record(0) + record(1));
  folder.write("cifar-10-batches-bin/data_batch_2.bin", record(1));
  folder.write("cifar-10-batches-bin/test_batch.bin", record(0));
  folder.write("cifar-10-batches-bin/batches.meta.txt", "airplane\r\nautomobile\r\n\r\n");
  const Dataset train = open_dataset(folder.path());
  CHECK(train.labels() == std::vector<std::int64_t>{0, 1, 1});
  CHECK(open_dataset(folder.path(), Split::test).classes() ==
        std::vector<std::string>{"airplane", "automobile"});
  CHECK(resize_image(train.image(2), {3, 1, 1}).to_vector<double>() == Values{1, 2, 2});
  check_error([&] { open_dataset(folder.write("cut.bin", record(0) + "x")); }, {"cut.bin", "3074 bytes"});
  check_error([&] { open_dataset(folder.write("bad.bin", record(10))); }, {"record 0 has label 10"});
}

TEST_CASE("arrays give the same images and labels however they were saved") {
  const TempFolder folder;
  const auto open = [&](const std::string& images, const std::string& labels) {
    folder.write("X_train.npy", images);
    folder.write("y_train.npy", labels);
    return open_dataset(folder.path());
  };
  const std::string plain_images = npy_bytes("|u1", "(1, 2, 1, 3)", "\0\x33\x66\x99\xcc\xff"s);
  const std::string plain_labels = npy_bytes("<i8", "(1,)", raw<std::int64_t>({1}));
  for (const std::string& images :
       {plain_images, npy_bytes("|u1", "(1, 3, 1, 2)", "\0\x99\x33\xcc\x66\xff"s),
        npy_bytes("<i4", "(1, 2, 1, 3)", raw<int>({0, 51, 102, 153, 204, 255})),
        npy_bytes("<f4", "(1, 2, 1, 3)", raw<float>({0, 51, 102, 153, 204, 255})),
        npy_bytes("<f8", "(1, 2, 1, 3)", raw<double>({0, 0.2, 0.4, 0.6, 0.8, 1}))}) {
    const Batch batch = DataLoader(open(images, plain_labels)).epoch(0).batch(0);
    const std::vector<double> pixels = batch.images.to_vector<double>();
    for (int i = 0; i < 6; ++i) CHECK(pixels[i] == doctest::Approx(0.2 * i));
  }
  const auto loaded = [&](std::initializer_list<float> pixels) {
    const Dataset dataset = open(npy_bytes("<f4", "(1, 1, 2)", raw<float>(pixels)), plain_labels);
    return DataLoader(dataset).epoch(0).batch(0).images.to_vector<double>();
  };
  CHECK(loaded({-3.5, 127.5})[1] == doctest::Approx(0.5));  // resized bytes
  CHECK(loaded({-0.5, 2.5})[1] == 2.5);                     // standardised
  for (const std::string& labels :
       {npy_bytes("|u1", "(1, 1)", "\1"), npy_bytes("<f4", "(1, 3)", raw<float>({0, 1, 0}))}) {
    CHECK(open(plain_images, labels).labels()[0] == 1);
  }
  check_error([&] { open(npy_bytes("|u1", "(1, 4)", "abcd"), plain_labels); }, {"[1, 4]", "[N, H, W]"});
  check_error([&] { open(npy_bytes("|u1", "(1, 2, 1, 2)", "abcd"), plain_labels); }, {"first or last"});
  check_error([&] { open(npy_bytes("<i4", "(1, 1, 1)", raw<int>({256})), plain_labels); }, {"holds 256"});
  check_error([&] { open(npy_bytes("<f4", "(1, 1, 1)", "\0\0\xc0\x7f"s), plain_labels); }, {"holds nan"});
  check_error([&] { open(plain_images, npy_bytes("|i1", "(1,)", "\xff")); }, {"y_train.npy", "is -1"});
  CHECK(open(plain_images, npy_bytes("|u1", "(1, 2)", "\1\1")).task() == Task::tags);
  check_error([&] { open_dataset(folder.path(), Split::train, {.task = Task::classes}); }, {"one-hot"});
  folder.write("train_images.npy", plain_images);
  check_error([&] { open_dataset(folder.path()); }, {"both X_train.npy and train_images.npy"});
}

TEST_CASE("floats have one scale in all splits") {
  const TempFolder folder;
  for (const std::string split : {"train", "test"}) {
    const float brightest = split == "train" ? 204.5F : 25.5F;
    folder.write("x_" + split + ".npy", npy_bytes("<f4", "(2, 1, 2)", raw<float>({brightest, 25.5F, 0, 0})));
    folder.write("y_" + split + ".npy", npy_bytes("|u1", "(2,)", "\0\1"s));
  }
  for (const Split split : {Split::train, Split::test})
    CHECK(open_dataset(folder.path(), split).image(0).to_vector<double>()[1] == doctest::Approx(0.1));
}

TEST_CASE("an array of labels shows its task") {
  const TempFolder folder;
  folder.write("images.npy", npy_bytes("|u1", "(2, 1, 2)", "\1\2\3\4"));
  const auto task_of = [&](const std::string& shape, const std::vector<float>& labels) {
    folder.write("labels.npy", npy_bytes("<f4", shape, raw(labels)));
    return open_dataset(folder.path()).task();
  };
  CHECK(task_of("(2,)", {0, 1}) == Task::classes);
  CHECK(task_of("(2, 2)", {0, 1, 1, 0}) == Task::classes);
  CHECK(task_of("(2, 2)", {0, 1, 1, 1}) == Task::tags);
  CHECK(task_of("(2,)", {0.5F, 1}) == Task::values);
  CHECK(task_of("(2, 1, 2)", {0, 1, 1, 0}) == Task::masks);
}

TEST_CASE("arrays have no groups, and do not pretend to") {
  const TempFolder folder;
  folder.write("images.npy", npy_bytes("|u1", "(2, 1, 1)", "\1\2"));
  folder.write("labels.npy", npy_bytes("|u1", "(2,)", "\1\2"));
  CHECK(open_dataset(folder.path()).size() == 2);
  check_error([&] { open_dataset(folder.path(), Split::train, {.labels = {.group_column = "patient"}}); },
              {"--group-column needs"});
}

TEST_CASE("a path that holds no data says what was expected") {
  const TempFolder folder;
  check_error([&] { find_splits(folder.path()); }, {"holds no data", "images.npy"});
  check_error([&] { find_splits(folder / "absent"); }, {"absent", "No such file"});
  check_error([&] { find_splits(folder.write("data.zip", "PK")); }, {"data.zip", "Unpack"});
}

}  // namespace
}  // namespace reelgrad::testing
