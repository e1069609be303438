"""Encodings and sparse rows."""

import flatnet
import numpy as np
import pytest
import scipy.sparse
from flatnet import Builder, Trainer, TrainOptions
from sklearn.datasets import dump_svmlight_file


def sparse_rows(rows=50, columns=400):
    x = scipy.sparse.random(rows, columns, 0.02, "csr", rng=1)
    return x, np.arange(rows) % 3


def test_a_grid_of_one_level_interpolates_its_entries():
    model = Builder(2).hash_grid(levels=1, features=1, base=8, inputs=1).build(dtype="float64")
    entries = np.arange(8.0) ** 2
    x = np.random.default_rng(1).random((40, 2)) * 0.9
    expected = np.stack([np.interp(7 * x[:, 1] + 0.5, np.arange(8), entries), x[:, 0]], axis=1)
    np.testing.assert_allclose(model.with_layer_weights(1, entries[:, None]).predict(x), expected, atol=1e-12)


def test_waves_and_embeddings_follow_their_definitions():
    x = np.random.default_rng(2).random((9, 3))
    angles = np.pi * x[:, :, None] * 2.0 ** np.arange(4)
    waves = Builder(3).frequencies(4).build(dtype="float64").predict(x)
    np.testing.assert_allclose(
        waves, np.stack([np.sin(angles), np.cos(angles)], -1).reshape(9, -1), atol=1e-13
    )
    random = Builder(3).fourier(5, scale=10).build(dtype="float64")
    angles = 2 * np.pi * x @ random.layer_weights(1)[0]
    np.testing.assert_allclose(random.predict(x), np.hstack([np.sin(angles), np.cos(angles)]), atol=1e-12)
    table = Builder(2).embedding(7, 3, inputs=[1]).build()
    np.testing.assert_array_equal(
        table.predict([[0.5, 6], [2, 7]]), [[*table.layer_weights(1)[0][6], 0.5], [np.nan] * 3 + [2]]
    )
    with pytest.raises(flatnet.InputError, match="at least one input"):
        Builder(2).frequencies(3, inputs=[])


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array, scipy.sparse.dok_matrix]
)
def test_sparse_rows_in_any_form_give_the_numbers_of_dense_ones(form):
    x, y = sparse_rows()
    model = Builder(400).dense(9, "tanh").dense(3, "softmax").build(dtype="float64")
    matrix, bias = model.layer_weights(1)
    np.testing.assert_allclose(
        model.up_to(1).build().predict(form(x)), np.tanh(x @ matrix + bias), atol=1e-14
    )
    np.testing.assert_allclose(
        model.jacobian(form(x)).derivatives, model.jacobian(x.toarray()).derivatives, atol=1e-14
    )
    np.testing.assert_allclose(flatnet.Population([model]).run(form(x))[0], model.predict(x), atol=1e-14)
    weights = []
    for rows, targets in ((form(x), y), (x.toarray(), np.eye(3)[y])):
        trainer = Trainer(model, TrainOptions(optimizer=flatnet.SGD(rate=0.1, momentum=0), batch=8))
        trainer.fit(rows, targets, epochs=2, validation=(rows, targets))
        trainer.backward(rows, trainer.forward(rows))
        trainer.step()
        weights.append(trainer.model.weights)
    np.testing.assert_allclose(*weights, atol=1e-13)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize(("dtype", "value"), [(bool, True), (np.int8, 100), (np.uint8, 200), (float, 0.5)])
def test_repeated_entries_add_up_in_the_matrix_own_type(form, dtype, value):
    x = form((np.full(3, value, dtype), [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    model = Builder(2).dense(1, bias=False).build().with_weights([1, 10])
    np.testing.assert_array_equal(model.predict(x)[:, 0], x.toarray() @ [1.0, 10.0])
    assert x.indices.tolist() == [1, 0, 1]


def test_damaged_sparse_rows_are_refused():
    model = Builder(400).dense(3).build()
    for field, place, value, cause in (
        ("indices", 3, 400, "column 400"),
        ("indices", 3, 2**32 + 1, "400 wide"),
        ("indptr", 7, 10**6, "ends before"),
    ):
        x, _ = sparse_rows()
        setattr(x, field, getattr(x, field).astype(np.int64))
        getattr(x, field)[place] = value
        with pytest.raises(flatnet.InputError, match=cause):
            model.predict(x)
    with pytest.raises(flatnet.InputError, match="rows of 400"):
        model.predict(sparse_rows(columns=401)[0])


@pytest.mark.parametrize("zero_based", [False, True])
def test_the_program_reads_scikit_learns_svmlight_files(program, tmp_path, zero_based):
    x, y = sparse_rows()
    model = Builder(400).dense(3).build(dtype="float64")
    model.save(tmp_path / "model")
    dump_svmlight_file(x, y, str(tmp_path / "rows"), zero_based=zero_based, comment="Some rows")
    program(
        "predict",
        tmp_path / "model",
        tmp_path / "rows",
        "--first-index",
        1 - zero_based,
        "-o",
        tmp_path / "out.npy",
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), model.predict(x), atol=1e-14)


def test_the_manual(run_manual):
    assert run_manual("lookups.md")["accuracy"] > 0.9
