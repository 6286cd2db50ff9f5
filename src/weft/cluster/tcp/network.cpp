// Bytes move only while some thread asks about a ticket or a notice, as they do in MPI.
#include "weft/cluster/tcp/network.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

namespace weft::tcp {
namespace {

using Ticket = Network::Ticket;
using Progress = Network::Progress;

constexpr int32_t kNoticeTag = -1;

struct Header {
  int32_t tag;
  int32_t size;
};

// One connection, and the messages that are on their way along it.
class Link {
 public:
  explicit Link(Socket socket) : socket_(std::move(socket)) {}

  bool is_open() const { return static_cast<bool>(socket_); }
  std::deque<std::vector<std::byte>>& arrived(int tag) { return arrived_[tag]; }

  // Returns how many messages have been sent once this one has.
  uint64_t send(int tag, std::span<const std::byte> bytes) {
    leaving_.push_back({{tag, static_cast<int32_t>(bytes.size())}, bytes});
    return sent_ + leaving_.size();
  }
  uint64_t sent() const { return sent_; }

  void close() { socket_ = Socket(); }

  void advance() {
    while (socket_ && !leaving_.empty() && write_some()) {
    }
    while (socket_ && read_some()) {
    }
  }

 private:
  struct Leaving {
    Header header;
    std::span<const std::byte> body;
  };

  bool note(std::optional<size_t> moved, size_t& total) {
    if (!moved) socket_ = Socket();
    total += moved.value_or(0);
    return moved.value_or(0) > 0;
  }

  bool write_some() {
    const Leaving& next = leaving_.front();
    const auto rest = written_ < sizeof(Header)
                          ? std::as_bytes(std::span(&next.header, 1)).subspan(written_)
                          : next.body.subspan(written_ - sizeof(Header));
    if (!note(socket_.send_some(rest), written_)) return false;
    if (written_ < sizeof(Header) + next.body.size()) return true;
    leaving_.pop_front();
    written_ = 0;
    ++sent_;
    return true;
  }

  bool read_some() {
    const auto rest = read_ < sizeof(Header)
                          ? std::as_writable_bytes(std::span(&header_, 1)).subspan(read_)
                          : std::span(body_).subspan(read_ - sizeof(Header));
    if (!note(socket_.receive_some(rest), read_)) return false;
    if (read_ == sizeof(Header)) body_.resize(std::max(0, header_.size));
    if (read_ < sizeof(Header) + body_.size()) return true;
    arrived_[header_.tag].push_back(std::exchange(body_, {}));
    read_ = 0;
    return true;
  }

  Socket socket_;
  std::deque<Leaving> leaving_;
  size_t written_ = 0;
  uint64_t sent_ = 0;
  Header header_ = {};
  std::vector<std::byte> body_;
  size_t read_ = 0;
  std::map<int, std::deque<std::vector<std::byte>>> arrived_;
};

class TcpNetwork final : public Network {
 public:
  TcpNetwork(int rank, std::vector<Socket> peers) : rank_(rank) {
    for (Socket& peer : peers) links_.emplace_back(std::move(peer));
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(links_.size()); }

  Ticket send(int rank, int tag, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    tickets_[++last_ticket_] = {rank, tag, links_[rank].send(tag, bytes)};
    links_[rank].advance();
    return last_ticket_;
  }

  Ticket receive(int rank, int tag, std::span<std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    tickets_[++last_ticket_] = {rank, tag, 0, bytes};
    awaited_[{rank, tag}].push_back(last_ticket_);
    return last_ticket_;
  }

  Progress test(Ticket ticket) override {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return Progress::kFailed;
    Request& request = tickets_.at(ticket);
    Link& link = links_[request.rank];
    link.advance();
    deliver(request.rank, request.tag);
    if (request.sent_at > 0 && link.sent() >= request.sent_at) request.progress = Progress::kDone;
    const Progress progress = request.progress == Progress::kPending && !link.is_open()
                                  ? Progress::kFailed
                                  : request.progress;
    if (progress == Progress::kDone) tickets_.erase(ticket);
    return progress;
  }

  void notify_all(const std::string& text) override {
    const std::lock_guard lock(mutex_);
    notice_ = text;
    for (Link& link : links_) link.send(kNoticeTag, std::as_bytes(std::span(notice_)));
  }

  bool has_notice() override {
    const std::lock_guard lock(mutex_);
    return notifier() < size();
  }

  std::optional<Notice> take_notice() override {
    const std::lock_guard lock(mutex_);
    const int rank = notifier();
    if (rank == size()) return std::nullopt;
    auto& notices = links_[rank].arrived(kNoticeTag);
    Notice notice = {
        rank, {reinterpret_cast<const char*>(notices.front().data()), notices.front().size()}};
    notices.pop_front();
    return notice;
  }

  void leave() override {}

  void close() override {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (Link& link : links_) link.close();
  }

 private:
  struct Request {
    int rank;
    int tag;
    uint64_t sent_at;  // 0 for a receive.
    std::span<std::byte> destination;
    Progress progress = Progress::kPending;
  };

  void deliver(int rank, int tag) {
    auto& messages = links_[rank].arrived(tag);
    for (auto& waiting = awaited_[{rank, tag}]; !waiting.empty() && !messages.empty();
         waiting.pop_front(), messages.pop_front()) {
      Request& request = tickets_.at(waiting.front());
      const bool fits = messages.front().size() == request.destination.size();
      if (fits) std::ranges::copy(messages.front(), request.destination.begin());
      request.progress = fits ? Progress::kDone : Progress::kFailed;
    }
  }

  // Advances every link, which also frees a sender that waits for this rank to read.
  int notifier() {
    for (Link& link : links_) link.advance();
    int rank = 0;
    while (rank < size() && links_[rank].arrived(kNoticeTag).empty()) ++rank;
    return rank;
  }

  int rank_;
  std::mutex mutex_;
  std::deque<Link> links_;
  Ticket last_ticket_ = 0;
  std::map<Ticket, Request> tickets_;
  std::map<std::pair<int, int>, std::deque<Ticket>> awaited_;
  std::string notice_;
  bool is_closed_ = false;
};

}  // namespace

std::unique_ptr<Network> make_network(int rank, std::vector<Socket> peers) {
  return std::make_unique<TcpNetwork>(rank, std::move(peers));
}

}  // namespace weft::tcp
