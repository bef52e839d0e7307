#include "run_notes.h"

#include <reelgrad/data/image.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace reelgrad::cli {
namespace {

// Version 0.2 noted how it decoded, and the images that it trained and validated on.
constexpr const char* decoding_note = "decoding";
constexpr const char* trained_note = "training fingerprints";
constexpr const char* held_out_note = "validation fingerprints";

constexpr const char* trained_before_note = "trained before";
constexpr const char* validated_before_note = "validated before";
// Each title ends with a zero byte, and a named group is two hashes.
constexpr const char* group_titles_note = "group titles before";
constexpr const char* named_groups_note = "named groups before";
constexpr const char* unnamed_groups_note = "unnamed groups before";

/// Makes the notes of an earlier version say in today's terms what that version did.
void upgrade_notes(Metadata& notes) {
  const bool first = !notes.contains(decoding_note);
  notes[version_note] = first ? "0.1" : "0.2";
  if (!first) return;
  notes["--skip-damaged"] = "true";  // for the kinds that it passed over; the checkpoint notices any other
  for (const char* flag : {"--epochs", "--max-steps", "--batch-size", "--seed"}) {
    if (notes.contains(flag) && notes[flag].starts_with('0'))  // it read "010" as octal
      notes[flag] = std::to_string(std::strtoull(notes[flag].c_str(), nullptr, 0));
  }
}

void check_first_release_could_read(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string bytes = content.str();
  const bool whole_png =
      bytes.starts_with("\x89PNG") && bytes.rfind("IEND\xae\x42\x60\x82") != std::string::npos;
  if (!whole_png && !bytes.starts_with("\xff\xd8"))
    throw FileError(path.string() + ": version 0.1, which began this run, could not read it");
}

template <class T = std::uint64_t>
std::vector<T> noted_hashes(const Metadata& notes, const char* note) {
  const std::string text = note_or(notes, note);
  std::vector<T> values(text.size() / sizeof(T));
  std::copy_n(text.data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
  return values;
}

template <class T>
std::string bytes_of_hashes(const std::set<T>& values) {
  std::string bytes;
  for (const T& value : values) bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  return bytes;
}

}  // namespace

std::optional<Metadata> read_notes(const std::filesystem::path& out,
                                   const std::shared_ptr<distributed::ProcessGroup>& processes) {
  std::optional<Metadata> notes = nn::checkpoint_notes(out, processes);
  if (notes && notes->contains(init_note) && !notes->contains(version_note)) upgrade_notes(*notes);
  return notes;
}

Metadata notes_beside(const std::filesystem::path& model) {
  if (model.filename() != "model.safetensors" && model.filename() != "best.safetensors") return {};
  return read_notes(model.parent_path()).value_or(Metadata());
}

std::string note_or(const Metadata& notes, const char* name, const std::string& otherwise) {
  return notes.contains(name) ? notes.at(name) : otherwise;
}

DataArguments data_of_run(const Metadata& notes) {
  return {.path = note_or(notes, "--data"),
          .skip_damaged = notes.contains("--skip-damaged"),
          .labels = {note_or(notes, "--labels"), note_or(notes, "--file-column"),
                     note_or(notes, "--label-column"), note_or(notes, "--split-column"),
                     note_or(notes, "--group-column")}};
}

void read_as_run(const Metadata& notes, DataOptions& options) {
  const std::string version = note_or(notes, version_note, this_version);
  if (version == this_version) return;
  ImageSet& images = options.earlier_run.emplace();
  for (const char* note : {trained_note, held_out_note}) images.add(noted_hashes(notes, note));
  if (version != "0.1") return;
  options.decode_image = [](const std::filesystem::path& path, std::int64_t) {
    Tensor image = decode_image(path, {.full_depth = false});
    check_first_release_could_read(path);
    return image;
  };
}

void note_history(Metadata& notes, const ImageHistory& history) {
  notes[trained_before_note] = history.trained.text();
  notes[validated_before_note] = history.validated.text();
  const GroupHistory& groups = history.groups;
  if (groups.titles.empty()) return;
  std::string& titles = notes[group_titles_note] = "";
  for (const std::string& title : groups.titles) titles += title + '\0';
  notes[named_groups_note] = bytes_of_hashes(groups.all_named());
  notes[unnamed_groups_note] = bytes_of_hashes(groups.unnamed);
}

ImageHistory noted_history(const Metadata& notes) {
  ImageHistory history = {ImageSet(note_or(notes, trained_before_note)),
                          ImageSet(note_or(notes, validated_before_note))};
  GroupHistory& groups = history.groups;
  std::istringstream titles(note_or(notes, group_titles_note));
  for (std::string title; std::getline(titles, title, '\0');) groups.titles.insert(title);
  for (const auto& group : noted_hashes<GroupHistory::Group>(notes, named_groups_note))
    groups.named.insert(group);
  for (const std::uint64_t image : noted_hashes(notes, unnamed_groups_note)) groups.unnamed.insert(image);
  return history;
}

ImageHistory history_of_earlier_run(const Metadata& notes, const Preprocessing& input) {
  ImageHistory history;
  history.trained.add(noted_hashes(notes, trained_note));
  history.validated.add(noted_hashes(notes, held_out_note));
  const DataArguments data = data_of_run(notes);
  if (!history.trained.empty() || !std::filesystem::exists(data.path)) return history;

  // Version 0.1 noted no images, so its split is drawn again.
  DataOptions options = picture_options();
  options.on_damaged = [](const FileError&) {};
  options.cache_bytes = 0;
  options.image_size = {input.image_shape[1], input.image_shape[2]};
  options.validation_fraction = std::stod(note_or(notes, "--val-fraction", "0.1"));
  options.seed = std::stoull(note_or(notes, "--seed", "0"));
  read_as_run(notes, options);
  const TrainingData split = open_training_data(data.path, options);
  history.trained.add(split.train);
  history.validated.add(split.validation);
  return history;
}

}  // namespace reelgrad::cli
