"""Building, loading and evaluating models."""

import copy
import pickle
import sys
import tracemalloc
from importlib import metadata, resources
from pathlib import Path
from types import SimpleNamespace

import endings
import flatnet
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def test_the_package_runs_from_its_installation_alone():
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    engines = {path for path in mapped if path.name.startswith("libflatnet")}
    assert engines == {Path(flatnet.__file__).resolve().with_name("libflatnet_python.so")}
    assert Path(flatnet.__file__).is_relative_to(sys.prefix)
    assert flatnet.__version__ == metadata.version("flatnet")
    assert {"py.typed", "_native.pyi"} <= {file.name for file in resources.files("flatnet").iterdir()}


def test_devices():
    host, *others = flatnet.devices()
    assert (host.id, host.kind, others[0].id) == ("host", "host", "opencl:0")


@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [("host", np.float32, 1e-5), ("auto", np.float64, 1e-12), ("opencl", np.float32, 1e-5)],
)
def test_outputs_and_derivatives(x, y, device, dtype, tolerance):
    model = oracle.mlp(dtype=dtype)
    outputs, jacobian = oracle.run(model.weights, x), oracle.jacobian(model.weights, x)
    assert model.predict(x, device=device).dtype == dtype
    assert_allclose(model.predict(x, device=device), outputs, rtol=0, atol=tolerance)
    for got, wanted in [
        (model.jacobian(x, device=device), jacobian),
        (model.vjp(x, y, device=device), np.einsum("ro,roi->ri", y, jacobian)),
    ]:
        assert_allclose(got.outputs, outputs, rtol=0, atol=tolerance)
        assert_allclose(got.derivatives, wanted, rtol=0, atol=tolerance)


def test_rows_keep_their_places_across_parts(x, y, monkeypatch):
    monkeypatch.setattr(flatnet._arrays, "_VALUES_IN_PART", 50)
    model = oracle.mlp()
    jacobian = oracle.jacobian(model.weights, x)
    assert_allclose(model.predict(x), oracle.run(model.weights, x), atol=1e-5)
    assert_allclose(model.jacobian(x).derivatives, jacobian, atol=1e-5)
    assert_allclose(model.vjp(x, y).derivatives, np.einsum("ro,roi->ri", y, jacobian), atol=1e-5)


def test_no_rows():
    assert oracle.mlp().predict(np.empty((0, 5))).shape == (0, 3)
    assert oracle.mlp().jacobian(np.empty((0, 5))).derivatives.shape == (0, 3, 5)


def test_the_schedule_reaches_the_plan():
    for path in ("fused", "layered"):
        assert path in oracle.mlp().plan(device="host", schedule=flatnet.Schedule(path=path, host_layers=[]))


