#include "lang/source.h"

#include <algorithm>

namespace tenon::lang {
namespace {

std::string excerpt(const Position& at) {
  // A line of weights may be megabytes long.
  constexpr size_t kReach = 80;
  const std::string& all = at.source->text;
  size_t begin = at.offset;
  while (begin > 0 && all[begin - 1] != '\n' &&
         (at.offset - begin < kReach || continues_character(all[begin])))
    --begin;
  size_t end = at.offset;
  while (end < all.size() && all[end] != '\n' &&
         (end - at.offset < kReach || continues_character(all[end])))
    ++end;
  std::string line = all.substr(begin, end - begin);
  std::ranges::replace_if(line, [](char byte) { return (byte & 0xe0) == 0 || byte == 0x7f; }, ' ');
  const size_t before = at.offset - begin;
  const size_t width = before - std::ranges::count_if(line.substr(0, before), continues_character);
  return text("  {}\n  {}^", line, std::string(width, ' '));
}

}  // namespace

std::string to_string(const Position& at) {
  if (at.source->is_prelude) return "in the prelude";
  const std::vector<std::string>& names = at.source->line_names;
  if (at.line <= std::ssize(names)) return names[at.line - 1];
  return text("line {}, column {}", at.line, at.column);
}

LocatedError::LocatedError(ErrorKind kind, const Position& at, std::string_view message,
                           Remedy remedy)
    : Error(Error(kind, "{}: {}\n{}", at, message, excerpt(at)).with(std::move(remedy))) {}

std::string counted(size_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tenon::lang
