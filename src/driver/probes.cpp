#include "driver/probes.h"

#include "graph/builder.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

Graph probe(const std::function<Value(Builder& b, Value x)>& compute) {
  Builder b;
  b.set_origin("the probe");
  b.output("y", compute(b, b.input("x", {DType::Float32, {size_symbol("rows"), kProbeRow}})));
  return std::move(b).finish();
}

}  // namespace

Graph arithmetic_probe() {
  constexpr int kChains = 10;
  constexpr int kSteps = 40;
  return probe([](Builder& b, Value x) {
    return b.compute(b.shape(x), [&](const Exprs& at) {
      const Expr seed = b.load(x, at);
      Exprs chains =
          map(iota(1, kChains + 1), [](int64_t i) { return integer(DType::Float32, i); });
      for (int step = 0; step < kSteps; ++step) {
        // Each step reads its neighbour's last result, so no order of the chains is serial.
        chains = map(iota(0, kChains), [&](int64_t i) {
          return mul_add(chains[(i + 1) % kChains], seed, chains[i]);
        });
      }
      return std::accumulate(chains.begin() + 1, chains.end(), chains[0]);
    });
  });
}

Graph memory_probe() {
  // One stream of reads does not fill the bus.
  constexpr int kStreams = 4;
  return probe([](Builder& b, Value x) {
    const Expr rows = floor_div(b.shape(x)[0], kStreams);
    return b.reduce(Reducer::Sum, {rows}, {kProbeRow}, [&](const Exprs& at, const Exprs& over) {
      Expr sum = b.load(x, {at[0], over[0]});
      for (int stream = 1; stream < kStreams; ++stream)
        sum = sum + b.load(x, {stream * rows + at[0], over[0]});
      return sum;
    });
  });
}

}  // namespace tenon::driver
