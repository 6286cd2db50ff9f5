#include "weft/cluster/processes.h"

#include <algorithm>
#include <map>
#include <thread>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"

namespace weft {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr double kRollCallSeconds = 3;
constexpr double kSpinSeconds = 0.02;

void for_each_message(std::span<const Processes::Transfer> transfers,
                      FunctionRef<void(const Processes::Transfer&)> visit) {
  constexpr size_t kMaxMessage = size_t{1} << 30;
  for (const auto& [rank, tag, bytes] : transfers) {
    for (size_t at = 0; at < bytes.size(); at += kMaxMessage)
      visit({rank, tag, bytes.subspan(at, std::min(kMaxMessage, bytes.size() - at))});
  }
}

std::string describe_failure(const std::map<int, std::string>& answers, int ranks, double timeout) {
  std::map<std::string, Strings> ranks_by_reason;
  for (const auto& [rank, reason] : answers) {
    if (!reason.empty()) ranks_by_reason[reason].push_back(std::to_string(rank));
  }
  Strings lines;
  for (const auto& [reason, failed] : ranks_by_reason) {
    lines.push_back(std::ssize(failed) == ranks
                        ? reason
                        : fmt::format("on rank {}: {}", join(failed, ", "), reason));
  }
  if (!lines.empty()) return join(lines, "\n");
  Strings silent;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!answers.contains(rank)) silent.push_back(std::to_string(rank));
  }
  return fmt::format("{} (rank_timeout_seconds={}). Run again to resume from the last checkpoint",
                     silent.empty() ? "the ranks cannot reach one another"
                                    : "rank " + join(silent, ", ") + " died or stalled",
                     timeout);
}

}  // namespace

Processes& Processes::alone() {
  static Processes instance;
  return instance;
}

Processes::Tickets Processes::start(std::span<const Transfer> sends,
                                    std::span<const Transfer> receives) {
  Tickets tickets;
  for_each_message(receives, [&](const Transfer& from) {
    tickets.push_back(network_->receive(from.rank, from.tag, from.bytes));
  });
  for_each_message(sends, [&](const Transfer& to) {
    tickets.push_back(network_->send(to.rank, to.tag, to.bytes));
  });
  return tickets;
}

bool Processes::poll(Tickets& tickets, double waited_seconds) {
  if (is_lost_) abandon("");
  for (; !tickets.empty(); tickets.pop_back()) {
    const Network::Progress progress = network_->test(tickets.back());
    if (progress == Network::Progress::kDone) continue;
    if (progress == Network::Progress::kFailed || waited_seconds > timeout_seconds_ ||
        (waited_seconds > kSpinSeconds && network_->has_notice())) {
      abandon("");
    }
    return false;
  }
  return true;
}

void Processes::wait(Tickets tickets, const std::atomic<bool>& is_urgent) {
  for (const Stopwatch waited; !poll(tickets, waited.seconds());) {
    if (is_urgent && waited.seconds() < kSpinSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(microseconds(is_urgent ? 10 : 1000));
    }
  }
}

Strings Processes::all_gather(Channel channel, const std::string& own) {
  Strings texts(size());
  std::vector<uint64_t> lengths(size());
  texts[rank()] = own;
  lengths[rank()] = own.size();
  const auto exchange = [&](FunctionRef<std::span<std::byte>(int)> bytes_of) {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (int other = 0; other < size(); ++other) {
      if (other == rank()) continue;
      sends.push_back({other, static_cast<int>(channel), bytes_of(rank())});
      receives.push_back({other, static_cast<int>(channel), bytes_of(other)});
    }
    wait(start(sends, receives), channel == Channel::kMain);
  };
  exchange([&](int of) { return std::as_writable_bytes(std::span(&lengths[of], 1)); });
  for (int other = 0; other < size(); ++other) texts[other].resize(lengths[other]);
  exchange([&](int of) { return std::as_writable_bytes(std::span(texts[of])); });
  return texts;
}

Strings Processes::gather_results(Channel channel, FunctionRef<std::string()> work) {
  std::string own;
  try {
    own = work() + '+';
  } catch (const Error& error) {
    own = error.what() + std::string("!");
  }
  Strings results = all_gather(channel, own);
  for (size_t rank = 0; rank < results.size(); ++rank) {
    const bool failed = results[rank].back() == '!';
    results[rank].pop_back();
    if (failed)
      throw Error(size() == 1 ? results[rank] : fmt::format("on rank {}: {}", rank, results[rank]));
  }
  return results;
}

int64_t Processes::minimum(int64_t own) {
  for (const std::string& text : all_gather(Channel::kMain, std::to_string(own)))
    own = std::min<int64_t>(own, std::stoll(text));
  return own;
}

void Processes::require_same(const std::string& what, const std::string& own) {
  const Strings all = all_gather(Channel::kMain, own);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    fail("the ranks differ in {}: rank 0 has '{}' and rank {} has '{}'", what, excerpt(all[0]),
         rank, excerpt(all[rank]));
  }
}

void Processes::leave() {
  if (!network_) return;
  all_gather(Channel::kMain, "");  // This wait has a timeout, and MPI's own has none.
  network_->leave();
}

void Processes::abandon(const std::string& reason) {
  // The first thread to get here acts for all, and none unwinds until the network is closed.
  const std::lock_guard lock(roll_call_);
  if (!is_lost_.exchange(true)) {
    loss_ = call_roll(reason);
    network_->close();
    if (on_loss_) on_loss_();
  }
  throw PeerLost(loss_);
}

std::string Processes::call_roll(const std::string& reason) {
  network_->notify_all(reason);
  std::map<int, std::string> answers = {{rank(), reason}};
  for (const Stopwatch waited;
       std::ssize(answers) < size() && waited.seconds() < kRollCallSeconds;) {
    if (std::optional<Network::Notice> notice = network_->take_notice())
      answers[notice->rank] = std::move(notice->text);
    std::this_thread::sleep_for(milliseconds(1));
  }
  std::string failure = describe_failure(answers, size(), timeout_seconds_);
  if (answers.begin()->first == rank()) {
    set_status_line("");
    log_line(LogLevel::kError, failure);
  }
  // The launcher kills every rank when one exits, so give the notices and the message time.
  for (const Stopwatch waited; waited.seconds() < 0.5; std::this_thread::sleep_for(milliseconds(1)))
    network_->has_notice();
  return failure;
}

}  // namespace weft
