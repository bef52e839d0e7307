#pragma once

// Exchanges that every process of a group calls together.

#include <reelgrad/core/state_dict.h>
#include <reelgrad/distributed/process_group.h>

#include <functional>
#include <string_view>

namespace reelgrad::detail {

using distributed::ProcessGroup;
using NamedTexts = std::map<std::string, std::string>;

/// The group of a process that trains alone.
const std::shared_ptr<ProcessGroup>& lone_process();

template <class T>
requires std::is_trivially_copyable_v<T>
void broadcast_value(ProcessGroup& processes, T& value, int root = 0) {
  processes.broadcast(std::as_writable_bytes(std::span(&value, 1)), root);
}

/// For a string, or a vector of plain values. It takes the length that it has at `root`.
template <class List>
void broadcast_list(ProcessGroup& processes, List& list, int root = 0) {
  std::uint64_t length = list.size();
  broadcast_value(processes, length, root);
  list.resize(length);
  processes.broadcast(std::as_writable_bytes(std::span(list)), root);
}

/// Overwrites a tensor, which has one shape and dtype everywhere, with the values of rank 0.
void broadcast_into(ProcessGroup& processes, const Tensor& tensor);
// These return the argument of rank 0.
NamedTexts broadcast_texts(ProcessGroup& processes, const NamedTexts& texts);
StateDict broadcast_tensors(ProcessGroup& processes, const StateDict& tensors);

/// Runs `action`, which exchanges nothing. If it throws on any process, this throws on all.
void fail_together(ProcessGroup& processes, const std::function<void()>& action);

/// Throws on all processes if the texts of any differ from those of rank 0, and names the differences.
void check_agreement(ProcessGroup& processes, std::string_view subject, const NamedTexts& texts);

}  // namespace reelgrad::detail
