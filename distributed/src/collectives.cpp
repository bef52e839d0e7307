#include "distributed/src/collectives.h"

#include <algorithm>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {

distributed::Share distributed::ProcessGroup::share(int64_t count) const {
  detail::check(count >= 0, "share: count is {}, but must not be negative", count);
  const auto start = [&](int64_t index) { return count / size() * index + std::min(index, count % size()); };
  return {start(rank()), start(rank() + 1)};
}

namespace detail {
namespace {

class LoneProcess final : public ProcessGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void sum(std::span<double>) override {}
  void broadcast(std::span<std::byte>, int) override {}
  void start_sum(const Tensor&) override {}
  void advance_sums() override {}
  void finish_sums() override {}
};

/// `send` gets each value at rank 0, and an empty one to fill in elsewhere.
template <class Value, class Send>
std::map<std::string, Value> broadcast_map(ProcessGroup& processes, const std::map<std::string, Value>& map,
                                           const Send& send) {
  std::vector<std::pair<std::string, Value>> entries;
  if (processes.rank() == 0) entries.assign(map.begin(), map.end());
  std::uint64_t count = entries.size();
  broadcast_value(processes, count);
  entries.resize(count);
  for (auto& [name, value] : entries) {
    broadcast_list(processes, name);
    send(value);
  }
  return {entries.begin(), entries.end()};
}

}  // namespace

const std::shared_ptr<ProcessGroup>& lone_process() {
  static const std::shared_ptr<ProcessGroup> group = std::make_shared<LoneProcess>();
  return group;
}

void broadcast_into(ProcessGroup& processes, const Tensor& tensor) {
  if (processes.size() == 1) return;
  const Tensor values = packed("broadcast", tensor);
  const std::size_t bytes = values.numel() * element_size(values.dtype());
  processes.broadcast({static_cast<std::byte*>(detail::writable_bytes(values)), bytes}, 0);
  if (!values.is_same(tensor)) copy_into(tensor, values);
}

NamedTexts broadcast_texts(ProcessGroup& processes, const NamedTexts& texts) {
  return broadcast_map(processes, texts, [&](std::string& text) { broadcast_list(processes, text); });
}

StateDict broadcast_tensors(ProcessGroup& processes, const StateDict& tensors) {
  return broadcast_map(processes, tensors, [&](Tensor& tensor) {
    const bool sending = tensor.defined();
    DType dtype = sending ? tensor.dtype() : float32;
    std::vector<int64_t> sizes;
    if (sending) sizes.assign(tensor.shape().begin(), tensor.shape().end());
    broadcast_value(processes, dtype);
    broadcast_list(processes, sizes);
    if (!sending) tensor = empty(Shape(std::span<const int64_t>(sizes)), {.dtype = dtype});
    broadcast_into(processes, tensor);
  });
}

void fail_together(ProcessGroup& processes, const std::function<void()>& action) {
  std::exception_ptr own_error;
  std::string message;
  try {
    action();
  } catch (const std::exception& error) {
    own_error = std::current_exception();
    message = error.what();
  }
  std::vector<double> failed(processes.size());
  failed[processes.rank()] = own_error ? 1 : 0;
  processes.sum(failed);
  const auto first = static_cast<int>(std::find(failed.begin(), failed.end(), 1.0) - failed.begin());
  if (first == processes.size()) return;
  broadcast_list(processes, message, first);
  if (own_error) std::rethrow_exception(own_error);
  fail<Error>("rank {}: {}", first, message);
}

void check_agreement(ProcessGroup& processes, std::string_view subject, const NamedTexts& texts) {
  const NamedTexts first = broadcast_texts(processes, texts);
  NamedTexts all = first;
  all.insert(texts.begin(), texts.end());
  std::string differences;
  int shown = 0;
  for (const auto& entry : all) {
    const std::string& name = entry.first;
    const auto text_in = [&](const NamedTexts& some) { return some.contains(name) ? some.at(name) : "none"; };
    if (text_in(first) == text_in(texts) || ++shown > 20) continue;
    differences += fmt::format("\n  {}: {} on rank 0, but {} on rank {}", name, text_in(first),
                               text_in(texts), processes.rank());
  }
  fail_together(processes,
                [&] { check(differences.empty(), "the ranks disagree on {}:{}", subject, differences); });
}

}  // namespace detail
}  // namespace reelgrad
