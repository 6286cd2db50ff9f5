#pragma once

// A token's id must not depend on which Unicode the system's libraries know. tiktoken and
// tokenizers match patterns by Unicode 16. The latter normalizes by Unicode 9, finds punctuation by
// 8, and has digits, case and graphemes from 17.
namespace weft {

inline constexpr const char* kDigitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";
inline constexpr const char* kPunctuationPattern =
    R"((?![\x{61D}\x{9FD}\x{A76}\x{C77}\x{C84}\x{1B4E}\x{1B4F}\x{1B7D}-\x{1B7F}\x{2E43}-\x{2E5D})"
    R"(\x{10D6E}\x{10EAD}\x{10EC0}-\x{10FFF}\x{113D4}-\x{1145D}\x{11660}-\x{116B9})"
    R"(\x{1183B}-\x{11FFF}\x{12FF1}\x{12FF2}\x{16D6D}-\x{16FE2}\x{1E5FF}\x{1E95E}\x{1E95F}]))"
    R"([!-/:-@\[-`{-~\p{P}\x{166D}\x{111C9}])";

// Like stand_in_for_matching(), for finding graphemes.
char32_t stand_in_for_graphemes(char32_t character);

// A character of the same class and UTF-8 length that Unicode 14 has; usually the same one.
char32_t stand_in_for_matching(char32_t character);

bool is_unknown_to_normalizers(char32_t character);

// The lower case of a capital that is newer than Unicode 15, or else the character itself.
char32_t newer_lower_case(char32_t character);

}  // namespace weft
