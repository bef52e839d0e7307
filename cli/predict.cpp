#include <fmt/format.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <span>

#include "prediction_format.h"

namespace reelgrad::cli {
namespace {

/// The files, with each folder replaced by its pictures. Their masks keep their places within a folder.
std::vector<Prediction> pictures_to_predict(const PredictArguments& arguments) {
  std::vector<Prediction> pictures;
  std::map<std::string, std::string> picture_of_mask;
  const auto add = [&](const std::string& file, std::filesystem::path name) {
    pictures.push_back({file});
    if (arguments.out.empty()) return;
    const std::string mask = pictures.back().mask = arguments.out / name.replace_extension(".png");
    const std::string& first = picture_of_mask.emplace(mask, file).first->second;
    if (first != file)
      throw ArgumentError(
          fmt::format("the masks of {} and {} would both be {}; predict them apart", first, file, mask));
  };
  for (const std::filesystem::path path : arguments.images) {
    std::error_code unreadable;
    if (!std::filesystem::is_directory(path, unreadable)) {
      add(path, path.filename());
      continue;
    }
    const std::vector<std::filesystem::path> names = find_pictures(path);
    if (names.empty()) throw FileError(path.string() + ": holds no pictures");
    for (const std::filesystem::path& name : names) add(path / name, name);
  }
  return pictures;
}

/// Returns each class's share of the pixels.
std::vector<double> write_mask(const nn::Classifier& classifier, const Tensor& mask,
                               const std::string& path) {
  const std::vector<std::uint8_t> values = nn::mask_values(classifier);
  std::vector<std::uint8_t> pixels = mask.to_vector<std::uint8_t>();
  std::vector<double> shares(values.size());
  for (std::uint8_t& pixel : pixels) ++shares[std::exchange(pixel, values[pixel])];
  for (double& share : shares) share /= static_cast<double>(pixels.size());
  save_mask(tensor(pixels).reshape(mask.shape()), path);
  return shares;
}

void predict_pictures(const nn::Classifier& classifier, std::span<Prediction> results) {
  const Shape& shape = classifier.preprocessing.image_shape;
  const bool masks = classifier.task == Task::masks;
  std::vector<Shape> sizes(results.size());
  const TupleDataset pictures(std::ssize(results), [&](std::int64_t i) -> std::vector<Tensor> {
    try {
      const Tensor image =
          decode_image(results[i].file, {.target_side = masks ? 0 : std::max(shape[1], shape[2])});
      sizes[i] = image.shape();
      return {image};
    } catch (const FileError& error) {
      results[i].error = error.what();
      return {zeros(shape)};
    }
  });
  const TupleLoader loader(
      pictures, {.batch_size = pictures.size(), .fields = {{FieldKind::image, classifier.preprocessing}}});
  const Tensor outputs = nn::predict_batch(classifier, loader.epoch(0).batch(0)[0]);
  for (std::int64_t i = 0; i < pictures.size(); ++i) {
    if (!results[i].error.empty()) continue;
    const Tensor own = outputs.select(0, i);
    results[i].numbers =
        masks ? write_mask(classifier, nn::likeliest_mask(classifier, own, sizes[i][1], sizes[i][2]),
                           results[i].mask)
              : own.to_vector<double>();
  }
}

/// A table of labels must not be lost to a slip of the keyboard.
void check_is_not_other_table(const std::filesystem::path& path) {
  std::string header;
  if (!std::getline(std::ifstream(path, std::ios::binary), header)) return;
  if (header.ends_with('\r')) header.pop_back();
  if (!header.starts_with("file,") || !header.ends_with(",error"))
    throw ArgumentError(path.string() + " is no table that predict wrote, so it is not replaced");
}

/// Grows under another name, and replaces the file only once it is whole.
class GrowingFile {
 public:
  explicit GrowingFile(const std::string& path)
      : path_(path), partial_(fmt::format("{}.partial-{}", path, getpid())) {
    check_is_not_other_table(path_);
    if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path());
    stream_.open(partial_, std::ios::binary);
    check();
  }
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile() { std::remove(partial_.c_str()); }

  void write(const std::string& text) {
    stream_ << text;
    check();
  }
  void finish() {
    stream_.close();
    check();
    std::filesystem::rename(partial_, path_);
  }

 private:
  void check() const {
    if (!stream_)
      throw FileError(
          fmt::format("{}: cannot write: {}", path_.string(), std::generic_category().message(errno)));
  }

  std::filesystem::path path_;
  std::string partial_;
  std::ofstream stream_;
};

}  // namespace

int run_predict(const PredictArguments& arguments) {
  const nn::Classifier classifier = load_model(arguments.model);
  if (!classifier.preprocessing.pixel_scale) {
    throw ArgumentError(
        "the model was trained on arrays that are not pixels from 0 to 255 or 0 to 1, so the scale that "
        "pictures should have is unknown. Train on plain pixels, or score such arrays with eval");
  }
  if (arguments.out.empty() == (classifier.task == Task::masks)) {
    throw ArgumentError(arguments.out.empty()
                            ? "the model gives masks; name a folder for them with --out"
                            : "--out is for masks, but the model gives " + to_string(classifier.task));
  }
  std::vector<Prediction> pictures = pictures_to_predict(arguments);
  const PredictionFormat format(classifier, arguments.top.value_or(arguments.csv ? 1 : 5));
  std::optional<GrowingFile> csv_file;
  if (arguments.csv && !arguments.csv->empty() && *arguments.csv != "-") csv_file.emplace(*arguments.csv);
  const auto write = [&](const std::string& text) {
    if (csv_file) return csv_file->write(text);
    std::cout << (isatty(STDOUT_FILENO) == 1 ? printable(text) : text);
  };

  const Shape& shape = classifier.preprocessing.image_shape;
  const size_t batch_size = std::clamp<std::int64_t>((1 << 20) / (shape[1] * shape[2]), 1, 128);
  size_t done = 0, failed = 0;
  write(arguments.csv ? format.csv_header() : arguments.json ? "[" : "");
  while (done < pictures.size()) {
    const std::span batch = std::span(pictures).subspan(done, std::min(batch_size, pictures.size() - done));
    predict_pictures(classifier, batch);
    for (Prediction& result : batch) {
      if (!result.error.empty()) warn(result.error);
      failed += result.error.empty() ? 0 : 1;
      write(arguments.csv    ? format.csv(result)
            : arguments.json ? (done > 0 ? "," : "") + format.json(result)
                             : format.text(result));
      result = {};
      ++done;
    }
  }
  if (arguments.json) write("\n]\n");
  if (csv_file) {
    csv_file->finish();
    std::cout << fmt::format("wrote {} predictions to {}\n", done - failed, arguments.csv.value_or(""));
  }
  if (failed > 0 && done > 1) warn(fmt::format("{} of {} pictures could not be read", failed, done));
  return failed > 0 ? 1 : 0;
}

}  // namespace reelgrad::cli