def test_image_layers():
    builder = flatnet.Builder((2, 9, 8)).scaling([1, 2], [0.5, 2])
    builder.convolution(3, (3, 2), "relu", stride=(2, 1), padding=(2, 0, 1, 1)).name("image")
    builder.max_pool(2).name("largest").branch("image").average_pool(2).concat("largest")
    assert builder.shape == (6, 2, 4)
    model = builder.flatten().dropout(0.5).dense(4, "softmax").build(dtype=np.float64, seed=5)
    images = np.random.default_rng(1).normal(size=(6, 2, 9, 8))
    _, filters, bias, w, b = oracle.take(model.weights, 4, (3, 2, 2, 3), 3, (48, 4), 4)
    scaled = (images - [[[1]], [[2]]]) * [[[0.5]], [[2]]]
    hidden = np.maximum(oracle.convolve(scaled, filters, bias, (2, 0, 1, 1), (2, 1)), 0)
    pooled = np.concatenate([oracle.pool(hidden, np.mean), oracle.pool(hidden, np.max)], axis=1)
    wanted = oracle.softmax(pooled.reshape(6, -1) @ w + b)
    assert_allclose(model.predict(images), wanted, atol=1e-12)
    assert_allclose(model.predict(images.reshape(6, -1)), wanted, atol=1e-12)
    with pytest.raises(flatnet.InputError, match=r"\(9, 8, 2\).*\(2, 9, 8\)"):
        model.predict(images.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("append", "wanted"),
    [
        (lambda b: b.activation("x * x").add("input"), lambda x: x * x + x),
        (lambda b: b.scale_shift().multiply("input"), lambda x: x * x),
        (lambda b: b.global_max_pool(), lambda x: x.max(axis=(2, 3))),
        (lambda b: b.global_average_pool(), lambda x: x.mean(axis=(2, 3))),
        (lambda b: b.rotate(), lambda x: x.transpose(0, 2, 3, 1)),
        (lambda b: b.softmax(), oracle.softmax),
        (lambda b: b.reshape(24).log_softmax(), lambda x: np.log(oracle.softmax(x.reshape(1, 24)))),
        (lambda b: b.layer_norm(0.5), lambda x: (x - x.mean()) / np.sqrt(x.var() + 0.5)),
        (lambda b: b.rms_norm(0.5), lambda x: x / np.sqrt((x * x).mean() + 0.5)),
        (
            lambda b: b.layer_norm(0.5, axis="width"),
            lambda x: (x - x.mean(3, keepdims=True)) / np.sqrt(x.var(3, keepdims=True) + 0.5),
        ),
        (lambda b: b.rms_norm(0.5, "channels"), lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5)),
        (lambda b: b.select([3, 0, 3], "width"), lambda x: x[:, :, :, [3, 0, 3]]),
        (lambda b: b.reduce("min", "height"), lambda x: x.min(axis=2)),
        (
            lambda b: b.reduce("mean").formula("input / exp(x)"),
            lambda x: x / np.exp(x.mean(1, keepdims=True)),
        ),
        (lambda b: b.max_pool(2, dilation=(2, 3)), lambda x: x[:, :, ::2, ::3].max(axis=(2, 3))),
        (
            lambda b: b.max_pool((2, 4), ceil=True),
            lambda x: np.stack([x[:, :, :2].max((2, 3)), x[:, :, 2].max(2)], 2),
        ),
        (lambda b: b.average_pool(4, padding="same", count_padding=True), lambda x: x.sum((2, 3)) / 16),
    ],
)
def test_other_layers(append, wanted):
    images = np.random.default_rng(1).normal(size=(1, 2, 3, 4))
    model = append(flatnet.Builder((2, 3, 4))).build(dtype=np.float64)
    assert_allclose(model.predict(images), wanted(images).reshape(1, -1), atol=1e-12)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda x: x[::-2],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.broadcast_to(x[0], (9, 5)),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: (3 * x).astype(np.int32),
        lambda x: x > 0,
        lambda x: x.astype(object),
        lambda x: x.tolist(),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
)
def test_every_layout_is_read_rightly(x, layout):
    model = oracle.mlp()
    assert_allclose(model.predict(layout(x)), oracle.run(model.weights, layout(x)), atol=1e-5)


def test_a_read_only_array_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(1).normal(size=(2000, 500)).astype(np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = flatnet.Builder(500).dense(1, bias=False).build()

    def peak_bytes(work):
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(lambda: model.predict(x)) < x.nbytes / 10
    assert peak_bytes(lambda: flatnet.Trainer(model).fit(x, x[:, 0], epochs=1)) < x.nbytes / 10
    assert peak_bytes(lambda: model.predict(x[::-1])) >= x.nbytes
    assert_allclose(model.predict(x)[:, 0], x @ model.weights, atol=1e-4)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((2, 4)), r"\(4,\).*rows of 5"),
        (np.ones(10), "a single row"),
        (np.ones((2, 5), complex), "complex128"),
        ([["1"] * 5], "real numbers"),
        ([[1, 2, 3, 4, None]], "None is not a number"),
        ([[1] * 5, [1]], "not an array"),
        (np.ma.masked_equal(np.eye(5), 1), "masked"),
        (np.full((1, 5), 1e300), "too large for float32"),
    ],
)
def test_bad_arrays_are_refused(values, message):
    with pytest.raises(flatnet.InputError, match=message):
        oracle.mlp().predict(values)


