#include "weft/cluster/tcp/handshake.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"

namespace weft::tcp {
namespace {

constexpr uint64_t kHandshakeMark = 0x3274'6665'5700'0000;

template <typename Message>
std::span<std::byte> bytes_of(Message& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

Challenge fresh_challenge() {
  Challenge challenge = {kHandshakeMark};
  if (RAND_bytes(reinterpret_cast<unsigned char*>(challenge.nonce.data()), sizeof(Digest)) != 1)
    fail("OpenSSL has no random numbers, which the ranks need in order to meet");
  return challenge;
}

// Each side signs both nonces and the greeting, under its own `role`.
Digest proof_of(const std::string& key, std::string role, const Challenge& challenge,
                const Response& response) {
  role.append(reinterpret_cast<const char*>(&challenge), sizeof challenge);
  role.append(reinterpret_cast<const char*>(&response), offsetof(Response, proof));
  Digest proof = {};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(role.data()), role.size(),
           reinterpret_cast<unsigned char*>(proof.data()), nullptr) == nullptr)
    fail("OpenSSL has no HMAC-SHA256, which the ranks need in order to meet");
  return proof;
}

bool are_same(const Digest& a, const Digest& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

Welcome introduce(const Socket& callee, const std::string& key, const Greeting& greeting,
                  double seconds) {
  // A connection that overflowed the callee's backlog may never be heard of again.
  constexpr double kChallengeSeconds = 10;
  Challenge challenge = {};
  if (!callee.receive_all(bytes_of(challenge), std::min(seconds, kChallengeSeconds)) ||
      challenge.mark != kHandshakeMark)
    return Welcome::kNoAnswer;
  Response response = {fresh_challenge(), greeting};
  response.proof = proof_of(key, "caller", challenge, response);
  Digest proof = {};
  if (!callee.send_all(bytes_of(response), seconds) ||
      !callee.receive_all(bytes_of(proof), seconds))
    return Welcome::kNoAnswer;
  return are_same(proof, proof_of(key, "callee", challenge, response)) ? Welcome::kAdmitted
                                                                       : Welcome::kOtherJob;
}

Gate::Gate(Socket listener, std::string key, int rank, size_t room)
    : listener_(std::move(listener)), key_(std::move(key)), rank_(rank), room_(room) {}

std::optional<Gate::Member> Gate::admit(double seconds) {
  for (const Stopwatch waited; waited.seconds() < seconds;) {
    std::vector<const Socket*> sockets = {&listener_};
    for (auto next = callers_.begin(); next != callers_.end();) {
      const auto at = next++;
      const auto count = at->socket.receive_some(bytes_of(at->response).subspan(at->received));
      at->received += count.value_or(0);
      if (count && at->received < sizeof(Response)) {
        sockets.push_back(&at->socket);
        continue;
      }
      std::optional<Member> member;
      if (count && answer(*at)) member = {std::move(at->socket), at->response.greeting};
      callers_.erase(at);
      if (member) return member;
    }
    Socket::await_any(sockets, seconds - waited.seconds());
    challenge_arrivals();
  }
  return std::nullopt;
}

// A few at a time, so that a flood cannot push a rank out before its response is read.
void Gate::challenge_arrivals() {
  constexpr int kMostAtOnce = 16;
  for (int i = 0; i < kMostAtOnce; ++i) {
    errno = 0;
    Socket socket = listener_.accept(0);
    if (!socket && errno == EMFILE && !callers_.empty()) callers_.pop_front();
    if (!socket) return;
    Challenge challenge = fresh_challenge();
    if (socket.send_all(bytes_of(challenge), 0)) callers_.push_back({std::move(socket), challenge});
    if (callers_.size() > room_) callers_.pop_front();
  }
}

bool Gate::answer(const Caller& caller) {
  constexpr int64_t kMostLogged = 5;
  const Response& response = caller.response;
  if (response.own.mark != kHandshakeMark) return false;  // Health checks call too.
  const bool belongs =
      response.greeting.callee == rank_ &&
      are_same(response.proof, proof_of(key_, "caller", caller.challenge, response));
  if (!belongs && ++refused_ <= kMostLogged)
    log_warning("rank {} refused a caller from {}, which is not of this job", rank_,
                caller.socket.peer().to_string());
  Digest proof = belongs ? proof_of(key_, "callee", caller.challenge, response) : Digest();
  return caller.socket.send_all(bytes_of(proof), 0) && belongs;
}

}  // namespace weft::tcp
