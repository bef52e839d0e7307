#include <reelgrad/autograd/grad_mode.h>

#include <utility>

namespace reelgrad {
namespace {

thread_local bool grad_enabled = true;
thread_local bool anomaly_enabled = false;

}  // namespace

bool is_grad_enabled() { return grad_enabled; }
GradModeGuard::GradModeGuard(bool enabled) : previous_(std::exchange(grad_enabled, enabled)) {}
GradModeGuard::~GradModeGuard() { grad_enabled = previous_; }

namespace autograd {

bool is_anomaly_enabled() { return anomaly_enabled; }
AnomalyGuard::AnomalyGuard(bool enabled) : previous_(std::exchange(anomaly_enabled, enabled)) {}
AnomalyGuard::~AnomalyGuard() { anomaly_enabled = previous_; }

}  // namespace autograd
}  // namespace reelgrad
