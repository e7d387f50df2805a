#pragma once

#include <utility>

namespace tenon {

/// Sets a variable, and restores its old value at the end of the scope.
template <typename T>
class Setting {
 public:
  Setting(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, value)) {}
  ~Setting() { variable_ = saved_; }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  T& variable_;
  T saved_;
};

}  // namespace tenon
