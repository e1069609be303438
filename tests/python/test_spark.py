"""Scoring Spark's data frames."""

import datetime
import gzip
import os
import sys
from pathlib import Path

import endings
import flatnet
import numpy as np
import oracle
import pyarrow as pa
import pytest
from flatnet.spark import predict
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet
from pyspark.errors import PythonException
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession, functions
from watched import WatchedModel

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",
        "spark.sql.unionOutputPartitioning": "false",
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parent),
        # Spark would set 1 itself, and hide a task that takes more.
        "spark.executorEnv.OMP_NUM_THREADS": "2",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def outputs_of(scored):
    return np.array(scored.toArrow().sort_by("id")["prediction"].to_pylist())


def test_the_fashion_mnist_network_scores_as_in_the_program(spark, program, tmp_path):
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)

    np.save(tmp_path / "x.npy", read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:8000])
    np.save(tmp_path / "y.npy", read("train-labels-idx1-ubyte.gz", 8)[:8000])
    layers = "conv32x3:relu,maxpool2,conv64x3:relu,maxpool2,128:relu,10:softmax"
    model = tmp_path / "cnn.flatnet"
    program(
        "train",
        tmp_path / "x.npy",
        "--labels",
        tmp_path / "y.npy",
        "--layers",
        layers,
        "--epochs",
        1,
        "-o",
        model,
    )
    lines = program("predict", model, FASHION / "t10k-images-idx3-ubyte.gz", "--device", "host").splitlines()
    expected = np.loadtxt(lines[1:], delimiter=",", dtype=np.float32)[:2500]

    pixels = read("t10k-images-idx3-ubyte.gz", 16)[: 2500 * 784].astype(np.int16)
    images = pa.ListArray.from_arrays(np.arange(2501, dtype=np.int32) * 784, pixels)
    data = pa.table(
        {
            "id": np.arange(2500),
            "label": read("t10k-labels-idx1-ubyte.gz", 8)[:2500].astype(int),
            "image": images,
        }
    )
    # Of four partitions, the second loses all its rows.
    parts = []
    for index, rows in enumerate([data[:333], data[:5], data[333:2499], data[2499:]]):
        parquet.write_table(rows, tmp_path / f"{index}.parquet")
        part = spark.read.parquet(str(tmp_path / f"{index}.parquet")).coalesce(1)
        parts.append(part.where("id > 5") if index == 1 else part)
    frame = parts[0].union(parts[1]).union(parts[2]).union(parts[3])
    scored = (
        predict(frame, model, "image")
        .drop("image")
        .withColumn("part", functions.spark_partition_id())
        .toArrow()
    )

    assert np.bincount(scored["part"]).tolist() == [333, 0, 2166, 1]
    assert scored.select(["id", "label"]).to_pydict() == data.select(["id", "label"]).to_pydict()
    assert_array_equal(np.array(scored["prediction"].to_pylist(), np.float32), expected[:, 1:])
    classes = np.array(scored["predicted_class"].to_pylist(), int)
    assert_array_equal(classes, expected[:, 0])
    assert np.mean(classes == data["label"].to_numpy()) > 0.7


def test_named_columns_and_categories_score_as_in_the_program(spark, table):
    frame, model, expected = table
    data = spark.createDataFrame(frame[frame.columns[::-1]].rename(columns={"colour": "Colour"}))
    scored = predict(data, model)
    assert scored.columns == [*data.columns, "prediction", "predicted_class"]
    rows = scored.collect()
    assert_allclose([row.prediction for row in rows], expected[["p_cat", "p_dog"]], atol=1e-6)
    assert [row.predicted_class for row in rows] == expected["kind"].tolist()
    spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
    try:
        assert scored.select("*").collect() == rows
    finally:
        spark.conf.unset("spark.sql.execution.arrow.useLargeVarTypes")
    with pytest.raises(PythonException, match="column 'colour': 'pink' is none of the model's 3"):
        predict(data.withColumn("Colour", functions.lit("pink")), model).collect()


def test_a_raw_table_scores_as_in_the_program(spark, raw):
    arrow = pa.Table.from_pandas(
        raw.new.assign(id=range(len(raw.new)), day=raw.new["day"].dt.date), preserve_index=False
    )
    assert_array_equal(
        outputs_of(predict(spark.createDataFrame(arrow), raw.path)).astype(np.float32), raw.expected
    )


def test_every_kind_of_last_layer_gives_its_classes(spark):
    data = spark.createDataFrame([(row,) for row in endings.ROWS.tolist()], ["features"]).coalesce(1)
    for bare, wanted in endings.CASES:
        scored = predict(data, bare.with_labels(flatnet.Labels(classes=["n", "y"])))
        assert "".join(row.predicted_class for row in scored.collect()) == wanted


