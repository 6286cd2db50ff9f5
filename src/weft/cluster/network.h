#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace weft {

// Messages between processes. Any thread may call, and no call blocks. A module implements it, so
// that the binary starts where MPI is absent.
class Network {
 public:
  using Ticket = uintptr_t;
  enum class Progress { kPending, kDone, kFailed };

  // Sent outside the order of other messages, to say that the job is ending.
  struct Notice {
    int rank;
    std::string text;
  };

  virtual ~Network() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Messages with one tag between two ranks keep their order. Each is under 2 GiB.
  virtual Ticket send(int rank, int tag, std::span<const std::byte> bytes) = 0;
  virtual Ticket receive(int rank, int tag, std::span<std::byte> bytes) = 0;
  virtual Progress test(Ticket ticket) = 0;

  // Once only.
  virtual void notify_all(const std::string& text) = 0;
  virtual bool has_notice() = 0;
  virtual std::optional<Notice> take_notice() = 0;

  // Ends this process's part in a job that went well.
  virtual void leave() = 0;
  // Ends it in one that failed, without waiting for the others. The messages in flight are dropped,
  // so that their memory may be freed. Their tickets fail, and so do all later ones.
  virtual void close() = 0;
};

// What a module exports as `weft_mpi`. Null if it cannot start.
using Connect = Network*();

}  // namespace weft
