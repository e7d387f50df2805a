#pragma once

#include <utility>

namespace tenon {

/// Gives a variable a value until the end of the block.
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
