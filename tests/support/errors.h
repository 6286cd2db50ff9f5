#pragma once

#include <gmock/gmock.h>

#include <string>

#include "weft/base/error.h"

namespace weft::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

template <typename Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

template <typename... Parts>
auto mentions(const Parts&... parts) {
  return ::testing::AllOf(HasSubstr(parts)...);
}

}  // namespace weft::testing
