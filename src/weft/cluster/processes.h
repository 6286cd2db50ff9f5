#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/cluster/network.h"

namespace weft {

// Each is used by one thread at a time, in the same order on every rank.
enum class Channel { kMain, kData, kCheckpoint, kLocalCheckpoint, kKeyValues, kFirstForDevices };

// A rank has failed, died or stalled, and one rank has logged this message. These processes can do
// nothing more together. It is no Error, since what handles those may go on to call the other
// ranks.
class PeerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The processes of a job. With one, everything here is immediate.
class Processes {
 public:
  struct Transfer {
    int rank;
    int tag;
    std::span<std::byte> bytes;
  };
  using Tickets = std::vector<Network::Ticket>;

  // `on_loss` is called once, on any thread, before the first PeerLost. A thread that is stuck in a
  // plugin's collective never gets that exception.
  explicit Processes(std::unique_ptr<Network> network = nullptr, std::function<void()> on_loss = {})
      : network_(std::move(network)), on_loss_(std::move(on_loss)) {}
  static Processes& alone();

  int rank() const { return network_ ? network_->rank() : 0; }
  int size() const { return network_ ? network_->size() : 1; }
  void set_timeout(double seconds) { timeout_seconds_ = seconds; }

  Tickets start(std::span<const Transfer> sends, std::span<const Transfer> receives);
  // Polls eagerly only while `is_urgent`, which leaves the core to a thread that is computing.
  // Throws PeerLost if a rank has failed, or stays silent past the timeout. So does every call
  // below, from then on, and no transfer touches its memory again.
  void wait(Tickets tickets, const std::atomic<bool>& is_urgent);

  // One look, for a caller that has waited so long: drops the tickets that are done, and returns
  // whether all are.
  bool poll(Tickets& tickets, double waited_seconds);

  // What each rank gave, by rank.
  Strings all_gather(Channel channel, const std::string& own);
  // The same for what `work` returns. If it throws an Error on any rank, this throws on all.
  Strings gather_results(Channel channel, FunctionRef<std::string()> work);
  int64_t minimum(int64_t own);
  // Throws on every rank, unless all give the same text.
  void require_same(const std::string& what, const std::string& own);

  // Runs `work`. With other ranks, a failure is told to them at once, since unwinding could wait
  // for them, and becomes PeerLost on all.
  template <typename Work>
  auto guard(const Work& work) {
    try {
      return work();
    } catch (const std::exception& error) {
      if (size() > 1) abandon(error.what());
      throw;
    }
  }

  // Ends a job that went well. Every rank must call it.
  void leave();

 private:
  // A roll call: each rank says what went wrong for it, if anything. One prints the causes, or else
  // the ranks that did not answer, and all throw PeerLost.
  [[noreturn]] void abandon(const std::string& reason);
  std::string call_roll(const std::string& reason);

  std::unique_ptr<Network> network_;
  std::function<void()> on_loss_;
  std::atomic<double> timeout_seconds_ = 300;
  std::atomic<bool> is_lost_ = false;
  std::mutex roll_call_;
  std::string loss_;
};

}  // namespace weft
