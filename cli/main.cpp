// The flags of the reelgrad program.

#include <reelgrad/core/runtime.h>
#include <reelgrad/nn/models.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "commands.h"
#include "run_notes.h"

namespace reelgrad::cli {
namespace {

// The flags in this group decide the result, so checkpoints remember them.
constexpr const char* settings_group = "Settings, which --resume remembers";

CLI::Range at_least_one() { return {std::int64_t{1}, std::int64_t{1} << 40, "POSITIVE"}; }

/// A mistyped name then cannot replace a picture or a model.
CLI::Validator ends_in(const std::string& extension) {
  return {[extension](const std::string& name) {
            const bool fits = std::filesystem::path(CLI::detail::to_lower(name)).extension() == extension;
            return fits || (extension == ".csv" && (name.empty() || name == "-"))
                       ? ""
                       : name + " does not end in " + extension;
          },
          ""};
}

CLI::Validator task_name() {
  return CLI::IsMember(std::vector<std::string>{"classes", "tags", "values", "masks"});
}

CLI::Validator model_name_or_file() {
  std::vector<std::string> names = nn::model_names();
  names.emplace_back("unet");
  const CLI::Validator ready_made = CLI::IsMember(names);
  return {[ready_made](std::string& name) {
            std::error_code absent;
            const bool file = CLI::detail::to_lower(name).ends_with(".onnx") ||
                              std::filesystem::is_regular_file(name, absent);
            return file ? "" : ready_made(name);
          },
          ready_made.get_description() + " or FILE.onnx"};
}

bool takes_integer(const CLI::Option* flag) {
  return flag->get_type_name().starts_with("INT") || flag->get_type_name().starts_with("UINT");
}

/// The parser would read "010" as octal.
void read_integers_as_decimal(CLI::App& command) {
  for (CLI::Option* flag : command.get_options(takes_integer)) {
    flag->transform([](const std::string& text) {
      const bool digits = !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
      return digits ? text.substr(std::min(text.find_first_not_of('0'), text.size() - 1)) : text;
    });
  }
}

CLI::Option* add_model_flags(CLI::App& command, ModelArguments& model) {
  command.add_flag("--best", model.best, "Take the run's best epoch, rather than its last");
  return command.add_option("model", model.path, "A model file, or the folder of a run");
}

/// For the commands that also run ONNX files.
void add_runnable_model_flags(CLI::App& command, ModelArguments& model) {
  add_model_flags(command, model)
      ->required()
      ->description("A model file, the folder of a run, or an ONNX file");
  const auto add_list = [&](const char* name, std::vector<double>& values, const char* help) {
    command.add_option(name, values, help)->delimiter(',')->allow_extra_args(false);
  };
  add_list("--mean", model.mean, "For an ONNX file: of pixels from 0 to 1, per channel");
  add_list("--std", model.std, "Their standard deviation, likewise");
  command.add_flag("--bgr", model.bgr, "The ONNX file takes blue first, though it does not show that");
  command.add_option("--task", model.task, "What its outputs are, if no activation shows that")
      ->check(task_name());
}

void add_data_flags(CLI::App& command, DataArguments& data, const std::string& group) {
  command
      .add_option("--data", data.path,
                  "Pictures in a folder per class, with a CSV of labels or beside masks; or IDX, CIFAR-10 or "
                  "NumPy files")
      ->type_name("PATH")
      ->group(group);
  command
      .add_option("--labels", data.labels.file, "The CSV or TSV file that labels the pictures under --data")
      ->type_name("FILE")
      ->group(group);
  const auto add_column = [&](const char* name, std::string& column, const char* help) {
    command.add_option(name, column, help)->type_name("COLUMN")->group(group);
  };
  add_column("--file-column", data.labels.file_column, "The title or number of its column of file names");
  add_column("--label-column", data.labels.label_column,
             "That of its column of labels, or several with commas");
  add_column("--split-column", data.labels.split_column,
             "That of its column of train, val and test; or none");
  add_column(
      "--group-column", data.labels.group_column,
      "That of its column of patients or the like, which no split divides; default the model's; or none");
  command
      .add_flag("--new-groups", data.new_groups,
                "The model has not trained on these groups, whatever their names")
      ->group(group);
  command
      .add_flag("--skip-damaged", data.skip_damaged,
                "Leave out pictures that are missing or cannot be read, and count them")
      ->group(group);
  command
      .add_option("--cache-mb", data.cache_mb,
                  "MiB of resized pictures and frozen features to keep in memory; the rest stream")
      ->check(CLI::Range(0, 1 << 30).description(""))
      ->capture_default_str();
}

void add_train_flags(CLI::App& command, TrainArguments& train) {
  nn::TrainOptions& options = train.options;
  command.add_option("--out", options.out, "The folder for the model, checkpoint, metrics and report")
      ->type_name("DIR")
      ->required();
  CLI::Option* resume =
      command.add_flag("--resume", options.resume, "Continue from the checkpoint in DIR, if there is one");
  command.add_flag("--overwrite", options.overwrite, "Replace an earlier run in DIR")->excludes(resume);
  command.add_flag("--distributed", train.distributed, "Share each batch among the ranks that mpirun starts");
  command
      .add_option("--rank-timeout", train.rank_timeout,
                  "With --distributed, end if a rank is frozen or cut off for this long")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(CLI::Range(1.0, 1e9));
  add_data_flags(command, train.data, settings_group);

  command.option_defaults()->group(settings_group);
  command.add_option("--model", train.model, "A ready-made architecture, or an ONNX file to fine-tune")
      ->check(model_name_or_file());
  command
      .add_option("--task", train.task, "What to learn about a picture; default what the data plainly shows")
      ->check(task_name());
  command
      .add_option("--epochs", options.epochs, "Passes over the data; default 10, and up to 30 for few images")
      ->check(at_least_one());
  command
      .add_option("--max-steps", options.max_steps,
                  "The length of the run in steps; with --epochs, an early stop that can be resumed")
      ->check(at_least_one());
  command.add_option("--patience", options.patience, "Stop once this many epochs have followed the best one")
      ->check(at_least_one());
  command.add_flag("--balance", options.balance, "Correct for uneven classes, so that rare ones are found");
  command.add_option("--batch-size", options.batch_size, "Default 128, and down to 16 for few images")
      ->check(at_least_one());
  command
      .add_option("--optimizer", options.optimizer,
                  "Default sgd, with Nesterov momentum; adamw to fine-tune a whole model")
      ->check(CLI::IsMember(std::vector<std::string>{"sgd", "adam", "adamw", "rmsprop"}));
  command.add_option("--lr", options.lr, "The peak learning rate; default up to 0.05 for sgd, or else 0.001");
  command.add_option("--backbone-lr", options.backbone_lr,
                     "That of all but the last layer; default --lr, or a tenth of it for ONNX");
  command.add_option("--weight-decay", options.weight_decay, "Default 0.0005, or 0.01 for adamw");
  command.add_option("--label-smoothing", options.label_smoothing, "From 0 to 1")->capture_default_str();
  command
      .add_option("--image-size", train.image_size,
                  "SIDE or HEIGHTxWIDTH; default the data's, and at most 64 for pictures")
      ->type_name("SIZE");
  command.add_option("--fit", train.fit, "For pictures of another aspect ratio; default stretch")
      ->check(CLI::IsMember(std::vector<std::string>{"stretch", "pad", "crop"}));
  command
      .add_option("--mean", train.mean,
                  "Of pixels from 0 to 1, per channel; default the pretrained model's, or the data's")
      ->delimiter(',');
  command.add_option("--std", train.std, "Their standard deviation, likewise")->delimiter(',');
  command.add_flag("--bgr", train.bgr, "The ONNX file takes blue first, though it does not show that");
  command.add_option("--features", train.features, "The value of the ONNX graph to put a new head on")
      ->type_name("NAME");
  const std::vector<std::string> changes = {"flip",  "crop",  "erase", "vflip", "rotate",
                                            "scale", "color", "all",   "none",  ""};
  command
      .add_option("--augment", train.augment,
                  "Random changes to images; all, or naming none, means flip,crop,erase")
      ->check(CLI::IsMember(changes).description(""))
      ->type_name("{flip,crop,erase,vflip,rotate,scale,color,all,none}")
      ->delimiter(',')
      ->expected(0, -1);
  command
      .add_option("--val-fraction", train.validation_fraction,
                  "Held out of each class, unless the data has a split")
      ->capture_default_str();
  command.add_option("--seed", options.seed, "For weights, order, augmentation and the split")
      ->capture_default_str();
  command.add_option("--init", train.init, "Fine-tune these safetensors weights, from reelgrad or PyTorch")
      ->type_name("WEIGHTS");
  command.add_flag("--freeze", train.freeze, "Train only the head of a pretrained model");
  command.add_flag("--sync-batch-norm", options.sync_batch_norm,
                   "With --distributed, normalise over the whole batch rather than each rank's share");
  command.option_defaults()->group("Options");
}

/// Fills in the settings that a resumed run leaves out, and notes all of them for the next checkpoint.
void remember_settings(CLI::App& command, TrainArguments& train) {
  nn::TrainOptions& options = train.options;
  const Metadata earlier =
      options.resume ? read_notes(options.out, options.processes).value_or(Metadata()) : Metadata();
  for (CLI::Option* flag :
       command.get_options([](CLI::Option* any) { return any->get_group() == settings_group; })) {
    const std::string name = flag->get_name();
    if (flag->count() == 0 && earlier.contains(name)) flag->add_result(earlier.at(name))->run_callback();
    if (flag->count() == 0) continue;
    const std::string value = CLI::detail::join(flag->results(), ",");
    const bool is_path = (name == "--data" || name == "--init" || (name == "--labels" && value != "none") ||
                          (name == "--model" && train.is_onnx())) &&
                         !value.empty();
    options.notes[name] = is_path ? std::filesystem::absolute(value).string() : value;
  }
  for (const auto& note : earlier) {
    if (!note.first.starts_with("--")) options.notes.insert(note);
  }
  options.notes.emplace(version_note, this_version);
  if (options.epochs) options.notes.erase("--max-steps");  // only where this call stops
  if (train.augment == std::vector<std::string>{""}) train.augment = {"all"};
  if (train.data.path.empty()) throw CLI::RequiredError("--data");
  if (train.model.empty()) throw CLI::RequiredError("--model");
  if (options.out.empty()) throw CLI::RequiredError("--out");
}

int run(int argc, char** argv) {
  CLI::App app("Trains models of pictures on a CPU, and puts them to use.", "reelgrad");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(0, 1);
  int threads = 0;
  const auto add_command = [&](const char* name, const char* help, const std::string& example) {
    CLI::App* command = app.add_subcommand(name, help)->footer("Example: reelgrad " + example);
    command->add_option("--threads", threads, "Default all cores; the results do not depend on it")
        ->check(CLI::Range(1, 1024));
    return command;
  };

  TrainArguments train;
  CLI::App* train_command =
      add_command("train", "Train a model on your data",
                  "train --data photos --model resnet20 --augment flip,crop --out runs/photos");
  add_train_flags(*train_command, train);

  EvalArguments eval;
  CLI::App* eval_command = add_command("eval", "Score a model, in all and for each class",
                                       "eval runs/photos --best --data photos --split validation");
  add_runnable_model_flags(*eval_command, eval.model);
  add_data_flags(*eval_command, eval.data, "Options");
  eval_command
      ->add_option(
          "--split", eval.split,
          "validation is what the run held out. Default the data's own, its test split, or all unseen")
      ->check(CLI::IsMember(std::vector<std::string>{"train", "validation", "test"}));
  eval_command->add_option("--report", eval.report, "Write a page of the scores and the mistakes")
      ->check(ends_in(".html"))
      ->type_name("FILE.html");
  eval_command->add_flag("--json", eval.json, "Print JSON");

  PredictArguments predict;
  CLI::App* predict_command =
      add_command("predict", "Run a model on pictures", "predict runs/photos cat.jpg dog.png");
  add_runnable_model_flags(*predict_command, predict.model);
  predict_command->add_option("images", predict.images, "Pictures, or folders of them")->required();
  predict_command->add_option("--top", predict.top, "How many classes to show; default 5, or 1 with --csv")
      ->check(at_least_one());
  predict_command->add_option("--out", predict.out, "The folder for a model's masks")->type_name("DIR");
  CLI::Option* json = predict_command->add_flag("--json", predict.json, "Print JSON");
  predict_command
      ->add_option_function<std::vector<std::string>>(
          "--csv", [&](const std::vector<std::string>& name) { predict.csv = name.empty() ? "" : name[0]; },
          "Write a row per picture to this file, or else print them")
      ->expected(0, 1)
      ->allow_extra_args(false)
      ->check(ends_in(".csv"))
      ->type_name("[FILE.csv]")
      ->excludes(json);

  ModelArguments model;
  std::string onnx;
  CLI::App* export_command = add_command("export", "Write a model as ONNX", "export runs/photos photos.onnx");
  add_model_flags(*export_command, model)->required();
  export_command->add_option("out", onnx, "The file to write: normalised images [N, C, H, W] to logits")
      ->required();
  bool with_preprocessing = false;
  export_command->add_flag("--with-preprocessing", with_preprocessing,
                           "Take bytes [N, H, W, C] of any size, and give what predict gives");

  CLI::App* info_command =
      add_command("info", "Describe this machine's set-up, and a model", "info runs/photos");
  add_model_flags(*info_command, model);
  for (CLI::App* command : app.get_subcommands({})) read_integers_as_decimal(*command);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw CLI::RequiredError("A command (train, eval, predict, export or info)");
    if (supported_isas().back() == Isa::scalar)
      warn(
          "warning: no vector kernels (AVX2, SSE4, NEON) run on this processor, so it uses slow scalar ones");
    if (train.distributed) {
      return run_distributed(threads, train.options.resume, train.rank_timeout,
                             [&](std::shared_ptr<distributed::ProcessGroup> processes) {
                               train.options.processes = std::move(processes);
                               remember_settings(*train_command, train);
                               return run_train(train);
                             });
    }
    if (train_command->parsed()) check_not_one_of_ranks();
    if (train_command->parsed()) remember_settings(*train_command, train);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (threads > 0) set_num_threads(threads);
  if (train_command->parsed()) return run_train(train);
  if (eval_command->parsed()) return run_eval(eval);
  if (predict_command->parsed()) return run_predict(predict);
  return export_command->parsed() ? run_export(model, onnx, with_preprocessing) : run_info(model);
}

}  // namespace
}  // namespace reelgrad::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a file-size limit is then an error like a full disk
  try {
    const int status = reelgrad::cli::run(argc, argv);
    if (!std::cout.flush()) throw reelgrad::FileError("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    reelgrad::cli::warn(std::string("error: ") + error.what());
    return 1;
  }
}
