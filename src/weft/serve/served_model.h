#pragma once

#include <deque>
#include <mutex>

#include "weft/decode/chat.h"
#include "weft/io/json_fwd.h"
#include "weft/job/serving.h"

namespace weft {

// What the API knows of one model. Any thread may read it.
struct ServedModel {
  explicit ServedModel(const OfferedModel& offered);

  // Tokenizing takes time and many times the text's memory, so one that cannot fit is refused
  // first: by its size, or by counting the tokens of its parts, with slack for what the cuts add.
  void require_short_enough(std::string_view text,
                            FunctionRef<Tokens(std::string_view)> encode) const;
  // Each token, as the tokenizer's files spell it. The first call reads those again.
  const Strings& spellings() const;

  const LoadedModel& model;
  std::string name;
  std::string parent;  // The name of an adapter's base.
  int64_t max_length;
  Request usual;  // For what a request leaves out.
  std::optional<ChatModel> chat;
  std::string chat_obstacle;  // Why there is none.

 private:
  mutable std::once_flag is_spelled_;
  mutable Strings spellings_;
};

// Those among which a request's `model` chooses. The offer must outlive them.
class ServedModels {
 public:
  explicit ServedModels(const ModelOffer& offer) : all_(offer.models.begin(), offer.models.end()) {}

  const std::deque<ServedModel>& all() const { return all_; }
  Strings names() const;
  // It answers a request that names none.
  const ServedModel& usual() const { return all_.front(); }
  // Throws a 404 unless `name` is null or one of theirs.
  const ServedModel& named(const Json& name) const;

 private:
  std::deque<ServedModel> all_;
};

}  // namespace weft
