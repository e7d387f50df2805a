#include "codegen/source/code.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "support/text.h"

namespace tenon::source {
namespace {

void collect_words(std::string_view line, std::unordered_set<std::string_view>& words) {
  const auto is_letter = [](char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (const auto* start = line.begin(); start != line.end();) {
    const auto* end = std::find_if_not(start, line.end(), is_letter);
    words.emplace(start, end);
    start = std::find_if(end, line.end(), is_letter);
  }
}

}  // namespace

void Code::declare(const std::string& name, const std::string& contents) {
  lines_.push_back({name, std::string(2 * depth_, ' ') + contents + "\n"});
}

std::string Code::define(std::string_view type, const std::string& value) {
  std::string name = fresh('v');
  declare(name, text("{} {} = {};", type, name, value));
  return name;
}

void Code::block(const std::string& head, const std::function<void()>& body) {
  line(head + " {");
  ++depth_;
  body();
  --depth_;
  line("}");
}

std::string Code::finish(const std::vector<std::string>& parameters) const {
  std::unordered_set<std::string_view> used;
  std::vector<std::string_view> kept;
  for (const auto& [declared, contents] : std::views::reverse(lines_)) {
    if (!declared.empty() && !used.contains(declared)) continue;
    collect_words(contents, used);
    kept.push_back(contents);
  }
  std::string result;
  for (const std::string& name : parameters) {
    if (!used.contains(name)) result += text("  (void){};\n", name);
  }
  for (const std::string_view contents : std::views::reverse(kept)) result += contents;
  return result;
}

}  // namespace tenon::source
