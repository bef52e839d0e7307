// Tells a frozen or unreachable process from a slow one, which no timeout on a collective call can.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "distributed/src/mpi/own_communicator.h"

namespace reelgrad::distributed {

class Heartbeat::Thread {
 public:
  Thread(MPI_Comm communicator, HeartbeatOptions options)
      : communicator_(communicator), options_(std::move(options)) {
    int size = 1, length = 0;
    MPI_Comm_rank(communicator_.get(), &rank_);
    MPI_Comm_size(communicator_.get(), &size);
    hosts_.resize(size);
    MPI_Get_processor_name(hosts_[rank_].data(), &length);
    detail::check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, hosts_.data(), MPI_MAX_PROCESSOR_NAME,
                                    MPI_CHAR, communicator_.get()));
    peers_.resize(size);
    peers_[rank_] = {.has_left = true, .was_told = true};
    thread_ = std::thread([this] { run(); });
  }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  ~Thread() {
    state_ = std::uncaught_exceptions() > exceptions_at_start_ ? State::failing : State::leaving;
    thread_.join();
    for (Peer& peer : peers_) {
      if (peer.message != MPI_REQUEST_NULL) MPI_Request_free(&peer.message);
    }
    if (!all_have_left()) communicator_.abandon();  // their messages may still come
  }

 private:
  using Clock = std::chrono::steady_clock;
  enum class State : std::uint8_t { running, leaving, failing };
  /// Messages are empty, and have these tags.
  enum Tag : std::uint8_t { beat, farewell };

  struct Peer {
    double silence = 0;  // in seconds
    bool has_left = false;
    bool was_told = false;  // that this process is leaving
    MPI_Request message = MPI_REQUEST_NULL;
  };

  static constexpr std::chrono::milliseconds tick{50};
  static constexpr int ticks_per_beat = 10;
  static constexpr double stopping_timeout = 5;

  bool all_have_left() const {
    return std::all_of(peers_.begin(), peers_.end(), [](const Peer& peer) {
      return peer.has_left && peer.was_told && peer.message == MPI_REQUEST_NULL;
    });
  }

  void run() {
    for (int ticks = 0; state_ != State::failing; ticks = (ticks + 1) % ticks_per_beat) {
      const Clock::time_point start = Clock::now();
      if (ticks == 0 || state_ == State::leaving) send(state_ == State::leaving ? farewell : beat);
      receive();
      if (all_have_left() || report_loss()) return;
      std::this_thread::sleep_for(tick);
      // Time for which this process was itself suspended does not count against the others.
      const double seconds = std::min(std::chrono::duration<double>(Clock::now() - start).count(), 0.25);
      for (Peer& peer : peers_) peer.silence += peer.has_left ? 0 : seconds;
    }
  }

  /// One message at a time to each. A failure needs no check, as it shows as silence.
  void send(Tag tag) {
    for (int rank = 0; rank < std::ssize(peers_); ++rank) {
      Peer& peer = peers_[rank];
      int is_sent = 0;
      MPI_Test(&peer.message, &is_sent, MPI_STATUS_IGNORE);
      if (is_sent == 0 || peer.was_told) continue;
      MPI_Isend(nullptr, 0, MPI_BYTE, rank, tag, communicator_.get(), &peer.message);
      peer.was_told = tag == farewell;
    }
  }

  void receive() {
    // A probe that finds nothing is what fetches messages, so it takes two to know that there are none.
    for (int misses = 0; misses < 2;) {
      int found = 0;
      MPI_Status status = {};
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_.get(), &found, &status);
      misses = found != 0 ? 0 : misses + 1;
      if (found == 0) continue;
      MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, communicator_.get(),
               MPI_STATUS_IGNORE);
      peers_[status.MPI_SOURCE].silence = 0;
      peers_[status.MPI_SOURCE].has_left = status.MPI_TAG == farewell;
    }
  }

  bool report_loss() const {
    const bool is_stopping = options_.is_stopping && options_.is_stopping();
    const auto quietest = std::max_element(
        peers_.begin(), peers_.end(), [](const Peer& a, const Peer& b) { return a.silence < b.silence; });
    if (quietest->silence < (is_stopping ? std::min(options_.timeout, stopping_timeout) : options_.timeout))
      return false;
    const auto lost = quietest - peers_.begin();
    const std::string cause = fmt::format(
        "rank {} ({}) has not answered rank {} ({}) for {:.0f} s: it is frozen, or the link is lost", lost,
        hosts_[lost].data(), rank_, hosts_[rank_].data(), quietest->silence);
    if (!options_.on_lost) {
      std::fprintf(stderr, "reelgrad: %s\n", cause.c_str());
      std::_Exit(1);
    }
    options_.on_lost(cause);
    return true;
  }

  detail::OwnCommunicator communicator_;
  HeartbeatOptions options_;
  int rank_ = 0;
  std::vector<std::array<char, MPI_MAX_PROCESSOR_NAME>> hosts_;
  std::vector<Peer> peers_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::atomic<State> state_ = State::running;
  std::thread thread_;
};

Heartbeat::Heartbeat(MPI_Comm communicator, HeartbeatOptions options) {
  detail::check_communicator("Heartbeat", communicator);
  detail::check(options.timeout >= 1, "Heartbeat: the timeout must be at least 1 second, not {}",
                options.timeout);
  int thread_support = 0;
  MPI_Query_thread(&thread_support);
  detail::check(thread_support == MPI_THREAD_MULTIPLE,
                "Heartbeat: MPI must be started with MPI_THREAD_MULTIPLE");
  thread_ = std::make_unique<Thread>(communicator, std::move(options));
}

Heartbeat::~Heartbeat() = default;

}  // namespace reelgrad::distributed