def test_the_engines_errors_are_exceptions(x, tmp_path):
    with pytest.raises(flatnet.Error, match="missing.flatnet"):
        flatnet.load(tmp_path / "missing.flatnet")
    with pytest.raises(flatnet.Error, match="unknown device"):
        oracle.mlp().predict(x, device="cuda")
    with pytest.raises(flatnet.Error, match="rellu"):
        flatnet.Builder(2).dense(2, "rellu")
    with pytest.raises(ValueError, match="units is -1"):
        flatnet.Builder(2).dense(-1)
    with pytest.raises(flatnet.Error, match="checksum"):
        flatnet.Model.from_bytes(oracle.mlp().to_bytes()[:-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_files_and_pickles_keep_everything(x, tmp_path, dtype):
    model = (
        oracle.mlp().with_dtype(dtype).with_labels(flatnet.Labels(inputs=list("abcdé"), classes=list("xyz")))
    )
    model.save(tmp_path / "model.flatnet")
    assert (tmp_path / "model.flatnet").read_bytes() == model.to_bytes()
    for again in (
        flatnet.load(tmp_path / "model.flatnet"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert (again.labels.inputs, again.dtype, again.summary()) == (tuple("abcdé"), dtype, model.summary())
        assert_array_equal(again.predict(x), model.predict(x))
    model.save(str(tmp_path / "model.onnx"))
    assert_allclose(flatnet.load(tmp_path / "model.onnx").predict(x), oracle.run(model.weights, x), atol=1e-5)


def test_weights_are_read_only_and_outlive_their_model():
    weights = oracle.mlp().with_weights(np.arange(66)).weights
    others = [oracle.mlp() for _ in range(3)]
    assert_array_equal(weights, np.arange(others[0].weights.size))
    with pytest.raises(ValueError, match="read-only"):
        weights[0] = 1


def test_classes():
    one = flatnet.Builder(1).activation("sigmoid").build().with_labels(flatnet.Labels(classes=["no", "yes"]))
    assert one.classify([-1, 1, np.nan]).tolist() == ["no", "yes", None]
    for classes in ("ny", {"no", "yes"}, {0: "no", 1: "yes"}):
        with pytest.raises(flatnet.InputError, match="a list of names"):
            one.with_labels(flatnet.Labels(classes=classes))


def test_with_labels_keeps_what_it_is_not_given():
    model = flatnet.Builder(2).dense(2, bias=False).build().with_weights([1, 0, 0, 1])
    model = model.with_labels(flatnet.Labels(inputs=["a", "b"], targets=["u", "v"], columns=list("ubav")))
    turned = {"b": [1.0], "a": [2.0]}
    named = model.with_labels(flatnet.Labels(classes=["first", "second"]))
    assert named.classify(turned).tolist() == ["first"]
    # A classifier cannot have two target columns.
    assert named.labels == flatnet.Labels(("a", "b"), (), ("first", "second"), columns=tuple("ubav"))
    renamed = model.with_labels(flatnet.Labels(inputs=["b", "c"]))
    assert renamed.labels == flatnet.Labels(("b", "c"), ("u", "v"), columns=tuple("ucbv"))
    cleared = named.with_labels(flatnet.Labels(inputs=[]))
    assert cleared.labels.inputs == () and cleared.classify(turned).tolist() == ["second"]


@pytest.mark.parametrize(("bare", "wanted"), endings.CASES)
def test_classes_are_those_of_the_program(program, tmp_path, bare, wanted):
    bare.save(tmp_path / "model")
    np.save(tmp_path / "x.npy", endings.ROWS)
    lines = program("predict", tmp_path / "model", tmp_path / "x.npy", "--classes", "n,y").splitlines()
    model = bare.with_labels(flatnet.Labels(classes=["n", "y"]))
    renamed = model.with_labels(flatnet.Labels(classes=["N", "Y"]))
    assert "".join(line[0] for line in lines[1:]) == wanted
    assert "".join(model.classify(endings.ROWS)) == wanted
    assert "".join(renamed.classify(endings.ROWS)) == wanted.upper()


def test_columns_are_found_in_every_spelling():
    model = flatnet.Builder(3).dense(1, bias=False).build().with_weights([1, 2, 3])
    labels = flatnet.Labels(["cite\u0301"] * 3, categories=["Ko\u0308ln", "\u00c9vry", "E\u0301vry"])
    towns = {"CIT\u00c9": ["K\u00f6ln", "K\u00d6LN.", "\u00c9vry", "E\u0301vry"]}
    assert model.with_labels(labels).predict(towns).ravel().tolist() == [1, 1, 2, 3]
    for names in (["column a", "column b", "column c"], [0, 1, 2]):
        turned = dict(zip(names[::-1], [[100], [10], [1]], strict=True))
        assert model.with_labels(flatnet.Labels(names)).predict(turned).item() == 321


def test_a_data_frame_is_read_as_the_program_reads_its_table(table):
    frame, path, expected = table
    model = flatnet.load(path)
    retyped = frame[frame.columns[::-1]].assign(colour=frame["colour"].str.upper(), zone=frame["zone"] * 1.0)
    for data in (frame, retyped.rename(columns=str.title), frame.to_dict("list")):
        assert_allclose(model.predict(data), expected[["p_cat", "p_dog"]], atol=1e-6)
        assert model.classify(data).tolist() == expected["kind"].tolist()
    for data, message in [
        (frame.assign(colour="pink"), "'colour': 'pink' is none"),
        (frame.assign(colour=frame["colour"].shift()), "'colour': '' is a missing value"),
        (frame.drop(columns="zone"), "no column 'zone'"),
    ]:
        with pytest.raises(flatnet.InputError, match=message):
            model.predict(data)


def test_the_manual(run_manual):
    assert run_manual("python.md")["accuracy"] > 0.9


def test_a_small_call_checks_and_converts_as_the_first_one_does(x):
    model = oracle.mlp()
    rows = np.ascontiguousarray(x[:6], np.float32)
    wanted = model.predict(rows)
    slopes = model.jacobian(rows).derivatives
    again = model.predict(rows)
    assert_array_equal(again, wanted)
    assert again.flags.owndata and again.flags.writeable and again.dtype == np.float32
    unaligned = np.frombuffer(b"-" + rows.tobytes(), np.float32, offset=1).reshape(rows.shape)
    spaced = np.repeat(rows, 2, axis=1)[:, ::2]
    for same in (
        unaligned,
        spaced,
        np.asfortranarray(rows),
        rows.astype(">f4"),
        rows.astype(float),
        rows.tolist(),
    ):
        assert_array_equal(model.predict(same), wanted)
        assert_array_equal(model.jacobian(same).derivatives, slopes)
    assert_array_equal(model.predict(rows[::-1].astype(float, order="F")[::-1]), wanted)
    with pytest.raises(flatnet.InputError, match="too large"):
        model.predict(rows.astype(float) * 1e300)
    assert_array_equal(model.predict(rows[2:3]), wanted[2:3])
    assert model.predict(rows[:0]).shape == (0, model.outputs)
    for wrong in (rows[0], rows[:, 1:].copy(), np.ma.masked_greater(rows, 0), np.zeros((), np.float32)):
        with pytest.raises(flatnet.InputError):
            model.predict(wrong)
    with pytest.raises(flatnet.InputError):
        model.predict(rows, device=["host"])


def test_a_small_call_does_not_take_an_image_with_its_channels_last():
    model = flatnet.Builder((3, 4, 5)).convolution(2, 3).build()
    image = np.random.default_rng(1).standard_normal((1, 3, 4, 5), np.float32)
    wanted = model.predict(image)
    for same in (image, image.reshape(1, -1)):
        assert_array_equal(model.predict(same), wanted)
    with pytest.raises(flatnet.InputError, match="channels, height and width"):
        model.predict(np.ascontiguousarray(image.transpose(0, 2, 3, 1)))


def test_an_imported_model_has_its_outputs_and_weights_by_name(tmp_path):
    class Tensor(np.ndarray):
        """As much of PyTorch's as `load_into` needs."""

        new_tensor = staticmethod(np.asarray)

        def copy_(self, values):
            self[...] = values

    model = flatnet.Builder(2).dense(3).build().with_weights(np.arange(9))
    model.save(tmp_path / "model.onnx")
    imported = flatnet.load(tmp_path / "model.onnx", outputs="output")
    assert imported.output_slices == {"output": slice(0, 3)}
    matrix, biases = imported.named_weights().values()
    assert np.array_equal(np.r_[matrix.ravel(), biases], model.weights)
    state = {name: np.zeros_like(own).view(Tensor) for name, own in imported.named_weights().items()}
    module = SimpleNamespace(state_dict=lambda: state, named_parameters=state.items)
    imported.load_into(module)
    assert np.array_equal(next(iter(state.values())), matrix)
    state["target"] = np.zeros(3).view(Tensor)
    with pytest.raises(flatnet.InputError, match="'target'"):
        imported.load_into(module)
    imported.load_into(module, partly=True)
    assert not state["target"].any()
