#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tenon::source {

/// The lines of one function's body.
class Code {
 public:
  /// Returns a name that is unique in the function.
  std::string fresh(char letter) { return letter + std::to_string(names_++); }

  void line(const std::string& contents) { declare("", contents); }
  /// Adds a line that declares `name`, and that is dropped if nothing uses it.
  void declare(const std::string& name, const std::string& contents);
  /// Gives a fresh name to a value.
  std::string define(std::string_view type, const std::string& value);
  void block(const std::string& head, const std::function<void()>& body);

  /// Returns the body, which starts by casting each unused parameter to void.
  std::string finish(const std::vector<std::string>& parameters) const;

 private:
  struct Line {
    std::string declared;
    std::string contents;
  };

  std::vector<Line> lines_;
  size_t depth_ = 1;
  int64_t names_ = 0;
};

}  // namespace tenon::source