def test_columns_arrays_and_vectors_match_numpy(spark, x):
    model = oracle.mlp(dtype=np.float64)
    x = np.where(x > 0, x.round(2), 0).astype(float).round(2)
    x[1] = 0

    def vector(index, row):
        return Vectors.sparse(5, np.flatnonzero(row), row[row != 0]) if index % 3 else Vectors.dense(row)

    rows = [(index, *row.tolist(), row.tolist(), vector(index, row)) for index, row in enumerate(x)]
    data = spark.createDataFrame(rows, ["id", *"abcde", "array", "features"])
    data = data.withColumn("e", data.e.cast("decimal(9, 2)"))
    for features in (list("abcde"), "array", None):
        scored = predict(data, model, features).collect()
        assert_allclose([row.prediction for row in scored], oracle.run(model.weights, x), atol=1e-12)
        assert [row.features for row in scored] == [row[-1] for row in rows]


def test_nested_arrays_are_images(spark):
    model = flatnet.Builder((2, 3, 4)).convolution(2, 2).build()
    images = np.random.default_rng(1).normal(size=(4, 2, 3, 4))
    wanted = oracle.convolve(images, *oracle.take(model.weights, (2, 2, 2, 2), 2)).reshape(4, -1)
    rows = [(index, image.tolist(), image.transpose(1, 2, 0).tolist()) for index, image in enumerate(images)]
    data = spark.createDataFrame(rows, ["id", "nchw", "nhwc"])
    assert_allclose(outputs_of(predict(data, model, "nchw")), wanted, atol=1e-5)
    with pytest.raises(PythonException, match=r"the column 'nhwc': a row has the shape \(3, 4, 2\)"):
        predict(data, model, "nhwc").collect()


def test_other_columns_are_kept(spark):
    schema = "features array<int>, twice string, twice long, at timestamp, m map<string, int>"
    row = ([1, 2, 3, 4, 5], None, 2**60 + 1, datetime.datetime(2020, 1, 2, 3, 4, 5, 6), {"k": None})
    data = spark.createDataFrame([row], schema).withMetadata("at", {"comment": "when"})
    scored = predict(data, oracle.mlp(), output="y")
    assert scored.schema.fields[:-1] == data.schema.fields
    assert [each[:-1] for each in scored.collect()] == [tuple(each) for each in data.collect()]
    assert predict(data.where("size(features) = 0"), oracle.mlp()).collect() == []


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (1.0, None, "the column 'height' holds a null"),
        ([1.0], None, "the column 'height' holds a null"),
        ([1.0], [None], "the column 'height' holds an array with a null element"),
        ([1.0], [1.0, 2.0], "the column 'height' holds arrays of 1 and of 2"),
        (Vectors.dense(1), None, "the column 'height' holds a null"),
        (Vectors.dense(1), Vectors.sparse(2, {}), "the column 'height' holds a vector of 2"),
    ],
)
def test_a_bad_feature_is_named(spark, good, bad, message):
    data = spark.createDataFrame([(0, good), (1, bad)], ["id", "height"]).coalesce(1)
    with pytest.raises(PythonException, match=message):
        predict(data, flatnet.Builder(1).dense(2).build(), "height").collect()


def test_a_bad_schema_is_refused_on_the_driver(spark):
    data = spark.createDataFrame([], "a double, b string, prediction double")
    model = flatnet.Builder(1).dense(2).build()
    for features, message in [
        (None, "set features="),
        ("c", "no column 'c'"),
        ("b", "'b' has the type string"),
        (["a", "a"], "takes 1 columns, but 2"),
        ("a", "'prediction' already"),
    ]:
        with pytest.raises(flatnet.InputError, match=message):
            predict(data, model, features)
    named = flatnet.Builder(2).dense(1).build().with_labels(flatnet.Labels(inputs=["a", "prediction"]))
    with pytest.raises(flatnet.InputError, match="in another order"):
        predict(data, named, ["prediction", "A"], output="y")


def test_a_worker_plans_once_and_streams_on_one_thread(spark, tmp_path):
    model = flatnet.Builder(1).dense(512, "tanh").dense(512, "tanh").dense(1).build()
    model = model.with_labels(flatnet.Labels(targets=[str(tmp_path / "log")]))
    predict(spark.range(0, 24000, 1, 8), WatchedModel.from_bytes(model.to_bytes()), "id").toArrow()
    workers, plans, rows, new_threads = np.loadtxt(tmp_path / "log", int).T
    assert rows.tolist() == [1000] * 24
    assert plans.sum() == len(set(workers)) < 8
    assert not new_threads.any()


def test_the_manual(spark, run_manual):
    assert run_manual("spark.md")["scored"].columns == ["id", "pixels", "prediction"]
