#include "weft/base/brief_log.h"

#include <atomic>

namespace weft {
namespace {

std::atomic<int> living_brief_logs = 0;

}  // namespace

BriefLog::BriefLog() { ++living_brief_logs; }
BriefLog::~BriefLog() { --living_brief_logs; }
bool BriefLog::is_on() { return living_brief_logs > 0; }

}  // namespace weft
