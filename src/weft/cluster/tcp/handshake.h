#pragma once

#include <array>
#include <list>

#include "weft/cluster/tcp/socket.h"

// Challenge and response with HMAC-SHA256, by which two ranks prove that they have the job's key.
// The caller goes first, so one that lacks the key learns only that it was refused.
namespace weft::tcp {

// What a caller says of itself.
struct Greeting {
  int32_t rank;
  int32_t callee;  // So that a proof is of no use at another rank.
  Address listener;
};

using Digest = std::array<std::byte, 32>;

struct Challenge {
  uint64_t mark;
  Digest nonce;
};

struct Response {
  Challenge own;
  Greeting greeting;
  Digest proof;
};

enum class Welcome {
  kAdmitted,
  kOtherJob,  // It refused this rank's proof, or gave a wrong one itself.
  kNoAnswer   // It hung up, or does not speak this protocol.
};

Welcome introduce(const Socket& callee, const std::string& key, const Greeting& greeting,
                  double seconds);

// Challenges all callers at once, so that a silent one holds up no other.
class Gate {
 public:
  struct Member {
    Socket socket;
    Greeting greeting;
  };

  // It keeps at most `room` callers waiting, and drops the oldest first.
  Gate(Socket listener, std::string key, int rank, size_t room);

  // The next caller to prove itself, if one does in time.
  std::optional<Member> admit(double seconds);
  // Those that spoke the protocol with another key.
  int64_t refused() const { return refused_; }

 private:
  struct Caller {
    Socket socket;
    Challenge challenge;
    Response response = {};
    size_t received = 0;
  };

  void challenge_arrivals();
  bool answer(const Caller& caller);

  Socket listener_;
  std::string key_;
  int rank_;
  size_t room_;
  std::list<Caller> callers_;
  int64_t refused_ = 0;
};

}  // namespace weft::tcp
