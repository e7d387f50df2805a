"""Races Tenon and ONNX Runtime on tree ensembles, for one row and for 10,000."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble

import tenon
from tenon._tools.benchmark import median_times

FEATURES, ROWS = 30, 10_000


def models(x: Any, y: Any, classes: Any) -> Iterator[tuple[str, Any]]:
    """Each has its library's default settings: 100 trees, or 100 for each class."""
    types = [("x", FloatTensorType([None, FEATURES]))]
    forest = ensemble.RandomForestClassifier(random_state=0).fit(x, classes)
    yield "Random forest, 3 classes", skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False})
    boosted = ensemble.GradientBoostingRegressor(random_state=0).fit(x, y)
    yield "Gradient boosting", skl2onnx.to_onnx(boosted, x[:1])
    for name, model, wanted in (
        ("XGBoost", xgboost.XGBRegressor(), y),
        ("XGBoost, 3 classes", xgboost.XGBClassifier(), classes),
    ):
        yield name, onnxmltools.convert_xgboost(model.fit(x, wanted), initial_types=types)
    for name, model, wanted in (
        ("LightGBM", lightgbm.LGBMRegressor(verbose=-1), y),
        ("LightGBM, 3 classes", lightgbm.LGBMClassifier(verbose=-1), classes),
    ):
        fitted = model.fit(x, wanted)
        yield name, onnxmltools.convert_lightgbm(fitted, initial_types=types, zipmap=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    x, classes = datasets.make_classification(
        ROWS + 5000, FEATURES, n_informative=15, n_classes=3, random_state=0
    )
    x = x.astype(np.float32)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + classes
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    print(f"{'':26}{'Rows':>6}{'Tenon, us':>12}{'ONNX Runtime':>14}{'Ratio':>7}")
    for name, model in models(x[ROWS:], y[ROWS:], classes[ROWS:]):
        ours = tenon.compile(model, threads=threads)
        theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for rows in (1, ROWS):
            feed = {ours.inputs[0].name: x[:rows]}
            runs = {"ours": partial(ours.run, feed), "theirs": partial(theirs.run, None, feed)}
            np.testing.assert_allclose(runs["ours"]()[-1], runs["theirs"]()[-1], atol=1e-4)
            own, other = (1e6 * each for each in median_times(runs, seconds=0.5).values())
            print(f"{name:26}{rows:6}{own:12.1f}{other:14.1f}{other / own:7.2f}")


if __name__ == "__main__":
    main()
