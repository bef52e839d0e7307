#include "train/src/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cmath>

#include "distributed/src/collectives.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* model_name = "model.safetensors";
constexpr const char* best_name = "best.safetensors";
constexpr const char* metrics_name = "metrics.csv";
constexpr const char* report_name = "report.html";
constexpr std::string_view metrics_header =
    "epoch,train_loss,val_loss,val_accuracy,seconds,val_balanced_accuracy\n";

bool file_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// That of version 0.1 is shorter.
bool is_bare_header(const std::filesystem::path& metrics) {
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
  for (const char* name : {checkpoint_name, model_name, best_name, metrics_name, report_name}) {
    remove_unfinished_writes(path_ / name);
  }
}

std::filesystem::path RunFolder::checkpoint_in(const std::filesystem::path& folder) {
  return folder / checkpoint_name;
}

bool RunFolder::has_checkpoint() const { return file_exists(checkpoint()); }

void RunFolder::start_afresh(bool overwrite) const {
  for (const char* name : {checkpoint_name, model_name, best_name, report_name, metrics_name}) {
    if (!file_exists(path_ / name)) continue;
    std::error_code error;
    // A run that ended before its first checkpoint leaves the header alone.
    if (name == metrics_name && is_bare_header(path_ / name)) continue;
    check_file(overwrite, path_, "holds {} of an earlier run; use {}overwrite or another folder", name,
               has_checkpoint() ? "resume, " : "");
    std::filesystem::remove(path_ / name, error);
    check_file(!error, path_ / name, "cannot remove: {}", error.message());
  }
  write_metrics({});  // finds a folder that cannot be written before any time is spent
}

void RunFolder::write_metrics(const std::vector<nn::EpochMetrics>& history) const {
  std::string text(metrics_header);
  for (const nn::EpochMetrics& row : history) {
    text += fmt::format(
        "{},{:.6f},{:.6f},{:.6f},{:.3f},{}\n", row.epoch, row.train_loss, row.val_loss, row.val_accuracy,
        row.seconds,
        std::isnan(row.val_balanced_accuracy) ? "" : fmt::format("{:.6f}", row.val_balanced_accuracy));
  }
  write_file(path_ / metrics_name, text);
}

void RunFolder::write_best(const nn::Classifier& classifier) const {
  nn::save_classifier(classifier, path_ / best_name);
}

void RunFolder::write_results(const ReportContent& results) const {
  nn::save_classifier(results.classifier, path_ / model_name);
  write_metrics(results.history);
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
