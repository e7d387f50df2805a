#include "sequences.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "jobs.h"
#include "loader/artefact.h"
#include "support/ranges.h"

namespace tenon::python {
namespace {

namespace nb = nanobind;

/// Python checks the shapes of arrays, and keeps two threads from using one sequence at once. Each
/// call releases the GIL, since a run that has a GPU may be waiting for it.
class Sequence {
 public:
  Sequence(std::shared_ptr<Artefact> artefact, int64_t room) : artefact_(std::move(artefact)) {
    auto* const create =
        artefact_->find<int(TenonContext*, int64_t, TenonSequence**)>("sequence_create");
    const Unlocked unlocked;
    artefact_->call([&](TenonContext* context) { return create(context, room, &sequence_); });
  }
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() {
    const Unlocked unlocked;
    destroy_(sequence_);
  }

  int64_t length() const { return length_(sequence_); }

  void rewind(int64_t position) {
    const Unlocked unlocked;
    artefact_->call([&](TenonContext* context) { return rewind_(context, sequence_, position); });
  }

  using Tokens = nb::ndarray<const int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
  using Logits = nb::ndarray<float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

  static void feed(const std::vector<Sequence*>& sequences, const Tokens& tokens,
                   const Logits& logits) {
    const Sequence& first = *sequences.at(0);
    const std::vector<TenonSequence*> own = map(sequences, &Sequence::sequence_);
    const Unlocked unlocked;
    first.artefact_->call([&](TenonContext* context) {
      return first.feed_(context, own.data(), std::ssize(own), tokens.data(), tokens.shape_ptr()[1],
                         logits.shape_ptr()[1], logits.data());
    });
  }

 private:
  std::shared_ptr<Artefact> artefact_;
  TenonSequence* sequence_ = nullptr;
  decltype(tenon_feed)* feed_ = artefact_->find<decltype(tenon_feed)>("sequence_feed");
  decltype(tenon_sequence_length)* length_ =
      artefact_->find<decltype(tenon_sequence_length)>("sequence_length");
  decltype(tenon_rewind_sequence)* rewind_ =
      artefact_->find<decltype(tenon_rewind_sequence)>("sequence_rewind");
  decltype(tenon_destroy_sequence)* destroy_ =
      artefact_->find<decltype(tenon_destroy_sequence)>("sequence_destroy");
};

}  // namespace

void bind_sequences(nb::module_& module) {
  nb::class_<Sequence>(module, "TokenSequence")
      .def(nb::init<std::shared_ptr<Artefact>, int64_t>())
      .def_prop_ro("length", &Sequence::length)
      .def("rewind", &Sequence::rewind)
      .def_static("feed", &Sequence::feed, nb::arg("sequences"), nb::arg("tokens"),
                  nb::arg("logits").noconvert());
}

}  // namespace tenon::python
