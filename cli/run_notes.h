#pragma once

// What the program keeps in a checkpoint's notes, beside the flags under their own names.

#include <reelgrad/train/train.h>

namespace reelgrad::cli {

// Of the images that the run trains on, and of those that it validates on.
inline constexpr const char* trained_note = "training fingerprints";
inline constexpr const char* held_out_note = "validation fingerprints";
std::string fingerprints_text(const Dataset& dataset);
std::vector<std::uint64_t> noted_fingerprints(const Metadata& notes, const char* note);

// Of the weights of --init. Every run of the program has it.
inline constexpr const char* init_note = "init fingerprint";

// How the run decodes pictures.
inline constexpr const char* decoding_note = "decoding";
inline constexpr const char* usual_decoding = "full depth, reduced JPEG";

/// `nn::checkpoint_notes`, with those of version 0.1 upgraded.
std::optional<Metadata> read_notes(const std::filesystem::path& out,
                                   const std::shared_ptr<distributed::ProcessGroup>& processes = {});

/// Whether version 0.1 began the run, which then goes on seeing its pictures at 8 bits and full scale.
bool has_first_decoding(const Metadata& notes);
/// Makes `options` decode pictures as the run does. With `same_files`, those that it cannot read are damaged.
void decode_as_run(const Metadata& notes, bool same_files, DataOptions& options);

}  // namespace reelgrad::cli
