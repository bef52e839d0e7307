#include "run_notes.h"

#include <reelgrad/data/image.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace reelgrad::cli {
namespace {

constexpr const char* first_decoding = "8 bits, full scale, PNG and JPEG";

/// Makes the notes of version 0.1 say in today's terms what that version did.
void upgrade_notes(Metadata& notes) {
  notes[decoding_note] = first_decoding;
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

}  // namespace

std::string fingerprints_text(const Dataset& dataset) {
  const std::vector<std::uint64_t> values = dataset.fingerprints();
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::uint64_t)};
}

std::vector<std::uint64_t> noted_fingerprints(const Metadata& notes, const char* note) {
  if (!notes.contains(note)) return {};
  const std::string& text = notes.at(note);
  std::vector<std::uint64_t> values(text.size() / sizeof(std::uint64_t));
  std::copy_n(text.data(), values.size() * sizeof(std::uint64_t), reinterpret_cast<char*>(values.data()));
  return values;
}

std::optional<Metadata> read_notes(const std::filesystem::path& out,
                                   const std::shared_ptr<distributed::ProcessGroup>& processes) {
  std::optional<Metadata> notes = nn::checkpoint_notes(out, processes);
  if (notes && notes->contains(init_note) && !notes->contains(decoding_note)) upgrade_notes(*notes);
  return notes;
}

bool has_first_decoding(const Metadata& notes) {
  return notes.contains(decoding_note) && notes.at(decoding_note) == first_decoding;
}

void decode_as_run(const Metadata& notes, bool same_files, DataOptions& options) {
  if (!has_first_decoding(notes)) return;
  options.decode_image = [same_files](const std::filesystem::path& path, std::int64_t) {
    Tensor image = decode_image(path, {.full_depth = false});
    if (same_files) check_first_release_could_read(path);
    return image;
  };
}

}  // namespace reelgrad::cli
