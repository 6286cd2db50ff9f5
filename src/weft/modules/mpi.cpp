#include <mpi.h>

#include <chrono>
#include <cstring>
#include <mutex>
#include <unordered_set>

#include "weft/cluster/network.h"

namespace weft {
namespace {

class MpiNetwork final : public Network {
 public:
  MpiNetwork() {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm_dup(MPI_COMM_WORLD, &notices_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Ticket send(int rank, int tag, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return kRefused;
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, tag,
                                 MPI_COMM_WORLD, &request);
    return ticket_of(status, request);
  }

  Ticket receive(int rank, int tag, std::span<std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return kRefused;
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, tag,
                                 MPI_COMM_WORLD, &request);
    return *receives_.insert(ticket_of(status, request)).first;
  }

  Progress test(Ticket ticket) override {
    const std::lock_guard lock(mutex_);
    return is_closed_ ? Progress::kFailed : advance(ticket);
  }

  void notify_all(const std::string& text) override {
    const std::lock_guard lock(mutex_);
    notice_ = text;
    for (int rank = 0; rank < size_; ++rank) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank != rank_)
        MPI_Isend(notice_.data(), static_cast<int>(notice_.size()), MPI_CHAR, rank, 0, notices_,
                  &request);
    }
  }

  bool has_notice() override {
    const std::lock_guard lock(mutex_);
    MPI_Status status;
    return probe(status);
  }

  std::optional<Notice> take_notice() override {
    const std::lock_guard lock(mutex_);
    MPI_Status status;
    if (!probe(status)) return std::nullopt;
    int length = 0;
    MPI_Get_count(&status, MPI_CHAR, &length);
    Notice notice = {status.MPI_SOURCE, std::string(length, ' ')};
    MPI_Recv(notice.text.data(), length, MPI_CHAR, notice.rank, 0, notices_, MPI_STATUS_IGNORE);
    return notice;
  }

  void leave() override { MPI_Finalize(); }

  // MPI_Finalize would wait for the lost ranks. MPI is never called again, which stops it, but a
  // network card can fill a posted receive by itself.
  void close() override {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    receives_.erase(kRefused);
    for (const Ticket ticket : receives_) {
      MPI_Request request = request_of(ticket);
      MPI_Cancel(&request);
    }
    // One that has begun cannot be cancelled, and ends soon unless its sender is gone.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (!receives_.empty() && std::chrono::steady_clock::now() < deadline)
      advance(*receives_.begin());
  }

 private:
  static constexpr Ticket kRefused = ~Ticket{0};

  static Ticket ticket_of(int status, MPI_Request request) {
    static_assert(sizeof(MPI_Request) <= sizeof(Ticket));
    Ticket ticket = 0;
    std::memcpy(&ticket, &request, sizeof(MPI_Request));
    return status == MPI_SUCCESS ? ticket : kRefused;
  }

  static MPI_Request request_of(Ticket ticket) {
    MPI_Request request = MPI_REQUEST_NULL;
    std::memcpy(&request, &ticket, sizeof(MPI_Request));
    return request;
  }

  Progress advance(Ticket ticket) {
    MPI_Request request = request_of(ticket);
    int is_done = 0;
    const bool has_failed =
        ticket == kRefused || MPI_Test(&request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    if (!has_failed && is_done == 0) return Progress::kPending;
    receives_.erase(ticket);
    return has_failed ? Progress::kFailed : Progress::kDone;
  }

  bool probe(MPI_Status& status) const {
    int is_there = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, notices_, &is_there, &status);
    return is_there != 0;
  }

  std::mutex mutex_;
  int rank_ = 0;
  int size_ = 1;
  MPI_Comm notices_ = MPI_COMM_NULL;
  std::string notice_;
  std::unordered_set<Ticket> receives_;  // Those in flight.
  bool is_closed_ = false;
};

}  // namespace
}  // namespace weft

extern "C" weft::Network* weft_mpi() {
  int provided = 0;
  const bool is_up =
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) == MPI_SUCCESS;
  return is_up && provided >= MPI_THREAD_SERIALIZED ? new weft::MpiNetwork() : nullptr;
}
