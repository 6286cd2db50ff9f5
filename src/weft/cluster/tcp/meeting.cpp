// Every rank greets rank 0, which tells all where the others listen. Each then calls those below
// it.
#include <sys/resource.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/base/stopwatch.h"
#include "weft/base/text.h"
#include "weft/cluster/coordinator.h"
#include "weft/cluster/tcp/network.h"

namespace weft {
namespace {

using tcp::Address;
using tcp::Socket;

constexpr uint64_t kGreetingMark = 0x3174'6665'5700'0000;
constexpr double kAttemptSeconds = 2;

struct Greeting {
  uint64_t mark = kGreetingMark;
  int32_t rank;
  int32_t size;
  Address listener;
};

class Meeting {
 public:
  Meeting(Coordinator coordinator, double seconds)
      : own_(std::move(coordinator)), seconds_(seconds), peers_(own_.size), listeners_(own_.size) {}

  std::vector<Socket> host() {
    admit_higher_ranks(retry([&](const Address& address) {
      Socket listener = Socket::listen_at(address);
      // The name may be that of a service which forwards to this machine.
      if (!listener && errno == EADDRNOTAVAIL) listener = Socket::listen_at(address.any());
      if (!listener && errno != EAFNOSUPPORT && errno != EBADF)
        fail("rank 0 cannot listen at {}:{}: {}; choose another port", own_.host, own_.port,
             std::strerror(errno));
      return listener;
    }));
    for (int rank = 1; rank < own_.size; ++rank) {
      if (!peers_[rank].send_all(std::as_bytes(std::span(listeners_)), left()))
        give_up(fmt::format("rank {} left", rank));
    }
    return std::move(peers_);
  }

  std::vector<Socket> join() {
    peers_[0] =
        retry([](const Address& address) { return Socket::connect_to(address, kAttemptSeconds); });
    const Socket listener = Socket::listen_at(peers_[0].address().with_port(0));
    greet(0, listener);
    if (!peers_[0].receive_all(std::as_writable_bytes(std::span(listeners_)), left()))
      give_up("rank 0 did not start the job; see its log");
    for (int rank = 1; rank < own_.rank; ++rank) {
      peers_[rank] = Socket::connect_to(listeners_[rank], left());
      greet(rank, listener);
    }
    admit_higher_ranks(listener);
    return std::move(peers_);
  }

 private:
  double left() const { return seconds_ - waited_.seconds(); }

  [[noreturn]] void give_up(const std::string& reason) const {
    fail("the {} processes did not meet at {}:{} (jax_distributed_initialization_timeout={}): {}",
         own_.size, own_.host, own_.port, seconds_, reason);
  }

  // A cluster's names resolve only once their machines are up.
  Socket retry(FunctionRef<Socket(const Address&)> open) const {
    while (true) {
      const std::vector<Address> addresses = Address::of(own_.host, own_.port);
      for (const Address& address : addresses) {
        if (Socket socket = open(address)) return socket;
      }
      if (left() < 0)
        give_up(addresses.empty() ? "that name is not known" : "nothing answers there");
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }

  void greet(int rank, const Socket& listener) const {
    const Greeting greeting = {
        .rank = own_.rank, .size = own_.size, .listener = listener.address()};
    if (!listener || !peers_[rank] ||
        !peers_[rank].send_all(std::as_bytes(std::span(&greeting, 1)), left()))
      give_up(fmt::format("rank {} cannot reach rank {}", own_.rank, rank));
  }

  void admit_higher_ranks(const Socket& listener) {
    for (int expected = own_.size - own_.rank - 1; expected > 0;) {
      if (left() < 0) give_up("there is no word from rank " + absent_ranks());
      Socket caller = listener.accept(left());
      Greeting greeting = {};
      // Health checks call too.
      if (!caller ||
          !caller.receive_all(std::as_writable_bytes(std::span(&greeting, 1)), kAttemptSeconds) ||
          greeting.mark != kGreetingMark)
        continue;
      if (greeting.size != own_.size)
        give_up(fmt::format("rank {} expects {}", greeting.rank, greeting.size));
      if (greeting.rank <= own_.rank || greeting.rank >= own_.size || peers_[greeting.rank])
        give_up(fmt::format("two of them have the number {}", greeting.rank));
      peers_[greeting.rank] = std::move(caller);
      listeners_[greeting.rank] = greeting.listener;
      --expected;
    }
  }

  std::string absent_ranks() const {
    Strings absent;
    for (int rank = own_.rank + 1; rank < own_.size; ++rank) {
      if (!peers_[rank]) absent.push_back(std::to_string(rank));
    }
    return excerpt(weft::join(absent, ", "));
  }

  Coordinator own_;
  double seconds_;
  Stopwatch waited_;
  std::vector<Socket> peers_;
  std::vector<Address> listeners_;
};

}  // namespace

std::unique_ptr<Network> meet_at(const Coordinator& coordinator, double seconds) {
  rlimit files = {};  // There is a socket for each rank.
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Meeting meeting(coordinator, seconds);
  return tcp::make_network(coordinator.rank,
                           coordinator.rank == 0 ? meeting.host() : meeting.join());
}

}  // namespace weft
