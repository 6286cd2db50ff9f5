#pragma once

#include "weft/base/error.h"
#include "weft/data/record.h"
#include "weft/io/json.h"

namespace weft {

// Version 2 is JSON, with a summary and a listing of the files. That of the first release is the
// summary alone. Versions 3 and 4 have the form of version 2, and say how examples are read.
struct SavedFingerprint {
  static constexpr int64_t kListingVersion = 2;
  static constexpr int64_t kKeepsBlanksVersion = 3;
  static constexpr int64_t kEveryFieldVersion = 4;
  static constexpr std::string_view kIndexedMark = " documents with checksum ";

  // Of a checkpoint's text, which is empty for a new run.
  explicit SavedFingerprint(std::string_view text) : summary(text) {
    is_legacy = !text.empty() && text != "synthetic" && !text.starts_with('{');
    if (is_legacy) reading = RowReading::kOwnFields;
    if (!text.starts_with('{')) return;
    Json parsed = parse_json(text);
    const Json version = parsed.value("version", Json());
    if ((version != kListingVersion && version != kKeepsBlanksVersion &&
         version != kEveryFieldVersion) ||
        !parsed["summary"].is_string() || !parsed["sources"].is_array())
      fail("the checkpoint reads its data in an order that this Weft lacks; use a newer Weft");
    summary = parsed["summary"].get<std::string>();
    sources = std::move(parsed["sources"]);
    if (version == kListingVersion) reading = RowReading::kOwnFields;
    if (version == kKeepsBlanksVersion) reading = RowReading::kKeepsBlanks;
  }

  static int64_t version_of(RowReading reading) {
    if (reading == RowReading::kOwnFields) return kListingVersion;
    return reading == RowReading::kKeepsBlanks ? kKeepsBlanksVersion : kEveryFieldVersion;
  }

  bool is_of_files() const { return is_legacy || !sources.is_null(); }
  // Otherwise the files were streamed.
  bool is_indexed() const { return summary.find(kIndexedMark) != std::string::npos; }

  std::string summary;  // People can read it.
  Json sources;         // Null if there is no listing.
  bool is_legacy;       // The run keeps the first release's order.
  RowReading reading = RowReading::kEveryField;
};

}  // namespace weft
