#pragma once

// What the program keeps in a checkpoint's notes, beside the flags under their own names, and what it makes
// of the notes of earlier versions.

#include "commands.h"

namespace reelgrad::cli {

// Of the weights of --init. Every run of the program has it.
inline constexpr const char* init_note = "init fingerprint";
// The version that began the run. It goes on reading its data as that version did.
inline constexpr const char* version_note = "begun by";
inline constexpr const char* this_version = "0.3";

/// `nn::checkpoint_notes`, with those of versions 0.1 and 0.2 upgraded.
std::optional<Metadata> read_notes(const std::filesystem::path& out,
                                   const std::shared_ptr<distributed::ProcessGroup>& processes = {});
/// Those of the run that wrote the model, if its checkpoint lies beside it.
Metadata notes_beside(const std::filesystem::path& model);
std::string note_or(const Metadata& notes, const char* name, const std::string& otherwise = "");

/// The flags by which the run read its data.
DataArguments data_of_run(const Metadata& notes);
/// Makes `options` find, label and decode the run's data as the version that began it did.
void read_as_run(const Metadata& notes, DataOptions& options);

/// What the model had met before the run, which shaped its split.
void note_history(Metadata& notes, const ImageHistory& history);
ImageHistory noted_history(const Metadata& notes);

/// The images that a model of version 0.1 or 0.2 has met, which its file does not say. `input` is the
/// model's.
ImageHistory history_of_earlier_run(const Metadata& notes, const Preprocessing& input);

}  // namespace reelgrad::cli
