#include "train/src/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cmath>

#include "distributed/src/collectives.h"
#include "train/src/group_file.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* model_name = "model.safetensors";
constexpr const char* best_name = "best.safetensors";
constexpr const char* metrics_name = "metrics.csv";
constexpr const char* report_name = "report.html";
constexpr const char* new_checkpoint_name = ".checkpoint.safetensors.new";
// Empty if the new run has no best epoch yet.
constexpr const char* new_best_name = ".best.safetensors.new";
constexpr std::string_view metrics_header =
    "epoch,train_loss,val_loss,val_accuracy,seconds,val_balanced_accuracy\n";

bool file_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// What versions 0.1 and 0.2 left of a run that ended before its first checkpoint. That of 0.1 is shorter.
bool is_bare_header(const std::filesystem::path& metrics) {
  if (!file_exists(metrics)) return false;
  const InputFile file(metrics);
  return file.size() > 0 && file.size() <= std::ssize(metrics_header) &&
         metrics_header.starts_with(file.read(0, file.size() - 1));
}

int open_new_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  check_file(!error, path, "cannot create the folder: {}", error.message());
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

}  // namespace

RunFolder::RunFolder(const std::filesystem::path& path) : path_(path), lock_(open_new_folder(path)) {
  // Any other failure is a file system without locks, which is no reason not to train.
  const bool in_use = ::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  check_file(!in_use, path_, "another run is writing to this folder");
  for (const char* name : {checkpoint_name, model_name, best_name, metrics_name, report_name, group_file_name,
                           new_checkpoint_name, new_best_name})
    remove_unfinished_writes(path_ / name);
  if (file_exists(path_ / new_checkpoint_name)) move_new_run_in();
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (!file_exists(path_ / new_checkpoint_name)) std::filesystem::remove(path_ / new_best_name, ignored);
}

std::filesystem::path RunFolder::checkpoint_in(const std::filesystem::path& folder) {
  return folder / (file_exists(folder / new_checkpoint_name) ? new_checkpoint_name : checkpoint_name);
}

bool RunFolder::has_checkpoint() const { return !is_new_ && file_exists(checkpoint()); }

void RunFolder::start_afresh(bool overwrite) {
  const bool never_saved = is_bare_header(path_ / metrics_name);
  for (const char* name :
       {checkpoint_name, model_name, best_name, report_name, metrics_name, group_file_name}) {
    const bool is_litter = never_saved && (name == metrics_name || name == best_name);
    check_file(overwrite || is_litter || !file_exists(path_ / name), path_,
               "holds {} of an earlier run; use {}overwrite or another folder", name,
               has_checkpoint() ? "resume, " : "");
  }
  write_file(path_ / new_best_name, "");  // finds a folder that cannot be written before any time is spent
  is_new_ = true;
}

/// It may be cut short at any point, and run again.
void RunFolder::move_new_run_in() const {
  namespace fs = std::filesystem;
  try {
    for (const char* name : {model_name, metrics_name, report_name, group_file_name})
      fs::remove(path_ / name);
    if (file_exists(path_ / new_best_name)) fs::rename(path_ / new_best_name, path_ / best_name);
    if (file_exists(path_ / best_name) && fs::is_empty(path_ / best_name)) fs::remove(path_ / best_name);
    fs::rename(path_ / new_checkpoint_name, path_ / checkpoint_name);
  } catch (const fs::filesystem_error& error) {
    fail_file(error.path1(), "cannot replace: {}", error.code().message());
  }
}

void RunFolder::write_metrics(const std::vector<nn::EpochMetrics>& history, Task task) const {
  std::string text = task == Task::classes
                         ? std::string(metrics_header)
                         : fmt::format("epoch,train_loss,val_loss,seconds,val_{}\n", nn::score_name(task));
  for (const nn::EpochMetrics& row : history) {
    text += fmt::format("{},{:.6f},{:.6f},", row.epoch, row.train_loss, row.val_loss);
    if (task == Task::classes) text += fmt::format("{:.6f},", row.val_accuracy);
    text += fmt::format("{:.3f},{}\n", row.seconds,
                        std::isnan(row.val_score) ? ""
                        : task == Task::values    ? fmt::format("{:.7g}", row.val_score)
                                                  : fmt::format("{:.6f}", row.val_score));
  }
  write_file(path_ / metrics_name, text);
}

void RunFolder::write_best(const nn::Classifier& classifier) const {
  nn::save_classifier(classifier, path_ / (is_new_ ? new_best_name : best_name));
}

StateDict RunFolder::read_best() const { return load(path_ / best_name); }

void RunFolder::write_checkpoint(const Checkpoint& checkpoint) {
  save_checkpoint(checkpoint, path_ / (is_new_ ? new_checkpoint_name : checkpoint_name));
  if (std::exchange(is_new_, false)) move_new_run_in();
}

void RunFolder::write_groups(const nn::Classifier& classifier) {
  if (!std::exchange(has_groups_, true)) write_group_file(classifier.learnt->images.groups, path_);
}

void RunFolder::write_results(const ReportContent& results) const {
  nn::save_classifier(results.classifier, path_ / model_name);
  write_metrics(results.history, results.classifier.task);
  write_file(path_ / report_name, report_html(results));
}

}  // namespace detail

std::optional<Metadata> nn::checkpoint_notes(const std::filesystem::path& out,
                                             const std::shared_ptr<distributed::ProcessGroup>& processes) {
  distributed::ProcessGroup& group = processes ? *processes : *detail::lone_process();
  const std::filesystem::path path = detail::RunFolder::checkpoint_in(out);
  bool exists = group.rank() == 0 && detail::file_exists(path);
  Metadata notes;
  detail::fail_together(group, [&] {
    if (exists) notes = detail::load_checkpoint(path).notes;
  });
  detail::broadcast_value(group, exists);
  if (!exists) return {};
  return detail::broadcast_texts(group, notes);
}

}  // namespace reelgrad
