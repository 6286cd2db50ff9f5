#include "weft/report/html.h"

#include <fmt/format.h>

#include <array>

#include "weft/base/utf8.h"

namespace weft::report {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1d2433; --faint: #667085; --rule: #e4e7ec; --card: #fff; --back: #f6f7f9 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --faint: #98a2b3; --rule: #303848; --card: #1b212d; --back: #12161f }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--back); margin: 0 auto; padding: 20px; max-width: 1500px }
h1 { font-size: 20px; margin: 0 0 10px; overflow-wrap: anywhere }
h2 { font-size: 16px; margin: 22px 0 8px }
p { color: var(--faint) }
label { display: inline-block; margin: 0 18px 10px 0; font-weight: 600; overflow-wrap: anywhere }
input { accent-color: currentColor; color: inherit }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 12px }
figure, .table { margin: 0; padding: 10px 12px; background: var(--card); border: 1px solid var(--rule); border-radius: 6px }
figcaption { font-weight: 600; overflow-wrap: anywhere }
figure > label { float: right; margin: 0 0 0 8px; font-size: 12px; font-weight: 400; color: var(--faint); cursor: pointer }
figure > label input { vertical-align: -2px; margin: 0 }
figure { display: flow-root }
figure:has(:checked) svg.linear, figure:not(:has(:checked)) svg.log { display: none }
small { font-size: 12px; font-weight: 400; color: var(--faint) }
svg { clear: both; display: block; width: 100% }
svg text { font-size: 11px; fill: var(--faint) }
.grid { stroke: var(--rule) }
.line { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
.dashed .line { stroke-dasharray: 4 4 }
.dashed .dot { fill: var(--card); stroke: currentColor }
.best { fill: none; stroke: currentColor; stroke-width: 1.6 }
svg .best + text { fill: currentColor; font-weight: 600; stroke: var(--card); stroke-width: 3; paint-order: stroke }
.band { fill: currentColor; opacity: .18 }
.dot { fill: currentColor }
.fault { stroke: currentColor; stroke-dasharray: 3 3 }
.probe { fill: var(--faint); opacity: 0 }
.probe:hover { opacity: .15 }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 4px 14px 4px 0; overflow-wrap: anywhere; min-width: 6em }
tr + tr { border-top: 1px solid var(--rule) }
th[scope=row] { min-width: min(17em, 30vw); font-weight: 400; color: var(--faint) }
)";

constexpr std::array<const char*, 8> kColours = {"#2b7bd6", "#e0701a", "#18a07a", "#c95b9f",
                                                 "#8a6fd6", "#b59410", "#3aa6c2", "#d64545"};

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : to_valid_utf8(text)) {
    if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t')
      continue;  // XML has no such characters.
    const bool is_special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    result += is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

std::string table(const std::vector<Strings>& rows) {
  std::string html = "<div class=\"table\"><table>\n";
  for (size_t row = 0; row < rows.size(); ++row) {
    html += "<tr>";
    for (size_t column = 0; column < rows[row].size(); ++column) {
      const std::string text = escaped(rows[row][column]);
      html += row == 0 || column == 0
                  ? fmt::format("<th scope=\"{}\">{}</th>", row == 0 ? "col" : "row", text)
                  : "<td>" + text + "</td>";
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string legend(const Strings& names) {
  std::string html;
  for (size_t i = 0; i < names.size(); ++i) {
    html += fmt::format(
        R"(<label class="c{0}"><input type="checkbox" id="show{0}" checked> {1}</label>)", i,
        escaped(names[i]));
  }
  return html + '\n';
}

std::string page(const std::string& title, const std::string& body, size_t lines) {
  std::string style(kStyle);
  for (size_t i = 0; i < lines; ++i) {
    style += fmt::format(
        ".c{0} {{ color: {1} }} body:has(#show{0}:not(:checked)) g.c{0} {{ display: none }}\n", i,
        kColours[i % kColours.size()]);
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     escaped(title), style, body);
}

}  // namespace weft::report
