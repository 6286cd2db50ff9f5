#include "weft/backend/xla/pjrt/key_values.h"

#include <cstring>

#include "weft/backend/xla/pjrt/api.h"
#include "weft/base/text.h"

namespace weft::xla {
namespace {

template <typename Args>
PJRT_Error* get(Args* args, double seconds, PJRT_Error_Code if_absent) {
  const std::string key(args->key, args->key_size);
  const std::optional<std::string> value =
      static_cast<KeyValueStore*>(args->user_arg)->get(key, seconds);
  if (!value) {
    const std::string message = fmt::format("no process has set the key {}", excerpt(key));
    return (*args->callback_error)(if_absent, message.data(), message.size());
  }
  args->value = new char[value->size() + 1];
  std::memcpy(args->value, value->c_str(), value->size() + 1);
  args->value_size = value->size();
  args->value_deleter_callback = [](char* bytes) {
    delete[] bytes;
  };  // NOLINT(readability-non-const-parameter)
  return nullptr;
}

}  // namespace

void add_callbacks(PJRT_Client_Create_Args& args, KeyValueStore& store) {
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = &store;
  args.kv_get_callback = [](PJRT_KeyValueGetCallback_Args* call) {
    // An endless wait arrives as whatever it overflows to.
    constexpr double kDay = 86400;
    return get(call, call->timeout_in_ms < 0 ? kDay : call->timeout_in_ms / 1000.0,
               PJRT_Error_Code_DEADLINE_EXCEEDED);
  };
  args.kv_try_get_callback = [](PJRT_KeyValueTryGetCallback_Args* call) {
    return get(call, 0, PJRT_Error_Code_NOT_FOUND);
  };
  args.kv_put_callback = [](PJRT_KeyValuePutCallback_Args* call) -> PJRT_Error* {
    static_cast<KeyValueStore*>(call->user_arg)
        ->put({call->key, call->key_size}, {call->value, call->value_size});
    return nullptr;
  };
}

}  // namespace weft::xla
