#pragma once

#include <mutex>

namespace reelgrad::detail {

/// A mutex that a child process never finds locked: `fork` waits until no other thread holds one.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace reelgrad::detail
