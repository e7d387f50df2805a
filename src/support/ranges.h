#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace tenon {

template <typename Range, typename Function>
auto map(const Range& items, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(items)))>> result;
  result.reserve(std::size(items));
  for (const auto& item : items) result.push_back(std::invoke(function, item));
  return result;
}

template <typename T, typename Predicate>
std::vector<T> filter(std::vector<T> items, const Predicate& keep) {
  std::erase_if(items, [&](const T& item) { return !keep(item); });
  return items;
}

template <typename T>
std::vector<T> concat(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

template <typename T>
std::vector<T> slice(const std::vector<T>& items, size_t begin, size_t end) {
  return {items.begin() + begin, items.begin() + end};
}

template <typename T>
std::vector<T> take(const std::vector<T>& items, size_t count) {
  return slice(items, 0, count);
}

template <typename T>
std::vector<T> drop(const std::vector<T>& items, size_t count) {
  return slice(items, count, items.size());
}

/// Element `i` of the result is `items[order[i]]`.
template <typename T>
std::vector<T> permute(const std::vector<T>& items, const std::vector<int64_t>& order) {
  return map(order, [&](int64_t position) { return items[position]; });
}

template <typename Range, typename T>
bool contains(const Range& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

inline std::vector<int64_t> iota(int64_t begin, int64_t end) {
  std::vector<int64_t> result(std::max<int64_t>(end - begin, 0));
  std::iota(result.begin(), result.end(), begin);
  return result;
}

constexpr int64_t ceil_div(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

inline size_t mix_hash(size_t seed, size_t value) {
  const size_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 29);
}

/// Makes one visitor for `std::visit` out of a lambda for each alternative.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace tenon
