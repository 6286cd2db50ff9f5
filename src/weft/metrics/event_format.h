#pragma once

#include <cstdint>
#include <string_view>

// TensorBoard's event files: TFRecords of tensorflow.Event.
namespace weft::events {

inline constexpr std::string_view kFilePrefix = "events.out.tfevents.";
inline constexpr std::string_view kTextSuffix = "/text_summary";
inline constexpr int64_t kHeaderBytes = 12;
inline constexpr int64_t kChecksumBytes = 4;

// The numbers of the fields that Weft uses.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField { kValues = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2, kTensor = 8, kMetadata = 9 };
enum TensorField { kType = 1, kShape = 2, kStrings = 8 };
enum SessionField { kStatus = 1 };

inline constexpr int kStarted = 1;  // A session's status, which voids the events from its step on.

}  // namespace weft::events
