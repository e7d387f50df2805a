import pytest
from support.programs import EXECUTORS, compiled
from support.signals import interrupted_soon

import tenon


def test_the_interpreter_frees_a_long_list_without_recursion():
    text = "export def main(n: int64) { let xs = range(n); (nth(xs, 2), nth(xs, 5)) }"
    assert compiled(text, executor="interpreter")(300_000) == (2, 5)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_runaway_recursion_is_an_error(executor):
    model = compiled(
        """def down(n: int64) -> int64 { if n == 0 { 0 } else { down(n - 1) + 1 } }
        export def main(n: int64) { down(n) }""",
        executor=executor,
    )
    with pytest.raises(tenon.Error, match=r"the recursion is .* deep"):
        model(-1)
    assert model(50_000) == 50_000


@pytest.mark.parametrize("executor", ["interpreter", "aot"])
def test_a_recursion_that_holds_too_much_is_an_error(executor):
    model = compiled(
        """def hoard(kept: List[float32[?]], n: int64) -> int64 { hoard(Cons(zeros(n), kept), n) }
        export def main(n: int64) { hoard(Nil, n) }""",
        executor=executor,
    )
    with pytest.raises(tenon.Error, match="holds over 4 GiB"):
        model(500_000)


def test_a_deep_recursion_does_not_keep_what_it_has_used():
    model = compiled(
        """def walk(n: int64, width: int64) -> float32 {
          let wide = cumsum(full(width, float32(n)));
          let last = wide[-1];
          if n == 0 { 0 } else { let near = last / float32(n * width); walk(n - 1, width) + near }
        }
        export def main(n: int64, width: int64) { walk(n, width) }"""
    )
    assert model(2400, 2**18) == pytest.approx(2400, rel=0.01)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_ctrl_c_ends_an_endless_tail_recursion(executor):
    model = compiled(
        """def down(n: int64) -> int64 { if n == 0 { 0 } else { down(n - 2) } }
        export def main(n: int64) { down(n) }""",
        executor=executor,
    )
    with interrupted_soon():
        model(1)
    assert model(1000) == 0
