// Every rank greets rank 0, which tells all where the others listen. Each then calls those below
// it. Every connection starts with a handshake, and no port stays open once all have met.
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/base/log.h"
#include "weft/base/resources.h"
#include "weft/base/stopwatch.h"
#include "weft/base/text.h"
#include "weft/cluster/coordinator.h"
#include "weft/cluster/job_key.h"
#include "weft/cluster/tcp/handshake.h"
#include "weft/cluster/tcp/network.h"

namespace weft {
namespace {

using tcp::Address;
using tcp::Socket;

constexpr double kAttemptSeconds = 2;

class Meeting {
 public:
  Meeting(Coordinator coordinator, JobKey key, double seconds)
      : own_(std::move(coordinator)),
        key_(std::move(key)),
        seconds_(seconds),
        peers_(own_.size),
        listeners_(own_.size) {}

  std::vector<Socket> host() {
    Socket listener = retry([&] { return open_port(); });
    announce(listener);
    admit_higher_ranks(std::move(listener));
    for (int rank = 1; rank < own_.size; ++rank) {
      if (!peers_[rank].send_all(std::as_bytes(std::span(listeners_)), left()))
        give_up(fmt::format("rank {} left", rank));
    }
    return std::move(peers_);
  }

  std::vector<Socket> join() {
    peers_[0] = retry([&] { return call(0, resolve(own_.host, own_.port)); });
    if (listener_) announce(listener_);
    if (!peers_[0].receive_all(std::as_writable_bytes(std::span(listeners_)), left()))
      give_up("rank 0 did not start the job; see its log");
    for (int rank = 1; rank < own_.rank; ++rank)
      peers_[rank] = retry([&] { return call(rank, {listeners_[rank]}); });
    admit_higher_ranks(std::move(listener_));
    return std::move(peers_);
  }

 private:
  double left() const { return seconds_ - waited_.seconds(); }

  [[noreturn]] void give_up(const std::string& reason) const {
    fail(
        "the {} processes did not meet at {}:{} (jax_distributed_initialization_timeout={}): {}. "
        "Start the same command for each of them, or set skip_jax_distributed_system=true to run "
        "alone",
        own_.size, own_.host, own_.port, seconds_, reason);
  }

  // A cluster's names resolve, and its ranks answer, only once their machines are up.
  Socket retry(FunctionRef<Socket()> open) const {
    while (true) {
      if (Socket socket = open()) return socket;
      if (left() < 0) give_up(obstacle_);
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }

  std::vector<Address> resolve(const std::string& host, int port) {
    obstacle_ = fmt::format("the name {} is not known", host);
    std::vector<Address> addresses = Address::of(host, port);
    if (host != own_.host || own_.other_host.empty() || addresses.empty() ||
        !addresses[0].is_loopback())
      return addresses;
    // Debian gives a machine's own name a loopback address, which no other machine can call.
    for (const Address& other : Address::of(own_.other_host, port)) {
      if (const auto own = other.route_source(); own && !other.is_loopback()) return {*own};
    }
    return addresses;
  }

  Socket open_port() {
    const bool is_chosen = !own_.bind_host.empty();
    const std::string& host = is_chosen ? own_.bind_host : own_.host;
    const int port = is_chosen ? own_.bind_port : own_.port;
    const std::vector<Address> named = resolve(host, port);
    if (named.empty()) return {};
    std::vector<Address> choices = named;
    // A service or a NAT forwards its address to the interface by which this machine reaches it.
    for (const Address& address : named) {
      if (const auto own = address.route_source(); own && !is_chosen) choices.push_back(*own);
    }
    for (const Address& address : choices) {
      if (Socket listener = Socket::listen_at(address)) return listener;
      if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT && errno != EBADF)
        fail("rank 0 cannot listen at {}: {}; choose another port", address.to_string(),
             std::strerror(errno));
    }
    fail(
        "rank 0 cannot listen at {}, which is not this machine's; run it on that machine, or set "
        "JAX_COORDINATOR_BIND_ADDRESS to the address here that the other ranks' calls arrive at",
        host);
  }

  void announce(const Socket& listener) const {
    log_info("rank {} listens at {} until the {} processes have met at {}:{}", own_.rank,
             listener.address().to_string(), own_.size, own_.host, own_.port);
  }

  Socket call(int rank, const std::vector<Address>& addresses) {
    for (const Address& address : addresses) {
      const std::string place = fmt::format("rank {} at {}", rank, address.to_string());
      obstacle_ = fmt::format("nothing answers for {}", place);
      Socket callee = Socket::connect_to(address, kAttemptSeconds);
      if (!callee) continue;
      // Only higher ranks call, and they come by the interface that reaches rank 0.
      if (rank == 0 && own_.rank + 1 < own_.size &&
          !(listener_ = Socket::listen_at(callee.address().with_port(0))))
        fail("rank {} cannot listen for the others: {}", own_.rank, std::strerror(errno));
      const tcp::Welcome welcome = tcp::introduce(
          callee, key_.bytes, {own_.rank, rank, listener_.address()}, std::max(left(), 1.0));
      if (welcome == tcp::Welcome::kAdmitted) return callee;
      if (welcome == tcp::Welcome::kOtherJob) {
        fail(
            "{} is of another job than this rank {}, which has {}. Give all of a job's ranks the "
            "same of each, and give each job its own address or port",
            place, own_.rank, key_.description);
      }
      obstacle_ = fmt::format("what listens for {} is not this version of Weft", place);
    }
    return {};
  }

  void admit_higher_ranks(Socket listener) {
    constexpr int kRoomForStrangers = 256;
    const int expected = own_.size - own_.rank - 1;
    tcp::Gate gate(std::move(listener), key_.bytes, own_.rank, expected + kRoomForStrangers);
    for (int admitted = 0; admitted < expected; ++admitted) {
      std::optional<tcp::Gate::Member> member = gate.admit(left());
      if (!member) give_up(describe_absence(gate.refused()));
      const int rank = member->greeting.rank;
      if (rank <= own_.rank || rank >= own_.size || peers_[rank])
        give_up(fmt::format("two of them have the number {}", rank));
      peers_[rank] = std::move(member->socket);
      listeners_[rank] = member->greeting.listener;
    }
  }

  std::string describe_absence(int64_t refused) const {
    Strings absent;
    for (int rank = own_.rank + 1; rank < own_.size; ++rank) {
      if (!peers_[rank]) absent.push_back(std::to_string(rank));
    }
    std::string text = "there is no word from rank " + excerpt(weft::join(absent, ", "));
    if (refused > 0)
      text += fmt::format("; {} caller(s) differed from this rank, which has {}", refused,
                          key_.description);
    return text;
  }

  Coordinator own_;
  JobKey key_;
  double seconds_;
  Stopwatch waited_;
  std::string obstacle_;  // Why the last attempt failed.
  Socket listener_;
  std::vector<Socket> peers_;
  std::vector<Address> listeners_;
};

}  // namespace

std::unique_ptr<Network> meet_at(const Coordinator& coordinator, const MeetingOptions& options) {
  raise_open_file_limit();  // There is a socket for each rank.
  Meeting meeting(coordinator, JobKey::of(options.job, coordinator.size), options.timeout_seconds);
  return tcp::make_network(coordinator.rank,
                           coordinator.rank == 0 ? meeting.host() : meeting.join());
}

}  // namespace weft
