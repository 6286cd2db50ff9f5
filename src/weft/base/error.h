#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace weft {

// A failure whose message is meant for the user: what went wrong, where, and how to mend it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A device had no memory for a program or a buffer.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

// Gives what `act` does. If that throws an Error, the context and a colon go before its message.
template <typename Act, typename... Args>
auto with_context(const Act& act, fmt::format_string<Args...> context, Args&&... args) {
  try {
    return act();
  } catch (const Error& error) {
    fail("{}: {}", fmt::format(context, std::forward<Args>(args)...), error.what());
  }
}

// Collects problems so that the user sees them all at once.
class Problems {
 public:
  template <typename... Args>
  void add(fmt::format_string<Args...> message, Args&&... args) {
    messages_.push_back(fmt::format(message, std::forward<Args>(args)...));
  }

  bool empty() const { return messages_.empty(); }

  // Throws one Error that lists every problem under `heading`, if there is any.
  void raise_if_any(const std::string& heading) const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace weft
