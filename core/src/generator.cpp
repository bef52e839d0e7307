// Whose random numbers a draw takes: the calling thread's, or those of a `Generator`.

#include <reelgrad/core/random.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <random>
#include <utility>

#include "core/src/random_stream.h"

namespace reelgrad {
namespace {

std::atomic<std::uint64_t> latest_seed = 0;
/// How many threads have begun to draw from `latest_seed`.
std::atomic<std::uint64_t> threads_on_seed = 0;

thread_local std::optional<RngState> thread_state;
thread_local const Generator* guarded_generator = nullptr;

RngState& thread_rng() {
  if (thread_state) return *thread_state;
  const std::uint64_t seed = latest_seed, number = threads_on_seed++;
  return thread_state.emplace(RngState{.seed = number == 0 ? seed : detail::RandomStream(seed).bits(number)});
}

}  // namespace

struct Generator::Shared {
  std::mutex mutex;
  RngState state;
};

Generator::Generator(std::uint64_t seed) : shared_(std::make_shared<Shared>()) { shared_->state.seed = seed; }

RngState Generator::get_state() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->state;
}

void Generator::set_state(const RngState& state) const {
  const std::lock_guard lock(shared_->mutex);
  shared_->state = state;
}

RngState Generator::advance() const {
  const std::lock_guard lock(shared_->mutex);
  return {shared_->state.seed, shared_->state.draws++};
}

GeneratorGuard::GeneratorGuard(Generator generator)
    : generator_(std::move(generator)), previous_(std::exchange(guarded_generator, &generator_)) {}
GeneratorGuard::~GeneratorGuard() { guarded_generator = previous_; }

void manual_seed(std::uint64_t seed) {
  set_rng_state({.seed = seed});
  if (guarded_generator != nullptr) return;
  threads_on_seed = 1;
  latest_seed = seed;
}

RngState get_rng_state() {
  return guarded_generator != nullptr ? guarded_generator->get_state() : thread_rng();
}

void set_rng_state(const RngState& state) {
  if (guarded_generator != nullptr) return guarded_generator->set_state(state);
  thread_state = state;
}

std::uint64_t entropy_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

detail::RandomStream detail::next_random_stream() {
  const RngState state = guarded_generator != nullptr ? guarded_generator->advance()
                                                      : RngState{thread_rng().seed, thread_rng().draws++};
  return RandomStream(state.seed).child(state.draws);
}

}  // namespace reelgrad
