#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {

struct Outcome {
  int status = 0;  // as a shell gives it
  std::string output;

  void check(int expected_status, std::initializer_list<std::string_view> parts = {}) const {
    INFO(output);
    CHECK(status == expected_status);
    for (const std::string_view part : parts) CHECK_MESSAGE(output.find(part) != std::string::npos, part);
  }
};

/// A folder to run in, with pictures of three colours under "photos".
class Workspace : public TempFolder {
 public:
  Workspace() {
    manual_seed(0);
    const std::vector<std::string> classes = {"red", "green <b>", "青"};
    for (int i = 0; i < 36; ++i) {
      RawPicture picture = {12 + i % 5, 14, {}};
      picture.samples = randint(0, 100, {3 * picture.width * picture.height}).to_vector<std::uint8_t>();
      for (size_t at = i % 3; at < picture.samples.size(); at += 3) picture.samples[at] += 150;
      write("photos/" + classes[i % 3] + "/" + std::to_string(i) + ".JPG",
            i % 2 == 0 ? jpeg_bytes(picture) : png_bytes(picture));
    }
  }

  /// `setup` is shell text to run first. The program gets `signal` once it has printed `cue`.
  Outcome run(const std::string& arguments, const std::string& setup = "true", int signal = 0,
              const std::string& cue = "") const {
    return run_shell(setup + " && exec '" REELGRAD_PROGRAM "' " + arguments, cue, [&](int process) {
      if (signal != 0) kill(process, signal);
    });
  }

  /// `on_cue` gets the shell's process id once `cue` has been printed.
  Outcome run_shell(const std::string& text, const std::string& cue, std::function<void(int)> on_cue) const {
    const std::string command = "cd '" + path().string() + "' && echo $$ && " + text + " 2>&1";
    FILE* pipe = popen(command.c_str(), "r");
    REQUIRE(pipe != nullptr);
    char line[4096];
    REQUIRE(std::fgets(line, sizeof line, pipe) != nullptr);
    const int process = std::stoi(line);
    Outcome outcome;
    while (std::fgets(line, sizeof line, pipe) != nullptr) {
      outcome.output += line;
      if (on_cue && outcome.output.find(cue) != std::string::npos) std::exchange(on_cue, nullptr)(process);
    }
    const int status = pclose(pipe);
    outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return outcome;
  }

  std::string model(const std::string& out) const { return read_file(path() / out / "model.safetensors"); }
};

}  // namespace reelgrad::testing
