#include <fmt/format.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>
#include <reelgrad/ops/softmax.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>
#include <span>

#include "commands.h"
#include "json_output.h"

namespace reelgrad::cli {
namespace {

struct Prediction {
  std::string file;
  std::string error = {};
  /// Classes with their probabilities, likeliest first.
  std::vector<std::pair<size_t, double>> top = {};
};

/// The files, with each folder replaced by its pictures.
std::vector<std::string> pictures_to_predict(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code unreadable;
    const bool folder = std::filesystem::is_directory(path, unreadable);
    const size_t before = files.size();
    if (!folder) files.push_back(path);
    for (const std::filesystem::path& name :
         folder ? find_pictures(path) : std::vector<std::filesystem::path>()) {
      files.push_back(path / name);
    }
    if (files.size() == before) throw FileError(path + ": holds no pictures");
  }
  return files;
}

std::vector<Prediction> predict_batch(const nn::Classifier& classifier, std::span<const std::string> files,
                                      size_t top) {
  std::vector<Prediction> results(files.size());
  const Shape& shape = classifier.preprocessing.image_shape;
  const TupleDataset pictures(std::ssize(files), [&](std::int64_t i) -> std::vector<Tensor> {
    results[i].file = files[i];
    try {
      return {decode_image(files[i], {.target_side = std::max(shape[1], shape[2])})};
    } catch (const FileError& error) {
      results[i].error = error.what();
      return {zeros(shape)};
    }
  });
  const TupleLoader loader(
      pictures, {.batch_size = pictures.size(), .fields = {{FieldKind::image, classifier.preprocessing}}});
  const auto guard = no_grad();
  const Tensor probabilities = softmax((*classifier.model)(loader.epoch(0).batch(0)[0]), 1);
  for (std::int64_t i = 0; i < pictures.size(); ++i) {
    if (!results[i].error.empty()) continue;
    const std::vector<double> row = probabilities.select(0, i).to_vector<double>();
    std::vector<size_t> order(row.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return row[a] > row[b]; });
    for (const size_t index : std::span(order.data(), top)) results[i].top.emplace_back(index, row[index]);
  }
  return results;
}

std::string as_text(const Prediction& result, const std::vector<std::string>& classes) {
  std::string text = result.error.empty() ? printable(result.file) + '\n' : "";
  for (const auto& entry : result.top)
    text += fmt::format("  {:6.2f}%  {}\n", 100 * entry.second, printable(classes[entry.first]));
  return text;
}

/// An element of the list, indented.
std::string as_json(const Prediction& result, const std::vector<std::string>& classes) {
  Json object = {{"file", result.file}};
  if (!result.error.empty()) object["error"] = result.error;
  for (const auto& entry : result.top) {
    object["predictions"].push_back(
        {{"class", classes[entry.first]}, {"index", entry.first}, {"probability", entry.second}});
  }
  const std::string list = json_text(Json::array({object}));
  return list.substr(1, list.size() - 3);
}

std::string csv_header(size_t top) {
  std::vector<std::string> cells = {"file", "class", "probability"};
  for (size_t rank = 2; rank <= top; ++rank) {
    cells.insert(cells.end(), {fmt::format("class_{}", rank), fmt::format("probability_{}", rank)});
  }
  cells.emplace_back("error");
  return csv_line(cells);
}

std::string as_csv(const Prediction& result, const std::vector<std::string>& classes, size_t top) {
  std::vector<std::string> cells = {result.file};
  for (const auto& entry : result.top)
    cells.insert(cells.end(), {classes[entry.first], fmt::format("{:.6f}", entry.second)});
  cells.resize(1 + 2 * top);
  cells.push_back(result.error);
  return csv_line(cells);
}

/// Grows under another name, and replaces the file only once it is whole.
class GrowingFile {
 public:
  explicit GrowingFile(const std::string& path)
      : path_(path), partial_(fmt::format("{}.partial-{}", path, getpid())) {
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
  const nn::Classifier classifier = nn::load_classifier(model_file(arguments.model));
  if (!classifier.preprocessing.pixel_scale) {
    throw ArgumentError(
        "the model was trained on arrays that are not pixels from 0 to 255 or 0 to 1, so the scale that "
        "pictures should "
        "have is unknown. Train on plain pixels, or score such arrays with eval");
  }
  const std::vector<std::string>& classes = classifier.classes;
  const std::vector<std::string> files = pictures_to_predict(arguments.images);
  const size_t top = std::min<size_t>(arguments.top.value_or(arguments.csv ? 1 : 5), classes.size());
  std::optional<GrowingFile> csv_file;
  if (arguments.csv && !arguments.csv->empty() && *arguments.csv != "-") csv_file.emplace(*arguments.csv);
  const auto write = [&](const std::string& text) {
    if (csv_file) return csv_file->write(text);
    std::cout << text;
  };

  const Shape& shape = classifier.preprocessing.image_shape;
  const size_t batch_size = std::clamp<std::int64_t>((1 << 20) / (shape[1] * shape[2]), 1, 128);
  size_t done = 0, failed = 0;
  write(arguments.csv ? csv_header(top) : arguments.json ? "[" : "");
  while (done < files.size()) {
    for (const Prediction& result : predict_batch(
             classifier, std::span(files).subspan(done, std::min(batch_size, files.size() - done)), top)) {
      if (!result.error.empty()) warn(result.error);
      failed += result.error.empty() ? 0 : 1;
      write(arguments.csv    ? as_csv(result, classes, top)
            : arguments.json ? (done > 0 ? "," : "") + as_json(result, classes)
                             : as_text(result, classes));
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
