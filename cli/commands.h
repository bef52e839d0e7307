#pragma once

// What each command is told. Commands return the exit status, and throw for errors.

#include <reelgrad/data/data_files.h>
#include <reelgrad/io/printable.h>
#include <reelgrad/train/train.h>

namespace reelgrad::cli {

struct DataArguments {
  std::string path;
  bool skip_damaged = false;
  std::int64_t cache_mb = 1024;
  LabelOptions labels;
  bool new_groups = false;
};

struct ModelArguments {
  /// A model file, the folder of a run, or an ONNX file.
  std::string path;
  bool best = false;
  /// For an ONNX file.
  std::vector<double> mean = {}, std = {};
  bool bgr = false;
  std::string task = {};
};

struct TrainArguments {
  DataArguments data;
  std::string model;
  std::string task;
  std::string image_size;
  std::string fit;
  std::vector<double> mean;
  std::vector<double> std;
  double validation_fraction = 0.1;
  bool bgr = false;
  std::string features;
  std::string init;
  bool freeze = false;
  std::vector<std::string> augment;
  bool distributed = false;
  double rank_timeout = 60;
  nn::TrainOptions options;

  /// Whether `model` is a file rather than the name of a ready-made one.
  bool is_onnx() const;
};

struct EvalArguments {
  ModelArguments model;
  DataArguments data;
  std::string split;
  std::string report;
  bool json = false;
};

struct PredictArguments {
  ModelArguments model;
  std::vector<std::string> images;
  std::optional<std::int64_t> top;
  /// Empty or "-" for standard output.
  std::optional<std::string> csv;
  /// The folder for masks.
  std::string out;
  bool json = false;
};

int run_train(const TrainArguments& arguments);
int run_eval(const EvalArguments& arguments);
int run_predict(const PredictArguments& arguments);
int run_export(const ModelArguments& model, const std::string& out, bool with_preprocessing);
int run_info(const ModelArguments& model);

using DistributedCommand = std::function<int(std::shared_ptr<distributed::ProcessGroup> processes)>;
/// Runs `command` as one rank of an MPI job, on its share of the cores if `threads` is 0. An error ends the
/// job.
int run_distributed(int threads, bool resume, double rank_timeout, const DistributedCommand& command);
/// The signal that has asked training to stop, or 0.
int received_stop_signal();
/// For training without `--distributed`: throws, or warns, if mpirun has started several such processes.
void check_not_one_of_ranks();

std::filesystem::path model_file(const ModelArguments& model);
bool is_onnx_path(const std::filesystem::path& path);
/// Says on standard error what it found in an ONNX file.
nn::Classifier load_model(const ModelArguments& model);

/// Reads pictures as the flags say, and counts in `skipped` those that it leaves out.
DataOptions data_options(const DataArguments& arguments, std::int64_t& skipped);
void report_skipped(std::int64_t skipped);

/// Writes "reelgrad: MESSAGE" to standard error.
void warn(const std::string& message);

}  // namespace reelgrad::cli
